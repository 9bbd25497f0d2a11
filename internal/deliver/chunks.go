package deliver

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/topic"
)

// A replay is staged in batches of at most these sizes.
const (
	batchRecords = 25_000
	batchBytes   = 12 << 20
)

// chunks passes on the spans' records, or those that are wanted, a batch's worth at a time. It reads the next meanwhile.
func (l *lane) chunks(ctx context.Context, spans []topic.Span, wanted func(*kgo.Record) bool, each func([]*kgo.Record) error) error {
	scan, name := l.Cluster.Scan, l.layout.Topic
	if l.layout.Foreign != nil {
		scan = l.Cluster.ScanInterleaved
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var failure error
	full := make(chan []*kgo.Record)
	go func() {
		defer close(full)
		var records []*kgo.Record
		var bytes int
		failure = scan(ctx, name, spans, func(record *kgo.Record) error {
			if wanted != nil {
				if !wanted(record) {
					return nil
				}
				record = detached(record) // or the few that are kept would keep all that were fetched
			}
			if records, bytes = append(records, record), bytes+len(record.Value); len(records) < batchRecords && bytes < batchBytes {
				return nil
			}
			full <- records
			records, bytes = make([]*kgo.Record, 0, len(records)), 0
			return ctx.Err()
		})
		if failure == nil && len(records) > 0 {
			full <- records
		}
	}()
	var err error
	for records := range full {
		if err != nil {
			continue
		} else if err = each(records); err != nil {
			stop()
		}
	}
	return cmp.Or(err, failure)
}

// detachLast replaces the records that have the last key and the last value. A decoder
// goes on pointing into those, and would keep their whole batch for each table that is idle.
func detachLast(records []*kgo.Record) {
	keyed := false
	for i, record := range slices.Backward(records) {
		if record.Attrs.IsControl() || keyed && record.Value == nil {
			continue
		}
		if records[i], keyed = detached(record), true; record.Value != nil {
			return
		}
	}
}

// detached is a copy that shares no memory with the rest of its fetch.
func detached(record *kgo.Record) *kgo.Record {
	copied := new(*record)
	copied.Key, copied.Value, copied.Headers = slices.Clone(record.Key), slices.Clone(record.Value), nil
	for _, header := range record.Headers {
		copied.Headers = append(copied.Headers, kgo.RecordHeader{Key: header.Key, Value: slices.Clone(header.Value)})
	}
	return copied
}
