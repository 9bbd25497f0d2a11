// Package ledger records what a pipeline did: its runs and rejects in Kafka, and a
// running tally for the command that is waiting.
package ledger

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Run is one recorded read of a stream.
type Run struct {
	ID      string    `json:"id"`
	Stream  string    `json:"stream"`
	Kind    string    `json:"kind"`
	Parent  string    `json:"parent,omitempty"`
	Attempt int       `json:"attempt"`
	Started time.Time `json:"started"`
	Updated time.Time `json:"updated"`
	Units   []string  `json:"units,omitempty"` // the first few
	// FirstDay and LastDay span the `date` of its valid rows.
	FirstDay string  `json:"first_day,omitempty"`
	LastDay  string  `json:"last_day,omitempty"`
	Counts   Counts  `json:"counts"`
	Outcome  Outcome `json:"outcome"`
}

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	Running    Outcome = "running"
	Published  Outcome = "published"
	NothingNew Outcome = "nothing new"
	Refused    Outcome = "refused"
)

// Counts is what became of the rows that were read.
type Counts struct {
	Read      int64 `json:"read"`
	Published int64 `json:"published"`
	Unchanged int64 `json:"unchanged"` // the topic already had them
	Older     int64 `json:"older"`     // they differ from the topic's, and lost to a newer row
	Rejected  int64 `json:"rejected"`
	Conflicts int64 `json:"conflicts"` // they differ from an earlier row of the same key in their unit
	Refused   int64 `json:"refused"`   // units
	Repeats   int64 `json:"repeats"`   // units that were copies, and so not read
}

// Add adds other to c.
func (c *Counts) Add(other Counts) { c.addTimes(other, 1) }

func (c *Counts) addTimes(other Counts, factor int64) {
	c.Read += factor * other.Read
	c.Published += factor * other.Published
	c.Unchanged += factor * other.Unchanged
	c.Older += factor * other.Older
	c.Rejected += factor * other.Rejected
	c.Conflicts += factor * other.Conflicts
	c.Refused += factor * other.Refused
	c.Repeats += factor * other.Repeats
}

const lastRunFolder = "run/"

// LastRun finds a stream's latest run. It is zero if there is none.
func LastRun(state *store.Store, stream string) (Run, error) {
	run, _, err := store.Get[Run](state, lastRunFolder+stream)
	return run, err
}

// Next is the run that follows r: another attempt of it if it never ended, else its child.
func (r Run) Next(stream string) Run {
	if r.Outcome == Running {
		r.Attempt++
		return r
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	return Run{ID: newID(now), Stream: stream, Kind: "read", Parent: r.ID, Attempt: 1, Started: now, Outcome: Running}
}

// Cover widens the run's span of days, which count from 1970.
func (r *Run) Cover(first, last int64) {
	if day := schema.DayText(first); r.FirstDay == "" || day < r.FirstDay {
		r.FirstDay = day
	}
	r.LastDay = max(r.LastDay, schema.DayText(last))
}

// End gives the run its outcome.
func (r *Run) End() {
	switch {
	case r.Counts.Refused > 0:
		r.Outcome = Refused
	case r.Counts.Published > 0:
		r.Outcome = Published
	default:
		r.Outcome = NothingNew
	}
}

// Records stores the run in the ledger, and as its stream's latest.
func (r Run) Records(names topic.Names) []topic.Record {
	r.Updated = time.Now().UTC().Truncate(time.Millisecond)
	sealed := offsets.Seal(r)
	return []topic.Record{
		{Topic: names.RunsTopic(), Key: r.ID, Value: sealed},
		{Topic: names.StateTopic(), Key: lastRunFolder + r.Stream, Value: sealed},
	}
}

var lastID struct {
	sync.Mutex
	value uint64
}

// newID gives 12 characters that sort by time. Every record carries one, so it is short.
func newID(now time.Time) string {
	lastID.Lock()
	defer lastID.Unlock()
	lastID.value = max(lastID.value+1, uint64(now.UnixMilli())<<20|rand.Uint64N(1<<20))
	return strconv.FormatUint(lastID.value, 36)
}
