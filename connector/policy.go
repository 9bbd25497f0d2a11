package connector

// Policy is how a stream's changes are written to its table.
type Policy struct {
	Mode    Mode    `yaml:"mode" choices:"merge history append overwrite"`
	Deletes Deletes `yaml:"deletes" choices:"hard soft ignore"`
}

// Mode says what a table holds.
type Mode string

// The modes.
const (
	Merge     Mode = "merge"     // the current row of each key
	History   Mode = "history"   // every version, with the time in which it was valid
	Append    Mode = "append"    // one row for each change
	Overwrite Mode = "overwrite" // exactly the last complete read
)

// KeepsChanges tells whether every record counts, and not only each key's last.
func (m Mode) KeepsChanges() bool { return m == History || m == Append }

// Deletes says what a merge does with a tombstone.
type Deletes string

// The ways to treat a delete.
const (
	Hard   Deletes = "hard"   // the row is removed
	Soft   Deletes = "soft"   // the row stays, and is marked
	Ignore Deletes = "ignore" // the row stays as it is
)

// Solitary is a Sink to which one process has to deliver all of a stream's partitions.
type Solitary interface {
	Sink
	Solitary()
}
