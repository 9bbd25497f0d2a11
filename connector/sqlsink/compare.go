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

// sweep counts the current rows whose keys are not staged, where the stage has all that the topic holds for them.
// It deletes them if it was asked to, or if the table is to be overwritten.
func (m *merge) sweep(ctx context.Context) error {
	overwrites := m.Table.Mode == connector.Overwrite
	among, err := m.covered(ctx)
	if err != nil || among == "" || m.current == "" {
		return err
	}
	// EXCEPT needs no index on the stage.
	extra := m.sql("select {key} from {table} as t where {current} and {among} except select {keys} from {stage} as s",
		"current", m.current, "among", among, "keys", list(m.keys, column.staged))
	rows, err := m.tx.Query(ctx, m.sql("select count(*) over (), {key} from ({extra}) as extra limit {most}", "extra", extra, "most", itoa(connector.MaxDifferences)))
	for _, row := range rows {
		m.found.Extra = atoi(row[0])
		m.found.Differences = append(m.found.Differences, connector.Difference{Key: m.keyText(row[1:]), Kind: connector.Extra})
	}
	if err != nil || m.Dry {
		return err
	}
	if len(rows) > 0 && (m.Exact || overwrites) {
		err = m.exec(ctx, m.sql("{retire} where {current} and ({key}) in ({extra})", "retire", m.retire, "current", m.current, "extra", extra))
		if _, reason, refused := m.dialect.Refusal(err); refused {
			return connector.Fatalf(connector.DestinationRefused, "the rows that the topic never held cannot be removed: %s", reason).
				Hint("Mend that, or withdraw the request, if there is one, with `pawl cancel`.")
		}
	}
	if err == nil && m.adopts() {
		err = m.noteAdopted(ctx)
	}
	return err
}
