package deliver

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/topic"
)

// This file applies the partitions of others' topics in the order of their timestamps.

func (l *lane) interleaved() bool { return l.layout.Foreign != nil && len(l.Partitions) > 1 }

// scattered tells whether only timestamps order the records of a row.
func (l *lane) scattered() bool {
	return l.interleaved() && l.layout.Foreign.Scattered && !l.table.Guarded
}

// batchesInTurn is how many a catch-up writes before it makes way for one that waits.
const batchesInTurn = 4

var (
	errTurnOver = errors.New("another stream is to catch up for a while")
	errBehind   = errors.New("the lane has to catch up again")
)

// catchUpInOrder delivers the backlog.
func (l *lane) catchUpInOrder(ctx context.Context) error {
	ends, err := l.ends(ctx)
	if err != nil {
		return err
	}
	for l.upTo(ends) != nil {
		if err := l.catchUpInTurn(ctx, ends); !errors.Is(err, errTurnOver) {
			return err
		}
	}
	return nil
}

func (l *lane) catchUpInTurn(ctx context.Context, ends []int64) error {
	l.awaitingCatchUp.Add(1)
	err := l.catchUps.Acquire(ctx, 1)
	if l.awaitingCatchUp.Add(-1); err != nil {
		return context.Cause(ctx)
	}
	defer l.catchUps.Release(1)
	batches := 0
	return l.chunks(ctx, l.upTo(ends), nil, func(records []*kgo.Record) error {
		_, err := l.write(ctx, work{records: records, midway: map[int32]bool{}})
		if batches++; err == nil && batches >= batchesInTurn && l.awaitingCatchUp.Load() > 0 {
			return errTurnOver
		}
		return err
	})
}

// writeGathered applies the records that have arrived. Partitions are fetched each at its own pace, so it waits for all that
// the topic holds. It takes no turn of the feed, which those that wait for one may have filled, and so has memory of its own.
// If the records are more than a batch, or than is left of that, it fails with errBehind.
func (l *lane) writeGathered(ctx context.Context, from *topic.Subscription, midway map[int32]bool) error {
	const perRecord = 400 // bytes, beside its value
	ends, err := l.ends(ctx)
	if err != nil {
		return err
	}
	var records []*kgo.Record
	var held int64
	defer func() { l.gathered.Release(held) }()
	for lacking, bytes := l.upTo(ends), 0; ; {
		fresh, err := from.Take()
		if err != nil {
			return err
		}
		for _, record := range fresh {
			bytes += len(record.Value)
			lacking = slices.DeleteFunc(lacking, func(s topic.Span) bool { return s.Partition == record.Partition && s.To <= record.Offset+1 })
		}
		records = append(records, fresh...)
		size := int64(bytes + perRecord*len(records))
		if !l.gathered.TryAcquire(size - held) {
			return errBehind
		}
		if held = size; len(lacking) == 0 {
			// A later record may have overtaken one of another partition.
			return l.writeTaken(ctx, from.PutBack(records, ends), midway)
		} else if len(records) >= batchRecords || bytes >= batchBytes {
			return errBehind
		}
		select {
		case <-from.Ready:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
