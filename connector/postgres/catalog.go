package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"
)

// relation is a table or a view as the catalog has it.
type relation struct {
	OID        uint32
	Schema     string
	Name       string
	Kind       string // as pg_class.relkind
	Partition  bool
	Logged     bool
	Readable   bool
	Key        []string // its replica identity's index, or else its primary key
	Deferrable bool     // that is, and so two rows can share a key for a while
	Columns    []attribute
	Leaves     []leaf // where its rows lie: itself, or its partitions
}

type attribute struct {
	Name        string
	Number      int
	Type        uint32
	OwnModifier int32
	Base        string // its type, or its items', without domains and modifiers
	Declared    string // that with the modifier
	Modifier    int
	Array       bool
	Matrix      bool // declared with several dimensions
	BuiltIn     bool
	Generated   bool
	Filled      bool     // it was added with a default, which no event tells of
	Version     string   // changes when the column is altered
	Labels      []string // of an enum
}

type leaf struct {
	OID      uint32
	Quoted   string
	File     uint32 // changes when it is rewritten or truncated
	Full     bool   // REPLICA IDENTITY FULL
	Identity []string
}

func (r *relation) quoted() string { return pgx.Identifier{r.Schema, r.Name}.Sanitize() }
func (r *relation) String() string { return r.Schema + "." + r.Name }

// catalogQuery takes no lock on any table, so that it does not queue behind a migration.
const catalogQuery = `
with recursive chosen as (
	select c.*, n.nspname from pg_class c join pg_namespace n on n.oid = c.relnamespace
	where c.relkind in ('r', 'p', 'v', 'm', 'f') and (n.nspname, c.relname) in (
		select coalesce(nullif(w ->> 0, ''), current_schema()), case when w ->> 1 = '*' then c.relname else (w ->> 1)::name end from json_array_elements($1::json) as w)
), tree (root, oid) as (
	select oid, oid from chosen
	union all
	select t.root, i.inhrelid from tree t join pg_inherits i on i.inhparent = t.oid join pg_class p on p.oid = t.oid and p.relkind = 'p'
), indexed (relation, is_primary, is_identity, is_immediate, columns) as (
	select i.indrelid, i.indisprimary, i.indisreplident, i.indimmediate, array(
		select a.attname from unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) with ordinality as k (number, place)
		join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.number order by k.place)
	from pg_index i where i.indrelid in (select oid from tree) and (i.indisprimary or i.indisreplident) and i.indisvalid
), resolved (relation, number, type, modifier, is_array) as (
	select attrelid, attnum, atttypid, atttypmod, false from pg_attribute where attrelid in (select oid from chosen) and attnum > 0 and not attisdropped
	union all
	select r.relation, r.number, case when t.typtype = 'd' then t.typbasetype else t.typelem end, greatest(r.modifier, t.typtypmod), r.is_array or t.typtype <> 'd'
	from resolved r join pg_type t on t.oid = r.type where t.typtype = 'd' or t.typoutput = 'array_out'::regproc
), attributes as (
	select r.relation, json_agg(json_build_object(
		'name', a.attname, 'number', a.attnum, 'type', a.atttypid::int8, 'ownmodifier', a.atttypmod, 'base', format_type(r.type, -1), 'declared', format_type(r.type, r.modifier), 'modifier', r.modifier,
		'array', r.is_array, 'matrix', a.attndims > 1, 'builtin', t.typnamespace = 'pg_catalog'::regnamespace and t.typname !~ '^(reg|pg_)' and t.typtype <> 'p',
		'generated', a.attgenerated <> '', 'filled', a.atthasmissing, 'version', a.xmin::text,
		'labels', array(select e.oid || ':' || e.enumlabel from pg_enum e where e.enumtypid = r.type order by e.oid)) order by a.attnum) as list
	from resolved r join pg_type t on t.oid = r.type and t.typtype <> 'd' and t.typoutput <> 'array_out'::regproc
	join pg_attribute a on a.attrelid = r.relation and a.attnum = r.number group by 1
), leaves as (
	select t.root, json_agg(json_build_object(
		'oid', l.oid::int8, 'quoted', format('%I.%I', n.nspname, l.relname), 'file', l.relfilenode::int8, 'full', l.relreplident = 'f',
		'identity', i.columns) order by l.oid) as list
	from tree t join pg_class l on l.oid = t.oid and l.relkind <> 'p' join pg_namespace n on n.oid = l.relnamespace
	left join indexed i on i.relation = l.oid and i.is_immediate and (l.relreplident = 'd' and i.is_primary or l.relreplident = 'i' and i.is_identity) group by 1
)
select json_build_object(
	'oid', c.oid::int8, 'schema', c.nspname, 'name', c.relname, 'kind', c.relkind, 'partition', c.relispartition, 'logged', c.relpersistence = 'p',
	'readable', has_any_column_privilege(c.oid, 'select'),
	'deferrable', (select not is_immediate from indexed where relation = c.oid order by is_identity desc limit 1),
	'key', (select columns from indexed where relation = c.oid order by is_identity desc limit 1), 'columns', a.list, 'leaves', l.list)
from chosen c left join attributes a on a.relation = c.oid left join leaves l on l.root = c.oid order by c.nspname, c.relname`

