package connector

import (
	"context"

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

// Task is the streams that one process has to read together.
type Task struct {
	Name string
	// Identity names what positions refer to. Positions from another identity are lost.
	Identity string
	Streams  []Stream
}

// Stream is one table's worth of rows.
type Stream struct {
	Name  string
	Entry string // the item of `streams` that it comes from
	Rules *schema.Rules
}

// Request says what to read.
type Request struct {
	Task      Task
	Positions []offsets.Position // those committed, in no order
	// Follow asks Read to go on until its context ends, rather than return after what is there now.
	Follow bool
}

// Output takes what a source reads. It and its writers serve one goroutine at a time.
// After an error from any of their methods, other than a *Refused, Read must return it.
//
// A read is the units of one stream from the first Begin to Settle, and is one run in the
// ledger. A row that would change a key without raising its version is held until Settle,
// so that only the read's winner for each key is published. Positions wait with such rows.
type Output interface {
	// Begin opens a unit. Several may be open.
	Begin(Unit) (Writer, error)
	// Advance hands over every row written so far, with positions that cover them. They commit
	// together or not at all. It blocks while Kafka is behind. On a *Refused nothing was
	// handed over: refuse that unit, and do not move its position.
	Advance(...offsets.Position) error
	// Holding tells whether the stream's read holds rows, which other units could yet outrank.
	Holding(stream string) bool
	// Settle ends the stream's read, and any of its units that is open. The positions commit with or after its last row.
	Settle(stream string, positions ...offsets.Position) error
	// Expect tells the progress display that this much more input, in any unit of size, lies ahead.
	Expect(stream string, size int64)
	// Warn tells the user of something that is no error.
	Warn(stream, message string)
}

// Unit is a file, a window, a snapshot or a stretch of a log.
type Unit struct {
	Stream string
	Name   string
	// Rank orders units: among rows of one version, the higher rank wins, and then the later row.
	Rank    uint32
	Reading Reading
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
)

// Op is what happened to a row.
type Op uint8

const (
	// Upsert says that the row exists with these values.
	Upsert Op = iota
	// Delete says that the row with this key is gone.
	Delete
)

// Origin is where in its unit a row came from.
type Origin struct {
	Line int64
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
}

func (r *Refused) Error() string { return r.Reason + "\n  " + r.Next }
