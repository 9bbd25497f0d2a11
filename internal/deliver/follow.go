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

// follow applies records as they arrive.
func (l *lane) follow(ctx context.Context) error {
	for {
		if l.interleaved() {
			if err := l.catchUpInOrder(ctx); err != nil {
				return err
			}
		}
		if err := l.subscribe(ctx); !errors.Is(err, errBehind) {
			return err
		}
	}
}

func (l *lane) subscribe(ctx context.Context) error {
	spans := make([]topic.Span, len(l.checkpoints))
	for i, checkpoint := range l.checkpoints {
		spans[i] = topic.Span{Partition: checkpoint.Partition, From: checkpoint.Next}
	}
	subscription := l.feed.Subscribe(l.layout.Topic, spans)
	defer subscription.Close()

	const firstWait, longestWait = time.Second, 10 * time.Minute
	until, wait, retry := l.Until, firstWait, time.NewTimer(firstWait)
	defer retry.Stop()
	midway := map[int32]bool{} // the partition's last record still has its transaction's marker to come
	for l.goal == nil || slices.ContainsFunc(l.checkpoints, func(c offsets.Checkpoint) bool { return c.Next < l.goal[c.Partition] || midway[c.Partition] }) {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-until:
			if until = nil; l.goal == nil {
				l.goal, err = l.ends(ctx)
				l.expect(work{spans: l.upTo(l.goal)}.size())
			}
		case <-subscription.Ready:
			had := l.rejects.waiting()
			if err = l.writeArrived(ctx, subscription, midway); !had && l.rejects.waiting() {
				wait = firstWait
				retry.Reset(wait)
			}
		case <-retry.C:
			if l.rejects.waiting() && !l.Once {
				err, wait = l.retryRejects(ctx), min(2*wait, longestWait)
				retry.Reset(wait)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeArrived applies what a subscription has once it is the lane's turn.
func (l *lane) writeArrived(ctx context.Context, from *topic.Subscription, midway map[int32]bool) error {
	if l.scattered() {
		return l.writeGathered(ctx, from, midway)
	}
	if err := l.feed.turns.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer l.feed.turns.Release(1)
	records, err := from.Take()
	if err != nil {
		return err
	}
	return l.writeTaken(ctx, records, midway)
}

func (l *lane) writeTaken(ctx context.Context, records []*kgo.Record, midway map[int32]bool) (err error) {
	if l.interleaved() {
		topic.Interleave(records)
	}
	if len(records) > 0 {
		_, err = l.write(ctx, work{records: records, midway: midway})
	}
	return err
}

// followAtPace applies all that is waiting in one transaction, and then lets the sink rest.
func (l *lane) followAtPace(ctx context.Context, sink connector.Paced) error {
	const lookEvery = 250 * time.Millisecond
	for rest := time.Duration(0); ; {
		list, last, rested := l.Cluster.StableEnds, false, time.After(rest)
		if l.Once {
			rested = nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-rested:
		case <-l.Until:
			if last = true; l.layout.Foreign == nil {
				list = l.Cluster.Ends
			}
		}
		ends, err := list(ctx, l.layout.Topic)
		if rest = lookEvery; err == nil && l.upTo(ends) != nil {
			started := time.Now()
			err = l.writeUpTo(ctx, ends)
			rest = sink.Rest(time.Since(started))
		}
		if err != nil || last {
			return err
		}
	}
}

// ends lists where the partitions end, for a read that is to cover all that is there now.
// The pipeline's own open transaction is waited for; others' may stay open for long.
func (l *lane) ends(ctx context.Context) ([]int64, error) {
	if l.layout.Foreign != nil {
		return l.Cluster.StableEnds(ctx, l.layout.Topic)
	}
	return l.Cluster.Ends(ctx, l.layout.Topic)
}

// upTo lists what lies between the checkpoints and some ends, or nil if nothing does.
func (l *lane) upTo(ends []int64) (spans []topic.Span) {
	for _, checkpoint := range l.checkpoints {
		if int(checkpoint.Partition) < len(ends) && ends[checkpoint.Partition] > checkpoint.Next {
			spans = append(spans, topic.Span{Partition: checkpoint.Partition, From: checkpoint.Next, To: ends[checkpoint.Partition]})
		}
	}
	return spans
}

// writeUpTo delivers that in one transaction, and then tries the refused rows again.
func (l *lane) writeUpTo(ctx context.Context, ends []int64) error {
	w := work{spans: l.upTo(ends), news: true}
	l.expect(w.size())
	if _, err := l.write(ctx, w); err != nil {
		return err
	}
	return l.retryRejects(ctx)
}
