package connectortest

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// contract calls a sink as the engine does, with no Kafka between.
type contract struct {
	*sinkTest
	sink        connector.Sink
	table       connector.Table
	checkpoints []offsets.Checkpoint
	refused     []connector.Refusal // by the last write
}

const partitions = 2

// claim starts another process.
func (s *sinkTest) claim() *contract {
	s.t.Helper()
	c := &contract{sinkTest: s, sink: s.Load().Sink}
	c.table = connector.Table{
		Name: "things", Entry: "things", Policy: s.policy, Guarded: s.guarded, Schema: s.script.streams[0].Rules.Schema,
		Topic: "topic", TopicID: topicID, Partitions: partitions,
	}
	c.reclaim()
	return c
}

func (c *contract) reclaim() {
	c.t.Helper()
	var err error
	c.checkpoints, err = c.sink.Claim(c.t.Context(), c.table, []int32{0, 1})
	testkit.Must(c.t, err)
}

// write applies batches of records, and moves the checkpoints past them. If there is a failure, it follows the batches.
func (c *contract) write(w connector.Write, failure error, batches ...[]record) (connector.Counts, error) {
	w.Table, w.From, w.To, w.Tolerance = c.table, c.checkpoints, slices.Clone(c.checkpoints), func(rows int64) int64 { return rows }
	for i := range w.To {
		w.To[i].Next = max(w.To[i].Next, 0)
	}
	for _, r := range slices.Concat(batches...) {
		to := &w.To[slices.IndexFunc(w.To, func(c offsets.Checkpoint) bool { return c.Partition == r.partition })]
		to.Next = max(to.Next, r.offset+1)
		if w.Replay && r.offset < c.checkpoints[r.partition].Next {
			w.Again++
		}
	}
	if w.BeforeCommit == nil {
		w.BeforeCommit = func(refused []connector.Refusal, _ int64) error {
			c.refused = refused
			return nil
		}
	}
	counts, err := c.sink.Apply(c.t.Context(), w, c.batches(batches, failure))
	if err == nil && !w.Dry {
		c.checkpoints = w.To
	}
	return counts, err
}

// must is write for one that has to succeed.
func (c *contract) must(w connector.Write, batches ...[]record) connector.Counts {
	c.t.Helper()
	counts, err := c.write(w, nil, batches...)
	testkit.Must(c.t, err)
	return counts
}

func (c *contract) batches(all [][]record, failure error) iter.Seq2[connector.Batch, error] {
	return func(yield func(connector.Batch, error) bool) {
		for _, records := range all {
			if len(records) > 0 && !yield(c.batch(records), nil) {
				return
			}
		}
		if failure != nil {
			yield(nil, failure)
		}
	}
}

func (c *contract) batch(records []record) (batch connector.Batch) {
	records = slices.Clone(records)
	slices.SortStableFunc(records, func(a, b record) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.partition, b.partition)) })
	for i, r := range records {
		row := connector.Row{
			Key: schema.AppendLong(nil, r.ID), Schema: c.table.Schema, Partition: r.partition, Offset: r.offset,
			New: r.new, Time: r.time, Run: []byte(r.run), Version: r.version, Unsent: r.unsent,
		}
		if !r.deletes {
			row.Schema = c.table.Schema.Relaxed()
			row.Body = row.Schema.AppendBody(nil, c.fields(r))
		}
		if i > 0 && records[i-1].ID == r.ID && c.table.Collapses() {
			batch = batch[:len(batch)-1]
		}
		batch = append(batch, row)
	}
	return batch
}

func (c *contract) fields(r record) schema.Fields {
	builder := c.table.Schema.Plain().NewBuilder()
	for i, text := range []string{strconv.FormatInt(r.ID, 10), r.Name, r.Amount} {
		builder.Text(i, []byte(text))
	}
	fields, _ := builder.Finish()
	for _, i := range r.unsent {
		fields[i] = nil
	}
	return fields
}

// expect fails the test unless the table holds these rows.
func (c *contract) expect(want []Stored, when string) {
	c.t.Helper()
	if lines := differences(c.stored(), want); lines != nil {
		c.t.Fatalf("%s, the table has too many (+) or too few (-) of:\n%s", when, strings.Join(lines, "\n"))
	}
}

// upserts makes records of partition 0, from an offset on.
func upserts(offset int64, rows []Row) (records []record) {
	for i, row := range rows {
		records = append(records, record{Row: row, offset: offset + int64(i)})
	}
	return records
}

func fencedWriterWritesNothing(t *testing.T, s *sinkTest) {
	old := s.claim()
	old.must(connector.Write{}, upserts(0, Rows(1, 3, 0)))
	successor := s.claim()
	if next := successor.checkpoints[0].Next; next != 3 {
		t.Errorf("the successor starts at %d, not 3", next)
	}
	if _, err := old.write(connector.Write{}, nil, upserts(3, Rows(1, 9, 1))); !errors.Is(err, connector.ErrFenced) {
		t.Errorf("the earlier writer got %v, not ErrFenced", err)
	}
	successor.must(connector.Write{}, upserts(3, Rows(4, 4, 0)))
	s.send(connector.Upsert, Rows(1, 4, 0)...)
	s.check()
}

func peekSeesCheckpoints(t *testing.T, s *sinkTest) {
	c := s.claim()
	c.must(connector.Write{}, upserts(0, Rows(1, 3, 0)))
	peeker, peeks := c.sink.(connector.Peeker)
	if !peeks {
		return
	}
	changed := c.table
	changed.Mode = connector.Append
	for _, want := range [][]offsets.Checkpoint{c.checkpoints, nil} {
		found, err := peeker.Peek(t.Context(), []connector.Table{c.table, changed})
		testkit.Must(t, err)
		slices.SortFunc(found[0], func(a, b offsets.Checkpoint) int { return cmp.Compare(a.Partition, b.Partition) })
		if !slices.Equal(found[0], want) || found[1] != nil {
			t.Errorf("it found %v, and not %v and nothing", found, want)
		}
		if want != nil {
			s.destination.Drop()
		}
	}
}

func plant([]connector.Refusal, int64) error { return errPlanted }

func rowsAndCheckpointsCommitTogether(t *testing.T, s *sinkTest) {
	s.claim().must(connector.Write{}, upserts(0, Rows(1, 3, 0)))
	s.send(connector.Upsert, Rows(1, 3, 0)...)
	for failure, w := range map[error]connector.Write{errPlanted: {Replay: true}, nil: {BeforeCommit: plant}} {
		if _, err := s.claim().write(w, failure, upserts(3, Rows(1, 9, 1))); !errors.Is(err, errPlanted) {
			t.Errorf("Apply returned %v, not the planted failure", err)
		}
		if s.check(); s.claim().checkpoints[0].Next != 3 {
			t.Error("the checkpoint moved without its rows")
		}
	}
	c := s.claim()
	back := slices.Clone(c.checkpoints)
	back[0].Next = 1
	_, err := c.sink.Apply(t.Context(), connector.Write{
		Table: c.table, From: c.checkpoints, To: back,
		Tolerance: func(int64) int64 { return 0 }, BeforeCommit: func([]connector.Refusal, int64) error { return nil },
	}, c.batches(nil, nil))
	if testkit.Must(t, err); s.claim().checkpoints[0].Next != 3 {
		t.Error("the checkpoint moved back")
	}
}
