package connectortest

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// Destination is a sink's side of a test: something empty that will get the table "things".
type Destination struct {
	// Settings is the `destination` as a YAML flow mapping.
	Settings string
	// Rows reads the table, in any order.
	Rows func() []Row
	// Damage removes one row and changes another, behind Pawl's back.
	Damage func(remove, change int64)
	// Drop removes the table, and leaves the checkpoints.
	Drop func()
}

type sinkTest struct {
	*Pipeline
	destination Destination
	script      *Script
	rank        uint32
	want        map[int64]Row
}

// Sink tests a sink.
func Sink(t *testing.T, driver connector.Driver, newDestination func(*testing.T) Destination) {
	for name, test := range map[string]func(*testing.T, *sinkTest){
		"random changes and replays give the model's table": matchesTheModel,
		"a replay repairs and writes nothing else":          replayRepairs,
		"a dropped table is rebuilt":                        droppedTableIsRebuilt,
		"a fenced writer writes nothing":                    fencedWriterWritesNothing,
		"rows and checkpoints commit together":              rowsAndCheckpointsCommitTogether,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &sinkTest{destination: newDestination(t), script: &Script{}, want: map[int64]Row{}}
			yaml := fmt.Sprintf("source: {type: script}\ndestination: %s\nstreams: {things: {%s}}", s.destination.Settings, Columns)
			s.Pipeline = NewPipeline(t, yaml, driver, s.script.Driver())
			test(t, s)
		})
	}
}

func (s *sinkTest) send(op connector.Op, rows ...Row) {
	s.rank++
	s.script.Send(s.rank, op, rows...)
	for _, row := range rows {
		if s.want[row.ID] = row; op == connector.Delete {
			delete(s.want, row.ID)
		}
	}
}

