package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/sqlsink"
	"github.com/pawl/pawl/schema"
)

const (
	maxName = 63 // bytes; the server cuts what is longer
	// minSinkVersion is the first that has MERGE.
	minSinkVersion = 15
)

type dialect struct {
	URL    connector.Secret `yaml:"url"`
	Schema string           `yaml:"schema"`
	// Connections is how many may write to one table at once.
	Connections int `yaml:"connections"`

	mu   sync.Mutex
	pool *pgxpool.Pool
}

func newSink(config connector.Config, _ []connector.Entry) (connector.Sink, error) {
	d := &dialect{Connections: 2}
	switch err := config.Settings.Decode(d); {
	case err != nil:
		return nil, err
	case !d.URL.IsSet():
		return nil, config.Settings.Blame(errors.New("give the database's address, as in `url: ${WAREHOUSE_URL}`"), "url")
	case d.Connections < 1 || d.Connections > 64:
		return nil, config.Settings.Blame(errors.New("choose from 1 to 64"), "connections")
	}
	return sqlsink.New(d), nil
}

func (d *dialect) connect(ctx context.Context) (*pgxpool.Pool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool != nil {
		return d.pool, nil
	}
	config, err := configure(d.URL)
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(2 * d.Connections)
	config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error { // a password can have changed since
		fresh, err := configure(d.URL)
		if err == nil {
			conn.Config = fresh.ConnConfig.Config
		}
		return err
	}
	config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		if major := majorVersion(conn); major < minSinkVersion {
			return connector.Fatalf(connector.DestinationUnfit, "the destination is PostgreSQL %d, which has no MERGE", major).Hint("Use PostgreSQL %d or later.", minSinkVersion)
		}
		return nil
	}
	d.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	return d.pool, err
}

var beginnings = map[sqlsink.Purpose]string{
	sqlsink.Reading: "begin isolation level read committed read only; set local lock_timeout = '10s'",
	// The timeouts free the lock if its holder freezes. Only locking a table makes the session notice those that were made while it waited.
	sqlsink.Claiming: "begin isolation level read committed; set local lock_timeout = '10s'; set local idle_in_transaction_session_timeout = '5s';" +
		"select pg_advisory_xact_lock(hashtext('pawl claim')); select from pg_class limit 0",
	// Left to itself, the planner scans the whole table for each batch, or takes a stage of which it knows nothing for a small one.
	// Deferred constraints would fail at the commit, where no row can be blamed.
	sqlsink.Merging: "begin isolation level read committed; set local lock_timeout = '1min'; set local jit = off; set local work_mem = '64MB';" +
		"set local enable_hashjoin = off; set local enable_mergejoin = off; set local enable_seqscan = off; set local enable_material = off;" +
		"set constraints all immediate",
}

func (d *dialect) Begin(ctx context.Context, purpose sqlsink.Purpose) (sqlsink.Tx, error) {
	pool, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, classify(err, connector.DestinationUnfit)
	}
	t := &tx{conn: conn}
	if _, err := t.Exec(ctx, beginnings[purpose]); err != nil {
		conn.Release() // the pool closes a connection that is inside a transaction
		return nil, err
	}
	return t, nil
}

func (d *dialect) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool != nil {
		d.pool.Close()
		d.pool = nil
	}
	return nil
}

func (d *dialect) Writers() int                { return d.Connections }
func (d *dialect) RowID() string               { return "tableoid, ctid" }
func (d *dialect) StageID() string             { return "ctid" }
func (d *dialect) Greatest(a, b string) string { return "greatest(" + a + ", " + b + ")" }
func (d *dialect) Stage(name string) string    { return "pg_temp." + name }

func (d *dialect) Table(name string) (string, error) {
	parts := strings.SplitN(name, ".", 2)
	if len(parts) == 1 && d.Schema != "" {
		parts = []string{d.Schema, name}
	}
	for _, part := range parts {
		if len(part) > maxName || part == "" {
			return "", fmt.Errorf("PostgreSQL's names have from 1 to %d bytes, and %q does not", maxName, part)
		}
	}
	return pgx.Identifier(parts).Sanitize(), nil
}

func (d *dialect) ColumnName(name string) string {
	return strings.ToValidUTF8(name[:min(len(name), maxName)], "")
}

func (d *dialect) Retype(table string, column schema.Column) string {
	return fmt.Sprintf("alter table %s alter column %s type %s using %[2]s::%[3]s", table, sqlsink.Quote(column.Name), d.Declare(column))
}

func (d *dialect) Uncompress(stage string, columns []sqlsink.Binding) []string {
	var changes []string
	for _, column := range columns {
		if column.Staged == "text" || column.Staged == "bytea" { // every stage has one
			changes = append(changes, "alter "+column.Name+" set storage external")
		}
	}
	return []string{"alter table " + stage + " " + strings.Join(changes, ", ")}
}

func (d *dialect) Index(kind, table, columns string) string {
	return fmt.Sprintf("create %s on %s (%s)", kind, table, columns)
}

func (d *dialect) Micros(timestamp string) string {
	return fmt.Sprintf("case when isfinite(%s) then cast(date_part('epoch', %[1]s) * 1000000 as bigint) end", timestamp)
}

func (d *dialect) Moment(micros string) string {
	return "timestamptz 'epoch' + (" + micros + ") * interval '1 microsecond'"
}

func (d *dialect) Latest(table string, index []string, condition func(string) string) string {
	return fmt.Sprintf("left join lateral (select * from %s as a where %s order by a.%s desc limit 1) as t on true", table, condition("a"), index[len(index)-1])
}

// Update relies on the settings of a transaction that merges, which leave only nested loops, and on the stage having no index on the key.
func (d *dialect) Update(table, set, stage, where string) string {
	return fmt.Sprintf("update %s as t set %s from %s as s where %s", table, set, stage, where)
}

// Upsert uses MERGE, which unlike ON CONFLICT neither locks nor logs a row that already matches.
func (d *dialect) Upsert(u sqlsink.Upsert) []string {
	if u.Missing {
		return []string{fmt.Sprintf("insert into %s (%s) overriding system value select %s from %s as s", u.Table, u.Columns, u.Values, u.Staged)}
	}
	statement := fmt.Sprintf("merge into %s as t using %s as s on %s", u.Table, u.Staged, u.On)
	if u.Set != "" {
		statement += fmt.Sprintf(" when matched and (%s) then update set %s", u.Differs, u.Set)
	}
	return []string{statement + fmt.Sprintf(" when not matched then insert (%s) overriding system value values (%s)", u.Columns, u.Values)}
}

func (d *dialect) Refusal(err error) (column, reason string, refused bool) {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return "", "", false
	}
	switch reason = "PostgreSQL refused it: " + failure.Message; failure.Code[:2] {
	case "23":
		if failure.Code == "23503" || failure.Code == "23505" { // other details quote columns that are not the stream's
			reason += ": " + failure.Detail
		}
		return failure.ColumnName, reason, true
	case "21", "22", "27", "44", "54", "P0": // two keys for one row, data, triggers, check options, limits, RAISE
		return failure.ColumnName, reason, true
	}
	return "", "", false
}
