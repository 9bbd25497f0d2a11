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
	existing *Existing
	changes  []string
}

func unfit(format string, args ...any) *connector.Fatal {
	return connector.Fatalf(connector.DestinationUnfit, format, args...)
}

// define compares the table with the stream, and refuses what it may not mend by itself.
func (s *Sink) define(ctx context.Context, tx Tx, table connector.Table) (*definition, error) {
	d := &definition{dialect: s.dialect, table: table}
	var err error
	if d.name, err = s.dialect.Table(table.Name); err != nil {
		return nil, unfit("%w", err).Hint("Choose another name with `to:`.")
	}
	taken := map[string]string{}
	for _, name := range slices.Concat(stageColumns, table.Schema.Names()) {
		if other, found := taken[s.dialect.ColumnName(name)]; found {
			return nil, unfit("columns %q and %q would be one column in the database", other, name).Hint("Rename one, and read it with `from:`.")
		}
		taken[s.dialect.ColumnName(name)] = name
	}
	if d.existing, err = tx.Inspect(ctx, d.name); err != nil || d.existing == nil {
		return d, err
	}
	for i, column := range table.Schema.Columns {
		if err := d.fit(column, table.Schema.IsKey(i)); err != nil {
			return nil, err
		}
	}
	inKey := func(name string) bool {
		return slices.ContainsFunc(table.Schema.Key, func(key string) bool { return s.dialect.ColumnName(key) == s.dialect.ColumnName(name) })
	}
	for _, columns := range d.existing.Unique {
		if !slices.ContainsFunc(columns, func(name string) bool { return !inKey(name) }) {
			return d, nil
		}
	}
	return nil, d.noUniqueKey(ctx, tx)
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
			if schema.Fold(other.Name) == schema.Fold(column.Name) && d.table.Schema.Index(other.Name) < 0 {
				return unfit("table %s has a column %q, and the stream's is %q", d.name, other.Name, column.Name).Hint("Spell it in the pipeline file as the table does.")
			}
		}
		if isKey {
			return unfit("table %s has no column %q, which is part of the key", d.name, column.Name).Hint("Name the column as the table does, or choose another table with `to:`.")
		}
		d.changes = append(d.changes, fmt.Sprintf("alter table %s add column %s %s", d.name, Quote(column.Name), declared))
		return nil
	}
	retype := d.dialect.Retype(d.name, Quote(column.Name), declared)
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
	return fmt.Sprintf("delete from %s where (%s) in (select %[2]s from (select %[2]s, row_number() over (partition by %s order by %s desc) as _n from %[1]s where %[5]s) as numbered where _n > 1)",
		table, id, key, order, condition)
}

// apply creates or alters the table, and plans merges into it.
func (d *definition) apply(ctx context.Context, tx Tx) (_ *plan, err error) {
	if d.existing == nil {
		// Only the key is NOT NULL, so that the table still takes rows when a column becomes optional or is dropped.
		columns := make([]string, len(d.table.Schema.Columns))
		for i, column := range d.table.Schema.Columns {
			if columns[i] = Quote(column.Name) + " " + d.dialect.Declare(column); d.table.Schema.IsKey(i) {
				columns[i] += " not null"
			}
		}
		if err := tx.Create(ctx, d.name, columns, quoteAll(d.table.Schema.Key)); err != nil {
			return nil, err
		}
	}
	for _, change := range d.changes {
		if _, err := tx.Exec(ctx, change); err != nil {
			return nil, err
		}
	}
	if d.existing == nil || d.changes != nil {
		if d.existing, err = tx.Inspect(ctx, d.name); err != nil {
			return nil, err
		}
	}
	return newPlan(d)
}
