package postgres

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

const (
	pollEvery = 5 * time.Second
	// pollSessions is how many connections all polled streams share.
	pollSessions = 4
	// blindLookback is the default where open transactions cannot be seen.
	blindLookback = 5 * time.Minute
	// manyTies is how many rows may share the watermark's cursor and still be read again by each poll.
	manyTies = 1000
)

// pollPosition is how far a table has been polled. Its values are PostgreSQL's text, and are compared inside the database.
type pollPosition struct {
	// Cursor is the watermark. No row can still appear with a lower one.
	Cursor string `json:"cursor,omitempty"`
	// Key is that of the last row with that cursor. Without it, all of those are read again.
	Key []string `json:"key,omitempty"`
	// A cursor that is no time may pass Pending once the transactions that were open at PendingAt have ended.
	Pending   string `json:"pending,omitempty"`
	PendingAt string `json:"pending_at,omitempty"`
}

type poller struct {
	*reading
	*table
	position, stored pollPosition
	cursor           int // its input, or -1 if the table is read whole
	lookback         time.Duration
}

// poll reads a table by its cursor, or whole. A trial reads captured tables whole, since it may make no slot.
func (r *reading) poll(ctx context.Context) error {
	var pollers []*poller
	round := func() error {
		if err := r.checkPolled(ctx); err != nil {
			return err
		}
		for _, t := range r.live[len(pollers):] {
			p := &poller{reading: r, table: t, cursor: t.Rules.Schema.Index(t.entry.Cursor), lookback: t.entry.Lookback}
			if err := p.open(ctx); err != nil {
				return err
			}
			pollers = append(pollers, p)
		}
		for _, p := range pollers {
			if err := p.read(ctx); err != nil {
				return ofTable(p.table, err)
			}
		}
		return nil
	}
	for {
		if err := r.borrow(ctx, round); err != nil || !r.Follow {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(cmp.Or(r.live[0].entry.Every, pollEvery)):
		}
	}
}

