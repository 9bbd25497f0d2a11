package connector

import "time"

import "github.com/pawl/pawl/schema"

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

// The columns that a Policy adds to the stream's.
const (
	DeletedAt    = "_deleted_at"    // when the key's last delete was published, unless a row has come since
	ValidFrom    = "_valid_from"    // the window includes this instant
	ValidTo      = "_valid_to"      // and not this one; NULL while the version is current
	SupersededBy = "_superseded_by" // the run of the record that closed the window
	ClosedOffset = "_closed_offset" // and its offset
	OpColumn     = "_op"            // c, u or d, as in the topic
	PublishedAt  = "_published_at"
	RunColumn    = "_run"
	// These three identify a record.
	PartitionColumn = "_partition"
	OffsetColumn    = "_offset"
	TopicIDColumn   = "_topic_id"
)

// Columns lists those that the policy adds, in their order.
func (p Policy) Columns() []schema.Column {
	optional := func(name string, kind schema.Kind) schema.Column {
		return schema.Column{Name: name, Type: schema.Type{Kind: kind, Nullable: true}}
	}
	required := func(name string, kind schema.Kind) schema.Column {
		return schema.Column{Name: name, Type: schema.Type{Kind: kind}}
	}
	record := []schema.Column{required(PartitionColumn, schema.Int), required(OffsetColumn, schema.Long), required(TopicIDColumn, schema.String)}
	switch {
	case p.Mode == History:
		return append([]schema.Column{
			required(ValidFrom, schema.Timestamp), optional(ValidTo, schema.Timestamp), optional(RunColumn, schema.String),
			optional(SupersededBy, schema.String), optional(ClosedOffset, schema.Long),
		}, record...)
	case p.Mode == Append:
		return append([]schema.Column{required(OpColumn, schema.String), optional(RunColumn, schema.String), required(PublishedAt, schema.Timestamp)}, record...)
	case p.Deletes == Soft:
		return []schema.Column{optional(DeletedAt, schema.Timestamp)}
	}
	return nil
}

// Solitary is a Sink to which one process has to deliver all of a stream's partitions.
type Solitary interface {
	Sink
	Solitary()
}

// Paced is a Sink for which a write of few rows costs nearly as much as one of many. It is not given records as
// they arrive: each Write has all that is waiting, up to the topic's committed end, and a rest follows it.
type Paced interface {
	Sink
	// Rest is how long to leave a table alone after a write that took so long.
	Rest(took time.Duration) time.Duration
}
