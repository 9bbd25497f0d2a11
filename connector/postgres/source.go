package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

const (
	// slotTask is the one task of all streams that are captured. No stream can have its name.
	slotTask = ".slot"
	// minSourceVersion is the first whose pgoutput passes on logical messages.
	minSourceVersion = 14
)

type source struct {
	URL connector.Secret `yaml:"url"`
	// Slot and Publication, if set, are the user's own.
	Slot        string `yaml:"slot"`
	Publication string `yaml:"publication"`
	// MaxWAL is how much WAL the slot may hold where the server sets no limit.
	MaxWAL string `yaml:"max_wal"`
	Gentle gentle `yaml:",inline"`

	ownName  string // of the slot and the publication that Pawl makes
	maxWAL   uint64
	entries  []*entry
	sessions chan *session // for polls; nil stands for one that is not open

	mu        sync.Mutex
	described *description
}

// gentle holds the settings of a snapshot, which the source has for all streams and each stream for itself.
type gentle struct {
	Snapshot  string `yaml:"snapshot" choices:"initial never"`
	Rate      string `yaml:"rate"`
	perSecond float64
}

// entry is one item of `streams`.
type entry struct {
	connector.Entry
	Topic    string        `yaml:"topic"`
	To       string        `yaml:"to"`
	Except   []string      `yaml:"except"`
	AsText   []string      `yaml:"as_text"`
	Cursor   string        `yaml:"cursor"`
	Every    time.Duration `yaml:"every"`
	Lookback time.Duration `yaml:"lookback"`
	Start    string        `yaml:"start"`
	Gentle   gentle        `yaml:",inline"`

	checked       atomic.Int64 // when a poll last found its tables unchanged
	schema, table string       // as typed; the schema may be empty, and the table *
}

func (e *entry) wildcard() bool { return e.table == "*" }
func (e *entry) polled() bool   { return e.Cursor != "" || e.Every > 0 }

var (
	slotName  = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)
	tableName = regexp.MustCompile(`^(?:("[^"]+"|[^".]+)\.)?("[^"]+"|[^".]+)$`)
)

func newSource(config connector.Config, entries []connector.Entry) (connector.Source, error) {
	s := &source{MaxWAL: "10GB", ownName: "pawl_" + config.Pipeline, sessions: make(chan *session, pollSessions)}
	for range pollSessions {
		s.sessions <- nil
	}
	if !slotName.MatchString(s.ownName) {
		plain := strings.ToLower(strings.ReplaceAll(s.ownName, "-", "_"))
		s.ownName = fmt.Sprintf("%.54s_%08x", plain, uint32(xxh3.HashString(config.Pipeline)))
	}
	err := config.Settings.Decode(s)
	if err == nil {
		err = s.Gentle.check(config.Settings)
	}
	if err != nil {
		return nil, err
	}
	switch s.maxWAL, err = humanize.ParseBytes(s.MaxWAL); {
	case err != nil || s.maxWAL == 0:
		return nil, config.Settings.Blame(errors.New("write a size such as 10GB"), "max_wal")
	case !s.URL.IsSet():
		return nil, config.Settings.Blame(errors.New("give the database's address, as in `url: ${SHOP_URL}`"), "url")
	case s.Slot != "" && !slotName.MatchString(s.Slot):
		return nil, config.Settings.Blame(errors.New("a slot's name has lower-case letters, digits and underscores"), "slot")
	}
	for _, item := range entries {
		e, err := s.newEntry(item)
		if err != nil {
			return nil, err
		}
		s.entries = append(s.entries, e)
	}
	return s, nil
}

func (g *gentle) check(settings connector.Settings) error {
	var unit string
	if _, _ = fmt.Sscanf(g.Rate, "%g/%s", &g.perSecond, &unit); g.Rate == "" {
		return nil
	}
	if g.perSecond /= map[string]float64{"s": 1, "m": 60, "h": 3600}[unit]; !(g.perSecond > 0 && g.perSecond < 1e12) {
		return settings.Blame(errors.New("write the snapshot's rows for each s, m or h, as in 5000/s"), "rate")
	}
	return nil
}

func (s *source) newEntry(item connector.Entry) (*entry, error) {
	e := &entry{Entry: item, Gentle: s.Gentle}
	if err := errors.Join(item.Settings.Decode(e), e.Gentle.check(item.Settings)); err != nil {
		return nil, err
	}
	name := tableName.FindStringSubmatch(item.From)
	if name == nil {
		return nil, item.Settings.Blame(errors.New("name a table, as in `from: public.orders`, or all of a schema's, as in `from: public.*`"), "from")
	}
	switch e.schema, e.table = name[1], name[2]; {
	case e.wildcard() && (e.schema == "" || item.Spec.Inputs != nil):
		return nil, item.Settings.Blame(errors.New("a wildcard names its schema and takes no `columns`; list a table as a stream of its own to give it some"), "from")
	case e.wildcard() && (e.Topic != "" || e.To != ""):
		return nil, item.Settings.Blame(errors.New("a wildcard's topics and tables are named after its tables, so it takes no `topic` or `to`; `destination.schema` places them"), "from")
	case e.Except != nil && !e.wildcard():
		return nil, item.Settings.Blame(errors.New("this is for a wildcard, such as `from: public.*`"), "except")
	case item.Spec.ByContent:
		return nil, item.Settings.Blame(errors.New("a table's rows can change, so name the columns that identify one"), "key")
	case item.Mode == connector.Overwrite && (e.Cursor != "" || !e.polled()):
		return nil, item.Settings.Blame(errors.New("overwrite needs the whole table at each read: set `every` and no `cursor`, or use merge, which follows the table's deletes"), "mode")
	case len(item.Complete.Columns) > 0 || item.Complete.Table && item.Mode != connector.Overwrite:
		return nil, item.Settings.Blame(errors.New("this is for files and APIs; a table's snapshot is complete without it"), "complete")
	case e.Cursor == "" && (e.Start != "" || e.Lookback > 0):
		return nil, item.Settings.Blame(errors.New("`start` and `lookback` are for a stream with a cursor"), "cursor")
	}
	return e, nil
}

