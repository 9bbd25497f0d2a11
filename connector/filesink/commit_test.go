package filesink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// hooked is a store that tells of each call first, and fails if that does.
type hooked struct {
	store
	before func(call string) error
}

func (h hooked) open(ctx context.Context, home, name string) (*os.File, error) {
	if err := h.before("open"); err != nil {
		return nil, err
	}
	return h.store.open(ctx, home, name)
}

func (h hooked) swap(ctx context.Context, home, version string, content []byte) (string, error) {
	if err := h.before("swap"); err != nil {
		return "", err
	}
	return h.store.swap(ctx, home, version, content)
}

func (h hooked) publish(ctx context.Context, home string, d draft) error {
	if err := h.before("publish"); err != nil {
		return err
	}
	return h.store.publish(ctx, home, d)
}

func (h hooked) discard(ctx context.Context, home string, d draft) error {
	if err := h.before("discard"); err != nil {
		return err
	}
	return h.store.discard(ctx, home, d)
}

// writer is a process that delivers one partition.
type writer struct {
	*shelf
	*sink
	table       connector.Table
	checkpoints []offsets.Checkpoint
	refused     []connector.Refusal
}

// thing is a record. One with no name is a delete.
type thing struct {
	id           int64
	name, amount string
}

func things(first, last int64, name string) (records []thing) {
	for id := first; id <= last; id++ {
		records = append(records, thing{id, name, "1.00"})
	}
	return records
}

func (s *shelf) writer(destination, stream string, key ...string) *writer {
	yaml := fmt.Sprintf("source: {type: script}\ndestination: %s\nstreams: {things: {%s, %s}}", destination, stream,
		strings.Replace(connectortest.Columns, "[id]", "["+strings.Join(key, ", ")+"]", 1))
	loaded := connectortest.NewPipeline(s.t, yaml, Driver, (&connectortest.Script{}).Driver()).Load()
	shape, entry := schema.Shape{Key: key}, loaded.Streams[0]
	for _, input := range entry.Spec.Inputs {
		shape.Columns = append(shape.Columns, input.Column)
	}
	rows, err := schema.New(shape)
	testkit.Must(s.t, err)
	return &writer{shelf: s, sink: loaded.Sink.(*sink), table: connector.Table{
		Name: "things", Entry: "things", Policy: entry.Policy, Scope: entry.Complete.Columns, Schema: rows, Topic: "topic", TopicID: "id", Partitions: 1,
	}}
}

func (s *shelf) claim(stream string) *writer { return s.writer(s.settings(), stream, "id").claim() }

func (w *writer) claim() *writer {
	w.t.Helper()
	var err error
	w.checkpoints, err = w.Claim(w.t.Context(), w.table, []int32{0})
	testkit.Must(w.t, err)
	return w
}

// deliver applies what lies past the checkpoint in a topic.
func (w *writer) deliver(log []thing) (connector.Counts, error) {
	return w.replay(log, max(0, w.checkpoints[0].Next))
}

func (w *writer) replay(log []thing, from int64) (connector.Counts, error) {
	write := connector.Write{Table: w.table, From: w.checkpoints, To: slices.Clone(w.checkpoints), Replay: true}
	write.To[0].Next = int64(len(log))
	write.BeforeCommit = func(refused []connector.Refusal, _ int64) error {
		w.refused = refused
		return nil
	}
	rows := w.table.Schema
	builder := rows.Plain().NewBuilder()
	counts, err := w.Apply(w.t.Context(), write, func(yield func(connector.Batch, error) bool) {
		for offset := from; offset < int64(len(log)); offset++ {
			builder.Reset()
			for i, text := range []string{fmt.Sprint(log[offset].id), log[offset].name, log[offset].amount} {
				builder.Text(i, []byte(text))
			}
			fields, _ := builder.Finish()
			row := connector.Row{Key: rows.AppendKey(nil, fields), Schema: rows, Offset: offset, Time: 1e15 + offset}
			if log[offset].name != "" {
				row.Body = rows.AppendBody(nil, fields)
			}
			if !yield(connector.Batch{row}, nil) {
				return
			}
		}
	})
	if err == nil {
		w.checkpoints = write.To
	}
	return counts, err
}

