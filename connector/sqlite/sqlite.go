// Package sqlite is a SQLite file as a destination.
package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/sqlsink"
	"github.com/pawl/pawl/schema"
)

// Driver is `type: sqlite`.
var Driver = connector.Driver{Name: "sqlite", NewSink: newSink}

type dialect struct {
	Path string `yaml:"path"`

	mu   sync.Mutex
	db   *sql.DB
	file os.FileInfo // that db has open, once that is known
}

func newSink(config connector.Config, _ []connector.Entry) (connector.Sink, error) {
	d := &dialect{}
	if err := config.Settings.Decode(d); err != nil {
		return nil, err
	}
	if d.Path == "" {
		return nil, config.Settings.Blame(errors.New("name the database's file, as in `path: shop.db`"), "path")
	}
	d.Path = connector.InFolder(config.Folder, d.Path)
	return sqlsink.New(d), nil
}

// The write-ahead log lets others read meanwhile, and only FULL makes its commits durable. With automatic
// indexes, the planner may index the stage and scan the table.
const pragmas = "_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=foreign_keys(on)&_pragma=cache_size(-32768)" +
	"&_pragma=temp.cache_size(-32768)&_pragma=automatic_index(off)"

func (d *dialect) open(purpose sqlsink.Purpose) (db *sql.DB, temporary bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	address := func(query string) string { return (&url.URL{Scheme: "file", Path: d.Path, RawQuery: query}).String() }
	now, missing := os.Stat(d.Path)
	if d.file != nil && (missing != nil || !os.SameFile(d.file, now)) { // writes would go to a file that nobody can open
		_ = d.db.Close()
		d.db, d.file = nil, nil
	}
	if d.db != nil && missing == nil {
		d.file = now
	}
	if d.db == nil && purpose == sqlsink.Reading {
		if missing != nil {
			db, err = sql.Open("sqlite", ":memory:")
		} else {
			db, err = sql.Open("sqlite", address("_pragma=busy_timeout(5000)"))
		}
		return db, true, err
	}
	if d.db == nil {
		if err := os.MkdirAll(filepath.Dir(d.Path), 0o750); err != nil {
			return nil, false, connector.Fatalf(connector.BadSetting, "%w", err).Hint("Mend `destination.path`.")
		}
		if d.db, err = sql.Open("sqlite", address(pragmas)); err != nil {
			return nil, false, err
		}
		d.db.SetMaxOpenConns(1) // SQLite has one writer
	}
	return d.db, false, nil
}

func (d *dialect) Begin(ctx context.Context, purpose sqlsink.Purpose) (sqlsink.Tx, error) {
	db, temporary, err := d.open(purpose)
	if err != nil {
		return nil, err
	}
	t := &tx{dialect: d}
	if temporary {
		t.own = db
	}
	if t.conn, err = db.Conn(ctx); err == nil {
		_, err = t.conn.ExecContext(ctx, map[bool]string{true: "begin", false: "begin immediate"}[purpose == sqlsink.Reading])
	}
	if err != nil {
		t.release(true)
		return nil, d.failed(err)
	}
	return t, nil
}

func (d *dialect) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	db := d.db
	if d.db, d.file = nil, nil; db == nil {
		return nil
	}
	return db.Close()
}

func codeOf(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xff // the rest refines it
	}
	return codes.SQLITE_OK
}

func (d *dialect) failed(err error) error {
	switch codeOf(err) {
	case codes.SQLITE_OK:
		return err
	case codes.SQLITE_NOTADB, codes.SQLITE_CORRUPT, codes.SQLITE_CANTOPEN, codes.SQLITE_READONLY, codes.SQLITE_PERM:
		return connector.Fatalf(connector.DestinationUnfit, "%s cannot be written as a SQLite database: %w", d.Path, err).
			Hint("Check `destination.path` and its permissions. A file that is removed is rebuilt from the topic.")
	case codes.SQLITE_ERROR:
		if strings.Contains(err.Error(), "drop column") {
			return connector.Fatalf(connector.DestinationUnfit, "a column in %s has to be replaced by one of a wider type, and cannot be: %w", d.Path, err).
				Hint("Drop the view, index or trigger that names it, run again, and create that anew.")
		}
	}
	return fmt.Errorf("SQLite file %s: %w", d.Path, err)
}

func (d *dialect) Writers() int                      { return 1 }
func (d *dialect) RowID() string                     { return "rowid" }
func (d *dialect) StageID() string                   { return "_rowid_" }
func (d *dialect) Greatest(a, b string) string       { return "max(" + a + ", " + b + ")" }
func (d *dialect) Stage(name string) string          { return name }
func (d *dialect) Table(name string) (string, error) { return sqlsink.Quote(name), nil }

// ColumnName ignores the case of ASCII letters, as SQLite does.
func (d *dialect) ColumnName(name string) string {
	return strings.Map(func(char rune) rune {
		if char >= 'A' && char <= 'Z' {
			return char | 0x20
		}
		return char
	}, name)
}

