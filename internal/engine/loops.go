package engine

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/deliver"
	"github.com/pawl/pawl/internal/ingest"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/retry"
	"github.com/pawl/pawl/internal/topic"
)

// maxReads is how many tasks read at once, each with its own buffers.
const maxReads = 2

func (r *round) active(stream string, phase ledger.Phase) bool {
	_, paused := r.requests.Paused(stream)
	return !paused || len(r.requests.Due(r.state, stream, phase)) > 0
}

func (r *round) taskShare() topic.Share {
	wants := topic.Share{}
	for _, task := range r.tasks {
		if slices.ContainsFunc(task.Streams, func(s connector.Stream) bool { return r.active(s.Name, ledger.Source) }) {
			wants[task.Name] = []int32{0}
		}
	}
	return wants
}

func (r *round) ingest(ctx context.Context, share topic.Share) error {
	env := ingest.Env{
		Cluster: r.cluster, State: r.state, Tally: r.Tally, Source: r.Source, Sink: r.Sink, Member: r.members[ledger.Source],
		Topics: r.topics, Cache: r.seat.folder, Trial: r.Trial, Heal: r.Heal, Turns: make(chan struct{}, maxReads),
		Awaited: map[string]<-chan struct{}{},
	}
	group, ctx := errgroup.WithContext(ctx)
	tasks := slices.DeleteFunc(slices.Clone(r.tasks), func(task connector.Task) bool { return share[task.Name] == nil })
	ended := make([]chan struct{}, len(tasks))
	for i, task := range tasks {
		ended[i] = make(chan struct{})
		for _, s := range task.Streams {
			if r.Once {
				env.Awaited[s.Name] = ended[i]
			}
		}
	}
	for i, task := range tasks {
		group.Go(func() error {
			defer close(ended[i])
			return r.runTask(ctx, env, task)
		})
	}
	return group.Wait()
}

// runTask does the requests that are due for a task's streams, in order, and then reads on.
func (r *round) runTask(ctx context.Context, env ingest.Env, task connector.Task) error {
	stopped := map[string]bool{}
	env.Stop = func(stream string, cause *connector.Fatal) error {
		stopped[stream] = true
		return r.stop(ctx, stream, ledger.Source, cause)
	}
	policy := r.retry.In(ledger.Source)
	if len(task.Streams) == 1 {
		policy = policy.For(task.Streams[0].Name)
	}
	for _, request := range append(r.requests.InTurn(), ledger.Request{}) {
		if request.ID != "" && !slices.Contains(request.Phases, ledger.Source) {
			continue
		}
		var job ingest.Job
		err := policy.Run(ctx, func() error {
			for {
				if job = r.job(task, request, stopped); len(job.Task.Streams) == 0 {
					return nil
				}
				err := ingest.Run(ctx, env, job)
				if fatal := connector.AsFatal(err); fatal == nil || fatal.Stream == "" {
					return err
				} else if err := env.Stop(fatal.Stream, fatal); err != nil {
					return err
				}
			}
		})
		if err == nil {
			continue
		} else if retry.Ends(ctx, err) {
			return err
		}
		for _, s := range job.Task.Streams {
			if stopped[s.Name] {
				continue
			}
			if err := r.stop(ctx, s.Name, ledger.Source, err); err != nil {
				return err
			}
		}
		return nil
	}
	return nil
}

// job is a task's part in a request, or with no request its ordinary work. It has no streams if there is nothing to do.
func (r *round) job(task connector.Task, request ledger.Request, stopped map[string]bool) ingest.Job {
	job := ingest.Job{Task: task, Request: request, Follow: !r.Once && request.ID == "", Options: map[string]ingest.Options{}}
	job.Task.Streams, job.Request.Streams = nil, []string{}
	wanted := false
	for _, described := range task.Streams {
		s := r.find(described.Name)
		pause, paused := r.requests.Paused(s.name)
		due := slices.ContainsFunc(r.requests.Due(r.state, s.name, ledger.Source), func(due ledger.Request) bool { return due.ID == request.ID })
		resumed := slices.ContainsFunc([]connector.Code{connector.SchemaChanged, connector.SourceRefused}, func(code connector.Code) bool {
			incident := ledger.Incident{Stream: s.name, Phase: ledger.Source, Code: code}.Stored(r.state)
			return incident.Open() && r.requests.ResumedSince(s.name, incident.Met)
		})
		job.Options[s.name] = ingest.Options{
			Topic: s.topic, Table: s.table, Wire: r.Kafka.WireFor(s.entry.Format), HashKey: s.entry.HashKey, Tolerance: s.entry.MaxRejects,
			Config: s.entry.Config, Spec: s.entry.Spec, Mode: s.entry.Mode, Complete: s.entry.Complete, Purge: s.entry.Purge != "", Resumed: resumed,
		}
		// While a log is read for others, a paused stream is still published, unless it is its source that has failed.
		if stopped[s.name] || !due && slices.Contains(pause.Phases, ledger.Source) {
			job.Stopped = append(job.Stopped, s.name)
			continue
		}
		if wanted = wanted || due || request.ID == "" && !paused; due {
			job.Request.Streams = append(job.Request.Streams, s.name)
		}
		job.Task.Streams = append(job.Task.Streams, described)
	}
	if !wanted {
		job.Task.Streams = nil
	}
	return job
}

func (r *round) deliver(ctx context.Context, ingested <-chan struct{}) error {
	wants := topic.Share{}
	for _, s := range r.streams {
		if r.NoDeliver || !s.selected || !r.active(s.name, ledger.Destination) {
			continue
		}
		for partition := range r.topics[s.topic].Partitions {
			wants[s.topic] = append(wants[s.topic], partition)
		}
		if _, solitary := r.Sink.(connector.Solitary); solitary || s.foreign != nil || s.entry.Mode == connector.Overwrite {
			wants[s.topic] = append(wants[s.topic], topic.Whole)
		}
	}
	if r.NoIngest && len(r.streams) == 0 && !r.Once {
		r.waits.Store(true) // for the first to be published
	}
	return r.hold(ctx, ledger.Destination, wants, func(ctx context.Context, share topic.Share) error {
		var streams []deliver.Stream
		for _, s := range r.streams {
			if partitions := share[s.topic]; partitions != nil {
				_, paused := r.requests.Paused(s.name)
				streams = append(streams, deliver.Stream{
					Name: s.name, Entry: s.entry.Name, Policy: s.entry.Policy, Complete: s.entry.Complete, Foreign: s.foreign,
					Table: s.table, Partitions: slices.Sorted(slices.Values(partitions)), Tolerance: s.entry.MaxRejects,
					Retention: r.topics[s.topic].Retention, Config: s.entry.Config, Requests: r.requests.Due(r.state, s.name, ledger.Destination), Paused: paused,
				})
			}
		}
		return deliver.Run(ctx, deliver.Env{
			Cluster: r.cluster, State: r.state, Tally: r.Tally, Sink: r.Sink, Member: r.members[ledger.Destination], Retry: r.retry.In(ledger.Destination), Until: ingested, Once: r.Once,
			Stop: func(stream string, cause error) error { return r.stop(ctx, stream, ledger.Destination, cause) },
		}, streams)
	})
}
