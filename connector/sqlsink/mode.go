package sqlsink

import (
	"context"

	"github.com/pawl/pawl/connector"
)

// mode is what differs between the policies. In its SQL, s is a staged row and t one of the table's.
type mode struct {
	// resolve revises the staged rows so that they say what the table is to hold.
	resolve func(context.Context) error
	// write applies them.
	write func(context.Context) error
	// lingers is true of a staged row that ends one which the table still has as current.
	lingers string
	// previous is the FROM and WHERE of the row that a staged one follows.
	previous string
	// current is true of the rows that a delete would change, and retire is the start of a statement that deletes them.
	// Both are empty where a delete changes none.
	current, retire string
}

func modeOf(m *merge) mode {
	sameKey := matching(m.keys, "t", "s")
	merging := mode{resolve: func(context.Context) error { return nil }, lingers: "false", previous: m.table + " as t where " + sameKey}
	present := "t." + m.keys[0].Name + " is not null"
	switch {
	case m.Table.Mode == connector.History:
		return m.history()
	case m.Table.Mode == connector.Append:
		merging.resolve, merging.write = m.passInherited, m.writing(m.upserting)
		merging.previous += " and t._op <> 'd' and t._topic_id = s._topic_id and t._offset < s._offset order by t._offset desc limit 1"
	case m.Table.Deletes == connector.Ignore:
		merging.write = m.writing(m.upserting)
	case m.Table.Deletes == connector.Soft:
		merging.resolve, merging.write = m.foldDeletes, m.writing(m.upserting, m.marking)
		merging.lingers = m.sql("s._pawl_op = {delete} and {present} and t._deleted_at is distinct from s._deleted_at", "present", present)
		merging.current, merging.retire = "t._deleted_at is null", m.sql("update {table} as t set _deleted_at = {now}", "now", m.dialect.Moment(itoa(m.DeletedAt())))
	default: // Deletes go first, which frees their other unique values.
		merging.write = m.writing(m.deleting, m.upserting)
		merging.lingers = m.sql("s._pawl_op = {delete} and {present}", "present", present)
		merging.current, merging.retire = "true", m.sql("delete from {table} as t")
	}
	return merging
}

func joined(scripts ...script) script {
	return func(condition string) (statements []statement) {
		for _, s := range scripts {
			statements = append(statements, s(condition)...)
		}
		return statements
	}
}

// writing runs scripts for all rows but those that the table refuses.
func (m *merge) writing(scripts ...script) func(context.Context) error {
	return func(ctx context.Context) error {
		culprits, err := m.runAround(ctx, joined(scripts...))
		m.refuse(culprits)
		return err
	}
}

func (m *merge) upserting(condition string) (statements []statement) {
	if !m.upserts {
		return nil
	}
	upsert := m.upsert
	upsert.Staged = m.sql("(select * from {stage} as s where _pawl_op = {upsert}{condition})", "condition", condition)
	upsert.Missing = m.Table.Mode.KeepsChanges() && !m.Replay
	for _, sql := range m.dialect.Upsert(upsert) {
		statements = append(statements, statement{sql: sql})
	}
	return statements
}

func (m *merge) deleting(condition string) []statement {
	if !m.deletes {
		return nil
	}
	return []statement{{sql: m.sql("delete from {table} where ({key}) in (select {keys} from {stage} as s where _pawl_op = {delete}{condition})",
		"keys", list(m.keys, column.staged), "condition", condition)}}
}

// marking applies soft deletes. One that was folded is left to do only if the row that carries it was refused.
func (m *merge) marking(condition string) []statement {
	if !m.deletes {
		return nil
	}
	return []statement{{sql: m.dialect.Update(m.table, "_deleted_at = s._deleted_at", m.stage.name,
		m.sql("s._pawl_op in ({delete}, {folded}){condition} and {sameKey} and t._deleted_at is distinct from s._deleted_at",
			"condition", condition, "sameKey", matching(m.keys, "t", "s")))}}
}

// collapse leaves each key's last staged row. Where a delete leaves the row in the table, it leaves the last of each kind.
func (m *merge) collapse(ctx context.Context) error {
	if m.Table.Mode.KeepsChanges() || !m.repeats {
		return nil
	}
	groups, rows := m.key, m.sql("_pawl_op in ({upsert}, {delete}, {unfit})")
	if m.Table.Deletes == connector.Soft || m.Table.Deletes == connector.Ignore {
		groups += m.sql(", _pawl_op = {delete}")
	}
	if !m.Table.Collapses() {
		rows += " and _pawl_alone = 0"
	}
	superseded, err := m.tx.Exec(ctx, dropAllBut(m.stage.name, groups, m.dialect.StageID(), m.order(), rows))
	m.rows -= superseded
	return err
}

// foldDeletes has a row carry the soft delete that follows it, and passes over a delete that a row follows.
func (m *merge) foldDeletes(ctx context.Context) error {
	if !m.deletes || !m.repeats {
		return nil
	}
	w := window{m, m.sql("_pawl_op in ({upsert}, {delete}, {unfit}) and _pawl_alone = 0"), m.order()}
	_, err := m.revise(ctx,
		m.sql("select {id} as _pawl_id, {before} as _pawl_before, {after} as _pawl_after, {at} as _pawl_at from {stage} where {rows}", "rows", w.rows,
			"before", w.neighbour("lag", "_pawl_op"), "after", w.neighbour("lead", "_pawl_op"), "at", w.neighbour("lead", "_deleted_at")),
		m.sql(`_deleted_at = coalesce(x._pawl_at, s._deleted_at),
			_pawl_op = case when s._pawl_op <> {delete} then s._pawl_op when x._pawl_after is null then {folded} else {passed} end`),
		m.sql("x._pawl_after is not null or x._pawl_before = {upsert}"))
	return err
}

// passInherited keeps a new topic from appending what an earlier one has: it passes over a key's first row if that equals its last from before.
func (m *merge) passInherited(ctx context.Context) error {
	if !m.entry.inherited() {
		return nil
	}
	return m.byKey(ctx, "true", m.order(), func(w window) (query, set, where string) {
		return m.sql("select {id} as _pawl_id, {before} as _pawl_before from {stage} where {rows}", "before", w.neighbour("lag", "_pawl_seq"), "rows", w.rows),
			m.sql("_pawl_op = {same}"),
			m.sql(`case when x._pawl_before is null and s._op = 'c' and s._pawl_op = {upsert} then (
					select t._op <> 'd' and not ({differs}) from {table} as t where {sameKey} and t._topic_id <> s._topic_id order by t._published_at desc, t._offset desc limit 1
				) and not exists (select 1 from {table} as t where {sameKey} and t._topic_id = s._topic_id and t._offset <= s._offset) end`,
				"differs", anyOf(each(m.values, column.differs)), "sameKey", matching(m.keys, "t", "s"))
	})
}
