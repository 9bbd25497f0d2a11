package postgres

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"

	"github.com/pawl/pawl/connector"
)

// A snapshot reads a table in chunks of pages while the log goes on, and the log always wins.
// Each chunk's transaction takes its view, then a marker is written, and the chunk's rows are only
// read once the log has passed that marker. By then every change that the view could hold has been
// published under a higher rank, so that the engine leaves out those keys. A row that moves to a page
// that was already read does so by an update, which the log has.

// chunkPages is 64 MB of a table.
const chunkPages = 8192

// snapshotter is the goroutine that reads chunks. What it has the loop do goes through the log or through rows.
type snapshotter struct {
	*capture
	reader, marker *session
	rows           *sender
}

func (c *capture) runSnapshots(ctx context.Context, to chan<- *block) (err error) {
	s := &snapshotter{capture: c, rows: newSender(ctx, to)}
	if !slices.ContainsFunc(c.tables, (*captured).hasJobs) {
		return nil
	}
	if s.reader, err = c.connect(ctx); err != nil {
		return err
	}
	defer s.reader.close()
	if s.marker, err = c.connect(ctx); err != nil {
		return err
	}
	defer s.marker.close()
	for _, t := range c.tables {
		for _, job := range t.jobs {
			if err := s.snapshot(ctx, t, job); err != nil {
				return ofTable(t.table, err)
			}
		}
	}
	if c.Follow {
		return nil
	}
	return c.markEnd(ctx, s.marker)
}

func (t *captured) hasJobs() bool { return len(t.jobs) > 0 }

