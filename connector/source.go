package connector

import (
	"context"
	"errors"

	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// Source reads a system. It never sees Kafka.
type Source interface {
	// Describe finds the streams, their columns and keys, and which of them share a task. It changes nothing.
	Describe(context.Context) ([]Task, error)
	// Read is called after the task's earlier writer is fenced, and again, from the
	// committed positions, after any error. Different tasks are read at the same time.
	Read(context.Context, Request, Output) error
}

// Keeper is a Source that keeps something in its system, such as a replication slot.
type Keeper interface {
	// Retention is how much of what the system can keep for Pawl is used up, from 0, and what that is.
	Retention(context.Context) (used float64, what string, err error)
	// Destroy lists what Pawl has made there, and removes it unless dry. It leaves what it was given.
	Destroy(ctx context.Context, dry bool) (removes, leaves []string, err error)
}

// Enumerator is a Source that can read a stream for each of many ids, and so honours Range.IDs.
type Enumerator interface {
	// Enumerates tells whether it reads an item of `streams` in that way.
	Enumerates(entry string) bool
}

// Task is the streams that one process has to read together.
type Task struct {
	Name string
	// Identity names what positions refer to. Positions from another identity are lost.
	Identity string
	Streams  []Stream
	// Log says that the task follows a log, so that going back to an earlier shared position would repeat changes.
	Log bool
}

// Label names the task for people.
func (t Task) Label() string {
	if len(t.Streams) == 1 {
		return t.Streams[0].Name
	}
	return "source"
}

// Stream is one table's worth of rows.
type Stream struct {
	Name  string
	Entry string // the item of `streams` that it comes from
	// Table, if the entry stands for many streams, is this one's name in the destination.
	Table string
	Rules *schema.Rules
	// Cursor is the column whose highest value is the stream's watermark, if it has one.
	Cursor string
	// Catalog says that the columns are the system's own, and so can change without the user's knowledge.
	Catalog bool
	// Err, a *Fatal, says why the stream cannot be read. It then has no Rules.
	Err error
}

// ErrRedescribe from Read says that Describe would now give another answer.
var ErrRedescribe = errors.New("the source's streams have changed")

// Request says what to read.
type Request struct {
	// Task lacks the streams that have stopped. A log passes over their changes, and is called even if none is left.
	Task      Task
	Positions []offsets.Position // those committed, in no order
	// Follow asks Read to go on until its context ends, rather than return after what is there now.
	Follow bool
	// Trial forbids any change to the system.
	Trial bool
	// Resumed names the streams that a fatal error had stopped. A log does not give them the changes that they had left.
	Resumed []string
	// Reread names streams to read whole again, in units marked Reread, once they have caught up.
	Reread []string
	// Fresh allows a position that cannot be honoured to be given up. All streams that were ever read are then in Reread.
	Fresh bool
	// Lower gives streams a watermark, as canonical text, to go back to. Empty text is the start.
	Lower map[string]string
	// Delivered finds the highest cursor among the valid rows that the destination has, or "".
	Delivered func(ctx context.Context, stream string, only Match) (string, error)
	// Range narrows what Reread asks for. A source may read more: the engine leaves out rows of other days.
	Range Range
	// Keys lists, as canonical text, the keys that another stream's topic holds now. That stream has a key of one column.
	// Unless Follow is set, it first waits for that stream's own read, if this process does it.
	Keys func(ctx context.Context, stream string) ([]string, error)
}

// Range is what a backfill covers. What is zero is no limit.
type Range struct {
	Days Days
	IDs  []string // of a stream that is read for each of many ids
}

// Days is a span of days, written as 2026-01-15, with both ends included.
type Days struct {
	First string `json:"first"`
	Last  string `json:"last"`
}

// Output takes what a source reads. It and its writers serve one goroutine at a time, though any may call Expect and Warn.
// After an error from any of their methods, other than a *Refused, Read must return it.
//
// A read is the units of one stream from the first Begin to Settle, and is one run in the
// ledger. A row of a file that would change a key without raising its version is held until
// Settle, so that only the read's winner for each key is published. Positions wait with such rows.
type Output interface {
	// Begin opens a unit. Several may be open.
	Begin(Unit) (Writer, error)
	// Advance hands over every row written so far, with positions that cover them. They commit
	// together or not at all. It blocks while Kafka is behind. On a *Refused nothing was
	// handed over: refuse that unit, and do not move its position.
	Advance(...offsets.Position) error
	// AfterCommit has a function called, from another goroutine, once Kafka holds all that was handed over.
	AfterCommit(func()) error
	// Flush waits until Kafka holds all that was handed over.
	Flush() error
	// Holding tells whether the stream's read holds rows, which other units could yet outrank.
	Holding(stream string) bool
	// Settle ends the stream's read, and any of its units that is open. The positions commit with or after its last row.
	Settle(stream string, positions ...offsets.Position) error
	// Expect tells the progress display that this much more input, in any unit of size, lies ahead.
	Expect(stream string, size int64)
	// Warn tells the user of something that is no error.
	Warn(stream, message string)
	// Shows tells of the columns that the source has for a stream, by its own names, so that a new one is noticed.
	Shows(stream string, columns []string) error
	// Raise opens an incident that does not stop the stream, or brings it up to date. A stream has one of each code.
	Raise(stream string, cause *Fatal) error
	// Resolve ends that incident, if it is open.
	Resolve(stream string, code Code) error
}

// Unit is a file, a window, a snapshot or a stretch of a log.
type Unit struct {
	Stream string
	Name   string
	// Rank orders units: among rows of one version, the higher rank wins, and then the later row.
	Rank    uint32
	Reading Reading
	// Whole says that the read has every row of the table, so that when the unit ends Complete,
	// a key that did not come up, and that no higher rank has given, is deleted. Where Entry.Complete
	// lists columns, that holds among the rows that have the values which came up in them.
	Whole bool
	// Days, if set, are those that the source asked for. A Whole unit of a stream that is complete
	// by its `date` covers them all, with or without rows, among the rows that Only picks.
	Days Days
	Only Match
	// Certain says that the source knows of many deletes, so that they need no confirmation.
	Certain bool
	// Reread marks the units that Request.Reread asked for.
	Reread bool
	// Gap, if not empty, says why changes before this unit are unknown. The ledger records it.
	Gap string
}

// Reading says how a unit relates to what was read before.
type Reading uint8

const (
	// First reads a unit from its start for the first time.
	First Reading = iota
	// Onward goes on from a position inside the unit.
	Onward
	// Again reads the whole of a unit that has changed. What it held before no longer counts.
	Again
	// Witness reads the whole of a unit that has not changed, because its rows may outrank or stand in for others.
	Witness
	// Window reads rows as they are now, like Again, from a source that bounds its own buffers and may ask for the same rows often.
	Window
	// Fetch reads rows as they are now, each key at most once. None is held, and none replaces one of a higher rank.
	Fetch
	// Snapshot is a Fetch that a log runs beside. Into an empty topic it is news by construction.
	Snapshot
	// Log reads changes, in order. Each is news by construction.
	Log
)

// Op is what happened to a row.
type Op uint8

const (
	// Upsert says that the row exists with these values.
	Upsert Op = iota
	// Insert is Upsert from a log that knows the key to be new.
	Insert
	// Delete says that the row with this key is gone.
	Delete
)

// Origin is where in its unit a row came from.
type Origin struct {
	Line int64 // 0 if the unit has no lines
	// Raw is called, during Put, only for a reject. It must leave out what the rules do not let through.
	Raw func() string
}

// Writer takes the rows of one unit.
type Writer interface {
	// Row is the builder for each row in turn.
	Row() *schema.Builder
	// Put finishes the row and resets the builder. An invalid row becomes a reject.
	Put(Op, Origin) (valid bool)
	// Full tells that it is time to call Advance.
	Full() bool
	// Consumed moves the progress display on by this much of what was expected.
	Consumed(size int64)
	// Keys is a sum over the keys of the rows that were put. It tells whether a unit's keys have changed.
	Keys() uint64
	// Last finds the row that the stream last had for a key, and the rank that it came with. It finds
	// none if the key's latest row was rejected. The row is valid until the next call.
	Last(key schema.Fields) (row schema.Fields, rank uint32, err error)
	// Clear deletes every key of the stream. Call Advance first.
	Clear() error
	// End closes the unit, after Advance has handed over its rows.
	End(Outcome)
	// Refuse closes the unit, drops its rows that were not handed over, and records why.
	Refuse(*Refused)
}

// Outcome is how the reading of a unit ended.
type Outcome uint8

const (
	// Partial means that the unit has more to come.
	Partial Outcome = iota
	// Complete means that it was read to its end.
	Complete
	// Repeat means that it was not read, because it is a copy of one that was.
	Repeat
)

// Refused says why a unit cannot be taken.
type Refused struct {
	Reason string // continues a sentence that starts with the unit's name
	Next   string // what the user should do
	Stream string // set by Advance
}

func (r *Refused) Error() string { return r.Reason + "\n  " + r.Next }
