package sqlsink

import (
	"context"
	"strings"

	"github.com/pawl/pawl/connector"
)

// The topic's tombstones remove what an overwrite's earlier reads had. Rows that were in the table before
// the topic have none. They go when their part of the table first comes up, since that write holds all of
// the part's rows. A part is one value of the scope's columns, and a table beside lists those that have.

// createParts makes that list. The constant column is what a scope of no columns, the whole table, goes by.
func (p *plan) createParts(ctx context.Context, tx Tx, table connector.Table) error {
	scope := p.named(table.Scope...)
	return createMissing(ctx, tx, p.entry.parts, append(each(scope, p.beside), "_pawl_part bigint not null"), append(each(scope, column.quoted), "_pawl_part"))
}

func (m *merge) adopts() bool { return m.entry.adopting && len(m.From) == int(m.Table.Partitions) }

// parts is the query for those that are staged, or only those of them that are new.
func (m *merge) parts(onlyNew bool) string {
	scope := each(m.named(m.Table.Scope...), column.quoted)
	query := m.sql("select distinct {columns} from {stage} where {known}", "columns", commas(append(scope, "0 as _pawl_part")),
		"known", strings.Join(append(scope, m.sql("_pawl_op = {upsert}")), " is not null and "))
	if onlyNew {
		query += " except select * from " + m.entry.parts
	}
	return query
}

// covered is true of the table's rows, t, whose keys are all staged if the topic has them. It is empty if there are none.
func (m *merge) covered(ctx context.Context) (string, error) {
	switch {
	case m.Whole && (m.Exact || m.Table.Mode != connector.Overwrite):
		return "true", nil
	case !m.Whole && !m.adopts():
		return "", nil
	}
	parts, scope := m.parts(!m.Whole), m.named(m.Table.Scope...)
	if some, err := m.tx.Query(ctx, parts+" limit 1"); err != nil || len(some) == 0 {
		return "", err
	}
	if len(scope) == 0 {
		return "true", nil
	}
	// IS TRUE has the parts hashed, and not joined to each row in turn.
	return m.sql("(({columns}) in (select {values} from ({parts}) as s)) is true",
		"columns", list(scope, func(c column) string { return "t." + c.Name }), "values", list(scope, column.staged), "parts", parts), nil
}

func (m *merge) noteAdopted(ctx context.Context) error {
	return m.exec(ctx, "insert into "+m.entry.parts+" "+m.parts(true))
}
