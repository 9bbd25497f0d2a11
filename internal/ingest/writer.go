package ingest

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// chunk is the validated rows of one unit that are not yet handed over.
type chunk struct {
	data []byte // of each row in turn: key, then value
	rows []row
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// row is a framed row with what is needed to compare it.
type row struct {
	key                index.Key
	entry              index.Entry
	line               int64
	keySize, valueSize int32
	day                int32  // or noDay
	unit               uint32 // in the stage
	scope              uint64 // under `complete`
	rejected           bool   // only its key is staged
	inserted           bool   // a log says that its key is new
	outside            bool   // of the days that a backfill covers
	compared           bool   // it is held with the entry that the index has for its key
}

// writer is a connector.Writer. Nothing that it holds has touched the index, so its unit can still be refused.
type writer struct {
	*chunk
	stream  *stream
	unit    connector.Unit
	builder *schema.Builder
	encoder *topic.Encoder

	dry, force bool // in a re-read that only compares, or that takes the source as truth

	rejects                    []placedReject
	rejectBytes                int
	doubt                      *ledger.Reject // one that puts the whole unit in doubt
	firstDay, lastDay          int64
	occurrences                *index.Table // under `key: content`, how often each content has come up
	keys                       uint64
	valid                      int64
	keyless                    bool // some reject had no key
	toldRejects, toldConflicts int

	pending map[index.Key]pendingRow  // for Last
	mapped  struct{ rows, bytes int } // into pending

	arrival arrival
	staged  *stagedUnit // or nil
	number  uint32      // in the stage

	ended   bool
	outcome connector.Outcome
	refusal *connector.Refused
}

type placedReject struct {
	ledger.Reject
	after int // so many of the chunk's rows
}

func newWriter(s *stream, unit connector.Unit) *writer {
	w := &writer{
		stream: s, unit: unit, builder: s.Rules.NewBuilder(), encoder: s.layout.NewEncoder(s.Rules.Schema),
		firstDay: math.MaxInt64, lastDay: math.MinInt64, arrival: newArrival(unit),
	}
	if w.chunk, _ = chunks.Get().(*chunk); s.Rules.ByContent {
		w.occurrences = index.NewScratch(s.folder)
	}
	w.dry, w.force = unit.Reread && s.out.Request.Dry, unit.Reread && s.out.Request.Force
	// Beside a log, whose order decides, a version does not. And a comparison lists a table's row even if it is older.
	w.force = w.force || unit.Reading == connector.Snapshot || w.dry && unit.Reading == connector.Fetch
	if unit.Whole && s.Complete.IsSet() && unit.Reading < connector.Fetch {
		s.stageUnit(w)
	}
	return w
}

func (w *writer) Row() *schema.Builder { return w.builder }

func (w *writer) Put(op connector.Op, at connector.Origin) bool {
	defer w.builder.Reset()
	finish := w.builder.Finish
	if op == connector.Delete {
		finish = w.builder.FinishKey
	}
	fields, invalid := finish()
	if invalid != nil {
		w.reject(fields, invalid, at)
		return false
	}
	s, start := w.stream.Rules.Schema, len(w.data)
	if w.occurrences != nil {
		w.giveKey(fields)
	}
	const usualRow = 512
	w.data = w.encoder.AppendKey(topic.Roomy(w.data, usualRow), fields)
	r := row{key: index.KeyOf(w.data[start:]), line: at.Line, keySize: int32(len(w.data) - start)}
	r.entry = index.Entry{Content: index.Gone, Version: s.VersionOf(fields), Rank: w.unit.Rank}
	if r.inserted = op == connector.Insert; op != connector.Delete {
		r.entry.Content, w.data = s.Content(fields), w.encoder.AppendValue(w.data, fields)
	}
	if size := len(w.data) - start; size > w.stream.maxRow {
		w.data = w.data[:start]
		w.reject(fields, w.tooLarge(fields, size), at)
		return false
	}
	r.valueSize = int32(len(w.data)-start) - r.keySize
	r.day = dayOf(s, fields)
	if r.outside = w.isOutside(r.day); r.day != noDay && !r.outside {
		w.firstDay, w.lastDay = min(w.firstDay, int64(r.day)), max(w.lastDay, int64(r.day))
	}
	if w.staged != nil {
		if r.scope = w.stream.stage.scopeOf(fields); w.valid == 0 {
			w.staged.asked = w.stream.askedScopes(w.unit, fields)
		}
	}
	w.rows = append(topic.Roomy(w.rows, 1), r)
	w.keys += r.key.High
	w.valid++
	return true
}

func (w *writer) isOutside(day int32) bool {
	return w.unit.Reread && w.stream.out.Request.FirstDay != "" && (int64(day) < w.stream.firstDay || int64(day) > w.stream.lastDay)
}

// giveKey gives a row its content key, which counts the equal rows before it.
func (w *writer) giveKey(fields schema.Fields) {
	identity := w.stream.Rules.Schema.Identity(fields)
	seen, _ := w.occurrences.Get(index.KeyFrom(identity))
	seen.Content++
	w.occurrences.Put(index.KeyFrom(identity), seen)
	w.builder.SetContentKey(identity, seen.Content)
}

func (w *writer) tooLarge(fields schema.Fields, size int) *schema.Invalid {
	largest := 0
	for i, value := range fields {
		if len(value) > len(fields[largest]) {
			largest = i
		}
	}
	return &schema.Invalid{
		Column: w.stream.Rules.Schema.Columns[largest].Name,
		Reason: fmt.Sprintf("the row takes %d bytes and topic %s takes at most %d; raise its max.message.bytes", size, w.stream.Topic, w.stream.maxRow),
	}
}

func (w *writer) reject(fields schema.Fields, invalid *schema.Invalid, at connector.Origin) {
	reject := w.describe(fields, invalid, at)
	w.rejects, w.rejectBytes = append(w.rejects, placedReject{reject, len(w.rows)}), w.rejectBytes+3*len(reject.Raw)
	if invalid.Spreads && w.doubt == nil {
		w.doubt = &reject
	}
}

// describe makes a reject of the row in the builder.
func (w *writer) describe(fields schema.Fields, invalid *schema.Invalid, at connector.Origin) ledger.Reject {
	s := w.stream.Rules.Schema
	reject := ledger.Reject{
		Stream: w.stream.Name, Stage: ledger.AtSource, File: w.unit.Name, Line: at.Line, Rank: w.unit.Rank,
		Column: invalid.Column, Reason: invalid.Reason, Run: w.stream.run.ID,
	}
	if at.Raw != nil {
		reject.SetRaw(at.Raw())
	}
	reject.SetRow(w.builder.Save())
	const longestKey = 4 << 10
	if !slices.ContainsFunc(s.KeyColumns, func(i int) bool { return fields[i] == nil }) {
		if key := w.encoder.AppendKey(nil, fields); len(key) <= longestKey {
			reject.Key = key
		}
	}
	if version := s.VersionOf(fields); version != schema.NoVersion {
		reject.Version = &version
	}
	return reject
}

func (w *writer) Full() bool {
	return len(w.rows)+len(w.rejects) >= batchRecords || len(w.data)+w.rejectBytes >= batchBytes || w.doubt != nil
}

func (w *writer) Consumed(size int64) {
	w.stream.out.env.Tally.Update(w.stream.Name, func(t *ledger.Totals) { t.Reading.Done += size })
}

func (w *writer) Keys() uint64 { return w.keys }

func (w *writer) End(outcome connector.Outcome) { w.ended, w.outcome = true, outcome }

func (w *writer) Refuse(why *connector.Refused) {
	w.drop()
	w.ended, w.refusal = true, why
}

// vet refuses the unit if its rejects show that it is being read wrongly.
func (w *writer) vet() *connector.Refused {
	if len(w.rejects) == 0 || w.unit.Reading == connector.Witness || w.dry {
		return nil
	}
	const next = "Mend it or the stream's columns, and it is read again."
	rejected, first := int64(len(w.rejects)), w.rejects[0]
	switch total := rejected + int64(len(w.rows)); {
	case w.doubt != nil:
		return &connector.Refused{Reason: "has values that can be read in two ways: " + w.doubt.String(), Next: next}
	case w.valid == 0 && (w.unit.Reading == connector.First || w.unit.Reading == connector.Again):
		return &connector.Refused{Reason: "has no valid row: " + first.String(), Next: next}
	case rejected > w.stream.Tolerance.Of(total):
		return &connector.Refused{
			Reason: fmt.Sprintf("has %d invalid rows among %d, which is past max_rejects; the first is %s", rejected, total, first.String()),
			Next:   next + " To take the valid rows as they are, raise `max_rejects`.",
		}
	}
	return nil
}

func (w *writer) drop() {
	if w.unit.Reading == connector.Log && cap(w.data) > 64<<10 && len(w.stream.out.writers) > 4 { // a log has a writer for each of its tables
		w.chunk = new(chunk)
	}
	w.pending, w.mapped.rows, w.mapped.bytes = nil, 0, 0
	w.data, w.rows, w.rejects, w.rejectBytes, w.doubt = w.data[:0], w.rows[:0], nil, 0, nil
	w.firstDay, w.lastDay = math.MaxInt64, math.MinInt64
}

// retire releases a writer that has ended, and tells whether it had.
func (w *writer) retire() bool {
	if w.ended {
		chunks.Put(w.chunk)
		if w.chunk = nil; w.occurrences != nil {
			w.occurrences.Close()
		}
	}
	return w.ended
}