func (s *snapshotter) snapshot(ctx context.Context, t *captured, job snapshotPosition) error {
	if err := s.mark(ctx, s.marker, func() error { return s.start(t, job) }); err != nil {
		return err
	}
	if err := s.awaitWriters(ctx, t); err != nil {
		return err
	}
	var rows io.Writer = s.rows
	pages := int64(chunkPages)
	if rate := t.entry.Gentle.perSecond; rate > 0 { // short chunks, so that no transaction stays open for long
		pages, s.rows.limit = min(pages, 1+int64(rate)/50), min(blockSize, 1+10*int(rate))
		rows = paced{ctx, s.rows, ratelimiter.NewBursty[struct{}](uint(1+rate/20), time.Duration(float64(uint(1+rate/20))/rate*float64(time.Second)))}
		defer func() { s.rows.limit = blockSize }()
	}
	for _, l := range t.relation.Leaves {
		if job.Whole || l.OID >= job.Leaf {
			if err := s.readLeaf(ctx, t, l, job, pages, rows); err != nil {
				return err
			}
		}
	}
	// A table without partitions has had no chunk, and so has not waited for the log to pass its start.
	if len(t.relation.Leaves) == 0 {
		if err := s.awaitLog(ctx); err != nil {
			return err
		}
	}
	ended := make(chan struct{})
	if err := s.rows.call(func() error { defer close(ended); return s.end(t) }); err != nil {
		return err
	}
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type paced struct {
	ctx     context.Context
	to      io.Writer
	limiter ratelimiter.RateLimiter[struct{}]
}

func (p paced) Write(row []byte) (int, error) {
	if err := p.limiter.AcquirePermit(p.ctx); err != nil {
		return 0, err
	}
	return p.to.Write(row)
}

// awaitWriters waits for the transactions that are writing the table now. What they did before the start may
// be in no event that is published, and a commit reaches the log before it is visible, but its locks outlast both.
func (s *snapshotter) awaitWriters(ctx context.Context, t *captured) error {
	oids := strconv.Itoa(int(t.relation.OID))
	for _, l := range t.relation.Leaves {
		oids += "," + strconv.Itoa(int(l.OID))
	}
	const query = `select array_agg(virtualtransaction) from pg_locks where relation = any ($1::oid[]) and granted and mode not in ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
		and database = (select oid from pg_database where datname = current_database()) and ($2 = '' or virtualtransaction = any (nullif($2, '')::text[]))`
	slow := time.AfterFunc(10*time.Second, func() { s.out.Warn(t.Name, "the snapshot waits for a transaction that is writing the table to end") })
	defer slow.Stop()
	for writers, wait := "", time.Millisecond; ; wait = min(2*wait, 500*time.Millisecond) {
		row, err := s.marker.row(ctx, query, "{"+oids+"}", writers)
		if err != nil || row[0] == "" {
			return err
		}
		writers = row[0]
		time.Sleep(wait)
	}
}

func (s *snapshotter) awaitLog(ctx context.Context) error {
	passed := make(chan struct{})
	if err := s.mark(ctx, s.marker, func() error { defer close(passed); return s.commit() }); err != nil {
		return err
	}
	select {
	case <-passed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *snapshotter) readLeaf(ctx context.Context, t *captured, l leaf, job snapshotPosition, pages int64, rows io.Writer) error {
	// A partition that may not be read by itself is read through its table, at the cost of visiting the others' pages.
	only := ""
	if t.relation.Kind == "p" {
		only = fmt.Sprintf(" and tableoid = %d", l.OID)
	}
	from := t.from()
	if allowed, err := s.reader.row(ctx, "select has_table_privilege($1::oid, 'select')", strconv.Itoa(int(l.OID))); err != nil {
		return err
	} else if allowed[0] == "t" {
		from, only = "only "+l.Quoted, ""
	}
	for page, end, file := int64(0), int64(-1), uint32(0); end < 0 || page < end; page += pages {
		if err := s.reader.exec(ctx, "begin isolation level repeatable read read only"); err != nil {
			return err
		}
		// The view is taken before the lock is held. A rewrite between the two would leave it an empty table, and shows as two files.
		if err := s.reader.exec(ctx, fmt.Sprintf("select from %s limit 0", from)); err != nil {
			return err
		}
		state, err := s.reader.row(ctx, "select relfilenode, pg_relation_filenode(oid), pg_relation_size(oid) / current_setting('block_size')::int from pg_class where oid = $1::oid", strconv.Itoa(int(l.OID)))
		if err != nil {
			return err
		}
		if state == nil {
			return connector.ErrRedescribe
		}
		now, _ := strconv.ParseUint(state[0], 10, 32)
		if end < 0 { // later pages only hold rows that the log has
			file = uint32(now)
			end, _ = strconv.ParseInt(state[2], 10, 64)
			if !job.Whole && job.Leaf == l.OID && job.File == file {
				page = job.Page
			}
			s.out.Expect(t.Name, max(0, end-page))
		}
		if uint32(now) != file || state[1] != state[0] {
			return fmt.Errorf("%s was rewritten during its snapshot", l.Quoted)
		}
		if err := s.awaitLog(ctx); err != nil {
			return err
		}
		_, err = s.reader.PgConn().CopyTo(ctx, rows, fmt.Sprintf("copy (select %s from %s where ctid >= '(%d,0)' and ctid < '(%d,0)'%s) to stdout", t.selection(), from, page, page+pages, only))
		if err != nil {
			return sourceFailed(err)
		}
		// The transaction's lock keeps a TRUNCATE out of the log until the loop has taken these rows.
		next, read := page+pages, max(0, min(pages, end-page))
		if err := s.rows.call(func() error { return s.progress(t, l.OID, file, next, read) }); err != nil {
			return err
		}
		if err := s.reader.exec(ctx, "commit"); err != nil {
			return err
		}
	}
	return nil
}

// The functions below run in the loop.

// start raises the table's rank, unless it is a snapshot that goes on.
func (c *capture) start(t *captured, job snapshotPosition) (err error) {
	if err := c.commit(); err != nil {
		return err
	}
	if t.changes != nil {
		if err := c.out.Settle(t.Name); err != nil {
			return err
		}
	}
	if t.changes = nil; !job.Started {
		t.position.Rank += rankStep
	}
	if job.Started = true; t.position.Snapshot != nil {
		t.position.Snapshot = &job
	}
	unit := connector.Unit{Rank: t.position.Rank - 1, Reading: connector.Snapshot, Whole: job.Whole, Certain: job.Certain, Reread: job.reread, Gap: job.Reason}
	if t.snapshot, err = c.begin(t.table, unit); err != nil {
		return err
	}
	c.snapshotting = t.snapshot
	c.place(t)
	return c.commit()
}

func (c *capture) takeSnapshotRow(line []byte) error {
	w := c.snapshotting
	splitCopy(line, w.texts)
	if w.put(connector.Upsert); w.Full() {
		return c.commit()
	}
	return nil
}

func (c *capture) progress(t *captured, leaf, file uint32, page, read int64) error {
	if t.snapshot.Consumed(read); t.position.Snapshot != nil {
		t.position.Snapshot.Leaf, t.position.Snapshot.File, t.position.Snapshot.Page = leaf, file, page
		c.place(t)
	}
	return c.commit()
}

func (c *capture) end(t *captured) error {
	t.snapshot.End(connector.Complete)
	if err := c.commit(); err != nil {
		return err
	}
	t.changes, t.snapshot, t.position.Snapshot = nil, nil, nil
	return c.out.Settle(t.Name, t.stored())
}
