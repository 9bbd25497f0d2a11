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

// adopt removes the earlier rows of the parts that come up for the first time.
func (m *merge) adopt(ctx context.Context) error {
	if !m.entry.adopting || m.Dry || len(m.From) < int(m.Table.Partitions) {
		return nil
	}
	parts := m.parts() + " except select * from " + m.entry.parts
	if some, err := m.tx.Query(ctx, parts+" limit 1"); err != nil || len(some) == 0 {
		return err
	}
	removed, err := m.retireExtra(ctx, m.within(parts))
	if m.written, m.rows = m.written+removed, m.rows+removed; err != nil {
		return err
	}
	return m.exec(ctx, "insert into "+m.entry.parts+" "+parts)
}

// parts is the query for those that are staged.
func (m *merge) parts() string {
	scope := each(m.named(m.Table.Scope...), column.quoted)
	return m.sql("select distinct {columns} from {stage} where {known}", "columns", commas(append(scope, "0 as _pawl_part")),
		"known", strings.Join(append(scope, m.sql("_pawl_op = {upsert}")), " is not null and "))
}

// within is true of the table's rows, t, that lie in some parts.
func (m *merge) within(parts string) string {
	scope := m.named(m.Table.Scope...)
	if len(scope) == 0 {
		return "true"
	}
	// IS TRUE has the parts hashed, and not joined to each row in turn.
	return m.sql("(({columns}) in (select {values} from ({parts}) as s)) is true",
		"columns", list(scope, func(c column) string { return "t." + c.Name }), "values", list(scope, column.staged), "parts", parts)
}
