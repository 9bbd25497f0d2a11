package deliver

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// lane delivers some partitions of one stream, in one goroutine.
type lane struct {
	Stream
	*delivery
	feed      *topic.Feed
	starting  *atomic.Int32 // counts down the stream's lanes that have not got going
	started   bool
	layout    *topic.Layout
	table     connector.Table
	collapser *collapser
	rejects   *openRejects

	checkpoints []offsets.Checkpoint // as committed, in the order of Partitions
	goal        []int64              // by partition; nil until Env.Until is closed
	blocked     *blockedError        // why the last attempt failed, if refused rows were the reason
	inOneStep   bool                 // this attempt merged its whole backlog at once
	expected    int64                // the offsets that the progress display still counts on from this lane
	triedAt     int64                // the tally's count of rows when refused rows were last tried
}

func newLane(d *delivery, stream Stream, layout *topic.Layout) (*lane, error) {
	l := &lane{Stream: stream, delivery: d, rejects: &openRejects{}}
	return l, l.use(layout)
}

func (l *lane) use(layout *topic.Layout) (err error) {
	if l.collapser, err = newCollapser(layout, l.Policy); err == nil {
		l.layout = layout
		l.table = connector.Table{
			Name: l.Table, Entry: l.Entry, Policy: l.Policy,
			Schema: l.collapser.decoder.Current, Topic: layout.Topic, TopicID: layout.TopicID, Partitions: layout.Partitions,
		}
		for _, framing := range layout.Values[:len(layout.Values)-1] {
			l.table.Earlier = append(l.table.Earlier, framing.Shape)
		}
	}
	return err
}

// run is one attempt. After an error the outcome of the last write is unknown, and the next attempt starts from the top.
func (l *lane) run(ctx context.Context) error {
	defer l.expect(0)
	if err := l.claim(ctx); err != nil {
		return err
	}
	if err := l.resume(ctx); err != nil {
		return err
	}
	if err := l.retryRejects(ctx); err != nil {
		return err
	}
	if !l.started && l.blocked == nil {
		if l.started = true; l.starting.Add(-1) == 0 {
			if err := l.Cluster.Write(ctx, ledger.Recovered(l.State, l.Cluster.Names, l.Name, ledger.Destination)); err != nil {
				return err
			}
		}
	}
	if l.Mode == connector.Overwrite {
		return l.followReads(ctx)
	}
	return l.follow(ctx)
}

func (l *lane) claim(ctx context.Context) error {
	// A process that has lost its place must not fence its successor.
	if err := l.Member.Held(ctx); err != nil {
		return err
	}
	infos, err := l.Cluster.Describe(ctx, l.layout.Topic)
	if err != nil {
		return err
	}
	if err := l.layout.Matches(infos[l.layout.Topic].ID); err != nil {
		return err
	}
	if l.checkpoints, err = l.Sink.Claim(ctx, l.table, l.Partitions); err != nil {
		return err
	}
	return l.rejects.load(ctx, l)
}

// logs reads each partition's range, after the claim, so that no checkpoint can have moved past it.
func (l *lane) logs(ctx context.Context) ([]offsets.Log, error) {
	logs, err := l.Cluster.Logs(ctx, l.layout.Topic)
	if err == nil && l.Mode == connector.Overwrite {
		err = l.endAtFinished(ctx, logs)
	}
	behind := func(c offsets.Checkpoint) bool { return c.Next > 0 && c.Next < logs[c.Partition].End }
	if err != nil || l.Retention == 0 || !slices.ContainsFunc(l.checkpoints, behind) {
		return logs, err
	}
	kept, err := l.Cluster.Since(ctx, l.layout.Topic, time.Now().Add(-l.Retention))
	for partition := range min(len(kept), len(logs)) {
		logs[partition].Whole = kept[partition]
	}
	return logs, err
}

func (l *lane) lost(cause error) error {
	return connector.Fatalf(connector.PositionLost, "%w", cause).Hint("Run `pawl replay --stream %s --exact --yes`, then `pawl resume`. That makes the table match the topic.", l.Name)
}

// resume replays the partitions that need it, after which all go on from their checkpoints.
func (l *lane) resume(ctx context.Context) error {
	logs, err := l.logs(ctx)
	if err != nil {
		return err
	}
	group, err := l.Member.Offsets(ctx, l.layout.Topic, l.Partitions)
	if err != nil {
		return err
	}
	// Rows that block each other may go through in one statement.
	l.inOneStep, l.triedAt = l.blocked != nil, l.Tally.Moved()
	var spans []topic.Span
	var backlog int64
	for _, checkpoint := range l.checkpoints {
		partition := checkpoint.Partition
		next, err := offsets.Resume(checkpoint, group[partition], logs[partition])
		if err != nil {
			return l.lost(err)
		}
		if next.Ahead {
			l.Tally.Note(l.Name, fmt.Sprintf("group %s was moved ahead to offset %d of partition %d; Pawl never skips, and goes on from %d",
				l.Cluster.DeliverGroup(), group[partition].Offset, partition, next.From))
		}
		if backlog += logs[partition].End - next.From; next.Replay || l.inOneStep {
			spans = append(spans, topic.Span{Partition: partition, From: next.From, To: logs[partition].End})
		}
	}
	l.expect(backlog)
	if len(spans) > 0 {
		if err := l.replayUnasked(ctx, spans); err != nil {
			return err
		}
	}
	l.mirror.set(l.layout.Topic, l.checkpoints) // only now: the reset must outlive a replay that is killed
	return nil
}

// retryRejects applies again the latest record of each key that the destination refused.
func (l *lane) retryRejects(ctx context.Context) error {
	var spans []topic.Span
	for _, checkpoint := range l.checkpoints {
		if from, found := l.rejects.earliest(checkpoint.Partition); found {
			spans = append(spans, topic.Span{Partition: checkpoint.Partition, From: from, To: checkpoint.Next})
		}
	}
	if len(spans) == 0 {
		return nil
	}
	l.triedAt = l.Tally.Moved()
	_, err := l.write(ctx, work{spans: spans, onlyRejected: true})
	return err
}

// follow applies records as they arrive.
func (l *lane) follow(ctx context.Context) error {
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
				err = l.setGoal(ctx)
			}
		case <-subscription.Ready:
			var records []*kgo.Record
			if records, err = subscription.Take(); err == nil && len(records) > 0 {
				had := len(l.rejects.byKey)
				if _, err = l.write(ctx, work{records: records, midway: midway}); had == 0 && len(l.rejects.byKey) > 0 {
					wait = firstWait
					retry.Reset(wait)
				}
			}
		case <-retry.C:
			if len(l.rejects.byKey) > 0 && !l.Once {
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

func (l *lane) setGoal(ctx context.Context) (err error) {
	if l.goal, err = l.Cluster.Ends(ctx, l.layout.Topic); err == nil {
		var backlog int64
		for _, checkpoint := range l.checkpoints {
			backlog += l.goal[checkpoint.Partition] - checkpoint.Next
		}
		l.expect(backlog)
	}
	return err
}

// expect tells the progress display how many offsets this lane has ahead of it.
func (l *lane) expect(backlog int64) {
	l.Tally.Update(l.Name, func(t *ledger.Totals) { t.Delivering.Total += backlog - l.expected })
	l.expected = backlog
}

// progressed tells it of offsets that were passed.
func (l *lane) progressed(offsets int64) {
	done := min(offsets, l.expected)
	l.expected -= done
	l.Tally.Update(l.Name, func(t *ledger.Totals) { t.Delivering.Done += done })
}
