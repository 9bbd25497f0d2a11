package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// This file has what Parquet, Avro and Excel have in common.

// typed is the part of a Reader whose rows have no text of their own.
type typed struct {
	Target
	in     *Input
	fields []string
	absent []int // the inputs that the file has no field for
	line   int64
	raw    func() string
}

func newTyped(in *Input, target Target) typed {
	return typed{Target: target, in: in, raw: target.spell}
}

func (t *typed) Absent() []string         { return nil }
func (t *typed) Fields() []string         { return t.fields }
func (t *typed) Origin() connector.Origin { return connector.Origin{Line: t.line, Raw: t.raw} }

// bind refuses a file that lacks a declared column.
func (t *typed) bind(fields []string, has func(input int) bool) error {
	t.fields = fields
	for i, input := range t.Builder.Rules().Inputs {
		if has(i) {
			continue
		}
		if t.absent = append(t.absent, i); t.needs(i) {
			return &connector.Refused{
				Reason: fmt.Sprintf("has no column %q (it has %s)", input.Source(), listNames(fields)),
				Next:   fmt.Sprintf("If it was renamed, set `from` under the column %s to its exact name (%s).", input.Name, t.Where("columns", input.Name)),
			}
		}
	}
	return nil
}

func (t *typed) giveAbsent() {
	for _, input := range t.absent {
		t.give(input)
	}
}

// spell gives the declared columns of the row in the builder as JSON.
func (t Target) spell() string {
	saved := t.Builder.Save()
	if saved == nil {
		return ""
	}
	for name, text := range saved.Failed {
		saved.Sound[name] = string(text)
	}
	text, _ := json.Marshal(saved.Sound) // strings always marshal
	return string(text)
}

// indexed is the part of a Reader whose file has its index at the end, and so is read once it is final.
// Its mark is at the end from the first row on, and counts the rows that were read as lines.
type indexed struct {
	typed
	ended bool
}

func (r *indexed) Continue(in *Input) { r.in = in }
func (r *indexed) Closed() bool       { return false }
func (r *indexed) Finished() bool     { return r.ended }

// whole consumes the content, and gives it to be read in any order.
func (in *Input) whole() (*io.SectionReader, error) {
	if !in.final {
		return nil, ErrUnfinished
	}
	stored := in.Stored
	if start := make([]byte, magicSize); stored != nil {
		if _, err := stored.ReadAt(start, 0); err != nil || !bytes.Equal(start, in.Peek(magicSize)) { // it is compressed
			stored = nil
		}
	}
	if top := in.Peek(bufferSize); stored == nil && in.ended {
		stored = io.NewSectionReader(bytes.NewReader(bytes.Clone(top)), 0, int64(len(top)))
	}
	if stored != nil {
		in.Skip(math.MaxInt64)
		return stored, in.Err()
	}
	var err error
	if in.spool, err = os.CreateTemp("", "pawl-"); err == nil {
		err = os.Remove(in.spool.Name()) // it lasts while it is open
	}
	for ; err == nil && len(in.Peek(1)) > 0; in.at = len(in.buffer) {
		_, err = in.spool.Write(in.rest())
	}
	if err != nil {
		return nil, &Outage{fmt.Errorf("%w; TMPDIR needs room for a copy of the file", err)}
	}
	return io.NewSectionReader(in.spool, 0, in.offset()), in.Err()
}

// Outage is a failure that says nothing of the content, which is therefore tried again rather than refused.
// It does not unwrap, since a connection that ends early must not pass for content that does.
type Outage struct{ Cause error }

func (o *Outage) Error() string { return o.Cause.Error() }

// Outline is what content says of its columns. It is empty for CSV and JSON.
type Outline struct {
	Columns []schema.Input // of Parquet and Avro
	Sheets  []SheetTop     // those that a workbook shows
}

// ReadOutline uses up the input, unless that is text.
func ReadOutline(in *Input) (Outline, error) {
	if b, found := binaries[magicOf(in.Peek(magicSize+1))]; found {
		return b.outline(in)
	}
	return Outline{}, in.Err()
}
