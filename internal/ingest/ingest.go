// Package ingest is the loop from a source to its topics: validate, ask whether the
// row is news, and commit rows, rejects, positions and ledger entry in one transaction.
package ingest

import (
	"context"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Env is what all tasks of a process share.
type Env struct {
	Cluster *topic.Cluster
	State   *store.Store
	Tally   *ledger.Tally
	Source  connector.Source
	Sink    connector.Sink // or nil; only asked for its newest rows
	Member  *topic.Member
	Topics  map[string]topic.Info
	Cache   string // a folder of this process's own
	Trial   bool
	Heal    bool // a damaged position may be replaced by the one before
	// Turns has room for as many reads as may be under way at once, which bounds memory.
	Turns chan struct{}
	// Awaited is closed, by stream, once this process has read it once. It is only set for a run that ends.
	Awaited map[string]<-chan struct{}
	// Stop is told of a fatal error that ends one stream while its task goes on.
	Stop func(stream string, cause *connector.Fatal) error
}

// Options is what the pipeline file, and the requests so far, say of how a stream is published.
type Options struct {
	Topic, Table string
	Wire         topic.Wire
	HashKey      connector.Secret
	Tolerance    ledger.Tolerance
	Config       string
	Spec         schema.Spec // as the file has it
	Mode         connector.Mode
	Complete     connector.Scope
	Purge        bool // rows that tightened rules refuse are purged unasked
	Resumed      bool // after its source had stopped it, so the user has seen why
}

// Job is one call of the source.
type Job struct {
	Task    connector.Task
	Options map[string]Options
	Follow  bool
	// Stopped lists the task's other streams, which their source has stopped. Options has them too.
	Stopped []string
	// Request, if it has an ID, is what the job is for. Its Streams are those of the task that still need it.
	Request ledger.Request
}

// Run is one attempt at a job, on a task that this process holds in its group. After an error,
// and so after any doubt, nothing of the attempt is kept: the next starts from the top.
func Run(ctx context.Context, env Env, job Job) error {
	// A process that has lost its place must not fence its successor.
	if err := env.Member.Held(ctx); err != nil {
		return err
	}
	publisher, err := env.Cluster.Fence(ctx, job.Task.Name, env.Topics)
	if err != nil {
		return err
	}
	defer publisher.Close()

	// Only now is what the earlier writer committed final.
	if err := env.State.Refresh(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	out := &output{ctx: ctx, env: env, Job: job, streams: map[string]*stream{}, keySets: map[string]*keySet{}}
	out.queue = startQueue(ctx, stop, env, publisher)
	defer out.close()
	request, err := out.open()
	if err != nil || len(request.Task.Streams) == 0 && !job.Task.Log {
		return err
	}

	out.opened = true
	if err = out.source().Read(ctx, request, out); err == nil && out.waiting != nil {
		return out.waiting
	} else if err == nil {
		err = out.finish(request.Positions)
	} else {
		out.recordStop(err)
	}
	if failure := out.queue.drain(); failure != nil {
		return failure
	}
	for _, s := range out.streams {
		s.saveIndexes()
	}
	return err
}

// awaited says why a log must not go on, if it would pass over the changes of a stream that keeps them all.
func (o *output) awaited() *connector.Fatal {
	for _, name := range o.Stopped {
		if mode := o.Options[name].Mode; o.Task.Log && mode.KeepsChanges() && o.source() == o.env.Source && o.env.State.Sealed(topic.LayoutFolder+name) != nil {
			return connector.Fatalf(connector.LogWaits, "it shares a log with %s, which has stopped, and under `mode: %s` must miss no change", name, mode).
				Hint("Mend %s; `pawl status` says how. The source keeps its log until then.", name)
		}
	}
	return nil
}

// reader is the part of a source that reads.
type reader interface {
	Read(context.Context, connector.Request, connector.Output) error
}

func (o *output) source() reader {
	switch o.Request.Kind {
	case ledger.Redrive:
		return redrive{o}
	case ledger.Purge:
		return purge{o}
	}
	return o.env.Source
}

// open pins the streams' layouts, starts the runs of a request, and reads the positions.
func (o *output) open() (request connector.Request, err error) {
	request = connector.Request{Task: o.Task, Follow: o.Follow, Trial: o.env.Trial, Lower: map[string]string{}, Delivered: o.delivered, Keys: o.keys}
	request.Range = connector.Range{Days: connector.Days{First: o.Request.FirstDay, Last: o.Request.LastDay}, IDs: o.Request.IDs}
	request.Task.Streams = nil
	for _, described := range o.Task.Streams {
		s, err := openStream(o, described)
		if fatal := connector.AsFatal(err); fatal != nil {
			o.Stopped, err = append(o.Stopped, described.Name), o.env.Stop(described.Name, fatal)
		} else if err == nil {
			o.streams[s.Name], request.Task.Streams = s, append(request.Task.Streams, s.Stream)
		}
		if err != nil {
			return request, err
		}
	}
	if o.waiting = o.awaited(); o.waiting != nil {
		request.Task.Streams = nil
	}
	if len(request.Task.Streams) == 0 {
		return request, nil
	}
	// In a transaction of their own, so that no reader meets a row before its schema.
	if err := o.Flush(); err != nil {
		return request, err
	}
	request.Fresh = o.Request.Kind == ledger.Reset
	for name, s := range o.streams {
		request.Fresh = request.Fresh && (s.requested || s.run.ID == "") // one that has never been read has nothing to lose
		if s.requested && slices.Contains([]ledger.Kind{ledger.Reset, ledger.Backfill, ledger.Reconcile}, o.Request.Kind) {
			request.Reread = append(request.Reread, name)
		}
		if s.Resumed && !s.Mode.KeepsChanges() { // else the log has waited for it
			request.Resumed = append(request.Resumed, name)
		}
		if err := s.checkRules(request.Lower); err != nil {
			return request, err
		}
		if o.env.State.Sealed(columnsFolder+name) != nil { // the file may now name what was new
			if err := o.Shows(name, nil); err != nil {
				return request, err
			}
		}
	}
	request.Positions, err = o.positions(request.Fresh)
	return request, err
}
