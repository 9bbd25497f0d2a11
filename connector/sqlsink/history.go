package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/pawl/pawl/connector"
)

// A key's staged records are always the last of its records, so its windows follow from them and from one
// more row, the anchor: its latest version that is not staged. A version starts when it was published,
// but at least a microsecond after the one before it, and never before the delete that it follows.
// Nothing else goes into a window, which is why a replay, from anywhere, gives those that delivery did.

func (m *merge) history() mode {
	start := m.dialect.Greatest(itoa(m.DeletedAt()), m.dialect.Micros("t._valid_from")+" + 1")
	return mode{
		resolve: m.chain, write: m.writeVersions,
		lingers:  m.sql("s._pawl_anchor is not null and exists (select 1 from {table} as t where {closes})", "closes", m.closes()),
		previous: m.table + " as t where " + m.precedes("t") + " order by t._valid_from desc limit 1",
		current:  "t._valid_to is null",
		retire:   m.sql("update {table} as t set _valid_to = {end}", "end", m.dialect.Moment(start)),
	}
}

// precedes is true of the versions of which the latest is the anchor of the staged row s.
func (m *merge) precedes(alias string) string {
	return matching(m.keys, alias, "s") + " and " + m.unstaged(alias)
}

func (m *merge) unstaged(alias string) string {
	if !m.Replay {
		return "true"
	}
	return m.sql(`(select 1 from {stage} as r where r._pawl_offset = {t}._offset and r._pawl_partition = {t}._partition and r._topic_id = {t}._topic_id
		and r._pawl_op in ({upsert}, {same})) is null`, "t", alias)
}

// closes is true of the anchor that a staged row is to close, unless it has.
func (m *merge) closes() string {
	return m.sql(`t._valid_from = s._pawl_anchor and {precedes} and (t._valid_to is distinct from s._valid_from
		or t._superseded_by is distinct from s._run or t._closed_offset is distinct from s._offset)`, "precedes", m.precedes("t"))
}

// chain gives the staged records their windows. If a version that is not staged turns out to lie after some of
// them, as when the topic has lost its record, those are passed over, and the rest are chained again.
func (m *merge) chain(ctx context.Context) error {
	for passed := ""; ; {
		err := m.byKey(ctx, m.sql("_pawl_op in ({upsert}, {same}, {delete})"), m.order(), m.timeline)
		if m.chained = true; err != nil || !m.Replay {
			return err
		}
		count, err := m.tx.Query(ctx, m.sql("select count(*) from {stage} where _pawl_op = {passed} having count(*) > 0"))
		if err != nil || len(count) == 0 || count[0][0] == passed {
			return err
		}
		passed = count[0][0]
	}
}

// judged tells of each staged record whether it counts, as _pawl_kept, and of a key's first what its anchor says.
func (m *merge) judged(w window) string {
	// The anchor was open when the first staged record came, if it is now, or if a staged one closed it.
	open, held := m.sql("{end} is null", "end", m.dialect.Micros("t._valid_to")), "false"
	if m.Replay {
		open += m.sql(` or (select 1 from {stage} as r where r._pawl_offset = t._closed_offset and {sameKey}
			and r._run is not distinct from t._superseded_by and r._pawl_op in ({upsert}, {same}, {delete}) limit 1) is not null`, "sameKey", matching(m.keys, "t", "r"))
		held = m.sql("(select 1 from {table} as u where {same record}) is not null", "same record", matching(m.identity, "u", "s"))
	}
	ordered := m.sql("select {id} as _pawl_id, {key}, {order}, {before} as _pawl_before, {op} as _pawl_before_op from {stage} where {rows}",
		"order", m.order(), "before", w.neighbour("lag", m.dialect.StageID()), "op", w.neighbour("lag", "_pawl_op"), "rows", w.rows)
	return once(m.sql(`
		select x.*, s._pawl_op, s._pawl_time, s._run as _pawl_run, s._offset as _pawl_at, s._partition as _pawl_in, s._pawl_fresh as _pawl_new,
			case when {open} then t._valid_from end as _pawl_open,
			case when {open} then {start} + 1 else {later} end as _pawl_floor,
			case when t._topic_id = s._topic_id then t._partition end as _pawl_their_partition, t._offset as _pawl_their_offset, {start} as _pawl_their_start,
			case
				when case when x._pawl_before is null then t._valid_from is null or not ({open}) else x._pawl_before_op = {delete} end
					then case when s._pawl_op = {delete} then 0 else 1 end
				when s._pawl_op = {delete} then 1
				when case when x._pawl_before is null then {differs} else (select {changed} from {stage} as b where b.{id} = x._pawl_before) end then 1
				when {held} then 1
				else 0
			end as _pawl_kept
		from ({ordered}) as x cross join {stage} as s
		{anchor}
		where s.{id} = x._pawl_id`,
		"open", open, "held", held, "ordered", ordered, "start", m.dialect.Micros("t._valid_from"),
		"later", m.dialect.Greatest(m.dialect.Micros("t._valid_to"), m.dialect.Micros("t._valid_from")+" + 1"),
		"differs", anyOf(each(m.values, column.differs)),
		"changed", anyOf(each(m.values, func(c column) string { return c.distinct(c.of("b"), c.staged()) })),
		"anchor", m.dialect.Latest(m.table, append(each(m.keys, column.quoted), connector.ValidFrom), func(alias string) string {
			return "x._pawl_before is null and " + m.precedes(alias)
		})))
}

