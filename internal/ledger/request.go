package ledger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// Kind is what a request asks for.
type Kind string

// The kinds. The first four take effect by being in the log. The others are work.
const (
	Pause     Kind = "pause"
	Resume    Kind = "resume"
	Cancel    Kind = "cancel"
	Destroy   Kind = "destroy"
	Replay    Kind = "replay"
	Backfill  Kind = "backfill"
	Reset     Kind = "reset"
	Reconcile Kind = "reconcile"
	Redrive   Kind = "redrive"
	Purge     Kind = "purge"
	Rewind    Kind = "rewind"
)

// Phase is one of the two halves of a pipeline.
type Phase string

// The phases, in the order in which a request goes through them.
const (
	Source      Phase = "source"
	Destination Phase = "destination"
)

// Request is one entry in the ordered log of what commands have asked for.
type Request struct {
	ID      string    `json:"id"`
	Kind    Kind      `json:"kind"`
	Time    time.Time `json:"time"`
	Streams []string  `json:"streams,omitempty"` // only a pause or a resume can have none, and is then of the whole pipeline
	Phases  []Phase   `json:"phases,omitempty"`
	// Parents holds, by stream, the run that this one follows from.
	Parents map[string]string `json:"parents,omitempty"`

	FirstDay string    `json:"first_day,omitempty"` // of a backfill
	LastDay  string    `json:"last_day,omitempty"`
	IDs      []string  `json:"ids,omitempty"`
	Since    time.Time `json:"since,omitzero"`    // a replay starts at this time,
	Offsets  []int64   `json:"offsets,omitempty"` // or at these offsets by partition, of which the last stands for the rest

	Force     bool `json:"force,omitempty"`
	Exact     bool `json:"exact,omitempty"`
	Dry       bool `json:"dry,omitempty"`       // it only compares
	Confirmed bool `json:"confirmed,omitempty"` // it may delete over half of a stream
	Now       bool `json:"now,omitempty"`       // it does not wait for a resume

	Target string         `json:"target,omitempty"` // of a cancel
	Code   connector.Code `json:"code,omitempty"`   // of the incident that made a pause, in Phases
}

// Submit appends a request to the log.
func Submit(ctx context.Context, cluster *topic.Cluster, request *Request) error {
	if request.Time = now(); request.ID == "" {
		request.ID = NewID()
	}
	return cluster.Write(ctx, []topic.Record{{Topic: cluster.RequestsTopic(), Key: request.ID, Value: offsets.Seal(request)}})
}

// Covers tells whether the request is for a stream.
func (r Request) Covers(stream string) bool {
	return r.Streams == nil || slices.Contains(r.Streams, stream)
}

// progressKey keeps a finished run apart from a running one. A replay's entries are written outside any
// transaction, so one from a process that has lost its place can arrive after its successor's last.
func progressKey(request, stream string, phase Phase, finished bool) string {
	key := "request/" + request + "/" + stream + ":" + string(phase)
	if finished {
		key += ":finished"
	}
	return key
}

// Progress finds the run that is doing, or has done, a phase of the request for a stream.
func (r Request) Progress(state *store.Store, stream string, phase Phase) (run Run, done bool) {
	run, found, err := store.Get[Run](state, progressKey(r.ID, stream, phase, true))
	if !found || err != nil {
		run, found, err = store.Get[Run](state, progressKey(r.ID, stream, phase, false))
	}
	return run, !slices.Contains(r.Phases, phase) || found && err == nil && run.Outcome != Running
}

// Work is the start of the run for a phase of the request.
func (r Request) Work(stream string, phase Phase, config string) Run {
	return Run{Stream: stream, Kind: string(r.Kind), Parent: r.Parents[stream], Config: config, Request: r.ID, Phase: phase}
}

// Requests is the log.
type Requests []Request

// LoadRequests reads the log, and returns the offset after it.
func LoadRequests(ctx context.Context, cluster *topic.Cluster) (log Requests, end int64, err error) {
	seen := map[string]bool{}
	end, err = topic.Keyed{Cluster: cluster, Topic: cluster.RequestsTopic()}.ReadFrom(ctx, 0, func(id string, sealed []byte) error {
		request, err := offsets.Unseal[Request](sealed)
		if err != nil && sealed != nil {
			return fmt.Errorf("the stored request %s cannot be used: %w", id, err)
		}
		// Two processes may submit the same scheduled request.
		if sealed != nil && !seen[id] {
			log, seen[id] = append(log, request), true
		}
		return nil
	})
	return log, end, err
}

