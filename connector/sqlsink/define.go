package sqlsink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// definition is what it takes to make a table fit a stream.
type definition struct {
	dialect  Dialect
	table    connector.Table
	name     string
	shape    schema.Shape // the stream's columns, and then its policy's
	entry    entry
	existing *Existing
	changes  []string
}

func unfit(format string, args ...any) *connector.Fatal {
	return connector.Fatalf(connector.DestinationUnfit, format, args...)
}

// define compares the table with the stream, and refuses what it may not mend by itself.
func (s *Sink) define(ctx context.Context, tx Tx, table connector.Table) (*definition, error) {
	table.Policy = policyOf(table)
	d := &definition{dialect: s.dialect, table: table, shape: schema.Shape{Columns: slices.Concat(table.Schema.Columns, table.Policy.Columns())}}
	var err error
	if d.name, err = s.dialect.Table(table.Name); err != nil {
		return nil, unfit("%w", err).Hint("Choose another name with `to:`.")
	}
	if err := d.checkNames(); err != nil {
		return nil, err
	}
	if d.entry, err = s.readEntry(ctx, tx, table.Name); err != nil {
		return nil, err
	}
	if d.existing, err = tx.Inspect(ctx, d.name); err != nil || d.existing == nil {
		return d, err
	}
	if err := d.checkPolicy(); err != nil {
		return nil, err
	}
	for i, column := range d.shape.Columns {
		if err := d.fit(column, table.Schema.IsKey(i)); err != nil {
			return nil, err
		}
	}
	switch keyed := d.isUnique(table.Schema.Key); {
	case table.Mode.KeepsChanges():
		return d, d.checkRoomForChanges(ctx, tx, keyed)
	case !keyed:
		return nil, d.noUniqueKey(ctx, tx)
	}
	return d, nil
}

func (d *definition) checkNames() error {
	const next = "Rename it, and read it with `from:`, or `exclude:` it."
	taken := map[string]string{}
	for i, name := range d.shape.Names() {
		spelt := d.dialect.ColumnName(name)
		switch other, found := taken[spelt]; {
		case strings.HasPrefix(spelt, reserved):
			return unfit("column %q starts with %s, which Pawl keeps for itself", name, reserved).Hint(next)
		case found && i >= len(d.table.Schema.Columns):
			return unfit("column %q has the name of one that Pawl adds for the stream's `mode` or `deletes`", other).Hint(next)
		case found:
			return unfit("columns %q and %q would be one column in the database", other, name).Hint("Rename one, and read it with `from:`.")
		}
		taken[spelt] = name
	}
	return nil
}

// identity lists the columns that tell the table's rows apart.
func (d *definition) identity() []string {
	if d.table.Mode.KeepsChanges() {
		return []string{connector.PartitionColumn, connector.OffsetColumn, connector.TopicIDColumn}
	}
	return d.table.Schema.Key
}

// isUnique tells whether an index keeps any two rows from being equal in some columns.
func (d *definition) isUnique(names []string) bool {
	names = each(names, d.dialect.ColumnName)
	return slices.ContainsFunc(d.existing.Unique, func(index []string) bool {
		return !slices.ContainsFunc(index, func(name string) bool { return !slices.Contains(names, d.dialect.ColumnName(name)) })
	})
}

func (d *definition) hasRows(ctx context.Context, tx Tx) (bool, error) {
	rows, err := tx.Query(ctx, "select 1 from "+d.name+" limit 1")
	return len(rows) > 0, err
}

func (d *definition) checkRoomForChanges(ctx context.Context, tx Tx, keyed bool) error {
	const next = "Name a new table with `to:`, which Pawl then creates."
	if keyed {
		return unfit("table %s has a unique index on the key, and `mode: %s` keeps several rows for each", d.name, d.table.Mode).Hint(next)
	}
	if _, found := d.find(connector.ValidFrom); found || d.table.Mode != connector.History {
		return nil
	}
	filled, err := d.hasRows(ctx, tx)
	if filled {
		return unfit("table %s has rows and no column %s, so nothing tells when they were valid", d.name, connector.ValidFrom).Hint(next)
	}
	return err
}

func (d *definition) find(name string) (Column, bool) {
	at := slices.IndexFunc(d.existing.Columns, func(c Column) bool { return d.dialect.ColumnName(c.Name) == d.dialect.ColumnName(name) })
	if at < 0 {
		return Column{}, false
	}
	return d.existing.Columns[at], true
}

