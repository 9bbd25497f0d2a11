package index

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

// Key is 96 bits of a record key's hash. Among a billion keys, two collide with odds of 1 in 10^11.
type Key struct {
	High uint64 // never zero
	Low  uint32
}

// KeyOf hashes a record's key.
func KeyOf(key []byte) Key { return KeyFrom(xxh3.Hash128(key)) }

// KeyFrom cuts a hash down to a Key.
func KeyFrom(hash xxh3.Uint128) Key { return Key{High: hash.Hi | 1, Low: uint32(hash.Lo)} }

// Entry is what is known of one key's row.
type Entry struct {
	Content uint64 // or Gone
	Version int64
	Rank    uint32
}

// Gone is the content of a deleted row.
const Gone = 0

// Before tells whether e comes before other in the order of (version, rank).
func (e Entry) Before(other Entry) bool {
	return e.Version < other.Version || e.Version == other.Version && e.Rank < other.Rank
}

// slot is a key and its entry in 32 bytes, so that none straddles two cache lines.
type slot struct {
	high    uint64
	low     uint32
	rank    uint32
	content uint64
	version int64
}

const slotSize = 32

func (s *slot) is(key Key) bool { return s.high == key.High && s.low == key.Low }
func (s *slot) entry() Entry    { return Entry{Content: s.content, Version: s.version, Rank: s.rank} }

func compareSlots(a, b *slot) int {
	if a.high != b.high {
		return cmp.Compare(a.high, b.high)
	}
	return cmp.Compare(a.low, b.low)
}

const (
	minBits = 6
	// maxBits makes one table's memory 64 MiB at most, enough for 1.6 million keys.
	maxBits = 21
	// sharedBudget is the memory past which no table grows beyond sharedBits, but spills instead.
	sharedBudget = 160 << 20
	sharedBits   = 14
)

// inUse is the memory of all tables in the process.
var inUse atomic.Int64

// Table maps keys to entries: the latest in memory, and the rest in sorted files of which
// only a filter and a directory, 1.75 bytes a key, stay in memory. It serves one goroutine.
type Table struct {
	folder   string
	scratch  bool   // its files have no name, and end with the process
	slots    []slot // addressed by a key's top bits, and so nearly in order
	bits     int
	count    int
	segments []*segment // oldest first
	err      error
	reads    int       // of segments
	fetched  []fetched // ahead of Get
	warmth   uint64
}

// NewScratch makes a table that spills into the folder and leaves nothing there.
func NewScratch(folder string) *Table { return newTable(folder, true) }

func newTable(folder string, scratch bool) *Table {
	t := &Table{folder: folder, scratch: scratch}
	t.allocate(minBits)
	return t
}

// Err is the first failure of the disk. After one, nothing that Get returned can be trusted.
func (t *Table) Err() error { return t.err }

// Empty tells whether nothing has been put.
func (t *Table) Empty() bool { return t.count == 0 && len(t.segments) == 0 }

// fits tells whether there is memory for one more table of a size.
func fits(bits int) bool {
	return bits <= sharedBits || bits <= maxBits && inUse.Load()+slotSize<<bits <= sharedBudget
}

// Put sets a key's entry.
func (t *Table) Put(key Key, entry Entry) {
	s := t.find(key)
	if s.high == 0 {
		t.count++
	}
	t.set(s, slot{key.High, key.Low, entry.Rank, entry.Content, entry.Version})
	switch {
	case t.count < 1<<t.bits*3/4:
	case (t.bits+1)%2 != maxBits%2 && fits(t.bits+2): // by four, which halves the memory that is touched on the way up
		t.resize(t.bits + 2)
	case fits(t.bits + 1):
		t.resize(t.bits + 1)
	default:
		t.spill()
	}
}

// find returns the key's slot, or the empty one where it belongs.
func (t *Table) find(key Key) *slot {
	for i := int(key.High >> (64 - t.bits)); ; i++ {
		if s := &t.slots[i]; s.high == 0 || s.is(key) {
			return s
		}
	}
}

// set fills a slot that find gave. The last slot is kept empty, so that find ends.
func (t *Table) set(s *slot, to slot) {
	if *s = to; s == &t.slots[len(t.slots)-1] {
		t.slots = append(t.slots, slot{})
	}
}

func (t *Table) allocate(bits int) {
	t.release()
	t.bits, t.slots = bits, make([]slot, 1<<bits+1, 1<<bits+1<<bits/64+1)
	preferHugePages(t.slots)
	inUse.Add(slotSize << bits)
}

func (t *Table) release() {
	if t.slots != nil {
		inUse.Add(-slotSize << t.bits)
	}
	t.slots = nil
}

func (t *Table) resize(bits int) {
	if bits == t.bits {
		return
	}
	old := t.slots
	t.allocate(bits)
	for i := range old {
		if s := &old[i]; s.high != 0 {
			t.set(t.find(Key{s.high, s.low}), *s)
		}
	}
}

// spill moves what is in memory to a new segment.
func (t *Table) spill() {
	if t.count == 0 {
		return
	}
	kept := 0
	for _, s := range t.slots { // without a branch, which would be mispredicted
		t.slots[kept] = s
		kept += int(min(s.high, 1))
	}
	sorted := t.slots[:kept]
	for next := 1; next < kept; next++ { // an insertion sort, since no slot is far from its place
		for at := next; at > 0 && sorted[at-1].high >= sorted[at].high && compareSlots(&sorted[at-1], &sorted[at]) > 0; at-- {
			sorted[at-1], sorted[at] = sorted[at], sorted[at-1]
		}
	}
	t.add(len(sorted), func(w *segmentWriter) error {
		for i := range sorted {
			w.write(&sorted[i])
		}
		return nil
	})
	clear(t.slots)
	t.count, t.fetched = 0, nil
	t.compact()
}

func (t *Table) add(atMost int, fill func(*segmentWriter) error) {
	segment, err := writeSegment(t.folder, t.scratch, atMost, fill)
	if t.err = cmp.Or(t.err, err); err == nil {
		t.segments = append(t.segments, segment)
	}
}

// compact merges the newest segments whenever four are of one size or less, which keeps their number logarithmic.
func (t *Table) compact() {
	for t.err == nil {
		first, total := len(t.segments), 0
		for limit := 2 * t.segments[first-1].Count; first > 0 && t.segments[first-1].Count <= limit; first-- {
			total += t.segments[first-1].Count
		}
		if len(t.segments)-first < 4 {
			return
		}
		merged := slices.Clone(t.segments[first:])
		t.segments = t.segments[:first]
		t.add(total, func(w *segmentWriter) error { return merge(w, merged) })
		for _, segment := range merged {
			t.err = errors.Join(t.err, segment.discard())
		}
	}
}

// Shed gives back the table's memory if the process is short of it.
func (t *Table) Shed() {
	if t.bits > sharedBits && inUse.Load() > sharedBudget/2 {
		t.spill()
		t.allocate(minBits)
	}
}

// Clear forgets every entry.
func (t *Table) Clear() {
	if !t.Empty() {
		t.Close()
		t.allocate(minBits)
	}
}

// Close releases the memory and the files.
func (t *Table) Close() {
	for _, segment := range t.segments {
		_ = segment.discard() // the next Save removes what is left
	}
	t.release()
	t.segments, t.count, t.fetched = nil, 0, nil
}
