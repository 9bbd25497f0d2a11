package sqlsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/connector"
)

// compare is what a replay does before it merges: it leaves the last staged row of each key,
// finds how the table differs from those, and removes the rows that it was asked to.
func (m *merge) compare(ctx context.Context) error {
	if m.staged == 0 {
		if _, err := m.tx.Exec(ctx, m.createStage); err != nil {
			return err
		}
	}
	if err := m.collapse(ctx); err != nil {
		return err
	}
	failure, err := m.attempt(ctx, func() error { return m.listDifferences(ctx) })
	if _, _, refused := m.dialect.Refusal(failure); refused { // some value cannot even be cast
		if failure = m.blankRefused(ctx); failure == nil {
			failure = m.listDifferences(ctx)
		}
	}
	if err := cmp.Or(err, failure); err != nil || !m.Whole {
		return err
	}
	// EXCEPT needs no index on the stage.
	extra := fmt.Sprintf("select %s from %s except select %s from %s as s", m.key, m.table, m.keyValues, m.stage)
	rows, err := m.tx.Query(ctx, fmt.Sprintf("select count(*) over (), %s from (%s) as extra limit %d", m.key, extra, connector.MaxDifferences))
	for _, row := range rows {
		m.found.Extra, _ = strconv.ParseInt(row[0], 10, 64)
		m.found.Differences = append(m.found.Differences, connector.Difference{Key: m.keyText(row[1:]), Kind: connector.Extra})
	}
	if err == nil && m.Exact && !m.Dry && len(rows) > 0 {
		_, err = m.tx.Exec(ctx, fmt.Sprintf("delete from %s where (%s) in (%s)", m.table, m.key, extra))
		if _, reason, refused := m.dialect.Refusal(err); refused {
			return connector.Fatalf(connector.DestinationRefused, "the rows that the topic never held cannot be removed: %s", reason).Hint("Mend that, or withdraw the request with `pawl cancel`.")
		}
	}
	return err
}

func (m *merge) collapse(ctx context.Context) error {
	if m.batches > 1 && !m.onlyNew {
		superseded, err := m.tx.Exec(ctx, dropAllBut(m.stage, m.key, m.dialect.RowID(), seqColumn, "true"))
		if m.rows -= superseded; err != nil {
			return err
		}
	}
	if len(m.unfit) == 0 {
		return nil
	}
	places, err := m.places(ctx, fmt.Sprintf("%s = %d", opColumn, opUnfit))
	for _, place := range places {
		m.refused = append(m.refused, m.unfit[place])
	}
	return err
}

// blankRefused finds the rows that a merge would refuse, and leaves of each only its key, or nothing if that is at fault.
func (m *merge) blankRefused(ctx context.Context) error {
	known := len(m.refused)
	failure, err := m.attempt(ctx, func() error { return cmp.Or(m.mergeStage(ctx), errDry) })
	if m.written = 0; !errors.Is(failure, errDry) || err != nil {
		return cmp.Or(err, failure)
	}
	if int64(len(m.refused)) > m.Tolerance(m.rows) {
		return m.BeforeCommit(m.refused, m.rows)
	}
	blank := fmt.Sprintf("%s = %d", opColumn, opUnfit)
	for _, name := range m.updated {
		blank += ", " + Quote(name) + " = null"
	}
	for _, refusal := range m.refused[known:] {
		row := fmt.Sprintf(" where %s = %d and %s = %d", partitionColumn, refusal.Partition, offsetColumn, refusal.Offset)
		failure, err := m.attempt(ctx, func() error {
			_, err := m.tx.Exec(ctx, fmt.Sprintf("update %s as s set %s%s returning %s", m.stage, blank, row, m.keyValues))
			return err
		})
		if failure != nil && err == nil {
			_, err = m.tx.Exec(ctx, "delete from "+m.stage+row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) listDifferences(ctx context.Context) error {
	// Each column that differs gives a 1, in groups, since SQLite limits the depth of an expression.
	flags := []string{"''"}
	for group := range slices.Chunk(m.differs, 100) {
		flags = append(flags, "(case when "+strings.Join(group, " then '1' else '0' end || case when ")+" then '1' else '0' end)")
	}
	absent := "t." + Quote(m.keyNames[0]) + " is null"
	missing, lingers := fmt.Sprintf("s.%s = %d and %s", opColumn, opUpsert, absent), fmt.Sprintf("s.%s = %d and not %s", opColumn, opDelete, absent)
	rows, err := m.tx.Query(ctx, fmt.Sprintf(`select count(*) over (), count(case when %s then 1 end) over (), case when %[1]s then '%s' when %s then '%s' else '%s' end, %s, %s
		from %s as s left join %s as t on %s where %[1]s or %[3]s or s.%[11]s = %d and (%s) limit %d`,
		missing, connector.Missing, lingers, connector.Deleted, connector.Different, strings.Join(flags, " || "), m.keyValues,
		m.stage, m.table, m.upsert.On, opColumn, opUpsert, cmp.Or(m.upsert.Differs, "false"), connector.MaxDifferences))
	for _, row := range rows {
		if m.found.Restored, _ = strconv.ParseInt(row[1], 10, 64); m.Dry {
			m.written, _ = strconv.ParseInt(row[0], 10, 64)
		}
		difference := connector.Difference{Key: m.keyText(row[4:]), Kind: row[2]}
		for i, flag := range row[3] {
			if flag == '1' && difference.Kind == connector.Different {
				difference.Columns = append(difference.Columns, m.updated[i])
			}
		}
		m.found.Differences = append(m.found.Differences, difference)
	}
	return err
}

func (m *merge) keyText(values []string) string {
	parts := make([]string, len(values))
	for i, value := range values {
		parts[i] = m.keyNames[i] + "=" + value
	}
	return commas(parts)
}
