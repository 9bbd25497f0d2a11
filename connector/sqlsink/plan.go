package sqlsink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/schema"
)

// The stage has these columns after the stream's.
const (
	seqColumn       = "_pawl_seq" // counts the staged rows
	opColumn        = "_pawl_op"
	partitionColumn = "_pawl_partition"
	offsetColumn    = "_pawl_offset"
)

var stageColumns = []string{seqColumn, opColumn, partitionColumn, offsetColumn}

// The values of opColumn.
const (
	opUpsert = iota
	opDelete
	opUnfit // only its key is staged, so that it still outranks the key's earlier rows
)

// plan is how one lane's rows are merged into a table as it was when it was claimed.
type plan struct {
	dialect           Dialect
	schema            *schema.Schema
	table, stage      string
	inputs            []int     // the columns of the schema that are written
	bindings          []Binding // theirs, and then the stage's own
	upsert            Upsert
	key               string // its columns
	keyValues         string // their staged values
	createStage       string
	keyNames, updated []string // of the key's columns, and of the others that are written
	differs           []string // for each of those, the condition
	// direct says that rows which are new to the topic are worth loading straight into the table.
	direct bool
}

func newPlan(d *definition) (*plan, error) {
	p := &plan{dialect: d.dialect, schema: d.table.Schema, table: d.name, direct: true}
	var columns, values, key, keyValues, on, set, staged []string
	for i, column := range p.schema.Columns {
		existing, _ := d.find(column.Name)
		if existing.Computed && p.schema.IsKey(i) {
			return nil, unfit("column %q of table %s is generated, and so cannot be the key", existing.Name, d.name).Hint("Make it an ordinary column.")
		} else if existing.Computed {
			continue
		}
		b, err := d.dialect.Bind(column, existing)
		if err != nil {
			return nil, err
		}
		b.Name, b.Type = Quote(column.Name), column.Type
		p.inputs, p.bindings, p.direct = append(p.inputs, i), append(p.bindings, b), p.direct && b.Direct
		value := "s." + b.Name + b.Cast
		columns, values, staged = append(columns, b.Name), append(values, value), append(staged, b.Name+" "+b.Staged)
		switch {
		case p.schema.IsKey(i):
			p.keyNames = append(p.keyNames, column.Name)
			key, keyValues, on = append(key, b.Name), append(keyValues, value), append(on, "t."+b.Name+" = "+value)
		case !existing.Fixed:
			set, p.updated = append(set, b.Name+" = "+value), append(p.updated, column.Name)
			p.differs = append(p.differs, fmt.Sprintf("t.%s%s is distinct from %s%[2]s", b.Name, b.Compare, value))
		}
	}
	for _, name := range stageColumns {
		p.bindings = append(p.bindings, Binding{Name: name, Type: schema.Type{Kind: schema.Long}})
		staged = append(staged, name+" bigint")
	}
	// Streams with the same columns can share a stage, since it is empty between transactions.
	p.stage = d.dialect.Stage(fmt.Sprintf("pawl_%016x", xxh3.HashString(commas(staged))))
	p.createStage = fmt.Sprintf("create temporary table if not exists %s (%s)", p.stage, commas(staged))
	p.key, p.keyValues = commas(key), commas(keyValues)
	p.upsert = Upsert{
		Table: p.table, On: strings.Join(on, " and "), Columns: commas(columns), Values: commas(values),
		Set: commas(set), Differs: anyOf(p.differs),
	}
	return p, nil
}

// anyOf joins conditions as a balanced tree, since SQLite limits an expression's depth to 1000.
func anyOf(conditions []string) string {
	if len(conditions) <= 100 {
		return strings.Join(conditions, " or ")
	}
	return "(" + anyOf(conditions[:len(conditions)/2]) + ") or (" + anyOf(conditions[len(conditions)/2:]) + ")"
}

// statements merge the staged rows that meet a condition. Deletes go first, which frees their other unique values.
func (p *plan) statements(condition string, deletes, upserts bool) (statements []string) {
	if deletes {
		statements = append(statements, fmt.Sprintf("delete from %s where (%s) in (select %s from %s as s where %s = %d%s)",
			p.table, p.key, p.keyValues, p.stage, opColumn, opDelete, condition))
	}
	if upserts {
		upsert := p.upsert
		upsert.Staged = fmt.Sprintf("(select * from %s where %s = %d%s)", p.stage, opColumn, opUpsert, condition)
		statements = slices.Concat(statements, p.dialect.Upsert(upsert))
	}
	return statements
}
