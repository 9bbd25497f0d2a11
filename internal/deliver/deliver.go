// Package deliver is the loop from topics to a destination: collapse records by key, and
// commit rows and checkpoint in one transaction, behind a fence.
package deliver

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/retry"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Env is what all streams of a process share.
type Env struct {
	Cluster *topic.Cluster
	State   *store.Store
	Tally   *ledger.Tally
	Sink    connector.Sink
	Member  *topic.Member
	Retry   retry.Policy
	// Until, once closed, has delivery stop at what the topics then hold. If it is nil, delivery goes on.
	Until <-chan struct{}
	// Once says that Until will be closed soon, so that refused rows can wait for it.
	Once bool
	// Stop is told of an error that ends one stream.
	Stop func(stream string, cause error) error
}

// Stream is this process's share of one stream.
type Stream struct {
	Name, Table string
	Entry       string // the item of `streams` that it comes from
	connector.Policy
	Complete   connector.Scope
	Partitions []int32
	Tolerance  ledger.Tolerance
	Retention  time.Duration // of its topic's tombstones; 0 if they stay
	Config     string
	// Requests are those that are due. Unless it is paused, the stream goes on after them.
	Requests ledger.Requests
	Paused   bool
	// Foreign is set if others may be writing the topic. Partitions then has them all.
	Foreign *foreign.Stream
}

// Destination is the table that rows of a layout's current schema go to.
func (s Stream) Destination(layout *topic.Layout, rows *schema.Schema) connector.Table {
	table := connector.Table{
		Name: s.Table, Entry: s.Entry, Policy: s.Policy, Scope: s.Complete.Columns, Guarded: layout.Foreign != nil && rows.Version != "",
		Schema: rows, Topic: layout.Topic, TopicID: layout.TopicID, Partitions: layout.Partitions,
	}
	for _, framing := range layout.Values[:len(layout.Values)-1] {
		table.Earlier = append(table.Earlier, framing.Shape)
	}
	return table
}

// These bound the memory that is in use at once, however many streams there are.
const (
	maxReplays  = 2        // each has a consumer of its own
	maxCatchUps = 4        // as has each backlog of others' topics
	maxTakers   = 4        // lanes that hold records of one feed
	maxGathered = 64 << 20 // bytes, in the lanes that take no turns
)

// feed serves lanes in turn. The records of one that waits stay in the feed, which stops fetching when it is full.
type feed struct {
	*topic.Feed
	turns *semaphore.Weighted
}

// delivery is one call of Run.
type delivery struct {
	Env
	mirror                      *mirror
	replays, catchUps, gathered *semaphore.Weighted
	awaitingCatchUp             atomic.Int32
	crowded                     bool // there are streams enough to keep the destination busy

	mu    sync.Mutex
	feeds []*feed // the nth serves each stream's nth lane
	lanes []*lane // that have not failed
}

// Run delivers the streams until Env.Until says otherwise or the process loses its place in
// the group. A stream that fails is reported to Env.Stop, and the others go on.
func Run(ctx context.Context, env Env, streams []Stream) (err error) {
	d := &delivery{
		Env: env, mirror: startMirror(ctx, env.Member), crowded: len(streams) > manyStreams,
		replays: semaphore.NewWeighted(maxReplays), catchUps: semaphore.NewWeighted(maxCatchUps), gathered: semaphore.NewWeighted(maxGathered),
	}
	defer func() {
		err = errors.Join(err, d.mirror.close())
		for _, feed := range d.feeds {
			feed.Close()
		}
	}()
	group, running := errgroup.WithContext(ctx)
	start := func(stream Stream) {
		group.Go(func() error {
			served, err := d.serve(running, stream)
			if err != nil || !served || stream.Paused {
				return err
			}
			return d.live(running, stream)
		})
	}
	asleep, _ := d.findDormant(ctx, streams)
	sleeps := map[string]bool{}
	for _, s := range asleep {
		sleeps[s.Name] = true
	}
	for _, stream := range streams {
		if !sleeps[stream.Name] {
			start(stream)
		}
	}
	group.Go(func() error { return d.wake(running, asleep, start) })
	if err := group.Wait(); err != nil {
		return err
	}
	return d.untangle(ctx)
}

