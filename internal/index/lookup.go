package index

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
)

// Warm starts fetching a key's memory. Warming a few dozen keys in a row overlaps their cache misses.
func (t *Table) Warm(key Key) {
	t.warmth += t.slots[key.High>>(64-t.bits)].high
	if len(t.fetched) == 0 {
		for _, segment := range t.segments {
			t.warmth += segment.filter[scale(key.High, len(segment.filter))]
		}
	}
}

// MayHold is true of every key that was put, and of a few others. It does not read the disk.
func (t *Table) MayHold(key Key) bool {
	return t.find(key).high != 0 || slices.ContainsFunc(t.segments, func(s *segment) bool { return s.mayHold(key) })
}

// Get finds a key's entry.
func (t *Table) Get(key Key) (Entry, bool) {
	var ahead *fetched
	if len(t.fetched) > 0 && t.fetched[0].key == key {
		ahead, t.fetched = &t.fetched[0], t.fetched[1:]
	}
	switch s := t.find(key); {
	case s.high != 0:
		return s.entry(), true
	case ahead != nil:
		return ahead.entry, ahead.found
	case len(t.segments) == 0:
		return Entry{}, false
	}
	var l lookup
	entry, found := l.get(t.segments, key)
	t.note(l)
	return entry, found
}

// fetched is what the segments have of a key. It is not set for one that is in memory.
type fetched struct {
	key   Key
	entry Entry
	found bool
}

var fetchRooms = sync.Pool{New: func() any { return new([]fetched) }}

// Fetch reads the disk, on several cores, for so many keys that Get is about to be asked for in that order.
// Call done afterwards.
func (t *Table) Fetch(count int, keyAt func(int) Key) (done func()) {
	const worthSharing, mostCores = 1024, 8
	if len(t.segments) == 0 || count < worthSharing {
		return func() {}
	}
	room, _ := fetchRooms.Get().(*[]fetched)
	*room = slices.Grow((*room)[:0], count)[:count]
	all, lookups := *room, make([]lookup, min(runtime.GOMAXPROCS(0), mostCores))
	var group sync.WaitGroup
	for n := range lookups {
		group.Go(func() {
			var l lookup
			for i := n * count / len(lookups); i < (n+1)*count/len(lookups); i++ {
				f := &all[i]
				if *f = (fetched{key: keyAt(i)}); t.find(f.key).high == 0 {
					f.entry, f.found = l.get(t.segments, f.key)
				}
			}
			lookups[n] = l
		})
	}
	group.Wait()
	t.fetched = all
	for _, l := range lookups {
		t.note(l)
	}
	return func() {
		t.fetched = nil
		fetchRooms.Put(room)
	}
}

// lookup is one goroutine's reading of segments.
type lookup struct {
	reads int
	err   error
}

func (l *lookup) get(segments []*segment, key Key) (Entry, bool) {
	for i := len(segments) - 1; i >= 0; i-- {
		if !segments[i].mayHold(key) {
			continue
		}
		entry, found, err := segments[i].get(key)
		if l.err, l.reads = cmp.Or(l.err, err), l.reads+1; found {
			return entry, true
		}
	}
	return Entry{}, false
}

// readCost is about how many keys can be read in sequence in the time that it takes to fetch one.
const readCost = 32

// note brings all segments back into memory, if they fit and fetching keys has cost as much as that will.
func (t *Table) note(l lookup) {
	const every = 1024
	before := t.reads
	if t.err, t.reads = cmp.Or(t.err, l.err), t.reads+l.reads; t.reads/every == before/every || len(t.segments) == 0 {
		return
	}
	keys, bits := t.count, t.bits
	for _, segment := range t.segments {
		keys += segment.Count
	}
	for keys+keys/16 >= 1<<bits*3/4 {
		bits++
	}
	if t.reads*readCost >= keys-t.count && (bits <= t.bits || fits(bits)) {
		t.unspill(bits)
	}
}

func (t *Table) unspill(bits int) {
	t.resize(bits)
	for _, segment := range slices.Backward(t.segments) {
		r := newSegmentReader(segment.file, segment.segmentFile)
		for r.next() {
			if s := t.find(Key{r.slot.high, r.slot.low}); s.high == 0 {
				t.set(s, r.slot)
				t.count++
			}
		}
		t.err = cmp.Or(t.err, r.err, segment.discard())
	}
	t.segments, t.reads = nil, 0
}