func (w *writer) must(log []thing) connector.Counts {
	w.t.Helper()
	counts, err := w.deliver(log)
	testkit.Must(w.t, err)
	return counts
}

// rows spells the table, in an order that does not depend on the files.
func (s *shelf) rows() (rows []string) {
	for _, row := range s.stored() {
		rows = append(rows, fmt.Sprint(row))
	}
	slices.Sort(rows)
	return rows
}

func (s *shelf) holds(log []thing) {
	s.t.Helper()
	last := map[int64]string{}
	for _, record := range log {
		if last[record.id] = fmt.Sprint(connectortest.Stored{Row: connectortest.Row{ID: record.id, Name: record.name, Amount: record.amount}}); record.name == "" {
			delete(last, record.id)
		}
	}
	if got, want := s.rows(), slices.Sorted(maps.Values(last)); !slices.Equal(got, want) {
		s.t.Fatalf("the files have\n%.2000v\nand should have\n%.2000v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func commits(t *testing.T, s3 *testkit.S3) {
	for name, test := range map[string]func(*testing.T, *testkit.S3){
		"a crash at any step is made good":            crashAtAnyStepIsMadeGood,
		"a writer that froze in its commit is fenced": frozenWriterIsFenced,
		"a damaged file is kept and rebuilt":          damagedFileIsRebuilt,
		"a value cannot leave its folder":             valueCannotLeaveItsFolder,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s3)
		})
	}
}

var errCrash = errors.New("the process has died")

func crashAtAnyStepIsMadeGood(t *testing.T, s3 *testkit.S3) {
	first := things(1, 8, "a")
	second := slices.Concat(first, things(3, 10, "b"), things(1, 4, ""), things(4, 6, "a"))
	third := slices.Concat(second, things(2, 5, "c"))
	policies := []string{"mode: merge", "mode: history", "mode: append", "deletes: soft"}
	if s3 != nil {
		policies = policies[:2]
	}
	for _, policy := range policies {
		policy += ", buckets: 3"
		sound := newShelf(t, "parquet", nil)
		sound.claim(policy).must(third)
		torn := 0
		for steps, crashed := int32(3), true; crashed; steps++ { // the first three only read
			s := newShelf(t, "parquet", s3)
			w := s.claim(policy)
			w.must(first)
			before := s.rows()
			var taken atomic.Int32
			w.claims["things"].store = hooked{w.store, func(string) error { return map[bool]error{true: errCrash}[taken.Add(1) > steps] }}
			w.store = w.claims["things"].store
			_, err := w.deliver(second)
			if crashed = errors.Is(err, errCrash); !crashed {
				testkit.Must(t, err)
			}
			w = s.claim(policy)
			if next := int(w.checkpoints[0].Next); next != map[bool]int{true: len(first), false: len(second)}[crashed] {
				t.Fatalf("%s, step %d: the checkpoint is %d", policy, steps, next)
			}
			if crashed && !slices.Equal(s.rows(), before) {
				torn++
			}
			if w.must(third); !slices.Equal(s.rows(), sound.rows()) {
				t.Fatalf("%s, step %d: the files have\n%q\nand should have\n%q", policy, steps, s.rows(), sound.rows())
			}
			if left := len(s.all()) - len(s.glob()); left > 2 { // the state and its lock
				t.Fatalf("%s, step %d: drafts are left among %q", policy, steps, s.all())
			}
		}
		if torn != 3 {
			t.Errorf("%s: %d crashes left files ahead of the checkpoint, and one after each file should", policy, torn)
		}
	}
}

