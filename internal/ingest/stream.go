package ingest

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// stream is what one attempt knows of one stream.
type stream struct {
	connector.Stream
	Options
	out    *output
	layout *topic.Layout
	maxRow int
	folder string
	config string // the digest of its settings

	// requested says that the job's request is for this stream, so that all its reads are one run.
	requested         bool
	firstDay, lastDay int64   // that a backfill covers
	lowered           *string // the watermark to go back to

	// These are opened when first needed, so that a run with nothing to read pays for none.
	index   *index.Index
	partial bool // the index lacks the rows of a snapshot into an empty topic
	rejects *openRejects
	held    *held
	stage   *stage
	shown   *shown
	recall  *recall
	days    map[int64]*dayPage // by their first day

	activity       ledger.Activity
	activityQueued bool // to be stored by the commit that is filling

	run      ledger.Run // the current one, or else the last
	previous ledger.Run // the one before it
	finished []int64    // the ends that this attempt has stored
	recorded time.Time  // when the run last went into a commit; zero if never
	sent     bool       // this attempt has handed over some row
	moved    bool       // a position of the stream has been placed during the run
	read     *read      // nil between reads
}

// read is the state from the first Begin to Settle.
type read struct {
	stamp          *topic.Stamp
	counts         ledger.Counts // since the last commit that recorded them
	heavy, logOnly bool
	reread         bool // some unit of it was
	// renewed holds the ranks of the units that were read whole, so that a key
	// that the topic has from one of them, and that no longer came up, has left it.
	renewed  map[uint32]bool
	parked   map[string]offsets.Position
	whole    *connector.Unit // has ended with every row of the table
	finished bool            // the topic is as a complete read, or a mending of one, has left it
	present  int64           // its keys that the topic has
	// heldDeletes is the incident of deletes that wait for a confirmation, and mendsDeletes says that earlier ones no longer do.
	heldDeletes  *connector.Fatal
	mendsDeletes bool
	differ       []differing // what a comparison has found, until their columns are named
}

func openStream(out *output, described connector.Stream) (*stream, error) {
	env, options := out.env, out.Options[described.Name]
	if described.Err != nil {
		return nil, described.Err
	}
	info := env.Topics[options.Topic]
	if info.Unfit != nil {
		return nil, info.Unfit
	}
	s := &stream{
		Stream: described, Options: options, out: out, maxRow: info.MaxRow(), folder: filepath.Join(env.Cache, options.Topic),
		days: map[int64]*dayPage{}, activity: ledger.ActivityOf(env.State, described.Name),
		requested: out.Request.ID != "" && out.Request.Covers(described.Name),
	}
	records, err := s.pin(info)
	if err != nil {
		return nil, err
	}
	if s.run, err = ledger.LastRun(env.State, s.Name, ledger.Source); err != nil {
		return nil, err
	}
	var pinned []topic.Record
	s.config, pinned = ledger.PinConfig(env.State, env.Cluster.Names, s.Config)
	out.withNext = append(out.withNext, ledger.Recovered(env.State, env.Cluster.Names, s.Name, ledger.Source)...)
	if s.requested {
		records = append(records, s.beginRequest()...)
	}
	return s, out.write(slices.Concat(records, pinned)...)
}

func (s *stream) resets() bool { return s.requested && s.out.Request.Kind == ledger.Reset }

// beginRequest records the attempt before any work, so that even one that is killed at once counts.
func (s *stream) beginRequest() []topic.Record {
	request, env := s.out.Request, s.out.env
	work := request.Work(s.Name, ledger.Source, s.config)
	if request.FirstDay != "" {
		work.Range = request.FirstDay + " to " + request.LastDay
		s.firstDay, _ = schema.ParseDay(request.FirstDay) // the command has checked them
		s.lastDay, _ = schema.ParseDay(request.LastDay)
	}
	earlier, _ := request.Progress(env.State, s.Name, ledger.Source)
	if earlier.ID == "" && s.run.Request == "" {
		earlier = s.run
	}
	var ended []topic.Record
	if s.run, ended = earlier.Then(work, env.Cluster.Names); request.Dry {
		s.run.Counts, s.run.Repairs = ledger.Counts{}, ledger.Repairs{}
	}
	s.recorded = time.Now()
	return append(ended, s.run.Records(env.Cluster.Names)...)
}

