package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// serve does the stream's requests in order, and tells whether it got through them all.
// The holder of partition 0 replays every partition, and any other process waits for it.
func (d *delivery) serve(ctx context.Context, stream Stream) (served bool, err error) {
	for _, request := range stream.Requests {
		done := func(phase ledger.Phase) func() (bool, error) {
			return func() (bool, error) { _, done := request.Progress(d.State, stream.Name, phase); return done, nil }
		}
		if served, err = d.awaitReread(ctx, stream, request, done(ledger.Source)); !served || err != nil {
			return false, err
		}
		if stream.Partitions[0] != 0 {
			err = d.Retry.For(stream.Name).Run(ctx, func() (err error) {
				served, err = d.await(ctx, done(ledger.Destination))
				return err
			})
		} else {
			err = d.Retry.For(stream.Name).Run(ctx, func() error {
				err := d.replay(ctx, stream, request)
				if blocked, ok := errors.AsType[*blockedError](err); ok && d.Once {
					return blocked.fatal()
				}
				return err
			})
		}
		if !served || err != nil {
			return false, d.outcome(ctx, stream.Name, err)
		}
	}
	return true, nil
}

// awaitReread keeps the stream live while the source is read again, unless that is a reset, which may bring another topic.
func (d *delivery) awaitReread(ctx context.Context, stream Stream, request ledger.Request, done func() (bool, error)) (bool, error) {
	if already, _ := done(); already || stream.Paused || request.Kind == ledger.Reset {
		return d.await(ctx, done)
	}
	meanwhile, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- d.live(meanwhile, stream) }()
	finished, err := d.await(ctx, done)
	if !d.Once { // else it ends by itself, once it has caught up
		stop()
	}
	if failure := <-ended; err == nil && !errors.Is(failure, context.Canceled) {
		err = failure
	}
	return finished, err
}

// replay is one attempt at a request.
func (d *delivery) replay(ctx context.Context, stream Stream, request ledger.Request) error {
	layout, err := d.latestLayout(ctx, stream)
	if err != nil || layout == nil {
		return err
	}
	stream.Partitions = nil
	for partition := range layout.Partitions {
		stream.Partitions = append(stream.Partitions, partition)
	}
	l, err := newLane(d, stream, layout)
	if err != nil {
		return err
	}
	defer l.expect(0)
	earlier, done := request.Progress(d.State, l.Name, ledger.Destination)
	if done {
		return nil
	}
	config, records := ledger.PinConfig(d.State, d.Cluster.Names, l.Config)
	work := request.Work(l.Name, ledger.Destination, config)
	if reread, _ := request.Progress(d.State, l.Name, ledger.Source); reread.ID != "" {
		if work.Parent, work.Kind = reread.ID, "replay"; request.Dry {
			work.Kind = "compare"
		}
	}
	run, ended := earlier.Then(work, d.Cluster.Names)
	if err := l.cover(ctx, &run, request); err != nil {
		return err
	}
	if err := d.Cluster.Write(ctx, slices.Concat(records, ended, run.Records(d.Cluster.Names))); err != nil {
		return err
	}
	if err = l.again(ctx, func() error { return l.replayRange(ctx, &run, request) }); err != nil && ctx.Err() == nil {
		run.Error = err.Error()
	}
	return errors.Join(err, d.Cluster.Write(ctx, run.Records(d.Cluster.Names)))
}

// cover gives a run its range at its first attempt. An exact replay gets it anew at each: compaction may since have
// removed all of a key's records before the old end, and the key's row would be removed as one that the topic lacks.
func (l *lane) cover(ctx context.Context, run *ledger.Run, request ledger.Request) (err error) {
	if run.To != nil && !request.Exact {
		return nil
	}
	run.Range, run.From = "from the start", make([]int64, len(l.Partitions))
	for partition := range run.From {
		if len(request.Offsets) > 0 {
			run.From[partition] = request.Offsets[min(partition, len(request.Offsets)-1)]
		}
	}
	if !request.Since.IsZero() {
		if run.From, err = l.Cluster.Since(ctx, l.layout.Topic, request.Since); err != nil {
			return err
		}
	}
	if request.Partial() {
		run.Range = request.Start()
		run.Note("rows whose latest record is older were not checked")
	}
	if l.Mode == connector.Overwrite {
		run.To, err = l.finished()
		return err
	}
	run.To, err = l.ends(ctx)
	return err
}

