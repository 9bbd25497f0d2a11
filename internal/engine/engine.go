// Package engine runs a pipeline: it takes this process's share of the work from
// Kafka's consumer groups, does what has been requested, and keeps the two loops going.
package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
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
	// Trial forbids any change to the source.
	Trial bool
	// Quiet leaves unsaid which streams were paused already.
	Quiet bool
	// Cache is the folder under which processes on this machine keep their indexes.
	Cache string
	Tally *ledger.Tally
	// State, if not nil, is the state topic as the caller reads it too. Its Refresh waits for open transactions.
	State *store.Store
}

type engine struct {
	Options
	*pipeline.Pipeline
	cluster *topic.Cluster
	state   *store.Store
	retry   retry.Policy
	seat    *seat
	members map[ledger.Phase]*topic.Member
	started time.Time
}

// errReplan ends a round because there is a new request or another set of streams.
var errReplan = errors.New("the plan has changed")

// Run runs the pipeline's streams until the context ends, which is no error, or until all
// are done or have failed. A stream's failure goes to the tally, not to the result.
func Run(ctx context.Context, p *pipeline.Pipeline, options Options) error {
	cluster, err := topic.Connect(p.Name, p.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	e := &engine{
		Options: options, Pipeline: p, cluster: cluster, members: map[ledger.Phase]*topic.Member{}, started: time.Now(),
		state: cmp.Or(options.State, store.New(topic.Keyed{Cluster: cluster, Topic: cluster.StateTopic()})),
		retry: retry.Policy{Tally: options.Tally},
	}
	if e.Once {
		e.retry.Patience = max(p.RetryFor, 1)
	}
	e.NoIngest, e.NoDeliver = e.NoIngest || p.Source == nil, e.NoDeliver || p.Sink == nil
	if e.seat, err = takeSeat(options.Cache, p.Name); err != nil {
		return err
	}
	defer e.seat.leave()
	for phase, group := range map[ledger.Phase]string{ledger.Source: cluster.IngestGroup(), ledger.Destination: cluster.DeliverGroup()} {
		// To finish what was there at the start, a single run borrows all the work from any process that keeps running.
		if e.members[phase], err = cluster.NewMember(group, e.seat.instance, e.Once); err != nil {
			return err
		}
		defer e.members[phase].Close(ctx)
	}
	for err = errReplan; ctx.Err() == nil && (errors.Is(err, errReplan) || errors.Is(err, connector.ErrRedescribe)); {
		err = e.round(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// round makes a plan and works by it for as long as it holds.
func (e *engine) round(ctx context.Context) error {
	r := &round{engine: e}
	planning := e.retry.In(ledger.Source)
	if e.NoIngest {
		planning = e.retry.In(ledger.Destination)
	}
	if err := planning.Run(ctx, func() error { return r.plan(ctx) }); err != nil {
		if connector.AsFatal(err) != nil && !retry.Ends(ctx, err) && e.Only == nil { // no stream has an incident for it
			e.Tally.Begin(planning.Work).End(err)
		}
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		end(r.watch(ctx))
	}()
	defer func() {
		end(nil)
		<-watched
	}()

	loops, working := errgroup.WithContext(ctx)
	ingested := make(chan struct{})
	loops.Go(func() error {
		err := r.hold(working, ledger.Source, r.taskShare(), r.ingest)
		if err == nil && (e.Once || !e.NoIngest && !r.waits.Load()) {
			close(ingested) // a source that was to go on ends only when all its streams have failed
		}
		return err
	})
	loops.Go(func() error { return r.deliver(working, ingested) })
	err := loops.Wait()
	if err == nil && !e.Once && r.waits.Load() {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// hold does this process's share of a group's work, again after each rebalance, until work ends by itself.
func (r *round) hold(ctx context.Context, phase ledger.Phase, wants topic.Share, work func(context.Context, topic.Share) error) error {
	member := r.members[phase]
	for len(wants) > 0 {
		err := r.retry.In(phase).Run(ctx, func() error {
			share, err := member.Join(ctx, wants)
			if err != nil {
				return err
			}
			if member.Superseded() {
				r.Tally.Log.Warn("a process with a later pipeline file has the " + string(phase) + "'s work; restart this one with that file")
			}
			if len(share) == 0 || r.Once && !share.Covers(wants) {
				r.Tally.Log.Info("waiting, since another process has the " + string(phase) + "'s work")
				return member.Stay(ctx)
			}
			generation, end := context.WithCancelCause(ctx)
			stayed := make(chan struct{})
			go func() {
				defer close(stayed)
				end(member.Stay(generation))
			}()
			if err = work(generation, share); generation.Err() != nil {
				err = context.Cause(generation)
			}
			end(nil)
			<-stayed
			return err
		})
		if err == nil {
			break
		} else if !errors.Is(err, topic.ErrRebalance) {
			return err
		}
	}
	member.Leave(ctx) // with nothing to do, so that offsets can be reset
	return nil
}
