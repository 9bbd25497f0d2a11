package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

const (
	// capturedKey is the shared position that lists the streams whose changes are being published.
	capturedKey = "captured"
	// commitBytes is how much of the log may be read before it is handed over.
	commitBytes = 8 << 20
	// idleEvery is how often the position follows a log that has nothing for the streams.
	idleEvery    = 10 * time.Second
	catalogEvery = 5 * time.Second
	// catalogPerTable lengthens that for many tables, so that an idle process stays under 1 % of a core.
	catalogPerTable = 75 * time.Millisecond
	runLength       = time.Hour
	markerPrefix    = "pawl"
)

// capture is one session of change capture. Only the goroutine of its loop touches the output.
type capture struct {
	*reading
	replication  *pgconn.PgConn
	published    publication
	tables       []*captured
	position     logPosition
	acknowledged acknowledged

	// The state of the log's decoder.
	relations map[uint32][]*route
	inside    bool  // a transaction
	known     bool  // it was read whole before
	change    int64 // its changes so far
	last      rowChange

	placed    logPosition // as last handed over
	placedAt  time.Time
	unplaced  int                // bytes of changes since
	positions []offsets.Position // of tables, to go with the next commit

	snapshotting *rowWriter
	markers      sync.Map // by content, what to do when the log passes it
	finishing    atomic.Bool
}

func (r *reading) capture(ctx context.Context) error {
	c := &capture{reading: r, relations: map[uint32][]*route{}, acknowledged: acknowledged{moved: make(chan struct{}, 1)}}
	defer func() {
		if c.replication != nil {
			_ = c.replication.Conn().Close() // report may have closed it already
		}
	}()
	if len(c.live) == 0 {
		return c.withdraw(ctx)
	}
	if err := c.open(ctx); err != nil {
		return err
	}
	// The loop must not queue behind DDL that waits for a chunk, which waits for the loop. Failing ends the chunk.
	if err := c.conn.exec(ctx, "set lock_timeout = '1s'"); err != nil {
		return err
	}
	helping, stop := context.WithCancel(ctx)
	helpers, helping := errgroup.WithContext(helping)
	changes, rows, from := make(chan *block, 8), make(chan *block), c.position.LSN
	if !c.Follow && !slices.ContainsFunc(c.tables, (*captured).hasJobs) {
		// Marked before the log is opened, so that it lies within the backlog.
		if err := c.markEnd(ctx, c.conn); err != nil {
			stop()
			return err
		}
	} else {
		helpers.Go(func() error { return c.runSnapshots(helping, rows) })
	}
	helpers.Go(func() error { return c.readLog(helping, from, changes) })
	if c.Follow {
		helpers.Go(func() error { return c.watchCatalog(helping) })
	}
	err := c.loop(helping, changes, rows)
	stop()
	if _ = helpers.Wait(); err != nil { // a helper's failure is the loop's cause
		return err
	}
	return c.finish(ctx)
}

// open reads the positions, and commits where this session starts before any change can be passed over.
func (c *capture) open(ctx context.Context) (err error) {
	var stored *logPosition
	var captured []string
	moved, own := false, map[string]tablePosition{}
	for _, p := range c.Positions {
		switch {
		case p.Stream != "":
			own[p.Stream], err = offsets.ValueOf[tablePosition](p)
		case p.Key == capturedKey:
			captured, err = offsets.ValueOf[[]string](p)
		default:
			stored, err = offsets.ValueOf[*logPosition](p)
			moved = p.Source != c.Task.Identity
		}
		if err != nil {
			return err
		}
	}
	gap, err := c.openLog(ctx, stored, moved)
	if err != nil {
		return err
	}
	names := map[string]bool{}
	for _, t := range c.live {
		position, known := own[t.Name]
		why := gap
		if why == "" && (!slices.Contains(captured, t.Name) || slices.Contains(c.Resumed, t.Name)) {
			why = "the stream was stopped while the log went on"
		}
		if err := c.admit(ctx, t, position, known, why, len(own) == 0); err != nil {
			return err
		}
		names[t.Name] = true
	}
	if len(captured) != len(names) || slices.ContainsFunc(captured, func(name string) bool { return !names[name] }) {
		c.positions = append(c.positions, offsets.NewPosition("", capturedKey, "", slices.Sorted(maps.Keys(names))))
	}
	if stored != nil && gap == "" {
		c.placed = *stored
		c.acknowledged.set(stored.LSN)
	}
	if err := c.commit(); err != nil {
		return err
	}
	return c.out.Flush() // the slot is never told of more than Kafka holds
}

