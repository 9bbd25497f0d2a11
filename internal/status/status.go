package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/internal/watch"
)

// Status is a pipeline at one time.
type Status struct {
	Pipeline  string            `json:"pipeline"`
	Time      time.Time         `json:"time"`
	Streams   []Stream          `json:"streams"`
	Incidents []ledger.Incident `json:"incidents"` // the open ones
	Resolved  []ledger.Incident `json:"resolved"`
	Pending   []ledger.Request  `json:"pending"` // each with the streams that are left
	// Unchecked says what could not be found out.
	Unchecked string `json:"unchecked,omitempty"`

	// changes are the incidents that Kafka does not yet hold as they are here.
	changes []change
}

// Stream is one stream's part of a Status.
type Stream struct {
	Stream    string `json:"stream"`
	State     State  `json:"state"`
	Watermark string `json:"watermark,omitempty"`
	// Healthy says that it is not held up, and has no incident that waits to be acknowledged.
	Healthy bool `json:"healthy"`
	// Lag is how many records the destination has yet to apply, and LagSeconds the age of the oldest.
	Lag        int64      `json:"lag"`
	LagSeconds int64      `json:"lag_seconds"`
	Rejects    int        `json:"rejects"`
	Incidents  int        `json:"incidents"`
	LastNews   time.Time  `json:"last_news,omitzero"`
	LastRun    ledger.Run `json:"last_run,omitzero"`

	Topic string `json:"topic,omitempty"`
	Table string `json:"table,omitempty"`
	// End and Delivered are the sums of the topic's last offsets, and of the destination's.
	End       int64 `json:"end"`
	Delivered int64 `json:"delivered"`

	Days []watch.Day `json:"-"`
}

// State is what a stream is doing.
type State string

// The states. A stream has the first that fits.
const (
	Paused     State = "paused"
	Failed     State = "failed"     // on an error that trying again cannot mend
	Stuck      State = "stuck"      // its work keeps failing
	Behind     State = "behind"     // records have waited for longer than max_lag
	Running    State = "running"    // in each phase that the pipeline has
	Reading    State = "reading"    // and nothing delivers
	Delivering State = "delivering" // and nothing reads
	Stopped    State = "stopped"
)

// States lists them all.
var States = []State{Paused, Failed, Stuck, Behind, Running, Reading, Delivering, Stopped}

// Halted tells whether no row gets through until something is done.
func (s State) Halted() bool { return s == Paused || s == Failed || s == Stuck }

// survey is one look at the pipeline.
type survey struct {
	*Monitor
	Status
	findings
	reading, delivering bool
}

// look works out the status. It writes nothing.
func (m *Monitor) look(ctx context.Context) (Status, error) {
	v := m.view
	if err := m.forgetIfRemade(ctx); err != nil {
		return Status{}, err
	}
	if err := v.Refresh(ctx); err != nil {
		return Status{}, err
	}
	s := &survey{Monitor: m, Status: Status{Pipeline: v.Name, Streams: []Stream{}, Pending: []ledger.Request{}}, findings: newFindings(ledger.Incidents(v.State))}
	var readingErr, deliveringErr error
	s.reading, readingErr = v.Running(ctx, ledger.Source)
	s.delivering, deliveringErr = v.Running(ctx, ledger.Destination)
	backlogs, err := v.backlogs(ctx)
	if err := cmp.Or(readingErr, deliveringErr, err, m.rejects.refresh(ctx, v.Log(v.Cluster.RejectsTopic()))); err != nil {
		return Status{}, err
	}
	s.Time = time.Now().UTC().Truncate(time.Millisecond)
	for i, layout := range v.Published {
		s.Streams = append(s.Streams, s.stream(layout, backlogs[i]))
	}
	s.judgeEfforts()
	s.judgeNewColumns()
	if err := s.judgeSourceRetention(ctx); err != nil && !errors.Is(err, context.Canceled) {
		s.Unchecked = "the source's retention was not checked: " + err.Error()
	}
	s.addUnpublished()
	s.Incidents, s.Resolved, s.changes = s.settle(s.Time, s.shows)
	for i := range s.Streams {
		s.conclude(&s.Streams[i])
	}
	for _, request := range v.Requests {
		if request.Streams = request.Left(v.State); request.Streams != nil && !v.Requests.Canceled(request.ID) {
			s.Pending = append(s.Pending, request)
		}
	}
	return s.Status, nil
}

