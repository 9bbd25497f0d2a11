package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/sqlsink"
)

// tx is a sqlsink.Tx.
type tx struct{ conn *pgxpool.Conn }

func failed(err error) error { return classify(err, connector.DestinationUnfit) }

func arguments(options []any, args []string) []any {
	for _, arg := range args {
		options = append(options, arg)
	}
	return options
}

func (t *tx) Exec(ctx context.Context, sql string, args ...string) (int64, error) {
	tag, err := t.conn.Exec(ctx, sql, arguments(nil, args)...)
	return tag.RowsAffected(), failed(err)
}

func (t *tx) Query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	rows, err := queryText(ctx, t.conn.Conn(), sql, args...)
	return rows, failed(err)
}

// queryText returns a result as text, with NULL as the empty string.
func queryText(ctx context.Context, conn *pgx.Conn, sql string, args ...string) ([][]string, error) {
	rows, _ := conn.Query(ctx, sql, arguments([]any{pgx.QueryExecModeExec}, args)...) // CollectRows returns its error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (texts []string, _ error) {
		for _, value := range row.RawValues() {
			texts = append(texts, string(value))
		}
		return texts, nil
	})
}

func (t *tx) End(ctx context.Context, commit bool) error {
	defer t.conn.Release()
	if !commit {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_, err := t.Exec(ctx, "rollback")
		return err
	}
	tag, err := t.conn.Exec(ctx, "commit")
	if err == nil && tag.String() != "COMMIT" {
		err = pgx.ErrTxCommitRollback
	}
	return failed(err)
}

func (t *tx) Present(ctx context.Context, tables []string) ([]string, error) {
	rows, _ := t.conn.Query(ctx, "select name from unnest($1::text[]) as name where to_regclass(name) is not null", pgx.QueryExecModeExec, tables)
	present, err := pgx.CollectRows(rows, pgx.RowTo[string]) // it returns the query's error
	return present, failed(err)
}

// columnsQuery looks through domains, also those of an array's items, to the type that holds the values.
const columnsQuery = `
with recursive resolved (number, type, modifier, is_array) as (
	select attnum, atttypid, atttypmod, false from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
	union all
	select r.number, case when t.typtype = 'd' then t.typbasetype else t.typelem end, greatest(r.modifier, t.typtypmod), r.is_array or t.typtype <> 'd'
	from resolved r join pg_type t on t.oid = r.type where t.typtype = 'd' or t.typoutput = 'array_out'::regproc
)
select a.attname, format_type(a.atttypid, a.atttypmod), format_type(r.type, -1) || case when r.is_array then '[]' else '' end,
	r.modifier, a.attgenerated <> '', a.attidentity = 'a'
from resolved r join pg_type t on t.oid = r.type and t.typtype <> 'd' and t.typoutput <> 'array_out'::regproc
join pg_attribute a on a.attrelid = to_regclass($1) and a.attnum = r.number order by r.number`

const uniqueQuery = `
select i.indexrelid, a.attname from pg_index i
join pg_attribute a on a.attrelid = i.indrelid and a.attnum = any ((i.indkey::int2[])[0:i.indnkeyatts - 1])
where i.indrelid = to_regclass($1) and i.indisunique and i.indisvalid and i.indimmediate and i.indpred is null and i.indexprs is null order by 1`

// entangledQuery gives Entangled and Reactive. A cascade can only come back to a table that others refer to.
const entangledQuery = `
select (select count(*) > 1 from pg_index where indrelid = to_regclass($1) and (indisunique or indisexclusion))
	or exists (select from pg_constraint where conrelid = to_regclass($1) and confrelid = conrelid), (
	with recursive parts (oid) as (select to_regclass($1)::oid union all select inhrelid from pg_inherits join parts on inhparent = parts.oid)
	select exists (select from pg_trigger where tgrelid in (table parts) and not tgisinternal)
		or exists (select from pg_rewrite where ev_class = to_regclass($1))
		or exists (select from pg_attribute join pg_collation c on c.oid = attcollation where attrelid = to_regclass($1) and not c.collisdeterministic)
		or exists (select from pg_constraint where conrelid in (table parts) and contype = 'f' and (confdeltype not in ('a', 'r') or confupdtype not in ('a', 'r')))
			and exists (select from pg_constraint where confrelid in (table parts)))`

