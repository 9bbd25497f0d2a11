package filesink

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
)

// sorter keeps entries for many files, and gives back each file's by key, with equal keys in the
// order in which they came. Past its memory it spills them to a temporary file, in sorted runs.
type sorter struct {
	memory int
	files  map[string]*pile

	arena   []byte // entries: the lengths of key and value, then both
	entries int
	spill   *os.File
	spilled int64
}

// pile is the entries of one file.
type pile struct {
	held []entry
	runs []section
}

type entry struct {
	head uint64 // of the key
	at   int    // in the arena
}

type section struct{ start, length int64 }

const (
	entrySize  = 16
	headerSize = 8
)

func newSorter(memory int) *sorter { return &sorter{memory: memory, files: map[string]*pile{}} }

func (s *sorter) close() {
	if s.spill != nil {
		_ = s.spill.Close() // it has no name, and nothing more is read from it
	}
}

func (s *sorter) add(file, key, value []byte) error {
	p := s.files[string(file)]
	if p == nil {
		p = &pile{}
		s.files[string(file)] = p
	}
	p.held = append(p.held, entry{headOf(key), len(s.arena)})
	s.arena = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(s.arena, uint32(len(key))), uint32(len(value)))
	s.arena = append(append(s.arena, key...), value...)
	if s.entries++; len(s.arena)+s.entries*entrySize < s.memory {
		return nil
	}
	return s.flush()
}

func headOf(key []byte) uint64 {
	var head [8]byte
	copy(head[:], key)
	return binary.BigEndian.Uint64(head[:])
}

// lengths reads an entry's header.
func lengths(header []byte) (key, whole int) {
	key = int(binary.LittleEndian.Uint32(header))
	return key, headerSize + key + int(binary.LittleEndian.Uint32(header[4:]))
}

func (s *sorter) at(e entry) (key, whole []byte) {
	keyLength, length := lengths(s.arena[e.at:])
	whole = s.arena[e.at : e.at+length]
	return whole[headerSize : headerSize+keyLength], whole
}

func (s *sorter) sort(p *pile) {
	slices.SortFunc(p.held, func(a, b entry) int {
		if a.head != b.head {
			return cmp.Compare(a.head, b.head)
		}
		x, _ := s.at(a)
		y, _ := s.at(b)
		return cmp.Or(bytes.Compare(x, y), a.at-b.at)
	})
}

func (s *sorter) flush() (err error) {
	if s.spill == nil {
		if s.spill, err = scratch(); err != nil {
			return err
		}
	}
	out := bufio.NewWriterSize(s.spill, 256<<10)
	for _, p := range s.files {
		if len(p.held) == 0 {
			continue
		}
		s.sort(p)
		start := s.spilled
		for _, e := range p.held {
			_, whole := s.at(e)
			_, _ = out.Write(whole) // Flush returns the error
			s.spilled += int64(len(whole))
		}
		p.held, p.runs = nil, append(p.runs, section{start, s.spilled - start})
	}
	s.arena, s.entries = s.arena[:0], 0
	return out.Flush()
}

// read goes through a file's entries, and stands at the first. Once nothing more is added, different files may be read at once.
func (s *sorter) read(file string) *merger {
	const buffers = 4 << 20
	m, p := &merger{}, cmp.Or(s.files[file], &pile{})
	for _, part := range p.runs {
		size := min(int(part.length), 64<<10, max(4<<10, buffers/len(p.runs)))
		m.start(&run{spilled: bufio.NewReaderSize(io.NewSectionReader(s.spill, part.start, part.length), size)})
	}
	s.sort(p)
	m.start(&run{sorter: s, held: p.held})
	heap.Init(&m.runs)
	return m
}

// run is sorted entries, in the spill or in memory.
type run struct {
	spilled *bufio.Reader
	sorter  *sorter
	held    []entry

	rank       int
	head       uint64
	key, whole []byte
}

func (r *run) next() error {
	if r.spilled == nil {
		if len(r.held) == 0 {
			return io.EOF
		}
		r.key, r.whole = r.sorter.at(r.held[0])
		r.head, r.held = r.held[0].head, r.held[1:]
		return nil
	}
	header, err := r.spilled.Peek(headerSize)
	if err != nil {
		return err
	}
	keyLength, length := lengths(header)
	r.whole = slices.Grow(r.whole[:0], length)[:length]
	_, err = io.ReadFull(r.spilled, r.whole)
	r.key = r.whole[headerSize : headerSize+keyLength]
	r.head = headOf(r.key)
	return err
}

// merger goes through runs as if they were one. After an error it has no more entries.
type merger struct {
	runs runs
	err  error
}

func (m *merger) start(r *run) {
	if err := r.next(); err == nil {
		r.rank, m.runs = len(m.runs), append(m.runs, r)
	} else if !errors.Is(err, io.EOF) {
		m.err = err
	}
}

// key is that of the current entry, or nil after the last. It and value are valid until advance.
func (m *merger) key() []byte {
	if len(m.runs) == 0 || m.err != nil {
		return nil
	}
	return m.runs[0].key
}

func (m *merger) value() []byte { return m.runs[0].whole[headerSize+len(m.runs[0].key):] }

func (m *merger) advance() {
	switch err := m.runs[0].next(); {
	case err == nil:
		heap.Fix(&m.runs, 0)
	case errors.Is(err, io.EOF):
		heap.Pop(&m.runs)
	default:
		m.err = err
	}
}

// runs is a heap.
type runs []*run

func (h runs) Len() int      { return len(h) }
func (h runs) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h runs) Less(i, j int) bool {
	if h[i].head != h[j].head {
		return h[i].head < h[j].head
	}
	return cmp.Or(bytes.Compare(h[i].key, h[j].key), h[i].rank-h[j].rank) < 0
}
func (*runs) Push(any) { panic("a merge gains no runs") }
func (h *runs) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
