package connectortest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
)

// Destination is a sink's side of a test: something empty that will get the table "things".
type Destination struct {
	// Settings is the `destination` as a YAML flow mapping.
	Settings string
	// Policies are those that the sink takes. None stands for a plain merge.
	Policies []connector.Policy
	// Guards says that it takes a connector.Table that is Guarded.
	Guards bool
	// Inherits says that a table which keeps changes can go on from another topic.
	Inherits bool
	// Stored reads the table, in any order. Rows will do instead if no policy adds columns.
	Stored func() []Stored
	Rows   func() []Row
	// Damage removes one key's rows and changes another's, behind Pawl's back.
	Damage func(remove, change int64)
	// Drop removes the table, and leaves the checkpoints.
	Drop func()
}

type sinkTest struct {
	*Pipeline
	destination Destination
	policy      connector.Policy
	guarded     bool
	script      *Script
	rank        uint32
	want        map[int64]Row
}

// Sink tests a sink.
func Sink(t *testing.T, driver connector.Driver, newDestination func(*testing.T) Destination) {
	run := func(name string, policy connector.Policy, guarded bool, test func(*testing.T, *sinkTest)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &sinkTest{destination: newDestination(t), policy: policy, guarded: guarded, script: &Script{}, want: map[int64]Row{}}
			yaml := fmt.Sprintf("source: {type: script}\ndestination: %s\nstreams: {things: {mode: %s, deletes: %s, %s}}", s.destination.Settings, policy.Mode, policy.Deletes, Columns)
			s.Pipeline = NewPipeline(t, yaml, driver, s.script.Driver())
			test(t, s)
		})
	}
	for name, test := range map[string]func(*testing.T, *sinkTest){
		"random changes and replays give the model's table": matchesTheModel,
		"a replay repairs and writes nothing else":          replayRepairs,
		"a replay ends on each key's last record":           replayEndsOnTheLastRecord,
		"a dropped table is rebuilt":                        droppedTableIsRebuilt,
		"a peek sees what a claim would":                    peekSeesCheckpoints,
		"a fenced writer writes nothing":                    fencedWriterWritesNothing,
		"rows and checkpoints commit together":              rowsAndCheckpointsCommitTogether,
	} {
		run(name, Policies[0], false, test)
	}
	takes := newDestination(t)
	if takes.Policies == nil {
		takes.Policies = Policies[:1]
	}
	for _, policy := range takes.Policies {
		guards := takes.Guards && policy.Mode != connector.Overwrite && policy.Mode != connector.Append
		for _, c := range []struct {
			name             string
			applies, guarded bool
			test             func(*testing.T, *sinkTest)
		}{
			{"follows the model", true, false, followsTheModel(false)},
			{"follows the model with versions", guards, true, followsTheModel(false)},
			{"follows the model with scattered keys", guards, true, followsTheModel(true)},
			{"an exact replay deletes in its way", true, false, exactDeletesInThePolicysWay},
			{"a tombstone keeps its key deleted", guards, true, tombstoneKeepsItsKeyDeleted},
			{"two processes share a key", guards && policy == Policies[0], true, twoProcessesShareAKey},
			{"rows from before keep their versions", guards && policy == Policies[0], true, rowsFromBeforeKeepTheirVersions},
			{"unsent values are kept", policy.Mode != connector.Overwrite && policy.Deletes == connector.Hard, false, unsentValuesAreKept},
			{"a new topic adds only differences", takes.Inherits && policy.Mode.KeepsChanges(), false, newTopicAddsOnlyDifferences},
			{"a gap in the topic moves no window", policy.Mode == connector.History, false, gapInTheTopicMovesNoWindow},
		} {
			if c.applies {
				run(fmt.Sprintf("%s, %s deletes: %s", policy.Mode, policy.Deletes, c.name), policy, c.guarded, c.test)
			}
		}
	}
}

func (s *sinkTest) stored() (rows []Stored) {
	if s.destination.Stored != nil {
		return s.destination.Stored()
	}
	for _, row := range s.destination.Rows() {
		rows = append(rows, Stored{Row: row})
	}
	return rows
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
	var got []Row
	for _, row := range s.stored() {
		got = append(got, row.Row)
	}
	slices.SortFunc(got, byID)
	if want := slices.SortedFunc(maps.Values(s.want), byID); !slices.Equal(got, want) {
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
