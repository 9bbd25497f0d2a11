package connector

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// Sink writes a system. It never sees Kafka. Its methods may be called at the same time,
// but not for the same partition.
type Sink interface {
	// Check tells whether the table, if it exists, can take the rows, and how many
	// calls of Apply on it are worth running side by side. It changes nothing.
	Check(context.Context, Table) (writers int, err error)
	// Claim creates the table or adds columns, ends the work of the partitions'
	// earlier owner, raises their fences, and then reads their checkpoints.
	Claim(context.Context, Table, []int32) ([]offsets.Checkpoint, error)
	// Apply checks the fences, stages the batches, merges the last row of each key, moves the
	// checkpoints, and commits once. After any error the outcome is unknown: Claim again.
	Apply(context.Context, Write, iter.Seq2[Batch, error]) (Counts, error)
	// Newest reads rows as text, the highest first. It changes nothing, and finds none if there is no table.
	Newest(context.Context, Top) ([][]*string, error)
	Close() error
}

// Peeker is a Sink that can tell, at a cost that hardly grows with their number, how far tables have been delivered.
type Peeker interface {
	// Peek reads each table's checkpoints, in any order, without raising a fence. They are nil for a table that does
	// not exist, has none in this build's format, or was written under another Policy or Scope. It changes nothing.
	Peek(context.Context, []Table) ([][]offsets.Checkpoint, error)
}

// Top asks for some columns of the rows in which the first of them is highest.
type Top struct {
	Table, Entry string // as in Table
	Columns      []string
	Limit        string // if not empty, rows above it are left out
	Only         Match
}

// Match picks the rows that have a value, as canonical text, in a column. With no column it picks all.
type Match struct{ Column, Value string }

// Table is the destination of one topic.
type Table struct {
	Name  string
	Entry string // the item of `streams` that it comes from
	Policy
	// Scope lists the columns of `complete`. An overwrite then replaces only the rows that have the values which the topic has in them.
	Scope []string
	// Guarded says that records can come out of order, and a key's from several partitions. A record is then
	// passed over if its key has had a higher Row.Version, even if it was deleted since. Append holds it all the same.
	Guarded bool

	Schema         *schema.Schema
	Earlier        []schema.Shape // that the topic had before
	Topic, TopicID string
	Partitions     int32
}

// Collapses tells whether each key's last record is all that the table needs.
func (t Table) Collapses() bool {
	return !t.Mode.KeepsChanges() && t.Deletes != Soft && t.Deletes != Ignore && !t.Guarded
}

// Write is one transaction.
type Write struct {
	Table Table
	// From are the checkpoints as Claim or the last Apply left them. If they are no longer so, Apply fails with ErrFenced.
	From []offsets.Checkpoint
	// To are the same checkpoints afterwards. None moves back unless Restart says that From was lost.
	To      []offsets.Checkpoint
	Restart bool
	// Replay says that there may be several batches, and asks for Counts.Restored and Counts.Differences.
	// Once it has a record of a key, it has all that follow it, at least up to the checkpoint.
	Replay bool
	// Again hints at how many of a replay's records the table has had before.
	Again int64
	// Whole says that the replay has every key of the topic, and asks for Counts.Extra. Exact also treats
	// those keys as deleted, in the way of the table's Policy, and has a Guarded merge forget the versions that it had.
	Whole, Exact bool
	// At is when Exact takes them to have been deleted, in microseconds from 1970, or 0 for now.
	At int64
	// Dry has a replay only compare. It writes nothing, and counts what it would have.
	Dry bool
	// Tolerance is how many of so many rows may be refused before the write is given up.
	Tolerance func(rows int64) int64
	// BeforeCommit is told of the rows that were refused, even if there are none.
	// If it fails, nothing is committed. It must fail if there are more than the tolerance.
	BeforeCommit func(refused []Refusal, rows int64) error
}

// DeletedAt is At, or else the present.
func (w *Write) DeletedAt() int64 { return cmp.Or(w.At, time.Now().UnixMicro()) }

// Batch holds one row for each key if the Table collapses. Otherwise it holds every record, each
// key's together, and a partition's in the order of their offsets. It is valid until the next is asked for.
type Batch []Row

// Repeats tells whether there is a row at i that has the key of the one before it.
func (b Batch) Repeats(i int) bool { return i > 0 && i < len(b) && bytes.Equal(b[i].Key, b[i-1].Key) }

// Row is one change.
type Row struct {
	Key  []byte // canonical
	Body []byte // nil for a delete
	// Schema opens Body. It has the table's columns, though more of them may allow NULL.
	Schema    *schema.Schema
	Partition int32
	// New hints that the key was new to the topic, so that the table is unlikely to hold it.
	New    bool
	Offset int64
	// Time, in microseconds from 1970, and Run say when and by what it was published. They are not set if the Table collapses.
	Time int64
	Run  []byte
	// Version is set for a Guarded table, as schema.Schema.VersionOf gives it. A delete that tells none has schema.NoVersion.
	Version int64
	// Unsent lists the columns that the record did not carry. They are NULL in Body, and keep the
	// values that the key had before. If it had none, the row is refused.
	Unsent []int
}

// Op is the row's value for OpColumn.
func (r *Row) Op() byte {
	switch {
	case r.Body == nil:
		return 'd'
	case r.New:
		return 'c'
	}
	return 'u'
}

// Open splits the row. A delete has only its key's columns.
func (r *Row) Open(into schema.Fields) error {
	if r.Body == nil {
		return r.Schema.SplitKey(r.Key, into)
	}
	return r.Schema.Split(r.Body, into)
}

// Refusal is a row that the destination would not take.
type Refusal struct {
	Partition int32
	Offset    int64
	Column    string // if known
	Reason    string
}

// Counts says what an Apply did.
type Counts struct {
	Written   int64 // rows inserted, updated or deleted
	Restored  int64 // of those, in a replay, the ones that were missing
	Unchanged int64 // rows that already matched
	Extra     int64 // rows whose key the topic has never held
	// Differences lists up to MaxDifferences of each of those.
	Differences []Difference
}

// MaxDifferences bounds a list of differences.
const MaxDifferences = 200

// Difference is a row that is not the same on two sides.
type Difference struct {
	Key     string   `json:"key"` // id=7, day=2026-01-15
	Kind    string   `json:"kind"`
	Columns []string `json:"columns,omitempty"`
}

// How a row differs on the side that is further downstream.
const (
	Missing   = "missing"
	Different = "different"
	Deleted   = "deleted upstream"
	Extra     = "only downstream"
)
