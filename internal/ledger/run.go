// Package ledger records what a pipeline did: its runs and rejects in Kafka, and a
// running tally for the command that is waiting.
package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Run is one recorded piece of work on a stream. Once it has an outcome other than Running, it never changes.
type Run struct {
	ID      string `json:"id"`
	Stream  string `json:"stream"`
	Kind    string `json:"kind"` // read, compare, or the kind of its request
	Parent  string `json:"parent,omitempty"`
	Attempt int    `json:"attempt"`
	// Config is the digest under which the state topic holds its settings.
	Config  string    `json:"config"`
	Request string    `json:"request,omitempty"`
	Phase   Phase     `json:"phase"`
	Started time.Time `json:"started"`
	Updated time.Time `json:"updated"`

	// Range says what it covers, and Units names the first few files or tables of that.
	Range string   `json:"range,omitempty"`
	Units []string `json:"units,omitempty"`
	// From and To are, by partition, the offsets that a replay covers.
	From []int64 `json:"from,omitempty"`
	To   []int64 `json:"to,omitempty"`
	// FirstDay and LastDay span the `date` of its valid rows.
	FirstDay string `json:"first_day,omitempty"`
	LastDay  string `json:"last_day,omitempty"`
	// Notes say what else a reader should know, such as that changes in a gap are unknown.
	Notes []string `json:"notes,omitempty"`

	Counts  Counts  `json:"counts"`
	Repairs Repairs `json:"repairs,omitzero"`
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"` // of its last attempt that failed
}

// Repairs is how the side downstream differed from the one upstream.
type Repairs struct {
	Missing   int64 `json:"missing"`
	Different int64 `json:"different"` // or deleted upstream
	Extra     int64 `json:"extra"`
	Matched   int64 `json:"matched"`
	// Rows lists the first few.
	Rows []connector.Difference `json:"rows,omitempty"`
}

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	Running    Outcome = "running"
	Published  Outcome = "published"
	NothingNew Outcome = "nothing new"
	Refused    Outcome = "refused"
	Replayed   Outcome = "replayed"
	Compared   Outcome = "compared"
	// Abandoned ends a run that had not finished when its settings changed or other work came first.
	Abandoned Outcome = "abandoned"
)

// Counts is what became of the rows that were read.
type Counts struct {
	Read      int64 `json:"read"`
	Published int64 `json:"published"`
	Deleted   int64 `json:"deleted"`   // of those published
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
	c.Deleted += factor * other.Deleted
	c.Unchanged += factor * other.Unchanged
	c.Older += factor * other.Older
	c.Rejected += factor * other.Rejected
	c.Conflicts += factor * other.Conflicts
	c.Refused += factor * other.Refused
	c.Repeats += factor * other.Repeats
}

const lastRunFolder = "run/"

// LastRun finds a stream's latest run of a phase. It is zero if there is none, or if its entry is damaged.
func LastRun(state *store.Store, stream string, phase Phase) (Run, error) {
	run, _, err := store.Get[Run](state, lastRunFolder+stream+":"+string(phase))
	if errors.Is(err, offsets.ErrCorrupt) {
		return Run{}, nil
	}
	return run.Settled(state), err
}

// Settled is the run as it ended, if r is an entry from before its end that arrived after it.
func (r Run) Settled(state *store.Store) Run {
	if r.Outcome == Running && r.Request != "" {
		if ended, _, err := store.Get[Run](state, progressKey(r.Request, r.Stream, r.Phase, true)); err == nil && ended.ID == r.ID {
			return ended
		}
	}
	return r
}

// Latest is the run of a stream that was last heard of, in either phase.
func Latest(state *store.Store, stream string) Run {
	read, _ := LastRun(state, stream, Source)
	if replay, _ := LastRun(state, stream, Destination); !replay.Updated.Before(read.Updated) {
		return replay
	}
	return read
}

const configFolder = "config/"

// Config finds the settings that have a digest.
func Config(state *store.Store, digest string) string {
	config, _, _ := store.Get[json.RawMessage](state, configFolder+digest)
	return string(config)
}

// PinConfig gives the digest of some settings, and the record that stores them unless the state has it.
func PinConfig(state *store.Store, names topic.Names, config string) (string, []topic.Record) {
	digest := fmt.Sprintf("%012x", xxh3.HashString(config)>>16)
	if state.Sealed(configFolder+digest) != nil {
		return digest, nil
	}
	return digest, []topic.Record{{Topic: names.StateTopic(), Key: configFolder + digest, Value: offsets.Seal(json.RawMessage(config))}}
}

// Then gives the run for some work, after r. If r never ended and was the same work under the same settings,
// that is another attempt of r. Else it is a new run, and the records end r if it needs ending.
func (r Run) Then(work Run, names topic.Names) (Run, []topic.Record) {
	sameUnit := len(r.Units) == 0 || len(work.Units) == 0 || slices.Contains(r.Units, work.Units[0])
	if r.Outcome == Running && r.Config == work.Config && r.Request == work.Request && sameUnit {
		r.Attempt++
		return r, nil
	}
	var ended []topic.Record
	if r.Outcome == Running {
		r.Outcome = Abandoned
		ended = []topic.Record{r.entry(names)}
	}
	if work.Parent == "" || r.Request == work.Request && r.ID != "" {
		work.Parent = r.ID
	}
	work.Started = now()
	work.ID, work.Attempt, work.Outcome = NewID(), 1, Running
	return work, ended
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Note adds a note, once.
func (r *Run) Note(note string) {
	if !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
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

// Records stores the run in the ledger, as its stream's latest, and as its request's progress.
func (r Run) Records(names topic.Names) []topic.Record {
	records := r.history(names)
	return append(records, topic.Record{Topic: names.StateTopic(), Key: lastRunFolder + r.Stream + ":" + string(r.Phase), Value: records[0].Value})
}

// history is Records for a run that need not be its stream's latest.
func (r Run) history(names topic.Names) []topic.Record {
	entry := r.entry(names)
	if r.Request == "" {
		return []topic.Record{entry}
	}
	return []topic.Record{entry, {Topic: names.StateTopic(), Key: progressKey(r.Request, r.Stream, r.Phase, r.Outcome != Running), Value: entry.Value}}
}

func (r Run) entry(names topic.Names) topic.Record {
	r.Updated = now()
	return topic.Record{Topic: names.RunsTopic(), Key: r.ID, Value: offsets.Seal(r)}
}

var lastID struct {
	sync.Mutex
	value uint64
}

// NewID gives 12 characters that sort by time. Every record carries one, so it is short.
func NewID() string {
	lastID.Lock()
	defer lastID.Unlock()
	lastID.value = max(lastID.value+1, uint64(time.Now().UnixMilli())<<20|rand.Uint64N(1<<20))
	return strconv.FormatUint(lastID.value, 36)
}

// TimeOf is when NewID gave an id.
func TimeOf(id string) (time.Time, bool) {
	value, err := strconv.ParseUint(id, 36, 64)
	return time.UnixMilli(int64(value >> 20)), err == nil
}
