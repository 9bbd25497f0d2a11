package connectortest

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// world is a topic in memory, a sink, and the model of its table. It has few keys and values, so that they meet often.
type world struct {
	*contract
	*rand.Rand
	model *model
	log   []record
	ends  [partitions]int64
	clock int64
	// scattered has a key's records go to any partition. Times then rise, and every delete tells its version.
	scattered bool
}

const worldKeys = 6

// followsTheModel is the property test. $PAWL_TEST_SEED, which is any text, gives it another course.
func followsTheModel(scattered bool) func(*testing.T, *sinkTest) {
	return func(t *testing.T, s *sinkTest) {
		seed := fnv.New64()
		_, _ = seed.Write([]byte(t.Name() + os.Getenv("PAWL_TEST_SEED")))
		w := &world{contract: s.claim(), Rand: rand.New(rand.NewPCG(seed.Sum64(), 0)), clock: 1_800_000_000_000_000, scattered: scattered}
		w.model = newModel(w.table)
		steps := []struct {
			name string
			do   func()
		}{
			{"delivery", w.deliver}, {"delivery", w.deliver}, {"delivery", w.deliver}, {"a crash", w.crash}, {"a replay", w.replay},
			{"a replay of some keys", w.replaySome}, {"a comparison", w.compare}, {"a repair", w.repair}, {"a rebuild", w.rebuild},
		}
		for round := range 4 {
			for _, i := range w.Perm(len(steps)) {
				for range w.IntN(9) {
					w.publish()
				}
				steps[i].do()
				w.expect(w.model.rows(), fmt.Sprintf("after %s in round %d", steps[i].name, round))
			}
		}
	}
}

func (w *world) publish() {
	id := w.Int64N(worldKeys)
	r := record{Row: Rows(id, id, w.IntN(3))[0], seq: len(w.log), partition: int32(id % partitions), run: fmt.Sprint("run", len(w.log)/7)}
	r.new = !slices.ContainsFunc(w.log, func(earlier record) bool { return earlier.ID == id })
	if w.IntN(4) == 0 {
		r.Row, r.deletes, r.new = Row{ID: id}, true, false
	}
	if w.guarded {
		if r.version = int64(r.seq/6) - w.Int64N(3); r.deletes && !w.scattered && w.IntN(2) == 0 {
			r.version = schema.NoVersion
		}
	}
	if w.scattered {
		r.partition, w.clock = w.Int32N(partitions), w.clock+1000
	} else { // most records share their millisecond, and sometimes the clock steps back
		w.clock += []int64{0, 0, 0, 0, 1000, 9000, -4000}[w.IntN(7)]
	}
	w.ends[r.partition] += w.Int64N(2) // for a transaction's marker
	r.time, r.offset = w.clock, w.ends[r.partition]
	w.ends[r.partition]++
	w.log = append(w.log, r)
}

func (w *world) pick(keep func(record) bool) []record {
	return slices.DeleteFunc(slices.Clone(w.log), func(r record) bool { return !keep(r) })
}

func (w *world) waiting(r record) bool { return r.offset >= w.checkpoints[r.partition].Next }

// send applies records, in a replay as a scan finds them: in several batches, and one partition ahead of the other.
func (w *world) send(write connector.Write, records []record) connector.Counts {
	w.t.Helper()
	for _, r := range records {
		if w.waiting(r) {
			w.model.apply(r)
		}
	}
	batches := [][]record{records}
	if write.Replay {
		first := w.Int32N(partitions)
		slices.SortStableFunc(records, func(a, b record) int { return int((a.partition ^ first) - (b.partition ^ first)) })
		batches = slices.Collect(slices.Chunk(records, 1+w.IntN(2*len(records)+1)))
	}
	counts := w.must(write, batches...)
	if len(w.refused) > 0 {
		w.t.Fatalf("the sink refused %v", w.refused)
	}
	return counts
}

// deliver may leave each partition some way behind.
func (w *world) deliver() {
	ends := [partitions]int64{w.ends[0] - w.Int64N(5), w.ends[1] - w.Int64N(5)}
	w.send(connector.Write{Replay: w.policy.Mode == connector.Overwrite}, w.pick(func(r record) bool { return w.waiting(r) && r.offset < ends[r.partition] }))
}

func (w *world) catchUp() { w.send(connector.Write{Replay: true}, w.pick(w.waiting)) }

// crash fails a write, while it reads or just before it commits, and has another process take over.
func (w *world) crash() {
	write, failure := connector.Write{Replay: true}, errPlanted
	if w.IntN(2) == 0 {
		write, failure = connector.Write{BeforeCommit: plant}, nil
	}
	if _, err := w.write(write, failure, w.pick(w.waiting)); !errors.Is(err, errPlanted) {
		w.t.Fatalf("Apply returned %v, not the planted failure", err)
	}
	_ = w.sink.Close()
	w.contract = w.claim()
}

func (w *world) replay() {
	from := [partitions]int64{w.Int64N(w.ends[0] + 1), w.Int64N(w.ends[1] + 1)}
	w.send(connector.Write{Replay: true}, w.pick(func(r record) bool { return w.waiting(r) || r.offset >= from[r.partition] }))
}

// replaySome has the last few records of each key, as after compaction, or when refused rows are tried again.
func (w *world) replaySome() {
	w.catchUp()
	var from [worldKeys]int
	for id := range from {
		from[id] = w.IntN(len(w.log) + 1)
	}
	w.changesNothing(connector.Write{Replay: true}, w.pick(func(r record) bool { return r.seq >= from[r.ID] }))
}

func (w *world) compare() {
	w.catchUp()
	w.changesNothing(connector.Write{Replay: true, Whole: true, Dry: true}, slices.Clone(w.log))
	w.changesNothing(connector.Write{Replay: true, Whole: true}, slices.Clone(w.log))
}

func (w *world) changesNothing(write connector.Write, records []record) {
	w.t.Helper()
	if counts := w.send(write, records); counts.Written != 0 || counts.Extra != 0 || len(counts.Differences) > 0 {
		w.t.Fatalf("a replay of a sound table counted %+v, and the table differs by %q", counts, differences(w.stored(), w.model.rows()))
	}
}

// repair damages the table. A comparison has to see that and leave it, and a replay has to mend it.
func (w *world) repair() {
	w.catchUp()
	rows := w.model.rows()
	slices.SortFunc(rows, func(a, b Stored) int { return int(a.ID - b.ID) })
	if len(rows) == 0 || rows[0].ID == rows[len(rows)-1].ID {
		return
	}
	w.destination.Damage(rows[0].ID, rows[len(rows)-1].ID)
	damaged := w.stored()
	found := w.send(connector.Write{Replay: true, Whole: true, Dry: true}, slices.Clone(w.log))
	w.expect(damaged, "after a comparison")
	mended := w.send(connector.Write{Replay: true}, slices.Clone(w.log))
	if missing := int64(len(rows) - len(damaged)); found.Restored != missing || mended.Restored != missing || found.Written != mended.Written {
		w.t.Fatalf("%d rows were missing; the comparison counted %+v, and the replay %+v", missing, found, mended)
	}
}

func (w *world) rebuild() {
	if w.catchUp(); len(w.model.rows()) == 0 {
		return
	}
	w.destination.Drop()
	w.reclaim()
	w.model = newModel(w.table)
	w.catchUp()
}
