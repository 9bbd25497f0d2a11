// Package engine runs a pipeline: it takes this process's share of the work from
// Kafka's consumer groups, and keeps the two loops going through transient errors.
package engine

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/deliver"
	"github.com/pawl/pawl/internal/ingest"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/retry"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// Options says how to run.
type Options struct {
	// Once stops when what was there at the start has been delivered.
	Once                bool
	NoIngest, NoDeliver bool
	// Cache is the folder under which processes on this machine keep their indexes.
	Cache string
	Tally *ledger.Tally
}

// maxReads is how many tasks read at once, each with its own buffers.
const maxReads = 2

type engine struct {
	Options
	*pipeline.Pipeline
	cluster *topic.Cluster
	state   *store.Store
	retry   retry.Policy
	seat    *seat
	tasks   []connector.Task
	topics  map[string]topic.Info
}

// Run runs the pipeline's streams until the context ends, which is no error, or until all
// are done or have failed. A stream's failure goes to the tally, not to the result.
func Run(ctx context.Context, p *pipeline.Pipeline, options Options) error {
	cluster, err := topic.Connect(p.Name, p.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	e := &engine{
		Options: options, Pipeline: p, cluster: cluster,
		state: store.New(topic.Keyed{Cluster: cluster, Topic: cluster.StateTopic()}),
		retry: retry.Policy{Progress: options.Tally.Moved, Log: options.Tally.Log},
	}
	if e.Once {
		e.retry.Patience = max(p.RetryFor, 1)
	}
	e.NoIngest, e.NoDeliver = e.NoIngest || p.Source == nil, e.NoDeliver || p.Sink == nil
	if e.seat, err = takeSeat(options.Cache, p.Name); err != nil {
		return err
	}
	defer e.seat.leave()
	if err = e.retry.Run(ctx, func() error { return e.prepare(ctx) }); err == nil {
		err = e.run(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// prepare finds the tasks and makes sure of the topics.
func (e *engine) prepare(ctx context.Context) (err error) {
	if !e.NoIngest {
		if e.tasks, err = e.Source.Describe(ctx); err != nil {
			return err
		}
		e.tasks = slices.DeleteFunc(e.tasks, func(task connector.Task) bool {
			return !slices.ContainsFunc(task.Streams, func(s connector.Stream) bool { _, wanted := e.Stream(s.Entry); return wanted })
		})
	}
	var names []string
	for _, stream := range e.Streams {
		names = append(names, stream.Topic)
		e.Tally.Update(stream.Name, func(*ledger.Totals) {})
	}
	e.topics, err = e.cluster.Ensure(ctx, names)
	return err
}

func (e *engine) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	ingested := make(chan struct{})
	group.Go(func() error {
		defer close(ingested)
		if e.NoIngest {
			return nil
		}
		wants := topic.Share{}
		for _, task := range e.tasks {
			wants[task.Name] = []int32{0}
		}
		return e.hold(ctx, e.cluster.IngestGroup(), wants, e.ingest)
	})
	if !e.NoDeliver {
		group.Go(func() error { return e.deliver(ctx, ingested) })
	}
	return group.Wait()
}

func (e *engine) ingest(ctx context.Context, member *topic.Member, share topic.Share) error {
	env := ingest.Env{
		Cluster: e.cluster, State: e.state, Tally: e.Tally, Source: e.Source, Member: member,
		Topics: e.topics, Cache: e.seat.folder, Follow: !e.Once, Turns: make(chan struct{}, maxReads),
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range e.tasks {
		if share[task.Name] == nil {
			continue
		}
		options := map[string]ingest.Options{}
		for _, stream := range task.Streams {
			entry, _ := e.Stream(stream.Entry)
			options[stream.Name] = ingest.Options{Topic: entry.Topic, Wire: e.Kafka.WireFor(entry.Format), HashKey: entry.HashKey, Tolerance: entry.MaxRejects}
		}
		group.Go(func() error {
			err := e.retry.For(task.Name).Run(ctx, func() error { return ingest.Run(ctx, env, task, options) })
			if err == nil || retry.Ends(ctx, err) {
				return err
			}
			for _, stream := range task.Streams {
				e.Tally.Fail(stream.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (e *engine) deliver(ctx context.Context, ingested <-chan struct{}) error {
	env := deliver.Env{Cluster: e.cluster, State: e.state, Tally: e.Tally, Sink: e.Sink, Retry: e.retry}
	if e.Once || !e.NoIngest { // a source that was to go on ends only when all its streams have failed
		env.Until = ingested
	}
	env.Once = e.Once
	wants := topic.Share{}
	for _, stream := range e.Streams {
		for partition := range e.topics[stream.Topic].Partitions {
			wants[stream.Topic] = append(wants[stream.Topic], partition)
		}
	}
	return e.hold(ctx, e.cluster.DeliverGroup(), wants, func(ctx context.Context, member *topic.Member, share topic.Share) error {
		var streams []deliver.Stream
		for _, s := range e.Streams {
			if partitions := share[s.Topic]; partitions != nil {
				streams = append(streams, deliver.Stream{Name: s.Name, Table: s.To, Partitions: slices.Sorted(slices.Values(partitions)), Tolerance: s.MaxRejects})
			}
		}
		env.Member = member
		return deliver.Run(ctx, env, streams)
	})
}

// hold does this process's share of a group's work, again after each rebalance, until work ends by itself.
func (e *engine) hold(ctx context.Context, group string, wants topic.Share, work func(context.Context, *topic.Member, topic.Share) error) error {
	// To finish what was there at the start, a single run borrows all the work from any process that keeps running.
	member, err := e.cluster.NewMember(group, e.seat.instance, wants, e.Once)
	if err != nil {
		return err
	}
	defer member.Leave(ctx)
	for {
		err := e.retry.Run(ctx, func() error {
			share, err := member.Join(ctx)
			if err != nil {
				return err
			}
			if len(share) == 0 && len(wants) > 0 || e.Once && !share.Covers(wants) {
				e.Tally.Log.Info("waiting, since another process has the work of group " + group)
				return member.Stay(ctx)
			}
			generation, end := context.WithCancelCause(ctx)
			stayed := make(chan struct{})
			go func() {
				defer close(stayed)
				end(member.Stay(generation))
			}()
			if err = work(generation, member, share); generation.Err() != nil {
				err = context.Cause(generation)
			}
			end(nil)
			<-stayed
			return err
		})
		if !errors.Is(err, topic.ErrRebalance) {
			return err
		}
	}
}
