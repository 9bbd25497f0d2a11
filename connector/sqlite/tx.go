package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector/sqlsink"
)

// tx is a sqlsink.Tx.
type tx struct {
	*dialect
	conn *sql.Conn
	own  *sql.DB // is closed with the transaction, if not nil
}

func arguments(args []string) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg
	}
	return values
}

func (t *tx) Exec(ctx context.Context, statement string, args ...string) (int64, error) {
	result, err := t.conn.ExecContext(ctx, statement, arguments(args)...)
	if err != nil {
		return 0, t.failed(err)
	}
	return result.RowsAffected()
}

func (t *tx) Query(ctx context.Context, statement string, args ...string) (texts [][]string, err error) {
	rows, err := t.conn.QueryContext(ctx, statement, arguments(args)...)
	if err != nil {
		return nil, t.failed(err)
	}
	defer rows.Close()
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		row, values, targets := make([]string, len(names)), make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range values {
			targets[i] = &values[i]
		}
		err = rows.Scan(targets...)
		for i, value := range values {
			row[i] = value.String
		}
		texts = append(texts, row)
	}
	return texts, t.failed(errors.Join(err, rows.Err()))
}

func (t *tx) End(ctx context.Context, commit bool) error {
	_, err := t.Exec(ctx, map[bool]string{true: "commit", false: "rollback"}[commit])
	t.release(err != nil || !commit)
	return err
}

// release can discard the connection, so that the next one opens whichever file is at the path by then.
func (t *tx) release(discard bool) {
	if t.conn != nil {
		if discard {
			_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
		}
		_ = t.conn.Close() // it fails only if it was discarded
	}
	if t.own != nil {
		_ = t.own.Close() // it has only read
	}
}

func (t *tx) Present(ctx context.Context, tables []string) ([]string, error) {
	rows, err := t.Query(ctx, "select name from sqlite_schema where type = 'table'")
	known := map[string]bool{}
	for _, row := range rows {
		known[t.ColumnName(sqlsink.Quote(row[0]))] = true // the same rule holds for a table's name
	}
	return slices.DeleteFunc(slices.Clone(tables), func(table string) bool { return !known[t.ColumnName(table)] }), err
}

// A lone INTEGER PRIMARY KEY is the row id, and has no index. An index with another collation would join keys that differ.
const uniqueQuery = `
select l.name, i.name from pragma_index_list($1) as l, pragma_index_xinfo(l.name) as i
where l."unique" and not l.partial and i.key
	and not exists (select 1 from pragma_index_xinfo(l.name) where key and (name is null or coll <> 'BINARY'))
union all
select '', name from pragma_table_info($1) where pk and not exists (select 1 from pragma_index_list($1) where origin = 'pk')
order by 1`

const reactionsQuery = `
select 1 from sqlite_schema where type = 'trigger' and tbl_name = $1 collate nocase
union all
select 1 from pragma_foreign_key_list($1) where on_delete not in ('NO ACTION', 'RESTRICT') or on_update not in ('NO ACTION', 'RESTRICT')`

func (t *tx) Inspect(ctx context.Context, table string) (*sqlsink.Existing, error) {
	name := strings.ReplaceAll(table[1:len(table)-1], `""`, `"`)
	columns, err := t.Query(ctx, "select name, lower(type), hidden > 1 from pragma_table_xinfo($1)", name)
	if err != nil || len(columns) == 0 {
		return nil, err
	}
	existing := &sqlsink.Existing{}
	for _, c := range columns {
		existing.Columns = append(existing.Columns, sqlsink.Column{Name: c[0], Declared: c[1], Base: affinity(c[1]), Computed: c[2] == "1"})
	}
	unique, err := t.Query(ctx, uniqueQuery, name)
	if err != nil {
		return nil, err
	}
	reactions, err := t.Query(ctx, reactionsQuery, name)
	existing.Unique, existing.Reactive = sqlsink.Grouped(unique), len(reactions) > 0
	return existing, err
}

func (t *tx) Create(ctx context.Context, table string, columns, key []string) error {
	_, err := t.Exec(ctx, fmt.Sprintf("create table %s (%s, primary key (%s))", table, strings.Join(columns, ", "), strings.Join(key, ", ")))
	return err
}

// Permits has nothing to ask: whoever can write the file can write all of it.
func (t *tx) Permits(context.Context, string) error { return nil }

// Evict has nothing to do: a transaction that claims has the whole file to itself.
func (t *tx) Evict(context.Context, string, string, ...string) error { return nil }

func (t *tx) Empty(ctx context.Context, stage string, _ int64) error {
	_, err := t.Exec(ctx, "delete from "+stage)
	return err
}
