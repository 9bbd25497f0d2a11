// Package sqlsink is a sink for any SQL database: the fence, the table's definition and
// the write modes, written once. A [Dialect] supplies fragments of SQL and bulk loading.
package sqlsink

import (
	"context"
	"iter"
	"strings"

	"github.com/pawl/pawl/schema"
)

// Dialect is one database.
type Dialect interface {
	// Begin starts a transaction. One that only reads creates nothing, not even the database.
	Begin(ctx context.Context, purpose Purpose) (Tx, error)
	// Table is the quoted, qualified name for a stream's `to`.
	Table(name string) (string, error)
	// Stage is the quoted name of a temporary table.
	Stage(name string) string
	// ColumnName is the name that the database really gives a column. Equal results are one column.
	ColumnName(name string) string
	// Declare is the type for a new column.
	Declare(schema.Column) string
	// Bind says how values reach an existing column, or why they cannot without loss.
	Bind(schema.Column, Column) (Binding, error)
	// Speller gives what Tx.Scan would of a value, had it been written to the column. It is nil if that cannot be told.
	Speller(Binding) Speller
	// Retype is the SQL that gives a column the type that Declare would, or "" if there is none or no need.
	Retype(table string, column schema.Column) string
	// Upsert gives the statements that insert the staged rows that are missing and update those that differ.
	Upsert(Upsert) []string
	// Update is the statement that sets columns in the rows of a table, t, from the staged rows, s, that meet a condition with them.
	// It looks up the table's row for each staged one, and not the other way round.
	Update(table, set, stage, where string) string
	// Latest joins, as t, the one row of a table that meets a condition and is last in an index, which has these columns.
	// The condition is given the row's alias.
	Latest(table string, index []string, condition func(alias string) string) string
	// Index is the statement that creates an "index" or a "unique index".
	Index(kind, table, columns string) string
	// Micros turns a timestamp into microseconds from 1970, or NULL if it is infinite, and Moment turns them back.
	Micros(timestamp string) string
	Moment(micros string) string
	// Greatest is the greater of two numbers that are not NULL.
	Greatest(a, b string) string
	// Uncompress is the statements after which a stage keeps large values as they are.
	Uncompress(stage string, columns []Binding) []string
	// StageID is the column that finds a row of a stage, until that row is changed.
	StageID() string
	// RowID lists the columns that tell apart the rows of any table.
	RowID() string
	// Refusal tells whether an error is the fault of a row's values, and if so how to put it.
	Refusal(error) (column, reason string, refused bool)
	// Writers is how many transactions are worth running side by side on one table.
	Writers() int
	Close() error
}

// Speller appends a value that is not NULL. If it comes out as a stored one does, the two must be equal; they need not if they are.
// It serves one goroutine.
type Speller func(dst, value []byte) []byte

// Purpose is what a transaction is for.
type Purpose uint8

// The purposes. Transactions that claim run one at a time.
const (
	Reading Purpose = iota
	Claiming
	Merging
)

// Tx is one transaction. Statements take their arguments as $1, $2 and so on.
// An error that no retry can mend is a *connector.Fatal.
type Tx interface {
	Exec(ctx context.Context, sql string, args ...string) (rows int64, err error)
	// Query returns a small result as text, with NULL as the empty string.
	Query(ctx context.Context, sql string, args ...string) ([][]string, error)
	// Present lists those of some tables that exist.
	Present(ctx context.Context, tables []string) ([]string, error)
	// Inspect describes a table, or returns nil if there is none.
	Inspect(ctx context.Context, table string) (*Existing, error)
	// Permits fails unless the user may write a table, or create it if there is none.
	Permits(ctx context.Context, table string) error
	// Create makes a table with these column definitions and this primary key.
	Create(ctx context.Context, table string, columns, key []string) error
	// Evict ends the transactions that hold a lock on some rows, if the database allows that.
	Evict(ctx context.Context, table, where string, args ...string) error
	// Load inserts rows in bulk. A row is valid until the next.
	Load(ctx context.Context, table string, columns []Binding, rows iter.Seq[schema.Fields]) error
	// Scan reads at most so many rows, in columns that have a Speller. NULL is nil, and a row is valid until the next.
	Scan(ctx context.Context, table string, columns []Binding, limit int64, each func(values [][]byte)) error
	// Empty removes all rows, about so many, from a temporary table.
	Empty(ctx context.Context, stage string, rows int64) error
	// End commits or rolls back.
	End(ctx context.Context, commit bool) error
}

// Existing is a table as the database has it.
type Existing struct {
	Columns []Column
	// Unique lists the columns of each unique index that covers all rows at all times.
	Unique [][]string
	// Entangled says that rows can stand in each other's way, through a second unique index or a foreign key to the table itself.
	Entangled bool
	// Reactive says that writing one key's row may change another's, as through a trigger, a cascade or a loose collation.
	Reactive bool
}

// Column is a column as the database has it.
type Column struct {
	Name     string
	Declared string // its type as a definition spells it
	Base     string // its type without domains and modifiers, in the dialect's own terms
	Modifier int    // such as a scale, in the dialect's own terms
	// Computed columns are never written, and Fixed ones never updated.
	Computed, Fixed bool
}

// Binding is the way of one column's values into the table.
type Binding struct {
	Name string // quoted
	Type schema.Type
	// AsText says that values are loaded as their canonical text.
	AsText bool
	Staged string // the type of its column in the stage
	// Direct says that what is loaded fits the table's column as it is.
	Direct bool
	// Cast follows a staged value to make it one of the table's, and Compare follows
	// both to make them compare exactly.
	Cast, Compare string
	// Vet, if not nil, finds the values that would fail a whole Load.
	Vet func(value []byte) error
}

// Upsert is the parts of a merge. The table goes by the alias t, and the staged rows by s.
type Upsert struct {
	Table, Staged   string
	On              string
	Columns, Values string
	// Set is empty if the table has no column to update.
	Set, Differs string
	// Missing says that the table has none of the rows.
	Missing bool
}

// Quote makes a name safe to use in SQL.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteAll(names []string) []string { return each(names, Quote) }

func commas(parts []string) string { return strings.Join(parts, ", ") }

// Grouped turns rows of an index and a column, in the order of the indexes, into each index's columns.
func Grouped(rows [][]string) (groups [][]string) {
	for i, row := range rows {
		if i == 0 || row[0] != rows[i-1][0] {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], row[1])
	}
	return groups
}
