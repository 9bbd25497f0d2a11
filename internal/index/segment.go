package index

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"
)

const (
	keysPerBucket = 16 // one read of about 512 bytes finds a key
	filterBits    = 12 // for each key; about 1 % of absent keys then cost a read
	blockSize     = 256 << 10
)

// segmentFile is a segment as the manifest lists it.
type segmentFile struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
	Sum   uint64 `json:"sum"`
}

// segment is a file of slots in key order. It never changes.
type segment struct {
	segmentFile
	file    *os.File
	keep    bool     // the file outlives the segment, or has no name
	filter  []uint64 // a Bloom filter with one word for each key
	buckets []uint32 // where each range of keys starts in the file, and then its end
	filled  int      // buckets so far
}

func newSegment(file *os.File, atMost int) *segment {
	return &segment{
		segmentFile: segmentFile{Name: filepath.Base(file.Name())}, file: file,
		filter: make([]uint64, atMost*filterBits/64+1), buckets: make([]uint32, atMost/keysPerBucket+2),
	}
}

// scale maps a key to one of n equal ranges.
func scale(high uint64, n int) int {
	at, _ := bits.Mul64(high, uint64(n))
	return int(at)
}

func filterMask(low uint32) uint64 {
	return 1<<(low&63) | 1<<(low>>6&63) | 1<<(low>>12&63) | 1<<(low>>18&63) | 1<<(low>>24&63)
}

// note enters the file's next slot in the filter and the directory.
func (s *segment) note(high uint64, low uint32) {
	s.filter[scale(high, len(s.filter))] |= filterMask(low)
	s.startBuckets(scale(high, len(s.buckets)-1))
	s.Count++
}

func (s *segment) startBuckets(upTo int) {
	for ; s.filled <= upTo; s.filled++ {
		s.buckets[s.filled] = uint32(s.Count)
	}
}

func (s *segment) mayHold(key Key) bool {
	mask := filterMask(key.Low)
	return s.filter[scale(key.High, len(s.filter))]&mask == mask
}

// get may be called by several goroutines.
func (s *segment) get(key Key) (Entry, bool, error) {
	var room [2 * keysPerBucket * slotSize]byte
	at := scale(key.High, len(s.buckets)-1)
	size := int(s.buckets[at+1]-s.buckets[at]) * slotSize
	data := slices.Grow(room[:0], size)[:size]
	if _, err := s.file.ReadAt(data, int64(s.buckets[at])*slotSize); err != nil {
		return Entry{}, false, err
	}
	for ; len(data) > 0; data = data[slotSize:] {
		if found := decodeSlot(data); found.is(key) {
			return found.entry(), true, nil
		}
	}
	return Entry{}, false, nil
}

func (s *segment) discard() error {
	err := s.file.Close()
	if !s.keep {
		_ = os.Remove(s.file.Name()) // the user may have emptied the cache
	}
	return err
}

func decodeSlot(data []byte) slot {
	le := binary.LittleEndian
	_ = data[slotSize-1]
	return slot{le.Uint64(data), le.Uint32(data[8:]), le.Uint32(data[12:]), le.Uint64(data[16:]), int64(le.Uint64(data[24:]))}
}

type segmentWriter struct {
	*segment
	block []byte
	hash  *xxh3.Hasher
	err   error
}

// ScratchFile makes a file in the folder that has no name, and so ends with the process.
func ScratchFile(folder string) (*os.File, error) { return createFile(folder, true) }

func createFile(folder string, nameless bool) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "*.keys")
	if err == nil && nameless {
		_ = os.Remove(file.Name()) // else the next Save does
	}
	return file, err
}

func writeSegment(folder string, nameless bool, atMost int, fill func(*segmentWriter) error) (*segment, error) {
	file, err := createFile(folder, nameless)
	if err != nil {
		return nil, err
	}
	w := &segmentWriter{segment: newSegment(file, atMost), block: make([]byte, 0, min(blockSize, atMost*slotSize)), hash: xxh3.New()}
	w.keep = nameless
	err = fill(w)
	if w.flush(); err != nil || w.err != nil {
		return nil, errors.Join(err, w.err, w.discard())
	}
	w.startBuckets(len(w.buckets) - 1)
	w.Sum = w.hash.Sum64()
	return w.segment, nil
}

func (w *segmentWriter) write(s *slot) {
	le := binary.LittleEndian
	w.note(s.high, s.low)
	w.block = le.AppendUint32(le.AppendUint32(le.AppendUint64(w.block, s.high), s.low), s.rank)
	if w.block = le.AppendUint64(le.AppendUint64(w.block, s.content), uint64(s.version)); len(w.block) == cap(w.block) {
		w.flush()
	}
}

func (w *segmentWriter) flush() {
	if _, _ = w.hash.Write(w.block); w.err == nil {
		_, w.err = w.file.Write(w.block)
	}
	w.block = w.block[:0]
}

var errDamaged = errors.New("a file of the index is damaged")

// openSegment reads a saved segment whole, which both checks it and builds its filter.
func openSegment(folder string, listed segmentFile) (*segment, error) {
	file, err := os.Open(filepath.Join(folder, listed.Name))
	if err != nil {
		return nil, err
	}
	s, r := newSegment(file, listed.Count), newSegmentReader(file, listed)
	for s.keep, s.Sum = true, listed.Sum; r.next(); {
		s.note(r.slot.high, r.slot.low)
	}
	if r.err != nil {
		return nil, errors.Join(r.err, s.discard())
	}
	s.startBuckets(len(s.buckets) - 1)
	return s, nil
}

type segmentReader struct {
	slot        slot
	file        io.Reader
	left        int // bytes
	block, rest []byte
	hash        *xxh3.Hasher
	sum         uint64
	err         error
}

func newSegmentReader(file *os.File, listed segmentFile) *segmentReader {
	size := listed.Count * slotSize
	return &segmentReader{
		file: io.NewSectionReader(file, 0, int64(size)), left: size,
		block: make([]byte, min(blockSize, size)), hash: xxh3.New(), sum: listed.Sum,
	}
}

func (r *segmentReader) next() bool {
	if len(r.rest) == 0 {
		if r.left == 0 {
			if r.hash.Sum64() != r.sum {
				r.err = errDamaged
			}
			return false
		}
		r.rest = r.block[:min(r.left, len(r.block))]
		if _, r.err = io.ReadFull(r.file, r.rest); r.err != nil {
			return false
		}
		_, _ = r.hash.Write(r.rest)
		r.left -= len(r.rest)
	}
	r.slot, r.rest = decodeSlot(r.rest), r.rest[slotSize:]
	return true
}

// merge writes each key's slot from the newest of the segments that has it.
func merge(w *segmentWriter, oldestFirst []*segment) (err error) {
	var readers []*segmentReader
	advance := func(i int) {
		if r := readers[i]; !r.next() {
			err, readers = errors.Join(err, r.err), append(readers[:i], readers[i+1:]...)
		}
	}
	for _, s := range oldestFirst {
		readers = append(readers, newSegmentReader(s.file, s.segmentFile))
		advance(len(readers) - 1)
	}
	var last slot
	for len(readers) > 0 {
		least := 0
		for i := 1; i < len(readers); i++ {
			if compareSlots(&readers[i].slot, &readers[least].slot) <= 0 {
				least = i
			}
		}
		if next := &readers[least].slot; compareSlots(next, &last) != 0 {
			last = *next
			w.write(next)
		}
		advance(least)
	}
	return err
}