// spellings are the names that a typed one may stand for: itself, and unless it is quoted, its lower case.
func spellings(typed string) []string {
	if strings.HasPrefix(typed, `"`) {
		return []string{strings.Trim(typed, `"`)}
	}
	return slices.Compact([]string{typed, strings.ToLower(typed)})
}

// relations finds, for each entry, the tables that it names.
func (s *source) relations(ctx context.Context, conn *session, entries []*entry) ([][]*relation, error) {
	var wanted [][2]string
	for _, e := range entries {
		for _, schema := range spellings(e.schema) {
			for _, table := range spellings(e.table) {
				wanted = append(wanted, [2]string{schema, table})
			}
		}
	}
	list, _ := json.Marshal(wanted) // plain data
	rows, err := conn.query(ctx, catalogQuery, string(list))
	if err != nil {
		return nil, err
	}
	current, err := conn.row(ctx, "select current_schema()")
	if err != nil {
		return nil, err
	}
	all := make([]*relation, len(rows))
	for i, row := range rows {
		if err := json.Unmarshal([]byte(row[0]), &all[i]); err != nil {
			return nil, fmt.Errorf("reading the catalog: %w", err)
		}
	}
	found := make([][]*relation, len(entries))
	for i, e := range entries {
		found[i] = s.match(e, all, current[0])
	}
	return found, nil
}

func (s *source) match(e *entry, all []*relation, currentSchema string) (found []*relation) {
	for _, r := range all {
		switch {
		case !e.names(r, currentSchema):
		case !e.wildcard() && (found == nil || r.Name == e.table):
			found = []*relation{r}
		case !e.wildcard() || r.Kind != "r" && r.Kind != "p" || r.Partition || !r.Logged || strings.HasPrefix(r.Name, "_pawl_"):
		case slices.ContainsFunc(s.entries, func(other *entry) bool { return !other.wildcard() && other.names(r, currentSchema) }):
		case !slices.ContainsFunc(e.Except, func(pattern string) bool {
			excepted, _ := path.Match(strings.TrimPrefix(pattern, r.Schema+"."), r.Name) // a bad pattern is just a name
			return excepted || pattern == r.Name
		}):
			found = append(found, r)
		}
	}
	return found
}

func (e *entry) names(r *relation, currentSchema string) bool {
	inSchema := slices.Contains(spellings(e.schema), r.Schema) || e.schema == "" && r.Schema == currentSchema
	return inSchema && (e.wildcard() || slices.Contains(spellings(e.table), r.Name))
}

func (s *source) digests(ctx context.Context, conn *session, entries []*entry) ([]uint64, error) {
	found, err := s.relations(ctx, conn, entries)
	digests := make([]uint64, len(found))
	for i, relations := range found {
		digests[i] = digestOf(relations)
	}
	return digests, err
}

// digestOf changes with anything that could change a stream. A new file alone does not: VACUUM FULL makes one too.
func digestOf(relations []*relation) uint64 {
	var text []byte
	for _, r := range relations {
		copied := *r
		copied.Leaves = slices.Clone(r.Leaves)
		for i := range copied.Leaves {
			copied.Leaves[i].File = 0
		}
		text = fmt.Appendf(text, "%#v", copied)
	}
	return xxh3.Hash(text)
}
