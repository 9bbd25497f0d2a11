package http

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"
)

const (
	headSize = 64 << 10 // of a body, in which a login form or a message is looked for
	inMemory = 512 << 10
	maxFetch = 16 << 30 // all pages of one fetch
	// A body may expand maxRatio times, once it is past freeExpansion.
	maxRatio      = 500
	freeExpansion = 8 << 20
)

// body reads a response's content within the limits.
type body struct {
	content     io.Reader
	wire        counter
	size, limit int64
}

type counter struct {
	io.Reader
	size int64
}

func (c *counter) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.size += int64(n)
	return n, err
}

func newBody(response *http.Response, text func(io.Reader, string) (io.Reader, error), limit int64) (_ *body, err error) {
	b := &body{wire: counter{Reader: response.Body}, limit: limit}
	if response.ContentLength > limit {
		return nil, b.tooLarge()
	}
	switch coding := strings.ToLower(response.Header.Get("Content-Encoding")); coding {
	case "gzip", "x-gzip":
		if b.content, err = gzip.NewReader(bufio.NewReader(&b.wire)); errors.Is(err, io.EOF) {
			b.content = http.NoBody
		} else if err != nil {
			return nil, err
		}
	case "br", "deflate", "zstd", "compress":
		return nil, failf(unfit, "the answer is compressed with %s, which Pawl did not ask for", coding).hint("Set `Accept-Encoding: identity` in the source's `headers`.")
	default:
		b.content = &b.wire
	}
	if text == nil {
		return b, nil
	}
	b.content, err = text(&sticky{Reader: b.content}, response.Header.Get("Content-Type"))
	return b, err
}

func (b *body) Read(into []byte) (int, error) {
	n, err := b.content.Read(into)
	switch b.size += int64(n); {
	case b.size > b.limit || b.wire.size > b.limit:
		return 0, b.tooLarge()
	case b.size > freeExpansion && b.size > maxRatio*b.wire.size:
		return 0, failf(unfit, "the answer expands to over %d times its compressed size", maxRatio).hint("If it is sound, set `Accept-Encoding: identity` in the source's `headers`.")
	}
	return n, err
}

func (b *body) tooLarge() error {
	return failf(unfit, "the answer is larger than %s", humanize.IBytes(uint64(b.limit))).hint("Narrow the stream's `window`, use `paging`, or raise the source's `max_response`.")
}

// sticky repeats an error, since a reader that peeks may drop the first, and net/http then reports a clean end.
type sticky struct {
	io.Reader
	err error
}

func (s *sticky) Read(into []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(into)
	}
	return n, s.err
}

// spool holds the pages of a fetch until all have come: the first in memory, the rest in a file that has no name.
type spool struct {
	memory []byte
	file   *os.File
	size   int64
	err    error // the first failure of the disk
}

// section is a part of a spool.
type section struct {
	spool        *spool
	offset, size int64
}

func (s *spool) add(content io.Reader) (section, error) {
	start := s.size
	if start < inMemory {
		buffer := bytes.NewBuffer(s.memory)
		n, err := buffer.ReadFrom(io.LimitReader(content, inMemory-start))
		if s.memory, s.size = buffer.Bytes(), start+n; err != nil || s.size < inMemory {
			return section{s, start, n}, err
		}
	}
	_, err := io.Copy(s, content)
	return section{s, start, s.size - start}, err
}

// Write appends to the file.
func (s *spool) Write(data []byte) (n int, err error) {
	if s.file == nil && s.err == nil {
		if s.file, s.err = os.CreateTemp("", "pawl-"); s.err == nil {
			s.err = os.Remove(s.file.Name())
		}
	}
	if s.err == nil {
		n, s.err = s.file.WriteAt(data, s.size-inMemory)
	}
	s.size += int64(n)
	return n, s.err
}

func (s *spool) ReadAt(into []byte, offset int64) (int, error) {
	n := copy(into, s.memory[min(offset, int64(len(s.memory))):])
	if n == len(into) {
		return n, nil
	}
	more, err := s.file.ReadAt(into[n:], offset+int64(n)-inMemory)
	s.err = cmp.Or(s.err, err)
	return n + more, err
}

func (s *spool) truncate(size int64) {
	s.size, s.memory = size, s.memory[:min(size, int64(len(s.memory)))]
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed
	}
	*s = spool{}
}

func (s section) part(offset, size int64) section { return section{s.spool, s.offset + offset, size} }

func (s section) reader() io.Reader { return io.NewSectionReader(s.spool, s.offset, s.size) }

// bytes is valid until the spool changes.
func (s section) bytes() ([]byte, error) {
	if end := s.offset + s.size; end <= int64(len(s.spool.memory)) {
		return s.spool.memory[s.offset:end], nil
	}
	data := make([]byte, s.size)
	_, err := io.ReadFull(s.reader(), data)
	return data, err
}
