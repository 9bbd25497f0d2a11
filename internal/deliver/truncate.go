package deliver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// A truncate lies in one partition and concerns them all. Its place is stored, after which the records before it no
// longer count; and it is applied by an exact replay of those after it, in the transaction that moves the checkpoint past it.
// A merge leaps to the last truncate. A table that keeps deleted rows steps past each, having first taken the records before it.

// truncateError gives up a write that has met a truncate which it cannot honour.
type truncateError struct {
	place   topic.Place
	pending bool // the table has yet to see it
	steps   bool
}

func (*truncateError) Error() string { return "the source's table was truncated" }

// keepsRows tells whether the table is one that a truncate leaves alone.
func (l *lane) keepsRows() bool { return l.Mode == connector.Append || l.Deletes == connector.Ignore }

// keepsPast tells whether the table wants the records from before a truncate.
func (l *lane) keepsPast() bool {
	return l.layout.Foreign != nil && (l.Mode == connector.History || l.Deletes == connector.Soft)
}

func (l *lane) unplaced() bool {
	return slices.ContainsFunc(l.checkpoints, func(c offsets.Checkpoint) bool { return c.Next == offsets.Unknown })
}

// steps tells whether the write steps past truncates, for which it has to be known which records the table has had.
func (t *transaction) steps() bool {
	return t.keepsPast() && !t.restart && !t.dry && (t.rebuilding || !t.unplaced())
}

// isRebuilding tells whether such a table has neither checkpoints nor rows.
func (l *lane) isRebuilding(ctx context.Context) (bool, error) {
	if !l.keepsPast() || !l.unplaced() {
		return false, nil
	}
	rows, err := l.Sink.Newest(ctx, connector.Top{Table: l.Table, Entry: l.Entry, Columns: l.table.Schema.Key[:1]})
	return len(rows) == 0, err
}

// isPast tells whether a record has been delivered.
func (l *lane) isPast(place topic.Place) bool {
	checkpoint := l.checkpoints[slices.Index(l.Partitions, place.Partition)]
	return checkpoint.TopicID == l.layout.TopicID && place.Offset < checkpoint.Next
}

// voids tells whether a truncate has made a record count for nothing.
func (t *transaction) voids(place topic.Place) bool {
	last := t.layout.Foreign.Truncated
	return place.Before(last) && !t.keepsRows() && (t.step && t.exact || t.isPast(*last) || !t.steps())
}

func (t *transaction) meetTruncate(place topic.Place) error {
	last, pending := t.layout.Foreign.Truncated, !t.isPast(place)
	switch {
	case t.keepsRows() && pending:
		t.Tally.Note(t.Name, "the source's table was truncated, and under this stream's mode the rows stay")
	case t.keepsRows() || t.step && t.exact:
	case pending && t.steps():
		return &truncateError{place: place, steps: true}
	case pending && !t.exact && !t.dry:
		return &truncateError{place: place, pending: true}
	case last == nil || last.Before(&place):
		return &truncateError{place: place}
	}
	return nil
}

// noteTruncate turns a truncateError into errAgain, having prepared the next attempt.
func (l *lane) noteTruncate(ctx context.Context, cause error) (err error) {
	met, ok := errors.AsType[*truncateError](cause)
	switch {
	case !ok:
		return cause
	case met.steps:
		err = l.noteTruncate(ctx, l.stepPast(ctx, met.place))
	default:
		err = l.storeTruncate(ctx, met.place)
		l.truncating = l.truncating || met.pending && err == nil
	}
	return cmp.Or(err, errAgain)
}

func (l *lane) storeTruncate(ctx context.Context, place topic.Place) error {
	layout := *l.layout
	layout.Foreign = new(*layout.Foreign)
	layout.Foreign.Truncated = &place
	err := l.storeLayout(ctx, &layout)
	if err == nil {
		l.layout = &layout
	}
	return err
}

// stepPast delivers the records before a truncate, and then the truncate.
func (l *lane) stepPast(ctx context.Context, truncate topic.Place) error {
	if err := l.claim(ctx); err != nil {
		return err
	}
	logs, err := l.logs(ctx)
	if err != nil {
		return err
	}
	before, err := l.undelivered(logs)
	var after []topic.Span
	for i := 0; i < len(before) && err == nil; i++ {
		before[i].To, err = l.endBefore(ctx, before[i], truncate)
		if after = append(after, topic.Span{Partition: before[i].Partition, From: before[i].To, To: before[i].To}); after[i].Partition == truncate.Partition {
			after[i].To++
		}
	}
	if err != nil {
		return err
	}
	if _, err := l.write(ctx, work{spans: before, news: true, step: true}); err != nil {
		return err
	}
	if err := l.storeTruncate(ctx, truncate); err != nil {
		return err
	}
	w, err := l.withTruncate(ctx, work{spans: after, news: true, step: true}, logs)
	if err == nil {
		_, err = l.write(ctx, w)
	}
	return err
}

// endBefore finds where a span's records from before a truncate end.
func (l *lane) endBefore(ctx context.Context, span topic.Span, truncate topic.Place) (end int64, err error) {
	if span.Partition == truncate.Partition {
		return truncate.Offset, nil
	}
	decoder, err := foreign.NewDecoder(l.Cluster, l.Foreign, l.layout.Foreign)
	if err != nil {
		return 0, err
	}
	end = span.From
	err = l.Cluster.Scan(ctx, l.layout.Topic, []topic.Span{span}, func(record *kgo.Record) error {
		change, err := decoder.Read(ctx, record)
		switch _, invalid := errors.AsType[*schema.Invalid](err); {
		case err != nil && !invalid:
			return err
		case change.Place.Before(&truncate):
			end = record.Offset + 1
		case record.Value != nil && !invalid: // the others may not say when they were made
			return errAbandoned
		}
		return nil
	})
	if errors.Is(err, errAbandoned) {
		err = nil
	}
	return end, err
}

// withTruncate makes a replay of all partitions apply the truncate that is stored.
func (l *lane) withTruncate(ctx context.Context, w work, logs []offsets.Log) (work, error) {
	const clockSkew = time.Hour
	truncate := l.layout.Foreign.Truncated
	since, err := l.Cluster.Since(ctx, l.layout.Topic, time.UnixMicro(truncate.Time).Add(-clockSkew))
	if err != nil {
		return w, err
	}
	since[truncate.Partition] = truncate.Offset
	for i, span := range w.spans {
		w.spans[i].From = max(logs[span.Partition].Start, min(span.From, since[span.Partition]))
	}
	w.whole, w.exact, w.at = true, true, truncate.Time
	return w, nil
}
