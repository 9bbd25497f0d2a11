package deliver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// One lane has all partitions of a topic that others write, and it alone stores the stream's layout.

// latestLayout is the stream's layout as it is now, or nil if it has no row yet.
func (d *delivery) latestLayout(ctx context.Context, stream Stream) (*topic.Layout, error) {
	stored, err := d.storedLayout(ctx, stream.Name)
	if err != nil || stream.Foreign == nil || stored != nil && stored.Foreign == nil {
		return stored, err
	}
	layout, failure := foreign.Describe(ctx, d.Cluster, stream.Foreign, stored)
	if stored == nil { // the records may be the first that another process of this pipeline has published
		if published, err := d.storedLayout(ctx, stream.Name); err != nil || published != nil && published.Foreign == nil {
			return published, err
		}
	}
	if layout == nil || failure != nil || bytes.Equal(offsets.Seal(layout), offsets.Seal(stored)) {
		return layout, failure
	}
	if stored == nil { // storing it pins settings, which the destination may yet ask to have changed
		rows, err := schema.New(layout.Current().Shape)
		if err == nil {
			_, err = d.Sink.Check(ctx, stream.Destination(layout, rows))
		}
		if err != nil {
			return nil, err
		}
	}
	return layout, d.storeLayout(ctx, layout)
}

func (d *delivery) storeLayout(ctx context.Context, layout *topic.Layout) error {
	if err := d.Member.Held(ctx); err != nil {
		return err
	}
	return d.Cluster.Write(ctx, []topic.Record{{Topic: d.Cluster.StateTopic(), Key: topic.LayoutFolder + layout.Stream, Value: offsets.Seal(layout)}})
}

type foreignDecoder struct {
	*foreign.Decoder
	stored int // how many of its lessons the lane's layout has
}

func (d *foreignDecoder) decode(ctx context.Context, t *transaction, record *kgo.Record, row *connector.Row) ([]byte, error) {
	change, err := d.Read(ctx, record)
	_, invalid := errors.AsType[*schema.Invalid](err)
	switch {
	case err != nil && !invalid:
		return nil, err
	case t.voids(change.Place):
		return change.Key, nil
	case invalid:
		return change.Key, unreadableError{err}
	case change.Op == foreign.Truncate:
		return nil, t.meetTruncate(change.Place)
	case change.Op == foreign.Nothing:
		return nil, nil
	}
	arena := &t.collapser.arena
	row.Key, row.Version, row.Unsent = arena.keep(append(*arena, change.Key...)), change.Version, change.Unsent
	if change.Row != nil {
		row.Body = arena.keep(d.Schema().AppendBody(*arena, change.Row))
		row.New = row.Unsent == nil && (change.Op == foreign.Create || t.firstLoad && t.table.Collapses())
	}
	return row.Key, nil
}

func (d *foreignDecoder) settle(ctx context.Context, l *lane) error {
	if d.stored == d.Lessons() {
		return nil
	}
	layout := d.Layout(l.layout)
	if err := l.storeLayout(ctx, layout); err != nil {
		return err
	}
	if d.stored = d.Lessons(); d.Schema().Equal(l.table.Schema.Shape) {
		l.layout = layout
		return nil
	}
	if err := l.use(layout); err != nil {
		return err
	}
	return errAgain
}

func (d *foreignDecoder) describe(ctx context.Context, record *kgo.Record) ([]byte, string) {
	text := d.Text(ctx, record)
	change, _ := d.Read(ctx, record) // the reject has the reason already
	return change.Key, text
}

// untouched tells whether nothing has been delivered to the table as it is now.
func (l *lane) untouched() bool {
	return !slices.ContainsFunc(l.checkpoints, func(c offsets.Checkpoint) bool { return c.Next > 0 })
}

// resumption is offsets.Resume, except that the first delivery of others' topic starts at whatever is left of it.
func (l *lane) resumption(checkpoint offsets.Checkpoint, group offsets.GroupOffset, log offsets.Log) (offsets.Resumption, error) {
	start := log.Start
	if l.layout.Foreign != nil && l.untouched() && start > 0 {
		l.Tally.Note(l.Name, fmt.Sprintf("the oldest records of topic %s are gone, so the table gets only the rows of those that are left", l.layout.Topic))
		log.Start = 0
	}
	next, err := offsets.Resume(checkpoint, group, log)
	next.From = max(next.From, start)
	return next, err
}

// trustIntact clears the doubt about lost tombstones where no offset is missing. Others' timestamps may be those of old events.
func (l *lane) trustIntact(ctx context.Context, logs []offsets.Log) error {
	for _, checkpoint := range l.checkpoints {
		log, count := &logs[checkpoint.Partition], int64(0)
		if log.Whole = min(log.Whole, log.End); checkpoint.Next <= 0 || checkpoint.Next < log.Start {
			continue
		}
		span := topic.Span{Partition: checkpoint.Partition, From: checkpoint.Next, To: log.Whole}
		if err := l.Cluster.Scan(ctx, l.layout.Topic, []topic.Span{span}, func(*kgo.Record) error { count++; return nil }); err != nil {
			return err
		}
		if count == span.To-span.From {
			log.Whole = 0
		}
	}
	return nil
}

// expired tells whether the topic may have lost the only record of a row.
func (l *lane) expired(logs []offsets.Log) bool {
	return l.layout.Foreign != nil && l.Retention == 0 && slices.ContainsFunc(logs, func(log offsets.Log) bool { return log.Start > 0 })
}

// clipToHorizon keeps a replay from taking a row back to a record whose successor, in another partition, has
// expired or lies before that partition's span. It leaves out the delivered records that are old enough to have one.
func (l *lane) clipToHorizon(ctx context.Context, w work, logs []offsets.Log) error {
	if !l.scattered() || l.Mode.KeepsChanges() || w.exact {
		return nil
	}
	var horizon time.Time
	for _, span := range w.spans {
		if span.From == 0 {
			continue
		}
		log, edge := logs[span.Partition], time.Now() // nothing that the span lacks is newer than this
		err := l.Cluster.Scan(ctx, l.layout.Topic, []topic.Span{{Partition: span.Partition, From: max(log.Start, span.From-1), To: log.End}}, func(record *kgo.Record) error {
			edge = record.Timestamp
			return errAbandoned
		})
		if err != nil && !errors.Is(err, errAbandoned) {
			return err
		}
		horizon = slices.MaxFunc([]time.Time{horizon, edge}, time.Time.Compare)
	}
	since, err := l.Cluster.Since(ctx, l.layout.Topic, horizon)
	if err != nil {
		return err
	}
	for i, span := range w.spans {
		checkpoint := l.checkpoints[slices.Index(l.Partitions, span.Partition)]
		if from := min(since[span.Partition], checkpoint.Next); from > span.From && checkpoint.TopicID == l.layout.TopicID {
			w.spans[i].From = from
			l.Tally.Note(l.Name, "records from before "+horizon.UTC().Format(time.RFC3339)+" were not replayed, since their rows may have had later ones in other partitions; `version` lifts this limit")
		}
	}
	return nil
}

// reusesOffsets tells whether the table's keys are the offsets of an earlier topic, whose rows this one's would replace.
func (l *lane) reusesOffsets() bool {
	return l.layout.Foreign != nil && slices.Contains(l.table.Schema.Key, "kafka_offset") &&
		slices.ContainsFunc(l.checkpoints, func(c offsets.Checkpoint) bool { return c.TopicID != l.layout.TopicID })
}
