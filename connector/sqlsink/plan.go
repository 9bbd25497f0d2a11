package sqlsink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// column is one that is written: the stream's, or one that its policy adds.
type column struct {
	Binding
	name       string
	input      int // its place in the stream's schema, or -1
	key, fixed bool
}

// of is the column's value in a staged row, as the table would hold it.
func (c column) of(staged string) string { return staged + "." + c.Name + c.Cast }

// differs compares the column in the table's row t with the staged row s.
func (c column) differs() string { return c.distinct("t."+c.Name, c.of("s")) }

func (c column) distinct(a, b string) string {
	return a + c.Compare + " is distinct from " + b + c.Compare
}

func (c column) quoted() string { return c.Name }
func (c column) raw() string    { return "s." + c.Name }
func (c column) staged() string { return c.of("s") }

// plan is how one lane's rows are written to a table as it was when it was claimed.
type plan struct {
	dialect Dialect
	schema  *schema.Schema
	table   string
	entry   entry
	stage

	columns []column // the stream's come first
	keys    []column
	// identity tells the table's rows apart: the key, or where changes are kept, the record.
	identity []column
	updated  []column // all others that may be written again
	values   []column // of those, the stream's that are not its key
	upsert   Upsert
	key      string // its columns
	// direct says that rows which are new are worth loading straight into the table.
	direct   bool
	reactive bool // as in Existing
}

func newPlan(d *definition, e entry) (*plan, error) {
	p := &plan{dialect: d.dialect, schema: d.table.Schema, table: d.name, entry: e, reactive: d.existing.Reactive}
	p.direct = d.table.Mode != connector.History && !guards(d.table) && !e.adopting && (d.table.Mode != connector.Append || !e.inherited())
	for i, wanted := range d.shape.Columns {
		existing, _ := d.find(wanted.Name)
		c := column{name: wanted.Name, input: p.schema.Index(wanted.Name), key: p.schema.IsKey(i), fixed: existing.Fixed}
		if existing.Computed && (c.key || c.input < 0) {
			return nil, unfit("column %q of table %s is generated, and Pawl has to write it", existing.Name, d.name).Hint("Make it an ordinary column.")
		} else if existing.Computed {
			continue
		}
		var err error
		if c.Binding, err = d.dialect.Bind(wanted, existing); err != nil {
			return nil, err
		}
		c.Name, c.Type = Quote(c.name), wanted.Type
		p.add(c, slices.Contains(d.identity(), c.name))
	}
	p.key = list(p.keys, column.quoted)
	p.stage = newStage(d.dialect, d.table, p.columns)
	p.upsert = Upsert{
		Table: p.table, On: matching(p.identity, "t", "s"), Columns: list(p.columns, column.quoted), Values: list(p.columns, column.staged),
		Set:     list(p.updated, func(c column) string { return c.Name + " = " + c.staged() }),
		Differs: anyOf(each(p.updated, column.differs)),
	}
	return p, nil
}

func (p *plan) add(c column, identifies bool) {
	p.columns, p.direct = append(p.columns, c), p.direct && c.Direct
	if c.key {
		p.keys = append(p.keys, c)
	}
	if identifies {
		p.identity = append(p.identity, c)
	} else if !c.fixed {
		if p.updated = append(p.updated, c); !c.key && c.input >= 0 {
			p.values = append(p.values, c)
		}
	}
}

// named finds the columns that have these names.
func (p *plan) named(names ...string) []column {
	return slices.DeleteFunc(slices.Clone(p.columns), func(c column) bool { return !slices.Contains(names, c.name) })
}

// matching is the condition that a row of the table and a staged one are equal in some columns.
func matching(columns []column, row, staged string) string {
	return strings.Join(each(columns, func(c column) string { return row + "." + c.Name + " = " + c.of(staged) }), " and ")
}

// anyOf joins conditions as a balanced tree, since SQLite limits an expression's depth to 1000.
func anyOf(conditions []string) string {
	switch {
	case len(conditions) == 0:
		return "false"
	case len(conditions) <= 100:
		return strings.Join(conditions, " or ")
	}
	return "(" + anyOf(conditions[:len(conditions)/2]) + ") or (" + anyOf(conditions[len(conditions)/2:]) + ")"
}

func each[T any](items []T, spell func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = spell(item)
	}
	return texts
}

func list[T any](items []T, spell func(T) string) string { return commas(each(items, spell)) }

// sql fills a template's {names} from pairs of a name and its text. Those that all statements share need not be given.
// What is filled in is not looked at again, so braces in a user's names stay as they are.
func (p *plan) sql(template string, pairs ...string) string {
	pairs = append(pairs, "table", p.table, "stage", p.stage.name, "key", p.key, "id", p.dialect.StageID())
	for i := 0; i < len(pairs); i += 2 {
		pairs[i] = "{" + pairs[i] + "}"
	}
	for op, name := range opNames {
		pairs = append(pairs, "{"+name+"}", fmt.Sprint(op))
	}
	return strings.NewReplacer(pairs...).Replace(template)
}
