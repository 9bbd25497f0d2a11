package sqlsink

import (
	"context"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// A guarded table has beside it each key's mark: the version and the place of the last record that was taken
// for it, a delete included. Which records were late depends on when they came, so a replay does not judge them
// again. A plain merge needs only the mark's record, and for other policies a second table lists those that were.

func guards(table connector.Table) bool { return table.Guarded && table.Mode != connector.Append }

// arrival is the order in which a key's records came, as far as it can be known.
const arrival = "_pawl_fresh, _pawl_clock, _pawl_partition, _pawl_offset"

// A mark has these columns after the key's. It is blind if its record told no version. It counts the
// key's records that were taken, and has the offset since which they have all been in its partition.
var (
	markColumns = []string{"_pawl_version", "_pawl_blind", "_pawl_time", "_pawl_generation", "_pawl_partition", "_pawl_offset", "_pawl_taken", "_pawl_since"}
	lateColumns = []string{"_pawl_generation", "_pawl_partition", "_pawl_offset"}
)

// noVersion is schema.NoVersion, which as one literal would overflow before it is negated.
const noVersion = "(-9223372036854775807 - 1)"

func listsLate(table connector.Table) bool {
	table.Guarded = false
	return !table.Collapses()
}

// createMarks makes the tables that the guard needs.
func (p *plan) createMarks(ctx context.Context, tx Tx, table connector.Table) error {
	numbers := func(names []string) []string {
		return each(names, func(name string) string { return name + " bigint not null" })
	}
	err := createMissing(ctx, tx, p.entry.marks, append(each(p.keys, p.beside), numbers(markColumns)...), each(p.keys, column.quoted))
	if err == nil && listsLate(table) {
		err = createMissing(ctx, tx, p.entry.late, numbers(lateColumns), lateColumns)
	}
	return err
}

// guard passes over the staged records that are late, and moves the marks.
func (m *merge) guard(ctx context.Context) error {
	if !guards(m.Table) {
		return nil
	}
	steps := []string{m.entry.lock()}
	if m.forgets() {
		steps = append(steps, "delete from "+m.entry.marks)
		if listsLate(m.Table) {
			steps = append(steps, "delete from "+m.entry.late)
		}
	}
	generation := itoa(m.entry.generation)
	if listsLate(m.Table) && m.Replay {
		steps = append(steps, m.sql(`update {stage} as s set _pawl_op = {passed} where _pawl_fresh = 0 and (select 1 from {list} as l
			where l._pawl_generation = {generation} and l._pawl_partition = s._pawl_partition and l._pawl_offset = s._pawl_offset) is not null`, "list", m.entry.late, "generation", generation))
	}
	if err := m.exec(ctx, steps...); err != nil {
		return err
	}
	if err := m.byKey(ctx, m.sql("_pawl_op <> {passed}"), arrival, m.verdicts); err != nil || m.Dry {
		return err
	}
	if listsLate(m.Table) {
		err := m.exec(ctx, m.sql("insert into {list} select {generation}, _pawl_partition, _pawl_offset from {stage} where _pawl_op = {late} on conflict do nothing",
			"list", m.entry.late, "generation", generation))
		if err != nil {
			return err
		}
	}
	_, err := m.runAround(ctx, m.marks) // a key that is too long for this index is refused by the table's
	return err
}

// forgets tells that the topic is to be taken as it is, whatever came before.
func (m *merge) forgets() bool { return m.Exact && !m.Dry && m.Table.Mode != connector.History }

// verdicts is the revision that guard makes. A delete that tells no version takes that of the row which it deletes.
func (m *merge) verdicts(w window) (query, set, where string) {
	marked := m.sql(`
		select s.{id} as _pawl_id, {keys}, s._pawl_fresh, s._pawl_clock, s._pawl_partition, s._pawl_offset, s._pawl_version,
			coalesce(k._pawl_version, {held}) as _pawl_mark, s._pawl_fresh = 0 and k._pawl_version is not null as _pawl_judged,
			case when k._pawl_generation = {generation} and k._pawl_partition = s._pawl_partition and k._pawl_offset = s._pawl_offset then 1 else 0 end as _pawl_marks,
			k._pawl_partition = s._pawl_partition and s._pawl_offset >= k._pawl_since as _pawl_lately, k._pawl_taken,
			k._pawl_generation = {generation} and (s._pawl_version in ({none}, k._pawl_version) or k._pawl_blind = 1) and case
				when k._pawl_partition = s._pawl_partition then s._pawl_offset < k._pawl_offset
				else (s._pawl_time, s._pawl_partition) < (k._pawl_time, k._pawl_partition)
			end as _pawl_earlier
		from (select {id}, * from {stage} where {rows}) as s left join {marks} as k on {sameKey}`,
		"keys", list(m.keys, column.raw), "held", m.heldVersion(), "generation", itoa(m.entry.generation),
		"none", noVersion, "rows", w.rows, "marks", m.entry.marks, "sameKey", sameStaged(m.keys, "k", "s"))
	// Of the records that were taken before, a replay keeps only those after which it lacks none.
	needed := "_pawl_marks = 1"
	if listsLate(m.Table) {
		needed = w.overall("max", "_pawl_marks") + " = 1 and (_pawl_lately or " + w.overall("sum", "1 - _pawl_fresh") + " >= _pawl_taken)"
	}
	query = m.sql(`
		select _pawl_id, case when _pawl_judged and _pawl_marks = 0 then _pawl_so_far else {highest} end as _pawl_high, case
			when _pawl_judged then case when not _pawl_needed then {passed} end
			when _pawl_earlier or _pawl_version <> {none} and _pawl_version < {highest} then {late}
		end as _pawl_verdict
		from (select x.*, {so far} as _pawl_so_far, {needed} as _pawl_needed from ({marked}) as x) as x`,
		"highest", m.dialect.Greatest("_pawl_so_far", "_pawl_mark"), "none", noVersion, "needed", needed, "marked", once(marked),
		"so far", w.soFar("max", "case when _pawl_earlier and not _pawl_judged then "+noVersion+" else _pawl_version end"))
	return query, "_pawl_op = coalesce(x._pawl_verdict, s._pawl_op), _pawl_high = x._pawl_high", "x._pawl_verdict is not null or s._pawl_version = " + noVersion
}

// heldVersion stands in for the mark of a row that was in the table before Pawl.
func (m *merge) heldVersion() string {
	found := m.named(m.schema.Version)
	if len(found) == 0 || !m.entry.inherited() || m.Table.Mode == connector.History || m.forgets() {
		return noVersion
	}
	c := found[0]
	value := "t." + c.Name
	switch kind := c.Type.Kind; {
	case c.Staged == "text" && m.dialect.Declare(schema.Column{Type: c.Type}) != "text":
		return noVersion
	case kind == schema.Date:
		value = m.dialect.Micros(value) + " / 86400000000"
	case kind.Dated():
		value = m.dialect.Micros(value)
	case kind > schema.Long:
		return noVersion
	}
	return m.sql("(select cast({value} as bigint) from {previous}), {none}", "value", value, "previous", m.previous, "none", noVersion)
}

// marks moves each key's mark to the last of its records that were taken now.
func (m *merge) marks(condition string) (statements []statement) {
	taken := m.sql("_pawl_op in ({upsert}, {delete}, {unfit}) and (_pawl_fresh = 1 or (select 1 from {marks} as k where {sameKey}) is null)",
		"marks", m.entry.marks, "sameKey", sameStaged(m.keys, "k", "s"))
	place := []string{itoa(m.entry.generation), "s._pawl_partition", "s._pawl_offset"}
	blind := "case when s._pawl_version = " + noVersion + " then 1 else 0 end"
	values := slices.Concat([]string{"s._pawl_high", blind, "s._pawl_time"}, place)
	updates := append(slices.Clone(values),
		"s._pawl_taken + case when t._pawl_generation = "+place[0]+" then t._pawl_taken else 0 end",
		"case when s._pawl_together and t._pawl_partition = s._pawl_partition and t._pawl_generation = "+place[0]+" then t._pawl_since else s._pawl_since end")
	for i, name := range markColumns {
		updates[i] = name + " = " + updates[i]
	}
	for _, w := range m.windows(taken, m.order()) {
		together := w.overall("min", "_pawl_partition") + " = " + w.overall("max", "_pawl_partition")
		last := m.sql(`(select * from (
				select {key}, _pawl_seq, _pawl_time, _pawl_version, _pawl_high, _pawl_partition, _pawl_offset, {next} as _pawl_next, {count} as _pawl_taken,
					{together} as _pawl_together, case when {together} then {first} else _pawl_offset end as _pawl_since
				from {stage} as s where {rows}
			) as s where _pawl_next is null{condition})`,
			"next", w.neighbour("lead", "_pawl_seq"), "count", w.overall("sum", "1"), "together", together, "first", w.overall("min", "_pawl_offset"),
			"rows", w.rows, "condition", condition)
		for _, sql := range m.dialect.Upsert(Upsert{
			Table: m.entry.marks, Staged: last, On: sameStaged(m.keys, "t", "s"), Columns: m.key + ", " + commas(markColumns),
			Values: commas(slices.Concat(each(m.keys, column.raw), values, []string{"s._pawl_taken", "s._pawl_since"})),
			Set:    commas(updates), Differs: "(t._pawl_generation, t._pawl_partition, t._pawl_offset) <> (" + commas(place) + ")",
		}) {
			statements = append(statements, statement{sql, true})
		}
	}
	return statements
}

// sameStaged is the condition that two rows are equal in some columns, which both hold as they are staged.
func sameStaged(columns []column, a, b string) string {
	return strings.Join(each(columns, func(c column) string { return a + "." + c.Name + " = " + b + "." + c.Name }), " and ")
}
