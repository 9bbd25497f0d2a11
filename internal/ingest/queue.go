package ingest

import (
	"context"
	"sync"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// The source waits while the batch that is filling has reached either size.
const (
	batchRecords = 50_000
	batchBytes   = 12 << 20
)

// commit is the content of one transaction.
type commit struct {
	topic.Batch
	places    map[[2]string]int     // in Records, by topic and key
	positions map[string][]byte     // those records that are positions
	last      []func() topic.Record // called when it is full, for entries that many rows change
	after     []func()              // called once it is committed
}

// put adds records, each in place of an earlier one with its key.
func (c *commit) put(records ...topic.Record) {
	for _, record := range records {
		if at, found := c.places[[2]string{record.Topic, record.Key}]; found {
			c.Records[at] = record
			continue
		}
		c.places[[2]string{record.Topic, record.Key}] = len(c.Records)
		c.Records = append(c.Records, record)
	}
}

func (c *commit) putPosition(record topic.Record) {
	c.positions[record.Key] = record.Value
	c.put(record)
}

func (c *commit) empty() bool {
	records, _ := c.Size()
	return records+len(c.last)+len(c.after) == 0
}

func (c *commit) full() bool {
	records, bytes := c.Size()
	return records >= batchRecords || bytes >= batchBytes
}

func newCommit() *commit { return &commit{places: map[[2]string]int{}, positions: map[string][]byte{}} }

// queue commits one batch while the source fills the next. A batch leaves as soon as
// the last is done, so batches are small when the source is idle and full when it is not.
type queue struct {
	env       Env
	publisher *topic.Publisher
	stored    map[string][]byte // the positions that this attempt has committed
	wake      chan struct{}
	done      chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	filling *commit
	busy    bool
	err     error
}

// startQueue starts committing. The first failure is passed to stop, and ends the queue.
func startQueue(ctx context.Context, stop context.CancelCauseFunc, env Env, publisher *topic.Publisher) *queue {
	q := &queue{
		env: env, publisher: publisher, stored: map[string][]byte{},
		wake: make(chan struct{}, 1), done: make(chan struct{}), filling: newCommit(),
	}
	q.changed = sync.NewCond(&q.mu)
	// A commit outlives its context, since a transaction left open would hold up every reader.
	go q.run(context.WithoutCancel(ctx), stop)
	return q
}

// add waits for room, and lets fill write to the next commit. All that it writes goes in
// one transaction. If it fails, that and every later transaction is given up.
func (q *queue) add(fill func(*commit) error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.err == nil && q.filling.full() {
		q.changed.Wait()
	}
	if q.err == nil {
		q.err = fill(q.filling)
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return q.err
}

// drain waits until all that was added is committed.
func (q *queue) drain() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.busy || q.err == nil && !q.filling.empty() {
		q.changed.Wait()
	}
	return q.err
}

func (q *queue) close() {
	close(q.wake)
	<-q.done
}

func (q *queue) run(ctx context.Context, stop context.CancelCauseFunc) {
	defer close(q.done)
	spare := newCommit()
	for range q.wake {
		q.publisher.AwaitMarkers(ctx)
		q.mu.Lock()
		next := q.filling
		if q.busy = q.err == nil && !next.empty(); !q.busy {
			q.mu.Unlock()
			continue
		}
		for _, record := range next.last {
			next.put(record())
		}
		q.filling = spare
		q.changed.Broadcast()
		q.mu.Unlock()

		err := q.commit(ctx, next)
		if spare = next; err != nil {
			stop(err)
		}
		q.mu.Lock()
		if q.busy = false; q.err == nil {
			q.err = err
		}
		q.changed.Broadcast()
		q.mu.Unlock()
	}
}

func (q *queue) commit(ctx context.Context, c *commit) error {
	state := q.env.Cluster.StateTopic()
	for key, sealed := range c.positions {
		previous, ours := q.stored[key]
		if !ours {
			// A first position stands in for its own predecessor, and so does one that follows a damaged one.
			if previous = q.env.State.Sealed(key); !offsets.Intact(previous) {
				previous = sealed
			}
		}
		q.stored[key] = sealed
		c.put(topic.Record{Topic: state, Key: offsets.Previous(key), Value: previous})
	}
	if records, _ := c.Size(); records > 0 {
		if err := q.publisher.Commit(ctx, &c.Batch); err != nil {
			return err
		}
	}
	for _, then := range c.after {
		then()
	}
	c.Reset()
	clear(c.places)
	clear(c.positions)
	c.last, c.after = nil, nil
	return nil
}