// timeline is the revision that chain makes. With n versions before it, a record takes effect at
// n + the greatest of (time - n) so far, which is max(its time, the previous start + 1) without a loop.
func (m *merge) timeline(w window) (query, set, where string) {
	step := m.sql("case when _pawl_op = {delete} then 0 else _pawl_kept end")
	theirs, behind := "", "false"
	if m.Replay {
		for _, name := range []string{"partition", "offset", "start"} {
			theirs += ", " + w.soFar("max", "_pawl_their_"+name) + " as _pawl_anchor_" + name
		}
		behind = "x._pawl_anchor_partition = x._pawl_in and x._pawl_at < x._pawl_anchor_offset"
		if !m.Table.Guarded { // then only the time orders two partitions
			behind += " or x._pawl_anchor_partition <> x._pawl_in and x._pawl_new = 0 and x._pawl_time <= x._pawl_anchor_start"
		}
	}
	query = m.sql(`select {carried}, {versions} - {step} as _pawl_n, {kept} as _pawl_nth, {open} as _pawl_closes, {floor} as _pawl_earliest{theirs} from ({judged}) as x`,
		"carried", strings.Join([]string{"_pawl_id, _pawl_kept, _pawl_time, _pawl_run, _pawl_at, _pawl_in, _pawl_new", m.key, m.order()}, ", "),
		"versions", w.soFar("sum", step), "step", step, "kept", w.soFar("sum", "_pawl_kept"),
		"open", w.soFar("max", "_pawl_open"), "floor", w.soFar("max", "_pawl_floor"), "theirs", theirs, "judged", m.judged(w))
	query = m.sql("select x.*, _pawl_n + {start} as _pawl_start from ({query}) as x", "query", query,
		"start", m.dialect.Greatest("coalesce(_pawl_earliest, 0)", w.soFar("max", "case when _pawl_kept = 1 then _pawl_time - _pawl_n else 0 end")))
	next := func(value string) string { return w.neighbour("lead", value, "_pawl_kept") }
	query = m.sql("select x.*, {end} as _pawl_end, {run} as _pawl_next_run, {at} as _pawl_next_at from ({query}) as x", "query", query,
		"end", next("_pawl_start"), "run", next("_pawl_run"), "at", next("_pawl_at"))
	// A row is staged as the first and only version of its key, and most need no other window.
	if where = "true"; !m.chained {
		where = "x._pawl_kept = 0 or x._pawl_earliest is not null or x._pawl_end is not null or x._pawl_start <> x._pawl_time"
	}
	return query, m.sql(`
		_pawl_op = case when {behind} then {passed} when s._pawl_op = {delete} then {delete} when x._pawl_kept = 1 then {upsert} else {same} end,
		_pawl_anchor = case when {behind} then null when x._pawl_kept = 1 and x._pawl_nth = 1 then x._pawl_closes end,
		_valid_from = {start}, _valid_to = {end}, _superseded_by = x._pawl_next_run, _closed_offset = x._pawl_next_at`,
		"behind", behind, "start", m.dialect.Moment("x._pawl_start"), "end", m.dialect.Moment("x._pawl_end")), where
}

// closing ends the anchors' windows. That is not counted where it is half of writing a new version.
func (m *merge) closing(condition string) []statement {
	where := func(rows string) string {
		return m.dialect.Update(m.table, "_valid_to = s._valid_from, _superseded_by = s._run, _closed_offset = s._offset", m.stage.name,
			"s._pawl_anchor is not null and "+rows+condition+" and "+m.closes())
	}
	half := m.sql("(s._pawl_op = {upsert} and s._pawl_fresh = 1)")
	statements := []statement{{where(half), true}}
	if m.deletes || m.Replay {
		statements = append(statements, statement{sql: where("not " + half)})
	}
	return statements
}

// writeVersions leaves no hole for a record that the table refuses: it starts again without it.
func (m *merge) writeVersions(ctx context.Context) error {
	for {
		var culprits []culprit
		failure, err := m.attempt(ctx, func() (err error) {
			if culprits, err = m.runAround(ctx, joined(m.closing, m.upserting)); err == nil && culprits != nil {
				return errUndo
			}
			return err
		})
		if !errors.Is(failure, errUndo) || err != nil {
			return cmp.Or(err, failure)
		}
		if m.refuse(culprits); m.tooMany(nil) {
			return nil
		} else if int64(len(m.refused)) > m.rows { // so some were refused again after they were taken out
			return connector.Fatalf(connector.DestinationRefused, "table %s refuses every write, whatever its rows: %s", m.table, culprits[0].Reason).Hint("Look at its triggers.")
		}
		err = m.exec(ctx, m.sql("update {stage} set _pawl_op = {unfit}, _pawl_anchor = null where _pawl_seq in ({rows})",
			"rows", list(culprits, func(c culprit) string { return itoa(c.seq) })))
		if err := cmp.Or(err, m.chain(ctx)); err != nil {
			return err
		}
	}
}
