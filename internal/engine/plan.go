package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
)

// round is the engine under one plan.
type round struct {
	*engine
	tasks       []connector.Task
	streams     []stream
	described   map[string]bool // all of the source's streams, selected or not
	topics      map[string]topic.Info
	requests    ledger.Requests
	requestsEnd int64
	reconciles  map[string]ledger.Request // each stream's latest
	// waits says that some stream is paused, so that the process stays for its resume.
	waits atomic.Bool
}

// stream is one stream with its item of the pipeline file.
type stream struct {
	name         string
	entry        pipeline.Stream
	topic, table string
	selected     bool            // for delivery; a task reads all its streams regardless
	foreign      *foreign.Stream // if others may write its topic
}

func (r *round) find(name string) stream {
	return r.streams[slices.IndexFunc(r.streams, func(s stream) bool { return s.name == name })]
}

func (r *round) add(name, entryName, table string) {
	entry, _ := r.Stream(entryName)
	s := stream{name: name, entry: entry, selected: r.Selects(name, entryName)}
	s.topic, s.table = r.Place(entry, name, table)
	r.streams = append(r.streams, s)
}

var errDestroyed = connector.Fatalf(connector.Superseded, "the pipeline is being destroyed").Hint("If that was cut short, run `pawl destroy --yes` again.")

// plan finds the streams, makes sure of their topics, and reads what has been requested.
func (r *round) plan(ctx context.Context) (err error) {
	r.tasks, r.streams = nil, nil
	if err := r.findStreams(ctx); err != nil {
		return err
	}
	var names, keepAll []string
	for _, s := range r.streams {
		if names = append(names, s.topic); s.entry.Mode.KeepsChanges() {
			keepAll = append(keepAll, s.topic)
		}
	}
	if r.topics, err = r.cluster.Ensure(ctx, names, keepAll...); err != nil {
		return err
	}
	if err := r.addForeign(ctx); err != nil {
		return err
	}
	if r.requests, r.requestsEnd, err = ledger.LoadRequests(ctx, r.cluster); err != nil {
		return err
	}
	if slices.ContainsFunc(r.requests, func(request ledger.Request) bool { return request.Kind == ledger.Destroy }) {
		return errDestroyed
	}
	// It does not wait for an open transaction, which only a fence may end. Each loop reads on for itself.
	if err := r.glance(ctx); err != nil {
		return err
	}
	if err := r.declareEdition(ctx); err != nil {
		return err
	}
	r.reconciles = map[string]ledger.Request{}
	for _, request := range r.requests {
		for _, stream := range request.Streams {
			if request.Kind == ledger.Reconcile {
				r.reconciles[stream] = request
			}
		}
	}
	r.requests = r.requests.Open(r.state)
	if submitted, err := r.schedule(ctx); err != nil {
		return err
	} else if submitted {
		return r.plan(ctx)
	}
	for _, s := range r.streams {
		r.announce(s)
	}
	gone := func(stream string) bool {
		return !r.NoIngest && !r.described[stream] && !r.members[ledger.Source].Superseded()
	}
	if err := r.cluster.Write(ctx, r.requests.Abandon(r.state, r.cluster.Names, gone)); err != nil {
		return err
	}
	if len(r.streams) == 0 && r.Only != nil && !r.NoIngest && !r.Quiet {
		return connector.Fatalf(connector.BadSetting, "the source has no stream %s", strings.Join(r.Only, " or ")).Hint("`pawl schema` lists them.")
	}
	return nil
}

func (r *round) glance(ctx context.Context) error {
	return r.state.RefreshFrom(ctx, topic.Keyed{Cluster: r.cluster, Topic: r.cluster.StateTopic(), Glance: true})
}

func (r *round) findStreams(ctx context.Context) error {
	if r.NoIngest {
		return r.findPublished(ctx)
	}
	tasks, err := r.Source.Describe(ctx)
	r.described = map[string]bool{}
	for _, task := range tasks {
		for _, s := range task.Streams {
			r.described[s.Name] = true
		}
		if slices.ContainsFunc(task.Streams, func(s connector.Stream) bool { return r.Selects(s.Name, s.Entry) }) {
			r.tasks = append(r.tasks, task)
			for _, s := range task.Streams {
				r.add(s.Name, s.Entry, s.Table)
			}
		}
	}
	return err
}

// findPublished finds the streams without asking the source.
func (r *round) findPublished(ctx context.Context) error {
	if _, err := r.cluster.Ensure(ctx, nil); err != nil {
		return err
	}
	if err := r.glance(ctx); err != nil {
		return err
	}
	layouts, err := r.Layouts(r.state)
	for _, layout := range layouts {
		if layout.Foreign == nil {
			r.add(layout.Stream, layout.Entry, layout.Table)
		}
	}
	return err
}

// announce says which streams are paused, and forgets why the others had stopped.
func (r *round) announce(s stream) {
	pause, paused := r.requests.Paused(s.name)
	if !paused {
		r.Tally.Update(s.name, func(t *ledger.Totals) { t.Error = "" })
		return
	}
	if r.waits.Store(true); r.Tally.Failed(s.name) || !s.selected || r.Quiet {
		return
	}
	why := errors.New("it is paused\n  `pawl resume` goes on.") //nolint:staticcheck // a hint is a sentence
	if pause.Code != "" {
		incident := ledger.Incident{Stream: s.name, Phase: pause.Phases[0], Code: pause.Code}.Stored(r.state)
		why = pausedBy(connector.Fatalf(pause.Code, "%s", incident.Cause).Hint("%s", incident.Next))
	}
	r.Tally.Fail(s.name, why)
}

func pausedBy(cause *connector.Fatal) error {
	return fmt.Errorf("it is paused by %s: %w", cause.Code, cause)
}

// stop ends one phase of a stream: it opens an incident and, if the cause calls for that, pauses the stream.
func (r *round) stop(ctx context.Context, stream string, phase ledger.Phase, cause error) error {
	fatal := connector.AsFatal(cause)
	if fatal == nil {
		r.Tally.Fail(stream, cause)
		return nil
	}
	if fatal.Code.Pauses() {
		r.waits.Store(true)
		r.Tally.Fail(stream, pausedBy(fatal))
	} else {
		r.Tally.Fail(stream, fatal)
	}
	// The two writes are not cut short, or the next plan would know of the one and not the other.
	ctx = context.WithoutCancel(ctx)
	err := r.cluster.Write(ctx, ledger.IncidentOf(stream, phase, fatal).Raise(r.state, r.cluster.Names))
	if pause, _ := r.requests.Paused(stream); err == nil && fatal.Code.Pauses() && pause.Code == "" {
		err = ledger.Submit(ctx, r.cluster, &ledger.Request{Kind: ledger.Pause, Streams: []string{stream}, Phases: []ledger.Phase{phase}, Code: fatal.Code})
	}
	return err
}

// Phases keeps those of some phases that the pipeline has.
func Phases(p *pipeline.Pipeline, phases ...ledger.Phase) []ledger.Phase {
	return slices.DeleteFunc(phases, func(phase ledger.Phase) bool {
		return phase == ledger.Source && p.Source == nil || phase == ledger.Destination && p.Sink == nil
	})
}
