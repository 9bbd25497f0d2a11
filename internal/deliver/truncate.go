package deliver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// A truncate lies in one partition and concerns them all. Its place is stored, after which the records before it no
// longer count; and it is applied by an exact replay of those after it, in the transaction that moves the checkpoint past it.

// truncateError gives up a write that has met a truncate which it cannot honour.
type truncateError struct {
	place   topic.Place
	pending bool // the table has yet to see it
}

func (*truncateError) Error() string { return "the source's table was truncated" }

// keepsRows tells whether the table is one that a truncate leaves alone.
func (l *lane) keepsRows() bool { return l.Mode == connector.Append || l.Deletes == connector.Ignore }

func (t *transaction) meetTruncate(place topic.Place) error {
	last := t.layout.Foreign.Truncated
	pending := place.Offset >= t.checkpoints[slices.Index(t.Partitions, place.Partition)].Next
	if t.keepsRows() && pending {
		t.Tally.Note(t.Name, "the source's table was truncated, and under this stream's mode the rows stay")
	}
	if pending = pending && !t.exact && !t.dry; !t.keepsRows() && (pending || last == nil || last.Before(&place)) {
		return &truncateError{place, pending}
	}
	return nil
}

// noteTruncate turns a truncateError into errAgain, having prepared the next attempt.
func (l *lane) noteTruncate(ctx context.Context, cause error) error {
	met, ok := errors.AsType[*truncateError](cause)
	if !ok {
		return cause
	}
	if last := l.layout.Foreign.Truncated; last == nil || last.Before(&met.place) {
		layout := *l.layout
		layout.Foreign = new(*layout.Foreign)
		layout.Foreign.Truncated = &met.place
		if err := l.storeLayout(ctx, &layout); err != nil {
			return err
		}
		l.layout = &layout
	}
	l.truncating = l.truncating || met.pending
	return errAgain
}

// apply writes records that have arrived. Those before a truncate go first, since a history keeps them.
func (l *lane) apply(ctx context.Context, records []*kgo.Record, midway map[int32]bool) error {
	_, err := l.write(ctx, work{records: records, midway: midway})
	if met, ok := errors.AsType[*truncateError](err); ok {
		at := slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Partition == met.place.Partition && r.Offset == met.place.Offset })
		if _, err := l.write(ctx, work{records: records[:at], midway: midway}); err != nil {
			return err
		}
	}
	return err
}

// withTruncate makes a replay of all partitions apply the truncate that is pending, if one is.
func (l *lane) withTruncate(ctx context.Context, w work, logs []offsets.Log) (work, error) {
	if !l.truncating {
		return w, nil
	}
	const clockSkew = time.Hour
	since, err := l.Cluster.Since(ctx, l.layout.Topic, time.UnixMicro(l.layout.Foreign.Truncated.Time).Add(-clockSkew))
	if err != nil {
		return w, err
	}
	for i, span := range w.spans {
		w.spans[i].From = max(logs[span.Partition].Start, min(span.From, since[span.Partition]))
	}
	w.whole, w.exact = true, true
	return w, nil
}
