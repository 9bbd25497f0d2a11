package sqlsink

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/pawl/pawl/connector"
)

// place is a partition and an offset.
type place [2]int64

func placeOf(r connector.Refusal) place { return place{int64(r.Partition), r.Offset} }

// statement writes staged rows. Its rows count as written unless it is aside.
type statement struct {
	sql   string
	aside bool
}

// script gives the statements for the staged rows, s, that meet a condition, which is empty or starts with "and".
type script func(condition string) []statement

// culprit is a staged row on which a script fails.
type culprit struct {
	connector.Refusal
	seq int64
}

// attempt runs work, and undoes it if it fails. After an err, the transaction is lost.
func (m *merge) attempt(ctx context.Context, work func() error) (failure, err error) {
	if _, err := m.tx.Exec(ctx, "savepoint attempt"); err != nil {
		return nil, err
	}
	written := m.written
	if failure = work(); failure != nil {
		m.written = written
		if _, err := m.tx.Exec(ctx, "rollback to savepoint attempt"); err != nil {
			return nil, failure
		}
	}
	_, err = m.tx.Exec(ctx, "release savepoint attempt")
	return failure, err
}

// try is attempt for work that a row can be at fault for. Any other failure is an err.
func (m *merge) try(ctx context.Context, work func() error) (failure, err error) {
	failure, err = m.attempt(ctx, work)
	if _, _, refused := m.dialect.Refusal(failure); failure != nil && !refused {
		return nil, failure
	}
	return failure, err
}

func (m *merge) run(ctx context.Context, statements []statement, args ...string) (failure, err error) {
	return m.try(ctx, func() error {
		for _, statement := range statements {
			rows, err := m.tx.Exec(ctx, statement.sql, args...)
			if err != nil {
				return err
			}
			if !statement.aside {
				m.written += rows
			}
		}
		return nil
	})
}

// runAround runs a script for all staged rows but those on which it fails, unless it finds too many of them.
func (m *merge) runAround(ctx context.Context, s script) (culprits []culprit, err error) {
	failure, err := m.run(ctx, s(""))
	if failure == nil || err != nil {
		return nil, err
	}
	if err := m.index(ctx, "_pawl_seq"); err != nil {
		return nil, err
	}
	ranged := s(" and s._pawl_seq between cast($1 as bigint) and cast($2 as bigint)")
	// isolate halves a range that has failed.
	var isolate func(first, last int64, failure error) error
	isolate = func(first, last int64, failure error) error {
		if first == last {
			found, err := m.find(ctx, "_pawl_seq = "+itoa(first))
			for _, c := range found {
				c.Column, c.Reason, _ = m.dialect.Refusal(failure)
				culprits = append(culprits, c)
			}
			return err
		}
		middle := first + (last-first)/2
		for _, half := range [][2]int64{{first, middle}, {middle + 1, last}} {
			if m.tooMany(culprits) {
				return nil
			}
			failure, err := m.run(ctx, ranged, itoa(half[0]), itoa(half[1]))
			if failure != nil && err == nil {
				err = isolate(half[0], half[1], failure)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	err = isolate(1, m.staged, failure)
	return culprits, err
}

func (m *merge) tooMany(more []culprit) bool {
	return int64(len(m.refused)+len(more)) > m.Tolerance(m.rows)
}

func (m *merge) refuse(culprits []culprit) {
	for _, c := range culprits {
		m.refused = append(m.refused, c.Refusal)
	}
}

// find lists the staged rows that meet a condition.
func (m *merge) find(ctx context.Context, condition string) ([]culprit, error) {
	rows, err := m.tx.Query(ctx, m.sql("select _pawl_seq, _pawl_partition, _pawl_offset from {stage} where {condition} order by 1", "condition", condition))
	found := make([]culprit, len(rows))
	for i, row := range rows {
		found[i].seq, found[i].Partition, found[i].Offset = atoi(row[0]), int32(atoi(row[1])), atoi(row[2])
	}
	return found, err
}

// refuseUnfit refuses the unfit rows that still count.
func (m *merge) refuseUnfit(ctx context.Context) error {
	if len(m.unfit) == 0 {
		return nil
	}
	found, err := m.find(ctx, m.sql("_pawl_op = {unfit}"))
	for _, c := range found {
		m.refused = append(m.refused, m.unfit[placeOf(c.Refusal)])
	}
	return err
}

// screened runs a step that reads staged values as the table's types. If some value cannot even be cast, its row is made unfit first.
func (m *merge) screened(ctx context.Context, step func(context.Context) error) error {
	cast := slices.DeleteFunc(slices.Clone(m.columns), func(c column) bool { return c.Cast == "" })
	if len(cast) == 0 || m.plain() {
		return step(ctx)
	}
	failure, err := m.try(ctx, func() error { return step(ctx) })
	if failure == nil || err != nil {
		return err
	}
	culprits, err := m.runAround(ctx, func(condition string) []statement {
		counts := list(cast, func(c column) string { return "count(" + c.staged() + ")" })
		return []statement{{m.sql("select {counts} from {stage} as s where true{condition}", "counts", counts, "condition", condition), true}}
	})
	if err == nil && m.tooMany(culprits) {
		m.refuse(culprits)
		return cmp.Or(m.BeforeCommit(m.refused, m.rows), failure)
	}
	for _, c := range culprits {
		if err == nil {
			err = m.blank(ctx, c, cast)
		}
	}
	if err != nil {
		return err
	}
	return step(ctx)
}

// plain tells that nothing but the write itself will read staged values.
func (m *merge) plain() bool {
	return !m.Replay && m.Table.Mode == connector.Merge && m.Table.Collapses() && len(m.unsent) == 0
}

// blank takes from a row the values that need a cast, or removes it if its key is at fault.
func (m *merge) blank(ctx context.Context, c culprit, cast []column) error {
	set := m.sql("_pawl_op = case when _pawl_op = {upsert} then {unfit} else _pawl_op end")
	for _, column := range cast {
		if !column.key {
			set += ", " + column.Name + " = null"
		}
	}
	failure, err := m.try(ctx, func() error {
		return m.exec(ctx, m.sql("update {stage} as s set {set} where _pawl_seq = {seq} returning {keys}", "set", set, "seq", itoa(c.seq), "keys", list(m.keys, column.staged)))
	})
	if failure == nil || err != nil {
		m.unfit[placeOf(c.Refusal)] = c.Refusal
		return err
	}
	m.refuse([]culprit{c})
	return m.exec(ctx, m.sql("delete from {stage} where _pawl_seq = {seq}", "seq", itoa(c.seq)))
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// atoi reads a number that the database has spelt.
func atoi(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
