package filesink

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/schema"
)

func TestChangesThatSpillKeepTheirOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var log []thing
	for n := range 6000 {
		log = append(log, thing{random.Int64N(900) - 300, map[bool]string{true: fmt.Sprint(n)}[n%5 > 0], "1.00"})
	}
	s := newShelf(t, "parquet", nil)
	w := s.claim("buckets: 3")
	w.memory = 2 << 10
	w.must(log[:2500])
	w.must(log)
	s.holds(log)
}

func TestAFileLargerThanMemoryIsStreamed(t *testing.T) {
	log := things(1, 1600, strings.Repeat("wide", 25_000)) // 160 MB
	s := newShelf(t, "parquet", nil)
	w := s.claim("buckets: 1")
	var peak uint64
	measure := func() {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		peak = max(peak, stats.HeapAlloc)
	}
	c := w.claims["things"]
	c.format = watched{c.format, measure}
	w.must(log)
	if counts := w.must(append(log, things(1500, 1500, "b")...)); counts.Written != 1 || peak == 0 || peak > 80<<20 {
		t.Errorf("it counted %+v, and held up to %d MB", counts, peak>>20)
	}
}

func TestOneChangedRowTouchesOneFile(t *testing.T) {
	s, log := newShelf(t, "parquet", nil), things(1, 2000, "a")
	w := s.claim("mode: merge")
	w.must(log)
	var mu sync.Mutex
	calls := map[string]int{}
	w.claims["things"].store = hooked{w.store, func(call string) error {
		mu.Lock()
		defer mu.Unlock()
		calls[call]++
		return nil
	}}
	log = append(log, things(7, 7, "b")...)
	if w.must(log); len(s.glob()) != defaultBuckets || calls["open"] != 1 || calls["publish"] != 1 {
		t.Errorf("of %d files: %v", len(s.glob()), calls)
	}
	clear(calls)
	if _, err := w.replay(log, 0); err != nil || calls["publish"] != 0 {
		t.Errorf("a replay of a sound table: %v, %v", calls, err)
	}
	s.holds(log)
}

func TestOverwriteReplacesWhatAnEarlierTopicLeft(t *testing.T) {
	const stream = "mode: overwrite, complete: [name]"
	s := newShelf(t, "csv", nil)
	s.claim(stream).must(slices.Concat(things(1, 3, "a"), things(4, 6, "b")))
	w := s.writer(s.settings(), stream, "id")
	w.table.Topic = "another"
	log := things(2, 2, "a")
	w.claim().must(log)
	s.holds(slices.Concat(log, things(4, 6, "b")))
	log = slices.Concat(log, things(7, 7, "a"), things(8, 8, "b"))
	w.claim().must(log)
	s.holds(log)
}

func TestNewest(t *testing.T) {
	s := newShelf(t, "jsonl", nil)
	w := s.claim("mode: merge")
	top := connector.Top{Table: "things", Entry: "things", Columns: []string{"amount", "id", "none"}, Limit: "300", Only: connector.Match{Column: "name", Value: "a"}}
	for _, want := range []string{"", "128.00 3, 9.50 1, -0.01 6, -2.00 2, "} {
		rows, err := w.Newest(t.Context(), top)
		testkit.Must(t, err)
		got := ""
		for _, row := range rows {
			got += *row[0] + " " + *row[1] + ", "
		}
		if got != want {
			t.Errorf("got %q, not %q", got, want)
		}
		w.must([]thing{{1, "a", "9.5"}, {2, "a", "-2"}, {3, "a", "128"}, {4, "b", "200"}, {5, "a", "300.01"}, {6, "a", "-0.01"}})
	}
}

// watched is a format that calls a function now and then while it writes.
type watched struct {
	format
	now func()
}

type watchedWriter struct {
	rowWriter
	now  func()
	rows int
}

func (w watched) newWriter(out io.Writer) rowWriter {
	return &watchedWriter{rowWriter: w.format.newWriter(out), now: w.now}
}

func (w *watchedWriter) write(row schema.Fields) error {
	if w.rows++; w.rows%150 == 0 {
		w.now()
	}
	return w.rowWriter.write(row)
}
