package ingest

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/pawl/pawl/internal/index"
)

// held is the rows that wait for the end of their read, on disk, and which of them is ahead for each key.
type held struct {
	winners *index.Table // also has the rows that matched the topic, since they can outrank a change
	rows    int          // added and not yet taken by next

	folder string
	file   *os.File
	writer *bufio.Writer
	reader *bufio.Reader // nil until the first next
	row    row
	record []byte
	err    error
}

const (
	heldHeader = 48
	heldBuffer = 256 << 10
)

func newHeld(folder string) *held { return &held{winners: index.NewScratch(folder), folder: folder} }

// failure is the first failure of the disk.
func (h *held) failure() error { return cmp.Or(h.err, h.winners.Err()) }

func (h *held) add(r *row, record []byte) {
	if h.rows++; h.file == nil {
		if h.file, h.err = index.ScratchFile(h.folder); h.err != nil {
			return
		}
		h.writer = bufio.NewWriterSize(h.file, heldBuffer)
	}
	le, header := binary.LittleEndian, h.record[:0]
	header = le.AppendUint32(le.AppendUint32(le.AppendUint64(header, r.key.High), r.key.Low), r.entry.Rank)
	header = le.AppendUint64(le.AppendUint64(le.AppendUint64(header, r.entry.Content), uint64(r.entry.Version)), uint64(r.line))
	h.record = le.AppendUint32(le.AppendUint32(header, uint32(r.keySize)), uint32(r.valueSize))
	_, _ = h.writer.Write(h.record) // the next Write fails too
	_, err := h.writer.Write(record)
	h.err = cmp.Or(h.err, err)
}

// next takes back the rows in the order in which they were added. What it returns is valid until the next call.
func (h *held) next() (*row, []byte) {
	if h.rows--; h.reader == nil {
		h.err = cmp.Or(h.err, h.writer.Flush())
		h.reader = bufio.NewReaderSize(io.NewSectionReader(h.file, 0, 1<<62), 64<<10)
	}
	le, header := binary.LittleEndian, h.read(heldHeader)
	h.row = row{
		key:   index.Key{High: le.Uint64(header), Low: le.Uint32(header[8:])},
		entry: index.Entry{Rank: le.Uint32(header[12:]), Content: le.Uint64(header[16:]), Version: int64(le.Uint64(header[24:]))},
		line:  int64(le.Uint64(header[32:])), keySize: int32(le.Uint32(header[40:])), valueSize: int32(le.Uint32(header[44:])),
	}
	return &h.row, h.read(int(h.row.keySize + h.row.valueSize))
}

// read gives zeros after a failure.
func (h *held) read(size int) []byte {
	h.record = slices.Grow(h.record[:0], size)[:size]
	if _, err := io.ReadFull(h.reader, h.record); err != nil {
		h.err = cmp.Or(h.err, err)
		clear(h.record)
	}
	return h.record
}

// reset makes ready for the next read.
func (h *held) reset() error {
	if h.winners.Clear(); h.reader == nil && h.rows == 0 {
		return nil
	}
	h.reader, h.rows = nil, 0
	h.writer.Reset(h.file)
	_, err := h.file.Seek(0, io.SeekStart)
	return cmp.Or(err, h.file.Truncate(0))
}

func (h *held) close() {
	if h.winners.Close(); h.file != nil {
		_ = h.file.Close() // it has no name, and nothing in it is needed
	}
}