// borrow does some work with one of the sessions that all polled streams share.
func (r *reading) borrow(ctx context.Context, work func() error) (err error) {
	select {
	case r.conn = <-r.sessions:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.conn != nil && r.conn.Ping(ctx) != nil { // it may have been idle for hours
		r.conn.close()
		r.conn = nil
	}
	if r.conn == nil {
		r.conn, err = r.connect(ctx)
	}
	if err == nil {
		if err = work(); err != nil || !r.Follow {
			r.conn.close()
			r.conn = nil
		}
	}
	r.sessions <- r.conn
	return err
}

// checkPolled is checkCatalog, which one of a wildcard's streams does for all of them each second.
func (r *reading) checkPolled(ctx context.Context) error {
	e := r.live[0].entry
	if e.wildcard() && !r.Task.Log && time.Since(time.Unix(0, e.checked.Load())) < time.Second {
		return nil
	}
	err := r.checkCatalog(ctx, r.conn)
	if err == nil {
		e.checked.Store(time.Now().UnixNano())
	}
	return err
}

func (p *poller) kind() schema.Kind { return p.Rules.Schema.Columns[p.cursor].Type.Kind }

func (p *poller) column(input int) string { return pgx.Identifier{p.columns[input].Name}.Sanitize() }

func (p *poller) open(ctx context.Context) (err error) {
	if p.cursor < 0 {
		return nil
	}
	lower, lowered := p.Lower[p.Name]
	switch start := p.entry.Start; {
	case p.Fresh:
	case len(p.Positions) > 0:
		p.stored, err = offsets.ValueOf[pollPosition](p.Positions[0])
		p.position = p.stored
	case start == "destination":
		p.position.Cursor, err = p.Delivered(ctx, p.Name, connector.Match{})
	default:
		p.position.Cursor = start
	}
	if err != nil {
		return err
	}
	if lowered && p.position.Cursor != "" {
		least, err := p.conn.row(ctx, fmt.Sprintf("select least($1::%s, nullif($2, '')::%[1]s)", p.columns[p.cursor].Base), p.position.Cursor, lower)
		if err != nil {
			return err
		}
		if p.position = (pollPosition{Cursor: least[0]}); lower == "" {
			p.position.Cursor = ""
		}
	}
	sees, err := p.conn.seesTransactions(ctx)
	if err == nil && !sees {
		if p.kind().Dated() {
			p.lookback = cmp.Or(p.lookback, blindLookback)
		}
		if len(p.Positions) == 0 {
			p.out.Warn(p.Name, fmt.Sprintf("open transactions cannot be seen, on a replica or without the role pg_read_all_stats, so only the lookback of %s protects against one that commits late", p.lookback))
		}
	}
	if err != nil {
		return err
	}
	return p.advance(p.moved()...)
}

// seesTransactions tells whether the session can see those that others have open.
func (c *session) seesTransactions(ctx context.Context) (bool, error) {
	sight, err := c.row(ctx, "select pg_has_role('pg_read_all_stats', 'usage') and not pg_is_in_recovery()")
	return err == nil && sight[0] == "t", err
}

func (p *poller) moved() []offsets.Position {
	if p.position.Cursor == p.stored.Cursor && slices.Equal(p.position.Key, p.stored.Key) && p.position.PendingAt == p.stored.PendingAt {
		return nil
	}
	p.stored = p.position
	position := offsets.NewPosition(p.Name, offsets.MainKey, p.relation.String(), p.position)
	position.Watermark = p.position.Cursor
	return []offsets.Position{position}
}

// settled gives the condition under which a row's cursor may become the watermark: no open transaction can still write a lower one.
func (p *poller) settled(ctx context.Context) (string, error) {
	column, highest := p.column(p.cursor), []string{""}
	var err error
	if !p.kind().Dated() { // whoever has taken a lower value has started by the time that this is seen
		if highest, err = p.conn.row(ctx, fmt.Sprintf("select (select %s from %s where %[1]s is not null order by 1 desc limit 1)", column, p.from())); err != nil {
			return "", err
		}
	}
	// A prepared transaction does not say when it started.
	open, err := p.conn.row(ctx, `select oldest, clock_timestamp(), oldest > nullif($1, '')::timestamptz, (select reset_val from pg_settings where name = 'TimeZone') from (
		select case when exists (select from pg_prepared_xacts where database = current_database()) then '-infinity' else min(xact_start) end as oldest from pg_stat_activity
		where datname = current_database() and application_name <> 'pawl' and backend_type not in ('autovacuum worker', 'walsender')) as sessions`, p.position.PendingAt)
	if err != nil {
		return "", err
	}
	horizon := literal(cmp.Or(open[0], open[1])) + "::timestamptz"
	if digits := p.columns[p.cursor].Modifier; digits >= 0 && digits < 6 { // it rounds
		horizon = "(" + horizon + " - interval '1 second')"
	}
	// A cursor without a zone may have been written in the server's or in UTC.
	local := fmt.Sprintf("least(%s at time zone 'UTC', %[1]s at time zone %s)", horizon, literal(open[3]))
	switch safe := ""; {
	case p.kind() == schema.Timestamp:
		return column + " < " + horizon, nil
	case p.kind().Dated():
		return column + " < " + local, nil
	case open[0] == "":
		safe, p.position.Pending, p.position.PendingAt = highest[0], "", ""
		return atMost(column, safe), nil
	case open[2] == "t" || p.position.PendingAt == "":
		if safe, p.position.Pending, p.position.PendingAt = p.position.Pending, highest[0], open[1]; highest[0] == p.position.Cursor {
			p.position.Pending, p.position.PendingAt = "", ""
		}
		return atMost(column, safe), nil
	}
	return "false", nil
}

func atMost(column, value string) string {
	if value == "" {
		return "false"
	}
	return column + " <= " + literal(value)
}

// unread gives the condition for the rows that a poll has to read. Those without a cursor are always among them.
func (p *poller) unread() string {
	column, cursor := p.column(p.cursor), literal(p.position.Cursor)+"::"+p.columns[p.cursor].Base
	switch {
	case p.position.Cursor == "":
		return "true"
	case p.lookback > 0:
		return fmt.Sprintf("(%s >= %s - interval '%d microseconds' or %[1]s is null)", column, cursor, p.lookback.Microseconds())
	case p.position.Key == nil:
		return fmt.Sprintf("(%s >= %s or %[1]s is null)", column, cursor)
	}
	for _, value := range p.position.Key {
		cursor += ", " + literal(value)
	}
	return fmt.Sprintf("((%s) > (%s) or %s is null)", p.order(), cursor, column)
}

func (p *poller) order() string {
	columns := []string{p.column(p.cursor)}
	for _, input := range p.Rules.Schema.KeyColumns {
		columns = append(columns, p.column(input))
	}
	return strings.Join(columns, ", ")
}

// read is one poll, and then the re-read if one is asked for.
func (p *poller) read(ctx context.Context) error {
	reread := slices.Contains(p.Reread, p.Name)
	whole := connector.Unit{Rank: 1, Reading: connector.Fetch, Whole: true, Certain: p.Trial, Reread: reread}
	if p.cursor < 0 {
		return p.copyRows(ctx, whole, "false", "false", "")
	}
	settled, err := p.settled(ctx)
	if err != nil {
		return err
	}
	if p.position.Cursor != "" { // a lookback reads rows below the watermark, which never goes back
		settled += fmt.Sprintf(" and %s >= %s", p.column(p.cursor), literal(p.position.Cursor))
	}
	unit := connector.Unit{Rank: 1, Reading: connector.Fetch}
	if p.Fresh {
		unit = whole
	}
	if err := p.copyRows(ctx, unit, settled, "false", fmt.Sprintf(" where %s order by %s", p.unread(), p.order())); err != nil || !reread || p.Fresh {
		return err
	}
	// A row that has changed since the poll is not a difference: it is just new.
	return p.copyRows(ctx, whole, "false", p.unread(), "")
}

// copyRows reads rows into a unit. Those that meet settled move the watermark, and those that meet recent go into an ordinary unit instead.
func (p *poller) copyRows(ctx context.Context, unit connector.Unit, settled, recent, tail string) error {
	main, err := p.begin(p.table, unit)
	if err != nil {
		return err
	}
	ordinary := main
	if recent != "false" {
		if ordinary, err = p.begin(p.table, connector.Unit{Rank: 1, Reading: connector.Fetch, Whole: true}); err != nil {
			return err
		}
	}
	group, reading := errgroup.WithContext(ctx)
	rows := make(chan *block, 2)
	group.Go(func() error {
		defer close(rows)
		s := newSender(reading, rows)
		_, err := p.conn.PgConn().CopyTo(reading, s, fmt.Sprintf("copy (select %s, %s, %s from %s%s) to stdout", p.selection(), "("+settled+") as _pawl_settled", "("+recent+") as _pawl_recent", p.from(), tail))
		return cmp.Or(sourceFailed(err), s.flush())
	})
	group.Go(func() error {
		mark := &watermark{poller: p}
		fields := make([][]byte, len(p.columns)+2)
		for b := range rows {
			err := b.each(func(line []byte) error {
				splitCopy(line, fields)
				w := main
				if string(fields[len(fields)-1]) == "t" {
					w = ordinary
				}
				if copy(w.texts, fields); w.put(connector.Upsert) && string(fields[len(fields)-2]) == "t" {
					mark.pass(fields)
				}
				if !w.Full() {
					return nil
				}
				mark.apply()
				return p.advance(p.moved()...)
			})
			if err != nil {
				return err
			}
		}
		mark.apply()
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	main.End(connector.Complete)
	if err := p.advance(); err != nil {
		return err
	}
	return p.out.Settle(p.Name, p.moved()...)
}

// watermark follows the last valid row whose cursor has settled.
type watermark struct {
	*poller
	cursor []byte
	key    [][]byte
	ties   int
}

func (w *watermark) pass(fields [][]byte) {
	if w.ties++; !bytes.Equal(w.cursor, fields[w.poller.cursor]) {
		w.cursor, w.ties = append(w.cursor[:0], fields[w.poller.cursor]...), 1
	}
	if w.key == nil {
		w.key = make([][]byte, len(w.Rules.Schema.KeyColumns))
	}
	for i, input := range w.Rules.Schema.KeyColumns {
		w.key[i] = append(w.key[i][:0], fields[input]...)
	}
}

// apply moves the position. A few ties are cheap to read again, which also finds a row that joins them later, as any can under a date.
func (w *watermark) apply() {
	if w.ties == 0 {
		return
	}
	keyed := w.ties >= manyTies || w.position.Key != nil && w.position.Cursor == string(w.cursor)
	w.position.Cursor, w.position.Key = string(w.cursor), nil
	if keyed && w.kind() != schema.Date && !slices.ContainsFunc(w.Rules.Schema.KeyColumns, w.Rules.Hashed) {
		for _, value := range w.key {
			w.position.Key = append(w.position.Key, string(value))
		}
	}
}
