package deliver

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// work is what one transaction applies: records that have arrived, or else spans to replay.
type work struct {
	records []*kgo.Record
	midway  map[int32]bool // is told whether each partition's records end inside a transaction

	spans   []topic.Span
	retried map[string]bool // if not nil, the only keys of the spans that count
	news    bool            // the spans have not been delivered before
	// These are as in connector.Write.
	whole, exact, dry, restart bool
	at                         int64

	cautious bool // it removes no row unless every record can be read
	step     bool // it is one of the two that take the table past a truncate
}

var (
	errAgain     = errors.New("the attempt has to start again")
	errAbandoned = errors.New("the sink stopped reading")
)

// blockedError means that the destination refused too much of a batch for the rest to go ahead.
type blockedError struct{ first ledger.Reject }

func (e *blockedError) Error() string { return e.fatal().Error() }

// fatal is the error for a run that will not try again.
func (e *blockedError) fatal() *connector.Fatal {
	if strings.HasPrefix(e.first.Reason, cannotRead) {
		return connector.Fatalf(connector.TopicUnfit, "more records cannot be read than max_rejects allows, so none of the batch was applied; one is %s", e.first).
			Hint("Mend the stream's settings, or raise `max_rejects`. The records wait in the topic.")
	}
	return connector.Fatalf(connector.DestinationRefused, "the destination refuses more rows than max_rejects allows, so none of the batch was applied; the first is %s", e.first).
		Hint("Mend the table, or raise `max_rejects`. The rows wait in the topic.")
}

// transaction is the state of one Apply.
type transaction struct {
	*lane
	work
	collapser      *collapser
	unreadable     map[string]ledger.Reject // by id
	unreadableKeys map[string]string        // the ids of those that a later record of their key mends
	passed         map[string]bool          // the ids of the open rejects that it mends, unless they are refused again
	applied        map[string]place         // by key, the last of the unreadable records that the table may hold
	checked        bool                     // the layout is known to be the latest
}

// write is the only caller of Sink.Apply.
func (l *lane) write(ctx context.Context, w work) (connector.Counts, error) {
	if w.spans != nil {
		if err := l.replays.Acquire(ctx, 1); err != nil {
			return connector.Counts{}, context.Cause(ctx)
		}
		defer l.replays.Release(1)
	}
	t := &transaction{lane: l, work: w, collapser: borrowCollapser(l.table), passed: map[string]bool{}}
	defer t.collapser.release()
	write := connector.Write{
		Table: l.table, From: l.checkpoints, To: t.targets(), Replay: w.spans != nil, Again: t.delivered(), Tolerance: t.tolerance,
		Whole: w.whole, Exact: w.exact, Dry: w.dry, Restart: w.restart, At: w.at,
	}
	write.BeforeCommit = func(refused []connector.Refusal, rows int64) error {
		if w.cautious && len(t.unreadable) > 0 {
			l.unsure = true
			return errAgain
		} else if t.findsOutranked() {
			return errAgain
		}
		if err := t.setAside(ctx, refused, rows); err != nil {
			return err
		}
		return l.Member.Held(ctx)
	}
	var batch connector.Batch
	if !write.Replay { // before the destination is kept waiting
		var err error
		if batch, err = t.collapse(ctx, w.records); err != nil {
			return connector.Counts{}, err
		}
	}
	counts, err := l.Sink.Apply(ctx, write, func(yield func(connector.Batch, error) bool) {
		if len(batch) > 0 {
			yield(batch, nil)
		} else if err := t.batches(ctx, yield); err != nil && !errors.Is(err, errAbandoned) {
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
	clear(l.outranked)
	l.checkpoints, l.truncating = write.To, l.truncating && !w.exact
	if !w.step { // which may have interrupted the replay that a reset of the group asked for
		l.mirror.set(l.layout.Topic, l.checkpoints)
	}
	l.Tally.Update(l.Name, func(totals *ledger.Totals) {
		totals.Merged += counts.Written
		if w.retried == nil {
			totals.Matched += counts.Unchanged
		}
		if write.Replay && w.retried == nil && !w.news && !l.inOneStep && counts.Written+counts.Unchanged > 0 {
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
			t.midway[record.Partition] = t.layout.Foreign == nil && record.Attrs.IsTransactional() && !record.Attrs.IsControl()
		}
	}
	return targets
}

// delivered counts the offsets of a replay that the table has had before.
func (t *transaction) delivered() (offsets int64) {
	if t.retried != nil {
		return 0
	}
	for _, span := range t.spans {
		offsets += max(0, min(span.To, t.checkpoints[slices.Index(t.Partitions, span.Partition)].Next)-span.From)
	}
	return offsets
}

func (t *transaction) tolerance(rows int64) int64 {
	if t.retried != nil || t.dry {
		return math.MaxInt64
	}
	return t.Tolerance.Of(rows)
}

// batches yields the rows of the spans.
func (t *transaction) batches(ctx context.Context, yield func(connector.Batch, error) bool) error {
	var wanted func(*kgo.Record) bool
	if t.retried != nil && t.layout.Foreign == nil { // others' keys are only known once they are decoded
		wanted = func(record *kgo.Record) bool { return t.retried[string(record.Key)] }
	}
	return t.chunks(ctx, t.spans, wanted, func(records []*kgo.Record) error {
		batch, err := t.collapse(ctx, records)
		if err == nil && len(batch) > 0 && !yield(batch, nil) {
			err = errAbandoned
		}
		if t.retried == nil {
			t.progressed(int64(len(records)))
		}
		return err
	})
}

func (t *transaction) collapse(ctx context.Context, records []*kgo.Record) (connector.Batch, error) {
	t.collapser.reset(len(records))
	detachLast(records)
	tolerance := t.tolerance(max(int64(len(records)), t.size()))
	for _, record := range records {
		if record.Attrs.IsControl() {
			continue
		}
		row := t.collapser.place()
		*row = connector.Row{Schema: t.table.Schema, Partition: record.Partition, Offset: record.Offset}
		key, err := t.decoder.decode(ctx, t, record, row)
		unreadable, isUnreadable := errors.AsType[unreadableError](err)
		switch {
		case err != nil && !isUnreadable:
			return nil, err
		case t.retried != nil && !t.retried[string(key)]:
			continue
		}
		if t.pass(record, key); isUnreadable {
			reject := t.reject(ctx, record, connector.Refusal{Reason: cannotRead + unreadable.Error()})
			if reject.Belated = t.mayBeApplied(record, key); reject.Belated {
				t.noteApplied(record, key)
			}
			if t.setUnreadable(reject); int64(len(t.unreadable)) > tolerance {
				return nil, &blockedError{reject}
			}
		} else if row.Key != nil && t.admits(record, key, row) {
			if t.collapser.add(); !t.collapser.collapses {
				row.Time, row.Run = record.Timestamp.UnixMicro(), t.runOf(record)
			}
		}
	}
	if err := t.decoder.settle(ctx, t.lane); err != nil {
		return nil, err
	}
	return t.collapser.batch()
}

func (l *lane) runOf(record *kgo.Record) []byte {
	if l.layout.Foreign != nil {
		return nil
	}
	return topic.RunOf(record)
}

func (w work) size() (offsets int64) {
	for _, span := range w.spans {
		offsets += span.To - span.From
	}
	return offsets
}
