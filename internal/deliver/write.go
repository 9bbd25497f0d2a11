package deliver

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// A replay is staged in batches of at most these sizes.
const (
	batchRecords = 50_000
	batchBytes   = 16 << 20
)

// work is what one transaction applies: records that have arrived, or else spans to replay.
type work struct {
	records []*kgo.Record
	midway  map[int32]bool // is told whether each partition's records end inside a transaction

	spans        []topic.Span
	onlyRejected bool // of the spans, only the keys that have a reject
	news         bool // the spans have not been delivered before
	// These are as in connector.Write.
	whole, exact, dry, restart bool
}

var (
	errNewSchema = errors.New("the stream has a new schema")
	errAbandoned = errors.New("the sink stopped reading")
)

// blockedError means that the destination refused too much of a batch for the rest to go ahead.
type blockedError struct{ first ledger.Reject }

func (e *blockedError) Error() string { return e.fatal().Error() }

// fatal is the error for a run that will not try again.
func (e *blockedError) fatal() *connector.Fatal {
	return connector.Fatalf(connector.DestinationRefused, "the destination refuses more rows than max_rejects allows, so none of the batch was applied; the first is %s", e.first).
		Hint("Mend the table, or raise `max_rejects`. The rows wait in the topic.")
}

// transaction is the state of one Apply.
type transaction struct {
	*lane
	work
	unreadable []ledger.Reject
	passed     map[string]bool // the record keys in it that have an open reject
	checked    bool            // the layout is known to be the latest
}

// write is the only caller of Sink.Apply.
func (l *lane) write(ctx context.Context, w work) (connector.Counts, error) {
	if l.replaces(w) {
		w.whole, w.exact = true, true
	}
	t := &transaction{lane: l, work: w, passed: map[string]bool{}}
	write := connector.Write{
		Table: l.table, From: l.checkpoints, To: t.targets(), Replay: w.spans != nil, Tolerance: t.tolerance,
		Whole: w.whole, Exact: w.exact, Dry: w.dry, Restart: w.restart,
	}
	write.BeforeCommit = func(refused []connector.Refusal, rows int64) error {
		if err := t.setAside(ctx, refused, rows); err != nil {
			return err
		}
		return l.Member.Held(ctx)
	}
	if write.Replay {
		select {
		case l.replays <- struct{}{}:
			defer func() { <-l.replays }()
		case <-ctx.Done():
			return connector.Counts{}, context.Cause(ctx)
		}
	}
	counts, err := l.Sink.Apply(ctx, write, func(yield func(connector.Batch, error) bool) {
		if err := t.batches(ctx, yield); err != nil && !errors.Is(err, errAbandoned) {
			yield(nil, err)
		}
	})
	if err != nil || w.dry {
		return counts, err
	}
	for i := range write.To {
		if !write.Replay {
			l.progressed(write.To[i].Next - write.From[i].Next)
		}
	}
	l.checkpoints = write.To
	l.mirror.set(l.layout.Topic, l.checkpoints)
	l.Tally.Update(l.Name, func(totals *ledger.Totals) {
		totals.Merged += counts.Written
		if !w.onlyRejected {
			totals.Matched += counts.Unchanged
		}
		if write.Replay && !w.onlyRejected && !w.news && !l.inOneStep && counts.Written+counts.Unchanged > 0 {
			totals.Replayed = true
			totals.Restored += counts.Restored
			totals.Corrected += counts.Written - counts.Restored
		}
	})
	return counts, l.rejects.clear(ctx, l, t.passed)
}

// targets are the checkpoints after the work.
func (t *transaction) targets() []offsets.Checkpoint {
	targets := slices.Clone(t.checkpoints)
	for i := range targets {
		if t.restart {
			targets[i].TopicID, targets[i].Next = t.layout.TopicID, 0
		}
	}
	move := func(partition int32, next int64) {
		target := &targets[slices.Index(t.Partitions, partition)]
		target.Next = max(target.Next, next)
	}
	for _, span := range t.spans {
		move(span.Partition, span.To)
	}
	for i, record := range t.records {
		if i+1 == len(t.records) || t.records[i+1].Partition != record.Partition {
			move(record.Partition, record.Offset+1)
			t.midway[record.Partition] = record.Attrs.IsTransactional() && !record.Attrs.IsControl()
		}
	}
	return targets
}

func (t *transaction) tolerance(rows int64) int64 {
	if t.onlyRejected || t.dry {
		return math.MaxInt64
	}
	return t.Tolerance.Of(rows)
}

func (t *transaction) batches(ctx context.Context, yield func(connector.Batch, error) bool) error {
	records, bytes := t.records, 0
	flush := func() error {
		batch, err := t.collapse(ctx, records)
		if err == nil && len(batch) > 0 && !yield(batch, nil) {
			err = errAbandoned
		}
		if t.spans != nil && !t.onlyRejected {
			t.progressed(int64(len(records)))
		}
		records, bytes = records[:0], 0
		return err
	}
	err := t.Cluster.Scan(ctx, t.layout.Topic, t.spans, func(record *kgo.Record) error {
		if t.onlyRejected {
			if t.rejects.byKey[string(record.Key)] == nil {
				return nil
			}
			record = detached(record) // or the few that are kept would keep all that were fetched
		}
		if records, bytes = append(records, record), bytes+len(record.Value); len(records) < batchRecords && bytes < batchBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func detached(record *kgo.Record) *kgo.Record {
	return &kgo.Record{Key: slices.Clone(record.Key), Value: slices.Clone(record.Value), Headers: record.Headers, Timestamp: record.Timestamp, Partition: record.Partition, Offset: record.Offset}
}

func (t *transaction) collapse(ctx context.Context, records []*kgo.Record) (connector.Batch, error) {
	t.collapser.reset()
	for _, record := range records {
		if record.Attrs.IsControl() {
			continue
		}
		if len(t.rejects.byKey) > 0 && t.rejects.byKey[string(record.Key)] != nil {
			t.passed[string(record.Key)] = true
		}
		err := t.collapser.add(record)
		if errors.Is(err, topic.ErrUnknownSchema) {
			if err := t.checkLayout(ctx); err != nil {
				return nil, err
			}
		}
		if err != nil {
			t.unreadable = append(t.unreadable, t.reject(record, connector.Refusal{Reason: "the record cannot be read: " + err.Error()}))
			if rejected := int64(len(t.unreadable)); rejected > t.tolerance(max(int64(len(records)), t.size())) {
				return nil, &blockedError{t.unreadable[0]}
			}
		}
	}
	return t.collapser.batch(), nil
}

func (w work) size() (offsets int64) {
	for _, span := range w.spans {
		offsets += span.To - span.From
	}
	return offsets
}

// checkLayout fails with errNewSchema, having switched the lane over, if the stream has published another schema.
func (t *transaction) checkLayout(ctx context.Context) error {
	if t.checked {
		return nil
	}
	t.checked = true
	latest, err := t.latestLayout(ctx, t.Name)
	if err != nil || latest == nil || slices.EqualFunc(latest.Values, t.layout.Values, func(a, b topic.Framing) bool { return a.ID == b.ID }) {
		return err
	}
	if err := t.use(latest); err != nil {
		return err
	}
	return errNewSchema
}
