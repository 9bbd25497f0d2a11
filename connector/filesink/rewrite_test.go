package filesink

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/parquet-go/parquet-go"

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

func TestFoldersThatWouldBeOneAreRefused(t *testing.T) {
	s, log := newShelf(t, "csv", nil), slices.Concat(things(1, 1, "a"), things(2, 2, "A"), things(3, 3, "A"))
	w := s.writer(s.settings(), "partition_by: name", "id", "name").claim()
	w.must(log[:1])
	testkit.Must(t, os.Symlink("_pawl", s.root+"things/_PAWL")) // as on a file system that ignores case
	if _, err := w.claim().deliver(log); connector.AsFatal(err) == nil || !strings.Contains(err.Error(), "cannot tell by_name=a from by_name=A") {
		t.Errorf("Apply returned %v", err)
	}
	testkit.Must(t, os.Remove(s.root+"things/_PAWL"))
	w.claim().must(log)
	s.holds(log)
}

func TestSettingsThatWouldMoveRowsAreRefused(t *testing.T) {
	s := newShelf(t, "csv", nil)
	dated := s.writer(s.settings(), "mode: append, partition_by: amount", "id")
	dated.table.Schema.Columns[2].Type.Kind = schema.Date // whose folders are named as any other date's
	first := s.writer(s.settings(), "mode: append, partition_by: _published_at", "id").claim()
	first.must(things(1, 3, "a"))
	for setting, w := range map[string]*writer{"partition_by": dated, "key": s.writer(s.settings(), "mode: append, partition_by: _published_at", "name")} {
		if _, err := w.Check(t.Context(), w.table); connector.AsFatal(err) == nil || !strings.Contains(err.Error(), "`"+setting+"`") {
			t.Errorf("under another %s, Check returned %v", setting, err)
		}
	}
}

func TestAFolderGoesWithItsLastRow(t *testing.T) {
	s, log := newShelf(t, "csv", nil), slices.Concat(things(1, 2, "a"), things(1, 1, ""), things(2, 2, ""))
	for end, want := range []string{2: "_pawl by_id=1 by_id=2", 3: "_pawl by_id=2", 4: "_pawl"} {
		if want == "" {
			continue
		}
		s.claim("partition_by: id").must(log[:end])
		entries, err := fs.Glob(os.DirFS(s.root+"things"), "*")
		if got := strings.Join(entries, " "); err != nil || got != want || len(s.all()) != len(s.glob())+2 {
			t.Errorf("the table has %s, not %s, and %q: %v", got, want, s.all(), err)
		}
	}
	if next := s.claim("partition_by: id").checkpoints[0].Next; next != 4 {
		t.Errorf("a table that has been emptied goes on from %d", next)
	}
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

// Spark and Trino skip pages by their bounds.
func TestTheBoundsOfPagesHoldTheirValues(t *testing.T) {
	rows, err := schema.New(schema.Shape{Key: []string{"id"}, Columns: []schema.Column{
		{Name: "id", Type: schema.Type{Kind: schema.Long}}, {Name: "x", Type: schema.Type{Kind: schema.Double}},
	}})
	testkit.Must(t, err)
	var content bytes.Buffer
	out := newParquet(rows).newWriter(&content)
	testkit.Must(t, out.write(schema.Fields{schema.AppendLong(nil, 7), schema.AppendFloat(nil, 7, schema.Double)}))
	testkit.Must(t, out.close())
	file, err := parquet.OpenFile(bytes.NewReader(content.Bytes()), int64(content.Len()))
	testkit.Must(t, err)
	for i, value := range []any{int64(7), 7.0} {
		chunk := file.RowGroups()[0].ColumnChunks()[i]
		index, err := chunk.ColumnIndex()
		if testkit.Must(t, err); parquet.Search(index, parquet.ValueOf(value), chunk.Type()) != 0 {
			t.Errorf("the page of %s is said to hold %v to %v", rows.Columns[i].Name, index.MinValue(0), index.MaxValue(0))
		}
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
