package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// lane delivers some partitions of one stream, in one goroutine.
type lane struct {
	Stream
	*delivery
	feed     *feed
	starting *atomic.Int32 // counts down the stream's lanes that have not got going
	started  bool
	layout   *topic.Layout
	table    connector.Table
	decoder  decoder
	rejects  *openRejects

	checkpoints []offsets.Checkpoint // as committed, in the order of Partitions
	goal        []int64              // by partition; nil until Env.Until is closed
	blocked     *blockedError        // why the last attempt failed, if refused rows were the reason
	inOneStep   bool                 // this attempt merged its whole backlog at once
	firstLoad   bool                 // the table was empty when it was claimed
	truncating  bool                 // the next replay has to apply a truncate
	rebuilding  bool                 // see isRebuilding
	unsure      bool                 // an exact replay has met records that cannot be read
	outranked   map[string]place     // by key, the unreadable record before which a replay leaves out all others
	expected    int64                // the offsets that the progress display still counts on from this lane
	triedAt     int64                // the tally's count of rows when refused rows were last tried
}

func newLane(d *delivery, stream Stream, layout *topic.Layout) (*lane, error) {
	l := &lane{Stream: stream, delivery: d, rejects: &openRejects{}, outranked: map[string]place{}}
	return l, l.use(layout)
}

func (l *lane) use(layout *topic.Layout) error {
	rows, decoder, err := l.newDecoder(layout)
	if err != nil {
		return err
	}
	l.layout, l.decoder, l.table = layout, decoder, l.Destination(layout, rows)
	return nil
}

func (l *lane) newDecoder(layout *topic.Layout) (*schema.Schema, decoder, error) {
	if layout.Foreign == nil {
		d, err := newOwnDecoder(layout)
		if err != nil {
			return nil, nil, err
		}
		return d.Current, d, nil
	}
	if l.Foreign == nil {
		return nil, nil, connector.Fatalf(connector.SettingChanged, "it was delivered from a topic that others write, and has a source now").Hint(connector.StartOver)
	}
	d, err := foreign.NewDecoder(l.Cluster, l.Foreign, layout.Foreign)
	if err != nil {
		return nil, nil, err
	}
	return d.Schema(), &foreignDecoder{Decoder: d}, nil
}

// again repeats an attempt for as long as it ends with errAgain, or at a truncate.
func (l *lane) again(ctx context.Context, attempt func() error) error {
	for {
		if err := l.noteTruncate(ctx, attempt()); !errors.Is(err, errAgain) {
			return err
		}
	}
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
	} else if sink, paced := l.Sink.(connector.Paced); paced {
		return l.followAtPace(ctx, sink)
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
	if err := l.layout.Matches(infos[l.layout.Topic].ID); err != nil && l.layout.Foreign != nil {
		return l.lost(fmt.Errorf("topic %s was deleted", l.layout.Topic))
	} else if err != nil {
		return err
	}
	if l.checkpoints, err = l.Sink.Claim(ctx, l.table, l.Partitions); err != nil {
		return err
	}
	l.firstLoad = !slices.ContainsFunc(l.checkpoints, func(c offsets.Checkpoint) bool { return c.Next != 0 })
	if l.rebuilding, err = l.isRebuilding(ctx); err != nil {
		return err
	}
	return l.rejects.load(ctx, l)
}

// logs reads each partition's range, after the claim, so that no checkpoint can have moved past it.
func (l *lane) logs(ctx context.Context) ([]offsets.Log, error) {
	list := l.Cluster.Logs
	if l.layout.Foreign != nil { // others' transactions may stay open for long
		list = l.Cluster.StableLogs
	}
	logs, err := list(ctx, l.layout.Topic)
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
	if err == nil && l.layout.Foreign != nil {
		err = l.trustIntact(ctx, logs)
	}
	return logs, err
}

func (l *lane) lost(cause error) error {
	if l.reusesOffsets() {
		return connector.Fatalf(connector.PositionLost, "%w, and the key is made of offsets, which have started again", cause).
			Hint("Name a new table with `to`, then run `pawl resume`.")
	}
	if l.layout.Foreign != nil {
		return connector.Fatalf(connector.PositionLost, "%w", cause).
			Hint("To go on with what the topic has now, run `pawl replay --stream %s --yes`, then `pawl resume`.\nThe changes that were missed stay missing until the producer sends those rows again.", l.Name)
	}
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
	// Where order across partitions matters, a replay of one is a replay of all.
	undivided := l.layout.Foreign != nil || l.Mode == connector.Overwrite
	var all, replayed, skipped []topic.Span
	for _, checkpoint := range l.checkpoints {
		partition := checkpoint.Partition
		next, err := l.resumption(checkpoint, group[partition], logs[partition])
		if err != nil {
			return l.lost(err)
		}
		if next.Ahead {
			l.Tally.Note(l.Name, fmt.Sprintf("group %s was moved ahead to offset %d of partition %d; Pawl never skips, and goes on from %d",
				l.Cluster.DeliverGroup(), group[partition].Offset, partition, next.From))
		}
		span := topic.Span{Partition: partition, From: next.From, To: logs[partition].End}
		if all = append(all, span); next.Replay || l.inOneStep {
			replayed = append(replayed, span)
		} else if next.From > checkpoint.Next {
			skipped = append(skipped, topic.Span{Partition: partition, From: next.From, To: next.From})
		}
	}
	l.expect(work{spans: all}.size())
	switch {
	case l.truncating || undivided && replayed != nil:
		err = l.replayUnasked(ctx, work{spans: all, news: replayed == nil}, logs)
	case replayed != nil:
		err = l.replayUnasked(ctx, work{spans: replayed}, logs)
	case skipped != nil: // so that what expires from now on is known to be lost
		_, err = l.write(ctx, work{spans: skipped, news: true})
	}
	if err != nil {
		return err
	}
	l.mirror.set(l.layout.Topic, l.checkpoints) // only now: the reset must outlive a replay that is killed
	return nil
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