// live delivers a stream's records as they arrive.
func (d *delivery) live(ctx context.Context, stream Stream) error {
	var lanes []*lane
	err := d.Retry.For(stream.Name).Run(ctx, func() (err error) {
		lanes, err = d.split(ctx, stream)
		return err
	})
	if err != nil {
		return d.outcome(ctx, stream.Name, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, l := range lanes {
		group.Go(func() error { return d.drive(ctx, l) })
	}
	return group.Wait()
}

// split waits for the stream's first schema, and shares its partitions among as many lanes as the sink can use.
func (d *delivery) split(ctx context.Context, stream Stream) ([]*lane, error) {
	layout, err := d.awaitLayout(ctx, stream)
	if layout == nil {
		return nil, err
	}
	first, err := newLane(d, stream, layout)
	if err != nil {
		return nil, err
	}
	if stream.Mode == connector.Overwrite {
		if ends, err := first.awaitFinished(ctx); ends == nil || err != nil {
			return nil, err
		}
	}
	writers, err := d.Sink.Check(ctx, first.table)
	if err != nil {
		return nil, err
	}
	if stream.Mode == connector.Overwrite || layout.Foreign != nil || writers > 1 && d.crowded && d.Once && d.isShort(ctx, layout) {
		writers = 1
	}
	partitions := slices.DeleteFunc(slices.Clone(stream.Partitions), func(p int32) bool { return p >= layout.Partitions })
	lanes, starting := make([]*lane, min(writers, len(partitions))), new(atomic.Int32)
	starting.Store(int32(len(lanes)))
	for n := range lanes {
		stream.Partitions = partitions[n*len(partitions)/len(lanes) : (n+1)*len(partitions)/len(lanes)]
		if lanes[n], err = newLane(d, stream, layout); err == nil {
			lanes[n].starting = starting
			lanes[n].feed, err = d.feed(n)
		}
		if err != nil {
			return nil, err
		}
	}
	return lanes, nil
}

// isShort tells whether a topic has held too few records to be worth a second lane.
func (d *delivery) isShort(ctx context.Context, layout *topic.Layout) bool {
	ends, _ := d.Cluster.Ends(ctx, layout.Topic) // the lane meets any error itself
	return work{spans: topic.Spans(nil, ends)}.size() < batchRecords
}

// awaitLayout returns nil if the stream has no layout by the time that delivery is to stop.
func (d *delivery) awaitLayout(ctx context.Context, stream Stream) (layout *topic.Layout, err error) {
	_, err = d.await(ctx, func() (_ bool, err error) {
		if stream.Foreign != nil || d.State.Sealed(topic.LayoutFolder+stream.Name) != nil {
			layout, err = d.latestLayout(ctx, stream)
		}
		return layout != nil, err
	})
	if err != nil {
		return nil, err
	}
	return layout, nil
}

// await waits for something to show in the state, and tells whether it did before delivery was to stop.
func (d *delivery) await(ctx context.Context, shows func() (bool, error)) (bool, error) {
	for wait, last := 10*time.Millisecond, false; ; wait = min(2*wait, 500*time.Millisecond) {
		if shown, err := shows(); shown || err != nil || last {
			return shown && err == nil, err
		}
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-d.Until:
			last = true
		case <-time.After(wait):
		}
		if err := d.State.Refresh(ctx); err != nil {
			return false, err
		}
	}
}

func (d *delivery) storedLayout(ctx context.Context, stream string) (*topic.Layout, error) {
	if err := d.State.Refresh(ctx); err != nil {
		return nil, err
	}
	layout, _, err := store.Get[*topic.Layout](d.State, topic.LayoutFolder+stream)
	return layout, err
}

func (d *delivery) feed(n int) (*feed, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n == len(d.feeds) {
		records, err := d.Cluster.NewFeed(d.Once)
		if err != nil {
			return nil, err
		}
		d.feeds = append(d.feeds, &feed{records, semaphore.NewWeighted(maxTakers)})
	}
	return d.feeds[n], nil
}

func (d *delivery) drive(ctx context.Context, l *lane) error {
	err := d.Retry.For(l.Name).Run(ctx, func() error {
		err := l.again(ctx, func() error { return l.run(ctx) })
		if l.blocked, _ = errors.AsType[*blockedError](err); l.blocked != nil && d.Once {
			return nil // untangle comes back to it
		}
		return err
	})
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.lanes = append(d.lanes, l)
	}
	return d.outcome(ctx, l.Name, err)
}

// outcome keeps one stream's failure from the others.
func (d *delivery) outcome(ctx context.Context, stream string, err error) error {
	if err == nil || retry.Ends(ctx, err) {
		return err
	}
	return d.Stop(stream, err)
}

// untangle goes back to refused rows once all streams have caught up, and again for as long
// as that gets any through. Order across keys and tables is not kept, so a row can be refused
// only because it came before the one that it refers to.
func (d *delivery) untangle(ctx context.Context) error {
	for again := true; again; {
		lanes := d.lanes
		d.lanes, again = nil, false
		for _, l := range lanes {
			if l.blocked == nil && !l.rejects.waiting() || l.triedAt == d.Tally.Moved() && (l.blocked == nil || l.inOneStep) {
				d.lanes = append(d.lanes, l)
				continue
			}
			if err := d.drive(ctx, l); err != nil {
				return err
			}
			again = true
		}
	}
	for _, l := range d.lanes {
		if l.blocked != nil {
			if err := d.Stop(l.Name, l.blocked.fatal()); err != nil {
				return err
			}
		}
	}
	return nil
}
