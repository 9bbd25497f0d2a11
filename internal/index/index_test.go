package index

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func key(n uint64) Key { return KeyOf(binary.AppendUvarint(nil, n)) }

func TestATableIsAMapThroughSpillsMergesAndSaves(t *testing.T) {
	random, folder, model := rand.New(rand.NewPCG(3, 4)), t.TempDir(), map[uint64]Entry{}
	open := func() *Index { return &Index{Table: newTable(folder, false), topicID: "id", ends: []int64{0}} }
	x := open()
	for round := range 60 {
		for range 1 + random.IntN(3000) {
			n := random.Uint64N(40_000)
			model[n] = Entry{Content: random.Uint64(), Version: random.Int64() - 1<<62, Rank: random.Uint32()}
			x.Put(key(n), model[n])
		}
		if x.spill(); round%7 == 0 {
			if err := x.Save(nil); err != nil {
				t.Fatal(err)
			}
			x.Close()
			x = open()
			if _, err := x.load(); err != nil {
				t.Fatal(err)
			}
		}
	}
	defer x.Close()
	for n := range uint64(500) { // these stay in memory, and are newer than any segment's
		model[n] = Entry{Content: n}
		x.Put(key(n), model[n])
	}
	for _, others := range []int64{sharedBudget, 0} { // at first there is no memory to read the segments back into
		inUse.Add(others)
		for n := range uint64(41_000) {
			want, exists := model[n]
			if got, found := x.Get(key(n)); got != want || found != exists {
				t.Fatalf("key %d is %v, %v and should be %v, %v", n, got, found, want, exists)
			}
		}
		if inUse.Add(-others); x.Err() != nil || len(x.segments) > 12 || (len(x.segments) == 0) != (others == 0) {
			t.Errorf("%d segments, %v", len(x.segments), x.Err())
		}
	}
}

func TestWhatWasFetchedAheadIsNeverStale(t *testing.T) {
	random, table, model := rand.New(rand.NewPCG(5, 6)), NewScratch(t.TempDir()), map[uint64]Entry{}
	defer table.Close()
	for round := range 40 {
		others := int64(round % 4 * sharedBudget) // only in every fourth can the segments come back into memory
		inUse.Add(others)
		keys := make([]uint64, 3000)
		for i := range keys {
			keys[i] = random.Uint64N(20_000)
		}
		done := table.Fetch(len(keys), func(i int) Key { return key(keys[i]) })
		for _, n := range keys {
			want, exists := model[n]
			if got, found := table.Get(key(n)); got != want || found != exists || exists && !table.MayHold(key(n)) {
				t.Fatalf("key %d is %v, %v and should be %v, %v", n, got, found, want, exists)
			}
			model[n] = Entry{Content: random.Uint64()}
			if table.Put(key(n), model[n]); random.IntN(2000) == 0 {
				table.spill()
			}
		}
		done()
		inUse.Add(-others)
	}
}

func TestACacheInDoubtIsNotUsed(t *testing.T) {
	for name, spoil := range map[string]func(*Index, string){
		"of another topic": func(x *Index, _ string) { x.topicID = "other" },
		"ahead of the log": func(x *Index, _ string) { x.ends = []int64{4} },
		"cut short":        func(_ *Index, segment string) { _ = os.Truncate(segment, 64) },
		"with a flipped bit": func(_ *Index, segment string) {
			content, _ := os.ReadFile(segment)
			content[50] ^= 1
			_ = os.WriteFile(segment, content, 0o600)
		},
	} {
		folder := t.TempDir()
		x := &Index{Table: newTable(folder, false), topicID: "id", ends: []int64{0}}
		for n := range uint64(100) {
			x.Put(key(n), Entry{Content: n})
		}
		if err := x.Save([]int64{5}); err != nil {
			t.Fatal(err)
		}
		again := &Index{Table: newTable(folder, false), topicID: "id", ends: []int64{5}}
		spoil(again, filepath.Join(folder, x.segments[0].Name))
		if _, err := again.load(); err == nil {
			t.Errorf("a cache %s was used", name)
		}
	}
}