func (s *stream) beginRead(unit connector.Unit) (err error) {
	if s.read == nil {
		if err := s.beginRun(unit); err != nil {
			return err
		}
		s.read = &read{logOnly: true, stamp: s.layout.Stamp(s.run.ID), renewed: map[uint32]bool{}, parked: map[string]offsets.Position{}}
	}
	const listed = 10
	if len(s.run.Units) < listed && !slices.Contains(s.run.Units, unit.Name) {
		s.run.Units = append(s.run.Units, unit.Name)
	}
	if unit.Gap != "" {
		s.run.Note(unit.Gap + ", so the changes in between are unknown")
	}
	if s.rejects == nil {
		s.held = newHeld(s.folder)
		s.rejects, err = loadRejects(s.out.ctx, s.out.env.Cluster, s.Name)
	}
	return err
}

func (s *stream) beginRun(unit connector.Unit) error {
	if s.requested {
		return nil
	}
	if s.previous = s.run; s.run.Request != "" && s.run.Outcome == ledger.Running {
		s.run.Outcome = "" // it is its request's to finish
	}
	work := ledger.Run{Stream: s.Name, Kind: "read", Phase: ledger.Source, Config: s.config, Units: []string{unit.Name}}
	var ended []topic.Record
	s.run, ended = s.run.Then(work, s.out.env.Cluster.Names)
	if s.recorded, s.moved = (time.Time{}), false; ended == nil {
		return nil
	}
	return s.out.write(ended...)
}

// openIndex waits for the stream's rows that may be in flight, since the index is read from the topic.
func (s *stream) openIndex() (err error) {
	if s.index == nil && s.sent {
		err = s.out.Flush()
	}
	if s.index == nil && err == nil {
		s.index, err = index.Open(s.out.ctx, s.out.env.Cluster, s.layout, s.folder)
	}
	return err
}

// beginSnapshot opens the index now, so that it learns of the keys that the log touches.
func (s *stream) beginSnapshot(unit connector.Unit) error {
	if err := s.openIndex(); err != nil {
		return err
	}
	s.partial = s.index.Empty() && !unit.Reread
	return nil
}

func (s *stream) holding() bool {
	return s.read != nil && (s.held.rows > 0 || s.stage != nil && s.stage.rows > 0)
}

// logEvery is how often a log's run is brought up to date. A commit may hold a single change.
const logEvery = time.Second

// record puts the run, with what it has done since it was last recorded, in the commit.
// One that has only found rows unchanged waits, since it may turn out to be an idle poll.
func (s *stream) record(c *commit) {
	counts := s.read.counts
	if counts == (ledger.Counts{}) {
		return
	}
	s.read.counts = ledger.Counts{}
	if s.run.Counts.Add(counts); counts.Published > 0 && s.activity.News(time.Now()) {
		s.storeActivity(c)
	}
	c.after = append(c.after, func() { s.out.env.Tally.Update(s.Name, func(t *ledger.Totals) { t.Add(counts) }) })
	if s.idle() || s.read.logOnly && time.Since(s.recorded) < logEvery {
		return
	}
	s.recorded = time.Now()
	c.put(s.run.Records(s.out.env.Cluster.Names)...)
}

func (s *stream) idle() bool {
	counts := s.run.Counts
	return s.recorded.IsZero() && s.run.Attempt == 1 && counts.Published+counts.Rejected+counts.Refused+counts.Repeats == 0
}

func (s *stream) endRead(c *commit) {
	s.record(c)
	switch {
	case s.requested:
	case s.idle() && !s.moved && s.run.Notes == nil && s.previous.Outcome == ledger.NothingNew:
		s.run = s.previous // one entry stands for a row of idle polls
	default:
		s.run.End()
		c.put(s.run.Records(s.out.env.Cluster.Names)...)
	}
	if s.read = nil; s.index != nil {
		s.index.Shed()
	}
}

// saveIndexes may be called once the queue is drained, since rows enter an index only inside queue.add.
func (s *stream) saveIndexes() {
	var err error
	if s.index != nil && !s.partial {
		err = s.index.Save(s.out.queue.publisher.Ends(s.layout.Topic))
	}
	if s.recall != nil && err == nil {
		err = s.recall.offsets.Save(nil)
	}
	if err != nil {
		s.out.env.Tally.Log.Warn("the index was not saved, so the next start reads it from the topic: "+err.Error(), "stream", s.Name)
	}
}

func (s *stream) closeIndex() {
	if s.index != nil {
		s.index.Close()
	}
	s.index, s.partial = nil, false
}

func (s *stream) close() {
	if s.closeIndex(); s.held != nil {
		s.held.close()
	}
	if s.stage.forget(); s.stage != nil {
		s.stage.close()
	}
	if s.recall != nil {
		s.recall.close()
	}
}