// Paused finds the pause that a stream is under. If both the user and an incident have paused it, that is the incident's.
func (log Requests) Paused(stream string) (pause Request, paused bool) {
	for _, r := range log {
		switch {
		case r.Kind == Resume && r.Covers(stream):
			pause, paused = Request{}, false
		case r.Kind == Pause && r.Covers(stream) && pause.Code == "":
			pause, paused = r, true
		}
	}
	return pause, paused
}

// ResumedSince tells whether a stream has been resumed after a time.
func (log Requests) ResumedSince(stream string, since time.Time) bool {
	return slices.ContainsFunc(log, func(r Request) bool { return r.Kind == Resume && r.Covers(stream) && !r.Time.Before(since) })
}

// Canceled tells whether a request was withdrawn.
func (log Requests) Canceled(id string) bool {
	return slices.ContainsFunc(log, func(r Request) bool { return r.Kind == Cancel && r.Target == id })
}

// InTurn is the log in the order in which it is worked: first what can mend a lost position, since all else fails on one.
func (log Requests) InTurn() Requests {
	mends := func(r Request) bool { return r.Kind == Reset || r.Kind == Rewind || r.Kind == Replay && r.Exact }
	return slices.Concat(slices.DeleteFunc(slices.Clone(log), func(r Request) bool { return !mends(r) }), slices.DeleteFunc(slices.Clone(log), mends))
}

// Open leaves out the work that is done for good, which a planner need not look at again.
func (log Requests) Open(state *store.Store) Requests {
	return slices.DeleteFunc(slices.Clone(log), func(r Request) bool { return r.Kind != Pause && r.Phases != nil && r.Left(state) == nil })
}

// Pending lists, in turn, the work whose phase is still to be done for a stream.
func (log Requests) Pending(state *store.Store, stream string, phase Phase) (pending Requests) {
	for _, r := range log.InTurn() {
		if r.Kind == Pause || !slices.Contains(r.Phases, phase) || !r.Covers(stream) {
			continue
		}
		if _, done := r.Progress(state, stream, phase); !done && !log.Canceled(r.ID) {
			pending = append(pending, r)
		}
	}
	return pending
}

// Due is Pending without what waits for a resume.
func (log Requests) Due(state *store.Store, stream string, phase Phase) Requests {
	_, paused := log.Paused(stream)
	return slices.DeleteFunc(log.Pending(state, stream, phase), func(r Request) bool { return paused && !r.Now })
}

// Left lists the streams for which some phase of a request is still to be done.
func (r Request) Left(state *store.Store) (streams []string) {
	for _, stream := range r.Streams {
		if r.Kind != Pause && slices.ContainsFunc(r.Phases, func(phase Phase) bool { _, done := r.Progress(state, stream, phase); return !done }) {
			streams = append(streams, stream)
		}
	}
	return streams
}

// Partial tells whether a replay leaves out the start of the topic.
func (r Request) Partial() bool {
	return !r.Since.IsZero() || slices.Max(append([]int64{0}, r.Offsets...)) > 0
}

// Start says where a partial replay starts.
func (r Request) Start() string {
	if len(r.Offsets) == 1 {
		return fmt.Sprintf("from offset %d", r.Offsets[0])
	} else if r.Since.IsZero() {
		return fmt.Sprintf("from offsets %v", r.Offsets)
	}
	return "from " + r.Since.UTC().Format(time.RFC3339)
}

// Abandon gives the records that end the runs of requests that were withdrawn, or whose stream is gone.
func (log Requests) Abandon(state *store.Store, names topic.Names, gone func(stream string) bool) (records []topic.Record) {
	for _, r := range log {
		for _, stream := range r.Left(state) {
			for _, phase := range r.Phases {
				run, done := r.Progress(state, stream, phase)
				if run.ID == "" && gone(stream) {
					run, _ = run.Then(r.Work(stream, phase, ""), names)
					run.Note("the source no longer has the stream")
				}
				if !done && run.ID != "" && (gone(stream) || log.Canceled(r.ID)) {
					run.Outcome = Abandoned
					records = append(records, run.history(names)...) // it may no longer be the stream's latest
				}
			}
		}
	}
	return records
}
