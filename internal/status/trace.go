package status

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// Event is a record, decoded to be shown.
type Event struct {
	Stream    string          `json:"stream"`
	Partition int32           `json:"partition"`
	Offset    int64           `json:"offset"`
	Time      time.Time       `json:"time"`
	Op        string          `json:"op"`
	Run       string          `json:"run"`
	Key       json.RawMessage `json:"key"`
	Row       json.RawMessage `json:"row"` // null for a delete
	Error     string          `json:"error,omitempty"`

	Facts topic.Facts `json:"-"`
}

var opNames = map[topic.Change]string{topic.Created: "create", topic.Updated: "update", topic.Deleted: "delete"}

// Decode fills in all of an event but its stream and error. After an error, it has what could be read.
func Decode(decoder *topic.Decoder, record *kgo.Record) (Event, error) {
	facts := topic.FactsOf(record)
	e := Event{Partition: record.Partition, Offset: record.Offset, Time: record.Timestamp.UTC(), Op: opNames[facts.Change], Run: facts.Run, Facts: facts}
	var err error
	if e.Key, err = decoder.KeyObject(record); err != nil || record.Value == nil {
		return e, err
	}
	written, row, _, err := decoder.Value(record)
	if err == nil {
		e.Row = written.AppendObject(nil, row)
	}
	return e, err
}

// Version is one record of a key.
type Version struct {
	Event
	File       string `json:"file,omitempty"`
	Line       int64  `json:"line,omitempty"`
	Supersedes *int64 `json:"supersedes"` // the offset of the version before
	Live       bool   `json:"live"`
}

// KeyError says that what was typed is no key of any stream.
type KeyError struct{ error }

// Trace reads the versions of a key, as it was typed, in each selected stream that it fits or in only one.
// Of each stream it keeps the latest so many, or with 0 all.
func (v *View) Trace(ctx context.Context, only string, key []string, most int) (versions []Version, err error) {
	var mistake error
	fits := false
	for _, layout := range v.Published {
		if only != "" && layout.Stream != only {
			continue
		}
		framed, err := frameKey(layout, key)
		if mistake = cmp.Or(mistake, err); err != nil {
			continue
		}
		found, err := v.trace(ctx, layout, framed, most)
		if versions, fits = append(versions, found...), true; err != nil {
			return nil, err
		}
	}
	if !fits {
		return nil, mistake
	}
	return versions, nil
}

// frameKey makes the record key of a stream from what was typed.
func frameKey(layout *topic.Layout, values []string) ([]byte, error) {
	if layout.Foreign != nil {
		return nil, KeyError{fmt.Errorf("others write the topic of %s, so its records name no run, and a key can be in any partition\n  `pawl tail --all --stream %[1]s` prints them all", layout.Stream)}
	}
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	rows := decoder.Current
	if len(values) == 1 && len(rows.Key) > 1 {
		values = strings.Split(strings.ReplaceAll(values[0], ", ", ","), ",")
	}
	if len(values) != len(rows.Key) {
		return nil, KeyError{fmt.Errorf("the key of %s is (%s); give one value for each", layout.Stream, strings.Join(rows.Key, ", "))}
	}
	builder := rows.Plain().NewBuilder()
	for i, value := range values {
		column := rows.KeyColumns[i]
		if name, rest, named := strings.Cut(value, "="); named && slices.Contains(rows.Key, name) {
			column, value = rows.Index(name), rest
		}
		builder.Canonical(column, []byte(value))
	}
	row, invalid := builder.FinishKey()
	if invalid != nil {
		return nil, KeyError{fmt.Errorf("the key does not fit %s: %w", layout.Stream, invalid)}
	}
	return layout.NewEncoder(rows).AppendKey(nil, row), nil
}

func (v *View) trace(ctx context.Context, layout *topic.Layout, key []byte, most int) (versions []Version, err error) {
	ends, err := v.Cluster.StableEnds(ctx, layout.Topic)
	if err != nil {
		return nil, err
	}
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	partition := layout.Stamp("").Partition(key)
	err = v.Cluster.Scan(ctx, layout.Topic, []topic.Span{{Partition: partition, To: ends[partition]}}, func(record *kgo.Record) error {
		if !bytes.Equal(record.Key, key) {
			return nil
		}
		e, err := Decode(decoder, record)
		if e.Stream = layout.Stream; err != nil {
			e.Error = err.Error()
		}
		version := Version{Event: e, File: ledger.UnitName(v.State, layout, e.Facts.Rank), Line: e.Facts.Line, Live: record.Value != nil}
		if len(versions) > 0 {
			before := &versions[len(versions)-1]
			before.Live, version.Supersedes = false, new(before.Offset)
		}
		if versions = append(versions, version); most > 0 && len(versions) > most {
			versions = versions[1:]
		}
		return nil
	})
	return versions, err
}
