package ingest

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/pawl/pawl/internal/index"
)

// spool is rows on disk, in the order in which they were added.
type spool struct {
	rows, taken int

	folder   string
	file     *os.File
	*buffers // while it has rows
	row      row
	known    index.Entry // what the index had for the row's key, if it was compared
	record   []byte
	err      error // the first failure of the disk
}

const (
	spoolHeader = 87
	spoolBuffer = 256 << 10
)

type buffers struct {
	writer *bufio.Writer
	reader *bufio.Reader
}

var spareBuffers = sync.Pool{New: func() any {
	return &buffers{bufio.NewWriterSize(nil, spoolBuffer), bufio.NewReaderSize(nil, spoolBuffer)}
}}

func (s *spool) add(r *row, record []byte, known index.Entry) {
	if s.rows++; s.file == nil {
		if s.file, s.err = index.ScratchFile(s.folder); s.err != nil {
			return
		}
	}
	if s.buffers == nil {
		s.buffers, _ = spareBuffers.Get().(*buffers)
		s.writer.Reset(s.file)
		s.reader.Reset(nil)
	}
	le, header := binary.LittleEndian, s.record[:0]
	header = le.AppendUint32(le.AppendUint32(le.AppendUint64(header, r.key.High), r.key.Low), r.entry.Rank)
	header = le.AppendUint64(le.AppendUint64(le.AppendUint64(header, r.entry.Content), uint64(r.entry.Version)), uint64(r.line))
	header = le.AppendUint32(le.AppendUint32(header, uint32(r.keySize)), uint32(r.valueSize))
	header = le.AppendUint32(le.AppendUint32(le.AppendUint64(header, r.scope), r.unit), uint32(r.day))
	header = le.AppendUint32(le.AppendUint64(le.AppendUint64(header, known.Content), uint64(known.Version)), known.Rank)
	s.record = append(header, flag(r.outside), flag(r.rejected), flag(r.compared))
	_, _ = s.writer.Write(s.record) // the next Write fails too
	_, err := s.writer.Write(record)
	s.err = cmp.Or(s.err, err)
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// more tells whether next has a row to give.
func (s *spool) more() bool { return s.taken < s.rows && s.err == nil }

// rewind makes next start from the first row again.
func (s *spool) rewind() { s.taken = 0 }

// next takes back a row, which is valid until the next call.
func (s *spool) next() (*row, []byte) {
	if s.taken++; s.taken == 1 {
		s.err = cmp.Or(s.err, s.writer.Flush())
		s.reader.Reset(io.NewSectionReader(s.file, 0, 1<<62))
	}
	le, header := binary.LittleEndian, s.read(spoolHeader)
	s.row = row{
		key:   index.Key{High: le.Uint64(header), Low: le.Uint32(header[8:])},
		entry: index.Entry{Rank: le.Uint32(header[12:]), Content: le.Uint64(header[16:]), Version: int64(le.Uint64(header[24:]))},
		line:  int64(le.Uint64(header[32:])), keySize: int32(le.Uint32(header[40:])), valueSize: int32(le.Uint32(header[44:])),
		scope: le.Uint64(header[48:]), unit: le.Uint32(header[56:]), day: int32(le.Uint32(header[60:])),
		outside: header[84] == 1, rejected: header[85] == 1, compared: header[86] == 1,
	}
	s.known = index.Entry{Content: le.Uint64(header[64:]), Version: int64(le.Uint64(header[72:])), Rank: le.Uint32(header[80:])}
	return &s.row, s.read(int(s.row.keySize + s.row.valueSize))
}

// peek tells the keys of at most so many of the next rows, if they are in memory.
func (s *spool) peek(rows int, each func(index.Key)) {
	le := binary.LittleEndian
	for data, _ := s.reader.Peek(s.reader.Buffered()); rows > 0 && len(data) >= spoolHeader; rows-- {
		each(index.Key{High: le.Uint64(data), Low: le.Uint32(data[8:])})
		data = data[min(len(data), spoolHeader+int(le.Uint32(data[40:])+le.Uint32(data[44:]))):]
	}
}

// all gives every row from the first.
func (s *spool) all(yield func(*row) bool) {
	for s.rewind(); s.more(); {
		if r, _ := s.next(); s.err != nil || !yield(r) {
			return
		}
	}
}

// read gives zeros after a failure.
func (s *spool) read(size int) []byte {
	s.record = slices.Grow(s.record[:0], size)[:size]
	if _, err := io.ReadFull(s.reader, s.record); err != nil {
		s.err = cmp.Or(s.err, err)
		clear(s.record)
	}
	return s.record
}

// reset makes ready for the next read.
func (s *spool) reset() error {
	if s.rows == 0 || s.err != nil {
		return s.err
	}
	spareBuffers.Put(s.buffers)
	s.rows, s.taken, s.buffers, s.record = 0, 0, nil, nil
	_, err := s.file.Seek(0, io.SeekStart)
	return cmp.Or(err, s.file.Truncate(0))
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // it has no name, and nothing in it is needed
	}
}