func (t *tx) Inspect(ctx context.Context, table string) (*sqlsink.Existing, error) {
	columns, err := t.Query(ctx, columnsQuery, table)
	if err != nil || len(columns) == 0 {
		return nil, err
	}
	existing := &sqlsink.Existing{}
	for _, c := range columns {
		modifier, _ := strconv.Atoi(c[3])
		existing.Columns = append(existing.Columns, sqlsink.Column{Name: c[0], Declared: c[1], Base: c[2], Modifier: modifier, Computed: c[4] == "t", Fixed: c[5] == "t"})
	}
	unique, err := t.Query(ctx, uniqueQuery, table)
	if err != nil {
		return nil, err
	}
	existing.Unique = sqlsink.Grouped(unique)
	entangled, err := t.Query(ctx, entangledQuery, table)
	if err == nil {
		existing.Entangled, existing.Reactive = entangled[0][0] == "t", entangled[0][1] == "t"
	}
	return existing, err
}

// grantsQuery lists the grants that are lacking. DELETE is not among them, since many tables never need it.
const grantsQuery = `
select format('grant %s to %I;', lacking, current_user) from (
	select format('%s on %s', privilege, $1::text) from unnest(array['select', 'insert', 'update']) as privilege where not has_table_privilege(to_regclass($1), privilege)
	union all
	select case when n.oid is null then format('create on database %I', current_database()) else format('create on schema %I', n.nspname) end
	from parse_ident($1) as p left join pg_namespace n on n.nspname = case when p[2] is null then current_schema() else p[1] end
	where to_regclass($1) is null and not coalesce(has_schema_privilege(n.oid, 'create'), has_database_privilege(current_database(), 'create'))
	union all
	select format('temporary on database %I', current_database()) where not has_database_privilege(current_database(), 'temporary')
) as grants (lacking)`

func (t *tx) Permits(ctx context.Context, table string) error {
	grants, err := t.Query(ctx, grantsQuery, table)
	if err != nil || len(grants) == 0 {
		return err
	}
	return connector.Fatalf(connector.AccessDenied, "the user in `url` may not write table %s", table).Hint("Run:\n  %s", strings.Join(slices.Concat(grants...), "\n  "))
}

func (t *tx) Create(ctx context.Context, table string, columns, key []string) error {
	// CREATE SCHEMA IF NOT EXISTS would need the right to create one even if it does.
	missing, err := t.Query(ctx, "select quote_ident(p[1]) from parse_ident($1) as p where p[2] is not null and not exists (select from pg_namespace where nspname = p[1])", table)
	if err == nil && len(missing) > 0 {
		_, err = t.Exec(ctx, "create schema "+missing[0][0])
	}
	if err == nil {
		_, err = t.Exec(ctx, fmt.Sprintf("create table %s (%s, primary key (%s))", table, strings.Join(columns, ", "), strings.Join(key, ", ")))
	}
	return err
}

// Evict finds the holders by the rows' xmax, which is the transaction that is changing them.
func (t *tx) Evict(ctx context.Context, table, where string, args ...string) error {
	_, err := t.Exec(ctx, fmt.Sprintf(
		"select pg_terminate_backend(pid) from pg_stat_activity where pid <> pg_backend_pid() and backend_xid in (select xmax from %s where %s)", table, where), args...)
	return err
}

// Empty truncates only now and then, since that makes a new file and rewrites the catalog. Nothing vacuums a temporary table.
func (t *tx) Empty(ctx context.Context, stage string, rows int64) error {
	const worthTruncating = 2000
	data := t.conn.Conn().PgConn().CustomData()
	dead, _ := data[stage].(int64)
	statement := "delete from " + stage
	if dead += rows; dead >= worthTruncating {
		dead, statement = 0, "truncate "+stage
	}
	data[stage] = dead
	_, err := t.Exec(ctx, statement)
	return err
}
