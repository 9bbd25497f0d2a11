package format

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/schema"
)

// MaxRecord is the most bytes that one row may take up.
const MaxRecord = schema.MaxRow

const bufferSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Mark is a place in some content, and proof of all that comes before it.
type Mark struct {
	Offset int64  `json:"offset"`
	Lines  int64  `json:"lines"`
	Sum    string `json:"sum"` // XXH3-128 of the bytes before Offset
}

// Input is a window that moves over content, and hashes what it has passed.
type Input struct {
	// Stored, if it is set, has the same bytes as the source was made from, which can save a copy of them.
	Stored *io.SectionReader
	spool  *os.File // that copy

	source io.Reader
	// final is true if no more will be written, so that the last line needs no newline.
	final bool

	pooled   *[bufferSize]byte
	buffer   []byte
	at       int   // the first byte not consumed
	unhashed int   // the first byte not hashed
	start    int64 // the offset of the buffer in the content
	lines    int64
	hash     *xxh3.Hasher
	ended    bool
	cut      bool // a compressed stream has stopped short
	err      error
}

// NewInput reads from a source. Unless the content is final, a last row that is not closed is left unread.
func NewInput(source io.Reader, final bool) *Input {
	pooled, _ := buffers.Get().(*[bufferSize]byte)
	return &Input{source: source, final: final, pooled: pooled, buffer: pooled[:0], hash: xxh3.New()}
}

// Close gives back the buffer.
func (in *Input) Close() {
	if in.pooled != nil {
		buffers.Put(in.pooled)
	}
	if in.spool != nil {
		_ = in.spool.Close() // it has no name
	}
	in.pooled, in.buffer, in.spool = nil, nil, nil
}

// Err is the source's failure, if it had one.
func (in *Input) Err() error { return in.err }

func (in *Input) offset() int64 { return in.start + int64(in.at) }

func (in *Input) rest() []byte { return in.buffer[in.at:] }

// fill reads more, and tells whether there was more.
func (in *Input) fill() bool {
	if in.ended {
		return false
	}
	if kept := min(in.at, tailSize); in.at > kept || len(in.buffer) == cap(in.buffer) {
		in.flushHash()
		rest, into := in.buffer[in.at-kept:], in.buffer[:0]
		if len(rest) > cap(into)/2 {
			into = make([]byte, 0, 2*cap(into))
		}
		in.start += int64(in.at - kept)
		in.buffer, in.at, in.unhashed = append(into, rest...), kept, kept
	}
	n, err := 0, error(nil)
	for free := in.buffer[len(in.buffer):cap(in.buffer)]; n < len(free) && err == nil; {
		var more int
		more, err = in.source.Read(free[n:])
		n += more
	}
	// A compressed stream that stops short is only a fault once it is final.
	in.buffer, in.ended, in.cut = in.buffer[:len(in.buffer)+n], err != nil, errors.Is(err, io.ErrUnexpectedEOF)
	if in.ended && !errors.Is(err, io.EOF) && (in.final || !in.cut) {
		in.err = err
	}
	return n > 0
}

func (in *Input) flushHash() {
	_, _ = in.hash.Write(in.buffer[in.unhashed:in.at])
	in.unhashed = in.at
}

// finished tells whether the rest is all that there will ever be.
func (in *Input) finished() bool { return in.ended && in.final && in.err == nil }

// spent tells whether all the content has been consumed.
func (in *Input) spent() bool { return len(in.Peek(1)) == 0 && !in.cut }

// consume passes bytes, counting the lines that end in them.
func (in *Input) consume(size int, newline byte) {
	in.lines += int64(bytes.Count(in.buffer[in.at:in.at+size], []byte{newline}))
	in.at += size
}

// Peek returns the next bytes: as many as asked for, unless the content ends first.
func (in *Input) Peek(size int) []byte {
	for len(in.rest()) < size && in.fill() {
	}
	return in.rest()[:min(size, len(in.rest()))]
}

// Mark is the place after the last row that was read.
func (in *Input) Mark() Mark {
	in.flushHash()
	sum := in.hash.Sum128().Bytes()
	return Mark{Offset: in.offset(), Lines: in.lines, Sum: hex.EncodeToString(sum[:])}
}

// Skip moves on to an offset, or to the end if that comes first, without counting lines.
func (in *Input) Skip(offset int64) {
	for in.start+int64(len(in.buffer)) < offset {
		if in.at = len(in.buffer); !in.fill() {
			return
		}
	}
	in.at = max(in.at, int(offset-in.start))
}

// Reaches moves on to a mark, and tells whether the content up to there is what it was.
func (in *Input) Reaches(mark Mark) bool {
	in.Skip(mark.Offset)
	in.lines = mark.Lines
	return in.Mark() == mark
}

// tailSize is how much of what was consumed an Input keeps.
const tailSize = 4 << 10

// Bookmark lets another Input go on from a mark without reading all that comes before it.
type Bookmark struct {
	Mark
	// FromEnd is how far before the content's end, as it was, the source of that Input has to start.
	FromEnd int64
	tail    []byte
	hash    xxh3.Hasher
}

// Bookmark is at the Mark. It is nil unless the source has been read to its end.
func (in *Input) Bookmark() *Bookmark {
	if !in.ended {
		return nil
	}
	b := &Bookmark{Mark: in.Mark(), tail: bytes.Clone(in.buffer[max(0, in.at-tailSize):in.at])}
	b.FromEnd, b.hash = int64(len(b.tail)+len(in.rest())), *in.hash
	return b
}

// Resume is Reaches for a new Input. It compares only the last bytes before the mark, and takes the others on trust.
func (in *Input) Resume(b *Bookmark) bool {
	if !bytes.Equal(in.Peek(len(b.tail)), b.tail) {
		return false
	}
	in.at, in.unhashed, in.start, in.lines, *in.hash = len(b.tail), len(b.tail), b.Offset-int64(len(b.tail)), b.Lines, b.hash
	return true
}

// line finds the next line, and its size with its ending. The size is 0 if there is none
// to read yet. A line that is too long is cut, and has to be passed with skipLine.
func (in *Input) line(newline byte) (line []byte, size int) {
	for searched := 0; ; {
		rest := in.rest()
		if at := bytes.IndexByte(rest[searched:], newline); at >= 0 {
			return bytes.TrimSuffix(rest[:searched+at], []byte{'\r'}), searched + at + 1
		}
		if searched = len(rest); searched > MaxRecord {
			return rest, len(rest)
		}
		if !in.fill() {
			if rest = in.rest(); !in.finished() {
				return nil, 0
			}
			return bytes.TrimSuffix(rest, []byte{'\r'}), len(rest)
		}
	}
}

// skipLine passes a line of any length.
func (in *Input) skipLine(newline byte) {
	for {
		if at := bytes.IndexByte(in.rest(), newline); at >= 0 {
			in.consume(at+1, newline)
			return
		}
		if in.at = len(in.buffer); !in.fill() {
			return
		}
	}
}
