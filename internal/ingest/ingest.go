// Package ingest is the loop from a source to its topics: validate, ask whether the
// row is news, and commit rows, rejects, positions and ledger entry in one transaction.
package ingest

import (
	"context"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// Env is what all tasks of a process share.
type Env struct {
	Cluster *topic.Cluster
	State   *store.Store
	Tally   *ledger.Tally
	Source  connector.Source
	Member  *topic.Member
	Topics  map[string]topic.Info
	Cache   string // a folder of this process's own
	Follow  bool
	// Turns has room for as many reads as may be under way at once, which bounds memory.
	Turns chan struct{}
}

// Options is what the pipeline file says of how a stream is published.
type Options struct {
	Topic     string
	Wire      topic.Wire
	HashKey   connector.Secret
	Tolerance ledger.Tolerance
}

// Run is one attempt at a task that this process holds in its group. After an error, and
// so after any doubt, nothing of the attempt is kept: the next starts from the top.
func Run(ctx context.Context, env Env, task connector.Task, options map[string]Options) error {
	// A process that has lost its place must not fence its successor.
	if err := env.Member.Held(ctx); err != nil {
		return err
	}
	publisher, err := env.Cluster.Fence(ctx, task.Name, env.Topics)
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
	out := &output{ctx: ctx, env: env, task: task, streams: map[string]*stream{}}
	out.queue = startQueue(ctx, stop, env, publisher)
	defer out.close()
	for _, described := range task.Streams {
		if out.streams[described.Name], err = openStream(out, described, options[described.Name]); err != nil {
			return err
		}
	}
	positions, err := out.positions()
	if err != nil {
		return err
	}

	err = env.Source.Read(ctx, connector.Request{Task: task, Positions: positions, Follow: env.Follow}, out)
	if failure := out.queue.drain(); failure != nil {
		return failure
	}
	out.saveIndexes()
	return err
}

// positions reads the task's positions, and refuses any that belongs to something else.
func (o *output) positions() ([]offsets.Position, error) {
	positions, err := store.List[offsets.Position](o.env.State, offsets.PositionFolder(o.task.Name))
	if err != nil {
		return nil, err
	}
	positions = slices.DeleteFunc(positions, func(p offsets.Position) bool { return p.Stream != "" && o.streams[p.Stream] == nil })
	for _, p := range positions {
		switch {
		case p.Source != o.task.Identity:
			return nil, connector.Fatalf(connector.PositionLost, "its position is one in %s, and the source is now %s", p.Source, o.task.Identity).
				Hint("Point `source` back at the first.\n%s", connector.StartOver)
		case p.Stream != "" && p.TopicID != o.streams[p.Stream].layout.TopicID:
			return nil, connector.Fatalf(connector.PositionLost, "its position was stored for another topic").Hint(connector.StartOver)
		}
	}
	return positions, nil
}