func (c *capture) loop(ctx context.Context, changes, rows <-chan *block) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for rotated := time.Now(); !c.finishing.Load() || c.inside; {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case b := <-changes:
			err = c.takeChanges(ctx, b, len(changes) > 0)
		case b := <-rows:
			err = b.each(c.takeSnapshotRow)
		case <-ticker.C:
			if c.unplaced > 0 || time.Since(c.placedAt) > idleEvery {
				err = c.commit()
			}
			if err == nil && time.Since(rotated) > runLength {
				rotated, err = time.Now(), c.endRuns()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeChanges commits at once if the log has nothing more for now.
func (c *capture) takeChanges(ctx context.Context, b *block, more bool) error {
	upTo, urgent, more := b.upTo, b.urgent, more || len(b.data) >= blockSize
	if err := b.each(func(message []byte) error { return c.decode(ctx, message) }); err != nil {
		return err
	}
	if !c.inside && upTo > c.position.LSN {
		c.position.LSN = upTo
	}
	if urgent || c.unplaced > 0 && !more {
		return c.commit()
	}
	return nil
}

// commit hands over all rows so far with the position that covers them.
func (c *capture) commit() error {
	positions, lsn := c.positions, c.position.LSN
	if c.position != c.placed {
		shared := offsets.NewPosition("", offsets.MainKey, "", c.position)
		shared.Watermark = lsn.String()
		positions = append(positions, shared)
	}
	if err := c.advance(positions...); err != nil {
		return err
	}
	c.positions, c.placed, c.placedAt, c.unplaced = nil, c.position, time.Now(), 0
	return c.out.AfterCommit(func() { c.acknowledged.set(lsn) })
}

// endRuns closes the ledger's run of each stream that is not in a snapshot.
func (c *capture) endRuns() error {
	err := c.commit()
	for _, t := range c.tables {
		if err == nil && t.changes != nil && t.snapshot == nil {
			t.changes, err = nil, c.out.Settle(t.Name)
		}
	}
	return err
}

// finish ends a session that was not to follow. Only decoding lets the server free WAL, so the slot is moved through SQL.
func (c *capture) finish(ctx context.Context) error {
	if err := errors.Join(c.endRuns(), c.out.Flush()); err != nil {
		return err
	}
	_ = c.replication.Conn().Close()
	if _, err := c.takeSlot(ctx); err != nil {
		return err
	}
	return c.confirm(ctx, c.conn, c.position.LSN)
}

// mark writes a marker to the log. The loop calls passed when it gets there.
func (c *capture) mark(ctx context.Context, conn *session, passed func() error) error {
	content := rand.Text()
	c.markers.Store(content, passed)
	return conn.exec(ctx, "select pg_logical_emit_message(true, $1, $2::text)", markerPrefix, content)
}

func (c *capture) markEnd(ctx context.Context, conn *session) error {
	return c.mark(ctx, conn, func() error {
		c.finishing.Store(true)
		return nil
	})
}

func (c *capture) watchCatalog(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	watcher := &capture{reading: &reading{source: c.source, Request: c.Request, description: c.description, conn: conn}}
	for pause := catalogEvery; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
		started := time.Now()
		if err := c.checkCatalog(ctx, conn); err != nil {
			return err
		}
		published, err := watcher.inspectPublication(ctx)
		if err != nil {
			return err
		}
		if published.oid != c.published.oid || !published.complete || slices.ContainsFunc(c.live, func(t *table) bool {
			return !published.covers(t.relation) || published.members[t.relation.OID] != c.published.members[t.relation.OID]
		}) {
			return connector.ErrRedescribe
		}
		pause = max(catalogEvery, 100*time.Since(started), catalogPerTable*time.Duration(len(c.live)))
	}
}