// Declare gives a decimal a text column, the only kind in which SQLite does not make it a float.
func (d *dialect) Declare(column schema.Column) string {
	switch kind := column.Type.Kind; {
	case column.Type.Array:
	case kind <= schema.Long:
		return "integer"
	case kind <= schema.Double:
		return "real"
	case kind == schema.Bytes:
		return "blob"
	}
	return "text"
}

// Retype is for a number that becomes text, since a column takes any other wider type as it is. SQLite
// cannot alter one, so it is replaced, which fails if a view, an index or a trigger names it.
func (d *dialect) Retype(table string, column schema.Column) string {
	name := sqlsink.Quote(column.Name)
	value := name
	if d.Declare(column) != "text" {
		return ""
	} else if column.Type.Scale > 0 {
		value = fmt.Sprintf("iif(typeof(%s) = 'integer', %[1]s || '.%s', %[1]s)", name, strings.Repeat("0", column.Type.Scale))
	}
	return fmt.Sprintf("alter table %s add column _pawl_new text; update %[1]s set _pawl_new = %s; alter table %[1]s drop column %[3]s; alter table %[1]s rename column _pawl_new to %[3]s",
		table, value, name)
}

// affinity follows section 3.1 of SQLite's "Datatypes".
func affinity(declared string) string {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(declared), word) })
	}
	switch {
	case has("int"):
		return "integer"
	case has("char", "clob", "text"):
		return "text"
	case has("blob") || declared == "":
		return "blob"
	case has("real", "floa", "doub"): //nolint:misspell // as SQLite has it
		return "real"
	}
	return "numeric"
}

// Bind refuses a column whose affinity would change values, as "007" becomes 7.
func (d *dialect) Bind(column schema.Column, existing sqlsink.Column) (sqlsink.Binding, error) {
	const exactInFloat = 15 // digits
	t, loaded := column.Type, d.Declare(column)
	b := sqlsink.Binding{Staged: existing.Base, Direct: true, Compare: " collate binary", AsText: loaded == "text" || loaded == "real" && existing.Base == "text"}
	switch numeric := existing.Base != "text" && existing.Base != "blob"; {
	case !numeric || t.Array:
	case t.Kind == schema.String:
		return b, errors.New("SQLite would turn text that looks like a number into one")
	case t.Kind == schema.Decimal && t.Precision > exactInFloat, t.Kind == schema.Long && existing.Base == "real":
		return b, errors.New("SQLite would round it to a float")
	}
	return b, nil
}

// Uncompress has nothing to do: SQLite compresses nothing.
func (d *dialect) Uncompress(string, []sqlsink.Binding) []string { return nil }

// Index makes up a name, since one that came from the table's would be taken if an earlier table had been renamed.
func (d *dialect) Index(kind, table, columns string) string {
	return fmt.Sprintf("create %s _pawl_%s on %s (%s)", kind, strings.ToLower(rand.Text()), table, columns)
}

func (d *dialect) Micros(timestamp string) string {
	return fmt.Sprintf("(unixepoch(substr(%s, 1, 19)) * 1000000 + cast(substr(%[1]s, 21, 6) as integer))", timestamp)
}

func (d *dialect) Moment(micros string) string {
	return fmt.Sprintf("strftime('%%FT%%T', (%s) / 1000000, 'unixepoch') || printf('.%%06dZ', (%[1]s) %% 1000000)", micros)
}

func (d *dialect) Latest(table string, index []string, condition func(string) string) string {
	return fmt.Sprintf("left join %s as t on (t.%s) = (select a.%s from %[1]s as a where %[4]s order by a.%[5]s desc limit 1)",
		table, strings.Join(index, ", t."), strings.Join(index, ", a."), condition("a"), index[len(index)-1])
}

func (d *dialect) Update(table, set, stage, where string) string {
	return fmt.Sprintf("update or abort %s as t set %s from %s as s where %s", table, set, stage, where)
}

// Upsert does not use ON CONFLICT, which would check NOT NULL on columns that an update leaves alone.
// OR ABORT overrides a table's own rule, under which rows could be dropped in silence.
func (d *dialect) Upsert(u sqlsink.Upsert) []string {
	insert := fmt.Sprintf("insert or abort into %s (%s) select %s from %s as s", u.Table, u.Columns, u.Values, u.Staged)
	if !u.Missing {
		insert += fmt.Sprintf(" where not exists (select 1 from %s as t where %s)", u.Table, u.On)
	}
	if u.Set == "" || u.Missing {
		return []string{insert}
	}
	return []string{d.Update(u.Table, u.Set, u.Staged, u.On+" and ("+u.Differs+")"), insert}
}

func (d *dialect) Refusal(err error) (column, reason string, refused bool) {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if code := codeOf(err); !ok || code != codes.SQLITE_CONSTRAINT && code != codes.SQLITE_MISMATCH && code != codes.SQLITE_TOOBIG {
		return "", "", false
	}
	if named := failedColumn.FindStringSubmatch(failure.Error()); named != nil {
		column = named[1]
	}
	return column, "SQLite refused it: " + strings.TrimPrefix(failure.Error(), "constraint failed: "), true
}

var failedColumn = regexp.MustCompile(`(?:NOT NULL|UNIQUE) constraint failed: [^.]+\.([^,]+) \(\d+\)$`)
