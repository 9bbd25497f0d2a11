package sqlsink

import (
	"context"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
)

// compare finds, in a replay, how the table differs from the staged rows.
func (m *merge) compare(ctx context.Context) error {
	if !m.Replay {
		return nil
	}
	// Each column that differs gives a 1, in groups, since SQLite limits the depth of an expression.
	flags := []string{"''"}
	for group := range slices.Chunk(each(m.updated, column.differs), 100) {
		flags = append(flags, "(case when "+strings.Join(group, " then '1' else '0' end || case when ")+" then '1' else '0' end)")
	}
	rows, err := m.tx.Query(ctx, m.sql(`
		select count(*) over (), count(case when {missing} then 1 end) over (),
			case when {missing} then '{is missing}' when s._pawl_op = {upsert} then '{is different}' else '{is deleted}' end, {flags}, {keys}
		from {stage} as s left join {table} as t on {on} where {missing} or {lingers} or s._pawl_op = {upsert} and ({differs}) limit {most}`,
		"missing", m.sql("s._pawl_op = {upsert} and t.{column} is null", "column", m.identity[0].Name), "lingers", m.lingers, "differs", m.upsert.Differs,
		"is missing", connector.Missing, "is different", connector.Different, "is deleted", connector.Deleted,
		"flags", strings.Join(flags, " || "), "keys", list(m.keys, column.staged), "on", m.upsert.On, "most", itoa(connector.MaxDifferences)))
	m.sound = len(rows) == 0
	for _, row := range rows {
		if m.found.Restored = atoi(row[1]); m.Dry {
			m.written = atoi(row[0])
		}
		difference := connector.Difference{Key: m.keyText(row[4:]), Kind: row[2]}
		for i, flag := range row[3] {
			if flag == '1' && difference.Kind == connector.Different {
				difference.Columns = append(difference.Columns, m.updated[i].name)
			}
		}
		m.found.Differences = append(m.found.Differences, difference)
	}
	return err
}

func (m *merge) keyText(values []string) string {
	parts := make([]string, len(values))
	for i, value := range values {
		parts[i] = m.keys[i].name + "=" + value
	}
	return commas(parts)
}

// sweep counts the current rows whose keys the topic does not have, and deletes them if it was asked to.
func (m *merge) sweep(ctx context.Context) error {
	if !m.Whole || m.current == "" {
		return nil
	}
	among := "true"
	if m.Table.Mode == connector.Overwrite && len(m.Table.Scope) > 0 && !m.Restart {
		among = m.within(m.parts())
	}
	rows, err := m.tx.Query(ctx, m.sql("select count(*) over (), {key} from ({extra}) as extra limit {most}", "extra", m.extra(among), "most", itoa(connector.MaxDifferences)))
	for _, row := range rows {
		m.found.Extra = atoi(row[0])
		m.found.Differences = append(m.found.Differences, connector.Difference{Key: m.keyText(row[1:]), Kind: connector.Extra})
	}
	if err == nil && len(rows) > 0 && m.Exact && !m.Dry {
		_, err = m.retireExtra(ctx, among)
	}
	return err
}

// extra is the query for the keys that are not staged, of the current rows, t, that meet a condition. EXCEPT needs no index on the stage.
func (m *merge) extra(among string) string {
	return m.sql("select {key} from {table} as t where {current} and {among} except select {keys} from {stage} as s",
		"current", m.current, "among", among, "keys", list(m.keys, column.staged))
}

func (m *merge) retireExtra(ctx context.Context, among string) (rows int64, err error) {
	rows, err = m.tx.Exec(ctx, m.sql("{retire} where {current} and ({key}) in ({extra})", "retire", m.retire, "current", m.current, "extra", m.extra(among)))
	if _, reason, refused := m.dialect.Refusal(err); refused {
		return 0, connector.Fatalf(connector.DestinationRefused, "the rows that the topic never held cannot be removed: %s", reason).
			Hint("Mend that. A request for it can be withdrawn with `pawl cancel`.")
	}
	return rows, err
}
