// Package connector holds the contracts between Pawl's engine and the systems it reads
// and writes. The engine owns validation, keys, order, news, transactions, retries,
// rejects and runs. A connector owns I/O, parsing, and what its position holds.
package connector

import "github.com/pawl/pawl/schema"

// Driver is one value of `type` in the pipeline file. Its functions check
// settings and connect to nothing. One that is nil marks a role that it lacks.
type Driver struct {
	Name      string
	NewSource func(Config, []Entry) (Source, error)
	NewSink   func(Config, []Entry) (Sink, error)
	// Propose, if not nil, serves `pawl init`.
	Propose Proposer
}

// Config is the `source` or the `destination` of a pipeline file.
type Config struct {
	Pipeline string // its name
	Folder   string // that relative paths start from
	Settings Settings
}

// Entry is one item of `streams`.
type Entry struct {
	Name string
	From string
	Spec schema.Spec
	Policy
	// Complete is what one file or fetch holds all of. The engine deletes the rest; the source marks its units Whole.
	Complete Scope
	// Settings holds the whole item, for the keys that only this source or destination knows.
	Settings Settings
}

// Settings is a mapping in the pipeline file.
type Settings interface {
	// Decode fills the fields of a struct by their `yaml` tags. A key that
	// nothing decodes is reported to the user as unknown.
	Decode(into any) error
	// Where gives the file and line of a path below the mapping, or of as much of it as exists.
	Where(path ...string) string
	// Blame turns an error into a mistake in the pipeline file at that path.
	// The path of a *schema.SettingError is added.
	Blame(err error, path ...string) error
}

// Scope is `complete`. If it is zero, no file or fetch proves that a row is gone.
type Scope struct {
	Table   bool     // each holds the whole table
	Columns []string // each holds all rows of the values that it has in these columns
}

// IsSet tells whether a read can prove that a row is gone.
func (s Scope) IsSet() bool { return s.Table || len(s.Columns) > 0 }
