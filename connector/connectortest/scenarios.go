package connectortest

import (
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/schema"
)

// These are the cases that the property test does not come to by chance.

func revision(id int64, n int) Row { return Rows(id, id, n)[0] }

// modelOf is the table that records give, one after the other.
func (c *contract) modelOf(records ...record) []Stored {
	m := newModel(c.table)
	for _, r := range records {
		m.apply(r)
	}
	return m.rows()
}

// exactDeletesInThePolicysWay replays a topic that has lost all trace of a key.
func exactDeletesInThePolicysWay(t *testing.T, s *sinkTest) {
	c, records := s.claim(), upserts(0, Rows(1, 2, 0))
	c.must(connector.Write{Replay: true}, records)
	keeps := s.policy.Mode == connector.Append || s.policy.Deletes == connector.Ignore
	for _, extra := range []bool{!keeps, false} {
		if counts := c.must(connector.Write{Replay: true, Whole: true, Exact: true}, records[:1]); counts.Written != 0 || (counts.Extra == 1) != extra {
			t.Errorf("it counted %+v", counts)
		}
	}
	rows := s.stored()
	at := slices.IndexFunc(rows, func(row Stored) bool { return row.ID == 2 })
	switch marks := s.policy.Mode == connector.History || s.policy.Deletes == connector.Soft; {
	case at < 0 && (keeps || marks):
		t.Errorf("the row is gone from %v", rows)
	case at >= 0 && !keeps && rows[at].Own[connector.ValidTo]+rows[at].Own[connector.DeletedAt] == "":
		t.Errorf("the row is still current in %v", rows)
	}
}

// tombstoneKeepsItsKeyDeleted has a delete that tells no version come in another partition than its key's rows.
func tombstoneKeepsItsKeyDeleted(_ *testing.T, s *sinkTest) {
	c := s.claim()
	first := record{Row: revision(1, 0), version: 5, time: 1000}
	delayed := record{Row: revision(1, 1), version: 6, time: 2000, offset: 1}
	tombstone := record{Row: Row{ID: 1}, deletes: true, version: schema.NoVersion, time: 3000, partition: 1}
	older := record{Row: revision(1, 2), version: 4, time: 4000, offset: 2}
	newer := record{Row: revision(1, 3), version: 7, time: 5000, offset: 3}
	for _, r := range []record{first, tombstone, delayed, older} {
		c.must(connector.Write{}, []record{r})
	}
	c.expect(c.modelOf(first, tombstone), "after late records")
	c.must(connector.Write{Replay: true}, []record{tombstone}, []record{first, delayed, older})
	c.expect(c.modelOf(first, tombstone), "after a replay")
	c.must(connector.Write{}, []record{newer})
	c.expect(c.modelOf(first, tombstone, newer), "after a newer record")
}

// twoProcessesShareAKey has each write its own partition, at the same time, with the newer rows in turn.
func twoProcessesShareAKey(t *testing.T, s *sinkTest) {
	const keys, rounds = 300, 4
	processes := [partitions]*contract{s.claim(), s.claim()}
	for partition, c := range processes {
		var err error
		c.checkpoints, err = c.sink.Claim(t.Context(), c.table, []int32{int32(partition)})
		testkit.Must(t, err)
	}
	for round := range rounds {
		var group errgroup.Group
		for partition, c := range processes {
			version := 2*round + (round+partition)%2
			records := upserts(int64(round*keys), Rows(1, keys, version))
			for i := range records {
				records[i].partition, records[i].version = int32(partition), int64(version)
			}
			group.Go(func() error {
				_, err := c.write(connector.Write{}, nil, records)
				return err
			})
		}
		if testkit.Must(t, group.Wait()); len(processes[0].refused)+len(processes[1].refused) > 0 {
			t.Fatal("rows were refused")
		}
		processes[0].expect(processes[0].modelOf(upserts(0, Rows(1, keys, 2*round+1))...), "after both wrote")
	}
}