func (s *survey) stream(layout *topic.Layout, b backlog) Stream {
	v, name := s.view, layout.Stream
	entry, _ := v.Stream(layout.Entry)
	_, paused := v.Requests.Paused(name)
	facts := watch.Facts{
		Stream: name, File: s.file(), Settings: entry.Watch, Activity: ledger.ActivityOf(v.State, name), Rejects: s.rejects.of(name),
		Whole: entry.Complete.Table, Paused: paused, Reading: s.reading,
	}
	if layout.Current().Shape.Date != "" {
		facts.Days = ledger.Days(v.State, layout, s.Time, watch.DaysNeeded+32)
	}
	one := Stream{
		Stream: name, Watermark: v.watermark(layout), Lag: b.records, LagSeconds: int64(b.age(s.Time).Seconds()), End: b.end, Delivered: b.delivered,
		Rejects: facts.Rejects.Rows.Count + facts.Rejects.Units.Count, LastNews: facts.Activity.LastNews, LastRun: ledger.Latest(v.State, name), Days: s.judgeData(facts),
	}
	if one.Topic, one.Table = v.Place(entry, name, layout.Table); v.Sink == nil {
		one.Table = ""
	}
	for _, day := range slices.Backward(one.Days) {
		if one.Watermark == "" && day.Rows > 0 {
			one.Watermark = day.Day
		}
	}
	s.judgeBacklog(facts, b)
	return one
}

// file is the pipeline file as a shell needs it, or "" if it is the default.
func (s *survey) file() string {
	switch path := s.view.Path; {
	case path == "pawl.yaml":
		return ""
	case strings.Trim(strings.ToLower(path), "abcdefghijklmnopqrstuvwxyz0123456789_./-") == "":
		return path
	default:
		return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
}

// addUnpublished adds the streams that have published nothing, as far as they are known.
func (s *survey) addUnpublished() {
	add := func(name string) {
		if !slices.ContainsFunc(s.Streams, func(one Stream) bool { return one.Stream == name }) {
			s.Streams = append(s.Streams, Stream{Stream: name})
		}
	}
	v, wildcards := s.view, false
	for _, entry := range v.Streams {
		if strings.HasSuffix(entry.From, ".*") && !slices.ContainsFunc(v.Published, func(l *topic.Layout) bool { return l.Stream == entry.Name }) {
			wildcards = true
		} else if v.Selects(entry.Name, entry.Name) {
			add(entry.Name)
		}
	}
	for _, incident := range s.stored {
		if wildcards && incident.Open() && incident.Stops && incident.Stream != "" && (v.Only == nil || slices.Contains(v.Only, incident.Stream)) {
			add(incident.Stream)
		}
	}
	slices.SortFunc(s.Streams, func(a, b Stream) int { return cmp.Compare(a.Stream, b.Stream) })
}

func (s *survey) shows(incident ledger.Incident) bool {
	return incident.Stream == "" || slices.ContainsFunc(s.Streams, func(one Stream) bool { return one.Stream == incident.Stream })
}

// conclude gives a stream its state, once the incidents are known.
func (s *survey) conclude(one *Stream) {
	var failed, stuck, behind, unseen bool
	for _, incident := range s.Incidents {
		if incident.Stream == one.Stream || incident.Stream == "" {
			one.Incidents++
			failed, unseen = failed || incident.Stops, unseen || incident.Acknowledged == nil
			stuck, behind = stuck || incident.Code == watch.Stuck, behind || incident.Code == watch.Lagging
		}
	}
	switch _, paused := s.view.Requests.Paused(one.Stream); {
	case paused:
		one.State = Paused
	case failed:
		one.State = Failed
	case stuck:
		one.State = Stuck
	case behind:
		one.State = Behind
	case !s.reading && !s.delivering:
		one.State = Stopped
	case !s.reading && s.view.Source != nil:
		one.State = Delivering
	case !s.delivering && s.view.Sink != nil:
		one.State = Reading
	default:
		one.State = Running
	}
	one.Healthy = !one.State.Halted() && !behind && !unseen
}
