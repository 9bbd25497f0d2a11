package ledger

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Stage is where a reject was set aside.
type Stage string

// The stages.
const (
	AtSource      Stage = "source"      // a row that was not published
	WholeUnit     Stage = "unit"        // a file, say, that was refused whole
	AtDestination Stage = "destination" // a record that was not applied
)

// maxRaw is how much of a row's text a reject keeps.
const maxRaw = 32 << 10

// Reject is a row that was set aside, with its reason.
type Reject struct {
	Stream string    `json:"stream"`
	Stage  Stage     `json:"stage"`
	File   string    `json:"file,omitempty"` // the unit's name
	Line   int64     `json:"line,omitempty"`
	Column string    `json:"column,omitempty"`
	Reason string    `json:"reason"`
	Raw    string    `json:"raw,omitempty"`
	Cut    bool      `json:"raw_cut,omitempty"`   // Raw is only the start
	Bytes  []byte    `json:"raw_bytes,omitempty"` // Raw exactly, if it is not UTF-8
	Run    string    `json:"run,omitempty"`
	Time   time.Time `json:"time"`

	// Row is what `redrive` validates again, if that could be kept.
	Row *schema.Saved `json:"row,omitempty"`
	// Key is the row's record key, if that much was sound, and Version and Rank are its order.
	Key     []byte `json:"key,omitempty"`
	Version *int64 `json:"version,omitempty"`
	Rank    uint32 `json:"rank,omitempty"`
	// Partition and Offset are those of a record that the destination refused.
	Partition int32 `json:"partition,omitempty"`
	Offset    int64 `json:"offset,omitempty"`
	// OfRecord says that the reject is of this record alone, and not of its key's latest.
	OfRecord bool `json:"of_record,omitempty"`
	// Belated says that the record had been delivered before, so that the destination may hold its row.
	Belated bool `json:"belated,omitempty"`
}

// SetRaw keeps the row's text, or its start.
func (r *Reject) SetRaw(raw string) {
	if !utf8.ValidString(raw) {
		r.Bytes = []byte(raw[:min(len(raw), maxRaw)])
	}
	r.Raw, r.Cut = strings.ToValidUTF8(raw[:min(len(raw), maxRaw)], "\ufffd"), len(raw) > maxRaw
}

// SetRow keeps the row for `redrive`, unless that would make the reject too large to store.
func (r *Reject) SetRow(row *schema.Saved) {
	const maxRow = 512 << 10
	if row != nil && len(offsets.Seal(row)) <= maxRow {
		r.Row = row
	}
}

// UnitName finds the name of the unit that a stream's rows of some rank came from, or returns "".
func UnitName(state *store.Store, layout *topic.Layout, rank uint32) string {
	unit, _, _ := store.Get[offsets.Position](state, offsets.Position{Stream: layout.Stream, Key: offsets.UnitKey(rank)}.StoredAs(layout.Task))
	return unit.Label
}

// ID is the reject's key in the rejects topic. The same fault, met again, has the same one.
func (r *Reject) ID() string {
	switch {
	case r.Stage == AtSource && r.Line == 0 && r.Key == nil:
		return fmt.Sprintf("%s/%s/%x", r.Stream, r.Stage, xxh3.HashString128(r.Reason+r.Raw).Bytes())
	case r.Stage == WholeUnit || r.Stage == AtSource && r.Line > 0:
		return fmt.Sprintf("%s/%s/%d/%d", r.Stream, r.Stage, r.Rank, r.Line)
	case r.Key == nil || r.OfRecord:
		return fmt.Sprintf("%s/%s/%d@%d", r.Stream, r.Stage, r.Partition, r.Offset)
	}
	return fmt.Sprintf("%s/%s/%x", r.Stream, r.Stage, xxh3.Hash128(r.Key).Bytes())
}

// Record stores the reject.
func (r Reject) Record(names topic.Names) topic.Record {
	r.Time = now()
	return topic.Record{Topic: names.RejectsTopic(), Key: r.ID(), Value: offsets.Seal(r)}
}

// Clear is the record that removes a reject.
func Clear(names topic.Names, id string) topic.Record {
	return topic.Record{Topic: names.RejectsTopic(), Key: id}
}

// String says where and why: orders.csv:7: amount: "x" is not a number.
func (r Reject) String() string {
	place := cmp.Or(r.File, fmt.Sprintf("partition %d, offset %d", r.Partition, r.Offset))
	switch {
	case r.Stage == WholeUnit:
		return place + " " + r.Reason
	case r.Line > 0 && r.File != "":
		place += fmt.Sprintf(":%d", r.Line)
	}
	if r.Column != "" {
		place += ": " + r.Column
	}
	return place + ": " + r.Reason
}

// OpenRejects reads the rejects that are not cleared and whose id starts with the prefix,
// such as "orders/". It keeps what keep makes of each, so that raw text need not stay in memory.
func OpenRejects[T any](ctx context.Context, log store.Log, prefix string, keep func(Reject) T) (map[string]T, error) {
	open := map[string]T{}
	_, err := log.ReadFrom(ctx, 0, func(id string, sealed []byte) error {
		if sealed == nil || !strings.HasPrefix(id, prefix) {
			delete(open, id)
			return nil
		}
		reject, err := offsets.Unseal[Reject](sealed)
		if err != nil {
			return fmt.Errorf("the stored reject %s cannot be used: %w", id, err)
		}
		open[id] = keep(reject)
		return nil
	})
	return open, err
}

// Tolerance is `max_rejects`: a batch is refused when its rejects pass both figures.
type Tolerance struct {
	Percent float64 `yaml:"percent"`
	Rows    int64   `yaml:"rows"`
}

// DefaultTolerance applies where the pipeline file is silent.
var DefaultTolerance = Tolerance{Percent: 5, Rows: 100}

// Of is how many of so many rows may be rejected.
func (t Tolerance) Of(rows int64) int64 { return max(t.Rows, int64(float64(rows)*t.Percent/100)) }