func (l *lane) replayRange(ctx context.Context, run *ledger.Run, request ledger.Request) error {
	if err := l.claim(ctx); err != nil {
		return err
	}
	logs, err := l.logs(ctx)
	if err != nil {
		return err
	}
	if request.Dry {
		if err := l.catchUp(ctx, logs); err != nil {
			return err
		}
	}
	w := work{exact: request.Exact, dry: request.Dry, whole: request.Exact || request.Kind == ledger.Reconcile}
	if w.exact && l.expired(logs) {
		w.exact, w.whole = false, false
		run.Note("no row was removed, since the topic's oldest records have expired and a row that it lacks may still be current")
	} else if w.exact && l.unsure {
		w.exact, w.whole = false, false
		run.Note("no row was removed, since some records cannot be read and may be of those rows; `pawl rejects` lists them")
	}
	w.cautious = w.exact && l.layout.Foreign != nil
	accepted := request.Exact || request.Kind == ledger.Reset || request.Confirmed && l.layout.Foreign != nil
	for partition, checkpoint := range l.checkpoints {
		log := logs[partition]
		if partition >= len(run.To) { // it was added since the run's first attempt
			run.From, run.To = append(run.From[:partition:partition], 0), append(run.To, log.End)
		}
		// It neither skips past the checkpoint nor stops short of it, and a comparison ends just there.
		span := topic.Span{Partition: int32(partition), From: max(log.Start, min(run.From[partition], checkpoint.Next)), To: max(run.To[partition], checkpoint.Next, log.Start)}
		switch _, lost := l.resumption(checkpoint, offsets.GroupOffset{Offset: -1}, log); {
		case lost != nil && (!accepted || l.reusesOffsets()):
			return l.lost(lost)
		case lost != nil:
			w.restart, w.whole, span.To = true, w.whole || l.layout.Foreign == nil, log.End
			if checkpoint.TopicID != log.TopicID {
				span.From = log.Start
			}
		case request.Dry:
			span.To = checkpoint.Next
		}
		w.spans = append(w.spans, span)
	}
	counts, err := l.replayWork(ctx, w, logs)
	if err == nil {
		conclude(run, counts, request.Dry)
		run.Counts.Rejected = int64(len(l.rejects.counted))
	}
	return err
}

// replayWork writes a replay. An overwrite's that starts at the logs' start has the whole table.
func (l *lane) replayWork(ctx context.Context, w work, logs []offsets.Log) (connector.Counts, error) {
	partial := slices.ContainsFunc(w.spans, func(span topic.Span) bool { return span.From > logs[span.Partition].Start })
	w.whole = w.whole || l.Mode == connector.Overwrite && !partial
	var err error
	if l.truncating {
		w, err = l.withTruncate(ctx, w, logs)
	}
	if err == nil {
		err = l.clipToHorizon(ctx, w, logs)
	}
	if err != nil {
		return connector.Counts{}, err
	}
	l.expect(w.size())
	return l.write(ctx, w)
}

// catchUp delivers what is waiting, so that a comparison covers it, or else fails as delivery does.
func (l *lane) catchUp(ctx context.Context, logs []offsets.Log) error {
	spans, err := l.undelivered(logs)
	if err == nil {
		_, err = l.write(ctx, work{spans: spans})
	}
	return err
}

// undelivered lists what is waiting in each partition.
func (l *lane) undelivered(logs []offsets.Log) (spans []topic.Span, err error) {
	for _, checkpoint := range l.checkpoints {
		log := logs[checkpoint.Partition]
		next, err := l.resumption(checkpoint, offsets.GroupOffset{Offset: -1}, log)
		if err != nil {
			return nil, l.lost(err)
		}
		spans = append(spans, topic.Span{Partition: checkpoint.Partition, From: next.From, To: log.End})
	}
	return spans, nil
}

func conclude(run *ledger.Run, counts connector.Counts, dry bool) {
	run.Repairs = ledger.Repairs{
		Missing: counts.Restored, Different: counts.Written - counts.Restored, Extra: counts.Extra, Matched: counts.Unchanged, Rows: counts.Differences,
	}
	if run.Outcome = ledger.Replayed; dry {
		run.Outcome = ledger.Compared
	}
}

// replayUnasked is a replay that the group's offsets or the checkpoints call for.
func (l *lane) replayUnasked(ctx context.Context, w work, logs []offsets.Log) error {
	counts, err := l.replayWork(ctx, w, logs)
	if l.expect(0); err != nil || w.news || l.inOneStep || counts.Written+counts.Unchanged == 0 {
		return err
	}
	config, records := ledger.PinConfig(l.State, l.Cluster.Names, l.Config)
	work := ledger.Run{Stream: l.Name, Kind: "replay", Phase: ledger.Destination, Config: config, Parent: ledger.Latest(l.State, l.Name).ID}
	work.Range = fmt.Sprintf("partitions %v, as the group's offsets or the checkpoints asked", l.Partitions)
	run, _ := ledger.Run{}.Then(work, l.Cluster.Names)
	conclude(&run, counts, false)
	return l.Cluster.Write(ctx, append(records, run.Records(l.Cluster.Names)...))
}