func (d *definition) fit(column schema.Column, isKey bool) error {
	declared := d.dialect.Declare(column)
	existing, found := d.find(column.Name)
	if !found {
		for _, other := range d.existing.Columns {
			if schema.Fold(other.Name) == schema.Fold(column.Name) && d.shape.Index(other.Name) < 0 && d.table.Schema.Index(column.Name) >= 0 {
				return unfit("table %s has a column %q, and the stream's is %q", d.name, other.Name, column.Name).Hint("Spell it in the pipeline file as the table does.")
			}
		}
		if isKey {
			return unfit("table %s has no column %q, which is part of the key", d.name, column.Name).Hint("Name the column as the table does, or choose another table with `to:`.")
		}
		d.changes = append(d.changes, fmt.Sprintf("alter table %s add column %s %s", d.name, Quote(column.Name), declared))
		return nil
	}
	retype := d.dialect.Retype(d.name, column)
	// A column that has the type that Pawl gave it for an earlier schema follows the stream's as it widens.
	for _, earlier := range d.table.Earlier {
		at := earlier.Index(column.Name)
		if at >= 0 && retype != "" && existing.Declared != declared && existing.Declared == d.dialect.Declare(earlier.Columns[at]) && column.Holds(earlier.Columns[at]) {
			d.changes = append(d.changes, retype)
			return nil
		}
	}
	if _, err := d.dialect.Bind(column, existing); err != nil && !existing.Computed {
		next := "Declare the column in the pipeline file as the table has it"
		if retype != "" {
			next += ", or run: " + retype + ";"
		}
		return unfit("column %q of table %s is %s and the stream's is %s: %w", existing.Name, d.name, existing.Declared, column.Type, err).Hint("%s", next)
	}
	return nil
}

func (d *definition) noUniqueKey(ctx context.Context, tx Tx) error {
	quoted := quoteAll(d.table.Schema.Key)
	key, present := commas(quoted), strings.Join(quoted, " is not null and ")+" is not null"
	duplicates, err := tx.Query(ctx, fmt.Sprintf("select count(*) over (), count(*), %s from %s where %s group by %[1]s having count(*) > 1 order by %[1]s limit 5", key, d.name, present))
	if err != nil {
		return err
	}
	cause := fmt.Sprintf("table %s has no unique index on the key (%s), so a merge could not tell its rows apart", d.name, key)
	index := fmt.Sprintf("create unique index %s on %s (%s);", Quote(d.table.Name+"_key"), d.name, key)
	if len(duplicates) == 0 {
		return unfit("%s", cause).Hint("It has no duplicates. Run:\n  %s", index)
	}
	var examples []string
	for _, row := range duplicates {
		examples = append(examples, fmt.Sprintf("(%s) %s times", commas(row[2:]), row[1]))
	}
	return unfit("%s", cause).Hint("Keys that it holds more than once: %s, such as %s. To keep one row of each and add the index, run:\n  %s;\n  %s",
		duplicates[0][0], commas(examples), dropAllBut(d.name, key, d.dialect.RowID(), d.dialect.RowID(), present), index)
}

// dropAllBut is the statement that keeps, of each key's rows that meet a condition, the last in some order.
func dropAllBut(table, key, id, order, condition string) string {
	return fmt.Sprintf("delete from %s where (%s) in (select %[2]s from (select %[2]s, row_number() over (partition by %s order by %s) as _n from %[1]s where %[5]s) as numbered where _n > 1)",
		table, id, key, newestFirst(order), condition)
}

// apply creates or alters the table.
func (d *definition) apply(ctx context.Context, tx Tx) (err error) {
	identity, indexed := quoteAll(d.identity()), d.existing != nil && d.isUnique(d.identity())
	if d.existing == nil {
		// Of the stream's columns only the key is NOT NULL, so that the table still takes rows when one becomes optional or is dropped.
		columns := make([]string, len(d.shape.Columns))
		for i, column := range d.shape.Columns {
			columns[i] = Quote(column.Name) + " " + d.dialect.Declare(column)
			if d.table.Schema.IsKey(i) || i >= len(d.table.Schema.Columns) && !column.Type.Nullable {
				columns[i] += " not null"
			}
		}
		if err := tx.Create(ctx, d.name, columns, identity); err != nil {
			return err
		}
	} else if !indexed {
		d.changes = append(d.changes, d.dialect.Index("unique index", d.name, commas(identity)))
	}
	if !indexed && d.table.Mode.KeepsChanges() {
		order := map[connector.Mode]string{connector.History: connector.ValidFrom, connector.Append: connector.OffsetColumn}[d.table.Mode]
		d.changes = append(d.changes, d.dialect.Index("index", d.name, commas(append(quoteAll(d.table.Schema.Key), order))))
	}
	for _, change := range d.changes {
		if _, err := tx.Exec(ctx, change); err != nil {
			return err
		}
	}
	if d.existing == nil || d.changes != nil {
		d.existing, err = tx.Inspect(ctx, d.name)
	}
	return err
}

// prepare makes the table and those beside it ready, and plans writes to them. It tells whether an overwrite has to start from the top.
func (d *definition) prepare(ctx context.Context, tx Tx) (p *plan, anew bool, err error) {
	created := d.existing == nil
	if err := d.apply(ctx, tx); err != nil {
		return nil, false, err
	}
	if anew, err = d.enter(ctx, tx, created); err != nil {
		return nil, false, err
	}
	if p, err = newPlan(d, d.entry); err == nil && guards(d.table) {
		err = p.createMarks(ctx, tx, d.table)
	}
	if err == nil && anew {
		err = p.createParts(ctx, tx, d.table)
	}
	return p, anew, err
}