func (s *sinkTest) check() {
	s.t.Helper()
	byID := func(a, b Row) int { return cmp.Compare(a.ID, b.ID) }
	got, want := slices.SortedFunc(slices.Values(s.destination.Rows()), byID), slices.SortedFunc(maps.Values(s.want), byID)
	if !slices.Equal(got, want) {
		s.t.Fatalf("the table has\n%.2000v\nand should have\n%.2000v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// rewind does what Kafka's own tool does: it commits offset 0 without metadata.
func (p *Pipeline) rewind() {
	var start kadm.Offsets
	for partition := range int32(3) {
		start.AddOffset(p.Name+".things", partition, 0, -1)
	}
	testkit.Must(p.t, kadm.NewClient(testkit.Kafka(p.t)).CommitAllOffsets(p.t.Context(), "pawl."+p.Name, start))
}

func matchesTheModel(_ *testing.T, s *sinkTest) {
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 12 {
		first := random.Int64N(40)
		s.send(connector.Delete*connector.Op(random.IntN(4)/3), Rows(first, first+random.Int64N(25), random.IntN(3))...)
		if step%4 == 3 {
			s.rewind()
		}
		s.Once()
		s.check()
	}
}

func replayRepairs(t *testing.T, s *sinkTest) {
	const rows = 60_000 // so that a key's versions lie in different batches
	s.send(connector.Upsert, Rows(1, rows, 0)...)
	s.Once()
	s.send(connector.Upsert, Rows(1, rows, 1)...)
	s.Once()
	s.send(connector.Delete, Rows(1, 10, 1)...)
	s.Once()
	s.destination.Damage(20, 30)
	if totals := s.Once(); totals.Merged != 0 {
		t.Errorf("a rerun wrote %d rows", totals.Merged)
	}
	s.rewind()
	if totals := s.Once(); totals.Merged != 2 || totals.Restored != 1 || totals.Corrected != 1 || totals.Matched != rows-2 {
		t.Errorf("the replay should restore one row, correct one and leave the rest; it did %+v", totals)
	}
	s.check()
}

func droppedTableIsRebuilt(_ *testing.T, s *sinkTest) {
	s.send(connector.Upsert, Rows(1, 50, 0)...)
	s.Once()
	s.send(connector.Delete, Rows(1, 5, 0)...)
	s.Once()
	s.destination.Drop()
	s.Once()
	s.check()
}

// contract calls a sink as the engine does.
type contract struct {
	*sinkTest
	sink        connector.Sink
	table       connector.Table
	checkpoints []offsets.Checkpoint
}

func (s *sinkTest) claim() *contract {
	s.t.Helper()
	c := &contract{sinkTest: s, sink: s.Load().Sink}
	c.table = connector.Table{Name: "things", Schema: s.script.streams[0].Rules.Schema, Topic: "topic", TopicID: "id", Partitions: 1}
	var err error
	c.checkpoints, err = c.sink.Claim(s.t.Context(), c.table, []int32{0})
	testkit.Must(s.t, err)
	return c
}

func (c *contract) apply(next int64, rows []Row, late, beforeCommit error) error {
	to := slices.Clone(c.checkpoints)
	to[0].Next = next
	_, err := c.sink.Apply(c.t.Context(), connector.Write{
		Table: c.table, From: c.checkpoints, To: to, Replay: late != nil,
		Tolerance: func(int64) int64 { return 0 }, BeforeCommit: func([]connector.Refusal, int64) error { return beforeCommit },
	}, c.batches(rows, late))
	if err == nil {
		c.checkpoints = to
	}
	return err
}

func (c *contract) batches(rows []Row, late error) iter.Seq2[connector.Batch, error] {
	var batch connector.Batch
	for _, row := range rows {
		builder := c.table.Schema.Plain().NewBuilder()
		for i, text := range []string{strconv.FormatInt(row.ID, 10), row.Name, row.Amount} {
			builder.Text(i, []byte(text))
		}
		fields, _ := builder.Finish()
		batch = append(batch, connector.Row{Key: schema.AppendLong(nil, row.ID), Body: c.table.Schema.AppendBody(nil, fields), Schema: c.table.Schema})
	}
	return func(yield func(connector.Batch, error) bool) {
		if yield(batch, nil) && late != nil {
			yield(nil, late)
		}
	}
}

func fencedWriterWritesNothing(t *testing.T, s *sinkTest) {
	old := s.claim()
	testkit.Must(t, old.apply(3, Rows(1, 3, 0), nil, nil))
	successor := s.claim()
	if next := successor.checkpoints[0].Next; next != 3 {
		t.Errorf("the successor starts at %d, not 3", next)
	}
	if err := old.apply(9, Rows(1, 9, 1), nil, nil); !errors.Is(err, connector.ErrFenced) {
		t.Errorf("the earlier writer got %v, not ErrFenced", err)
	}
	testkit.Must(t, successor.apply(4, Rows(4, 4, 0), nil, nil))
	s.send(connector.Upsert, Rows(1, 4, 0)...)
	s.check()
}

func rowsAndCheckpointsCommitTogether(t *testing.T, s *sinkTest) {
	testkit.Must(t, s.claim().apply(3, Rows(1, 3, 0), nil, nil))
	s.send(connector.Upsert, Rows(1, 3, 0)...)
	for _, failures := range [][2]error{{errPlanted, nil}, {nil, errPlanted}} {
		if err := s.claim().apply(9, Rows(1, 9, 1), failures[0], failures[1]); !errors.Is(err, errPlanted) {
			t.Errorf("Apply returned %v, not the planted failure", err)
		}
		if s.check(); s.claim().checkpoints[0].Next != 3 {
			t.Error("the checkpoint moved without its rows")
		}
	}
	testkit.Must(t, s.claim().apply(1, nil, nil, nil))
	if s.claim().checkpoints[0].Next != 3 {
		t.Error("the checkpoint moved back")
	}
}

// SQL is the Destination for an empty SQL database.
func SQL(db *testkit.Database) Destination {
	return Destination{
		Settings: db.Settings(),
		Rows: func() (rows []Row) {
			for line := range strings.Lines(db.Text("select id, name, amount from things")) {
				parts := strings.Split(strings.TrimSuffix(line, "\n"), "|")
				id, _ := strconv.ParseInt(parts[0], 10, 64)
				rows = append(rows, Row{id, parts[1], parts[2]})
			}
			return rows
		},
		Damage: func(remove, change int64) {
			db.SQL(fmt.Sprintf("delete from things where id = %d; update things set name = upper(name) where id = %d", remove, change))
		},
		Drop: func() { db.SQL("drop table things") },
	}
}