// rowsFromBeforeKeepTheirVersions has the table filled by something that left no marks.
func rowsFromBeforeKeepTheirVersions(t *testing.T, s *sinkTest) {
	c := s.claim()
	c.table.Guarded = false
	c.reclaim()
	c.must(connector.Write{}, upserts(0, Rows(7, 8, 0)))
	shape := c.table.Schema.Shape
	shape.Version = "id"
	versioned, err := schema.New(shape)
	testkit.Must(t, err)
	c.table.Guarded, c.table.Schema, c.table.Topic, c.table.TopicID = true, versioned, "other", "other"
	c.reclaim()
	c.must(connector.Write{Replay: true}, []record{{Row: revision(7, 1), version: 6}, {Row: revision(8, 1), version: 8, offset: 1}})
	c.expect(c.modelOf(record{Row: revision(7, 0)}, record{Row: revision(8, 1)}), "after a record older than the table's row")
}

func unsentValuesAreKept(t *testing.T, s *sinkTest) {
	c := s.claim()
	var records []record
	for n := range 4 {
		records = append(records, record{Row: Row{1, "long", revision(1, n).Amount}, offset: int64(n), time: int64(n)})
		if n > 0 {
			records[n].unsent = []int{1}
		}
	}
	c.must(connector.Write{}, records[:1])
	c.must(connector.Write{}, records[1:2])
	c.must(connector.Write{Replay: true}, records[2:3], records[3:], []record{{Row: revision(2, 0), offset: 4, unsent: []int{1}}})
	if c.expect(c.modelOf(records...), "after records that lack a value"); len(c.refused) != 1 || c.refused[0].Offset != 4 || c.refused[0].Column != "name" {
		t.Errorf("only the row that has no earlier value should be refused, not %v", c.refused)
	}
	s.destination.Drop()
	c.reclaim()
	c.must(connector.Write{Replay: true}, records[:1], records[1:2], records[2:3], records[3:])
	c.expect(c.modelOf(records...), "after a rebuild")
}

// newTopicAddsOnlyDifferences has a stream start over, and publish its source again.
func newTopicAddsOnlyDifferences(t *testing.T, s *sinkTest) {
	c := s.claim()
	c.must(connector.Write{}, upserts(0, Rows(1, 2, 0)))
	c.table.Topic, c.table.TopicID = "other", "other"
	c.reclaim()
	again := []record{{Row: revision(1, 0), new: true, run: "b"}, {Row: revision(2, 1), new: true, offset: 1, run: "b"}, {Row: revision(1, 1), offset: 2, run: "b"}}
	c.must(connector.Write{Replay: true}, again[:2])
	c.must(connector.Write{}, again[2:])
	before := s.stored()
	if counts := c.must(connector.Write{Replay: true}, again); len(before) != 4 || counts.Written != 0 {
		t.Errorf("each key should have two rows, and a replay should add none; it counted %+v in %v", counts, before)
	}
	c.expect(before, "after a replay")
}

// gapInTheTopicMovesNoWindow replays a key's records without one in the middle.
func gapInTheTopicMovesNoWindow(_ *testing.T, s *sinkTest) {
	c, records := s.claim(), upserts(0, []Row{revision(1, 0), revision(1, 1), revision(1, 0), revision(1, 2)})
	c.must(connector.Write{}, records)
	c.must(connector.Write{Replay: true}, slices.Delete(slices.Clone(records), 1, 2))
	c.expect(c.modelOf(records...), "after the replay")
}

// replayEndsOnTheLastRecord has a key's records in batches of their own, of which any may match the table.
func replayEndsOnTheLastRecord(t *testing.T, s *sinkTest) {
	c := s.claim()
	var batches [][]record
	for offset, row := range []Row{revision(1, 0), revision(1, 1), revision(1, 0), revision(2, 0), revision(2, 0), revision(3, 0)} {
		batches = append(batches, upserts(int64(offset), []Row{row}))
	}
	c.must(connector.Write{}, slices.Concat(batches...))
	batches = append(batches, upserts(6, []Row{revision(3, 1)}))
	if counts := c.must(connector.Write{Replay: true}, batches...); counts.Written != 1 || counts.Unchanged != 2 {
		t.Errorf("the replay should write one row and leave two; it counted %+v", counts)
	}
	c.expect([]Stored{{Row: revision(1, 0)}, {Row: revision(2, 0)}, {Row: revision(3, 1)}}, "after the replay")
}