// session is an ordinary connection to the source.
type session struct {
	*pgx.Conn
	version int
}

func (s *source) connect(ctx context.Context) (*session, error) {
	config, err := configure(s.URL)
	if err != nil {
		return nil, err
	}
	// The zone is set later, which leaves the server's own to be seen. A policy must fail a read, since rows that it hid would be deleted.
	delete(config.ConnConfig.RuntimeParams, "TimeZone")
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, sourceFailed(err)
	}
	c := &session{Conn: conn, version: majorVersion(conn)}
	if c.version < minSourceVersion {
		err = connector.Fatalf(connector.SourceUnfit, "the source is PostgreSQL %d", c.version).Hint("Use PostgreSQL %d or later.", minSourceVersion)
	} else {
		err = c.exec(ctx, "set timezone = 'UTC'; set row_security = off; set statement_timeout = 0; set idle_in_transaction_session_timeout = 0;"+
			"set synchronous_commit = local; set jit = off; set standard_conforming_strings = on")
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func sourceFailed(err error) error { return classify(err, connector.SourceUnfit) }

func (c *session) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed whatever it returns
}

func (c *session) exec(ctx context.Context, sql string, args ...string) error {
	_, err := c.Exec(ctx, sql, arguments(nil, args)...)
	return sourceFailed(err)
}

func (c *session) query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	rows, err := queryText(ctx, c.Conn, sql, args...)
	return rows, sourceFailed(err)
}

// row is query for at most one row. It is nil if there is none.
func (c *session) row(ctx context.Context, sql string, args ...string) ([]string, error) {
	rows, err := c.query(ctx, sql, args...)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], err
}

// literal quotes a value for COPY, which takes no parameters.
func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Describe implements connector.Source.
func (s *source) Describe(ctx context.Context) ([]connector.Task, error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	d, err := s.describe(ctx, conn)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.described = d
	tasks := []connector.Task{{Name: slotTask, Identity: d.database + ", slot " + s.slot(), Log: true}}
	for _, t := range d.tables {
		if t.entry.polled() {
			tasks = append(tasks, connector.Task{Name: t.Name, Identity: d.database, Streams: []connector.Stream{t.Stream}})
		} else {
			tasks[0].Streams = append(tasks[0].Streams, t.Stream)
		}
	}
	return slices.DeleteFunc(tasks, func(task connector.Task) bool { return task.Streams == nil }), nil
}

// Read implements connector.Source.
func (s *source) Read(ctx context.Context, request connector.Request, out connector.Output) (err error) {
	s.mu.Lock()
	r := &reading{source: s, Request: request, description: s.described, out: out}
	s.mu.Unlock()
	for _, t := range r.description.tables {
		if slices.ContainsFunc(request.Task.Streams, func(stream connector.Stream) bool { return stream.Name == t.Name }) {
			r.live = append(r.live, t)
		}
	}
	if len(r.live) == 0 && request.Trial {
		return nil
	}
	for _, t := range r.live {
		var names []string
		for _, column := range t.relation.Columns {
			names = append(names, column.Name)
		}
		if err := out.Shows(t.Name, names); err != nil {
			return err
		}
	}
	if !request.Task.Log || request.Trial {
		return r.poll(ctx)
	}
	if r.conn, err = s.connect(ctx); err != nil {
		return err
	}
	defer r.conn.close()
	if err := r.checkCatalog(ctx, r.conn); err != nil {
		return err
	}
	return r.capture(ctx)
}

// reading is one call of Read.
type reading struct {
	*source
	connector.Request
	description *description
	live        []*table // those of the request
	conn        *session
	out         connector.Output
}

// checkCatalog fails with ErrRedescribe if the tables are not as they were described.
func (r *reading) checkCatalog(ctx context.Context, conn *session) error {
	only := r.entries
	if !r.Task.Log && !r.live[0].entry.wildcard() {
		only = []*entry{r.live[0].entry}
	}
	digests, err := r.digests(ctx, conn, only)
	for i, e := range only {
		if err == nil && digests[i] != r.description.digests[e] {
			return connector.ErrRedescribe
		}
	}
	return err
}

// advance hands over what has been read. Too many rejects stop their stream.
func (r *reading) advance(positions ...offsets.Position) error {
	err := r.out.Advance(positions...)
	if refused, ok := errors.AsType[*connector.Refused](err); ok {
		return connector.Fatalf(connector.SourceRefused, "the table %s", refused.Reason).
			Hint("Mend the rows or the stream's rules, or raise `max_rejects`. Then run `pawl resume --stream %s`.", refused.Stream).Of(refused.Stream)
	}
	return err
}

// ofTable makes a fatal error that of a table's stream alone.
func ofTable(t *table, err error) error {
	if fatal := connector.AsFatal(err); fatal != nil {
		return fatal.Of(t.Name)
	}
	return err
}