// The successor leaves the file byte for byte as the frozen writer read it, so no condition on the file could stop that.
func frozenWriterIsFenced(t *testing.T, s3 *testkit.S3) {
	for _, c := range [][2]string{{"swap", "b"}, {"publish", "b"}, {"publish", ""}} { // the last removes the file
		freezesAt := c[0]
		s, log := newShelf(t, "csv", s3), slices.Concat(things(1, 3, "a"), things(1, 3, c[1]), things(1, 3, "a"))
		old := s.claim("buckets: 1")
		old.must(log[:3])
		frozen, thaw, ended := make(chan struct{}), make(chan struct{}), make(chan error)
		var once atomic.Bool
		old.claims["things"].store = hooked{old.store, func(call string) error {
			if call == freezesAt && !once.Swap(true) {
				close(frozen)
				<-thaw
			}
			return nil
		}}
		go func() {
			_, err := old.deliver(log[:6])
			ended <- err
		}()
		<-frozen
		s.claim("buckets: 1").must(log)
		if close(thaw); <-ended == nil {
			t.Errorf("a writer that froze before %s went on", freezesAt)
		}
		s.holds(log)
	}
}

func serverThatIgnoresConditionsIsRefused(t *testing.T, s3 *testkit.S3) {
	target, _ := url.Parse(s3.Endpoint)
	forward := httputil.NewSingleHostReverseProxy(target)
	careless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			w.Header().Set("ETag", `"1"`)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	defer careless.Close()
	s := newShelf(t, "csv", s3)
	w := s.writer(strings.Replace(s.settings(), s3.Endpoint, careless.URL, 1), "buckets: 1", "id")
	if _, err := w.Claim(t.Context(), w.table, []int32{0}); connector.AsFatal(err) == nil || !strings.Contains(err.Error(), "does not honour If-Match") {
		t.Errorf("Claim returned %v", err)
	}
}

func damagedFileIsRebuilt(t *testing.T, s3 *testkit.S3) {
	for _, format := range []string{"parquet", "csv", "jsonl"} {
		s, log := newShelf(t, format, s3), things(1, 40, "a")
		w := s.claim("buckets: 1")
		w.must(log)
		name := s.glob()[0]
		damaged := s.get(name)
		if damaged = damaged[:len(damaged)-2]; format == "parquet" { // there a value changes, which only its checksum shows
			damaged = s.get(name)
			damaged[100] ^= 1
		}
		s.put(name, damaged)
		log = append(log, things(7, 7, "b")...)
		if _, err := w.deliver(log); err == nil || connector.AsFatal(err) != nil || !strings.Contains(err.Error(), name+" is damaged") {
			t.Fatalf("%s: Apply returned %v", format, err)
		}
		if w.claim(); w.checkpoints[0].Next != offsets.Unknown || w.must(log).Restored != 40 {
			t.Errorf("%s: the file was not rebuilt", format)
		}
		s.holds(log)
		if kept := s.all()[0]; !strings.HasPrefix(kept, "things/_pawl/damaged/") || !slices.Equal(s.get(kept), damaged) {
			t.Errorf("%s: no copy is among %q", format, s.all())
		}
	}
}

func valueCannotLeaveItsFolder(t *testing.T, s3 *testkit.S3) {
	folders := map[string]string{
		"../../up": "..%2F..%2Fup", "..": "..", "/": "%2F", `a\b`: "a%5Cb", "a=b": "a%3Db", "%2F": "%252F", "*?[": "%2A%3F%5B", "\x00\n é": "%00%0A%20%C3%A9",
		"NULL": "%4EULL", nullValue: "%5F" + nullValue[1:],
	}
	s := newShelf(t, "jsonl", s3)
	var log []thing
	var want []string
	for value, folder := range folders {
		log, want = append(log, thing{int64(len(log)), value, "1.00"}), append(want, "%2E.%2Fthings/by_name="+folder+"/part-1-of-1.jsonl")
	}
	w := s.writer(s.settings(), "partition_by: [name]", "id", "name")
	w.table.Name = "../things"
	w.claim().must(append(log, thing{99, strings.Repeat("long", 70), "1.00"}))
	s.holds(log)
	if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(s.glob())), want) {
		t.Errorf("the files are\n%q\nand should be\n%q", s.glob(), want)
	}
	if len(w.refused) != 1 || w.refused[0].Column != "name" {
		t.Errorf("the long value should be refused; got %v", w.refused)
	}
}
