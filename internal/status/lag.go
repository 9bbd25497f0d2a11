package status

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/internal/topic"
)

// counted is how many of a partition's waiting offsets are read, to tell records from transaction markers. The rest count as records.
const counted = 500

// backlog is how far a stream's destination is behind its topic.
type backlog struct {
	end, delivered int64 // sums of offsets
	records        int64
	oldest         time.Time // of the records that wait
	// retention is how long the topic keeps a delete. It is 0 if none can be missed.
	retention time.Duration
}

// backlogs measures each published stream, in order.
func (v *View) backlogs(ctx context.Context) ([]backlog, error) {
	committed, err := v.Cluster.Delivered(ctx)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(v.Published))
	for i, layout := range v.Published {
		names[i] = layout.Topic
	}
	listed, _ := v.Cluster.StableEndsOf(ctx, names) // a topic that is left out is asked for alone, which tells why
	backlogs := make([]backlog, len(v.Published))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, layout := range v.Published {
		group.Go(func() (err error) {
			b, ends := &backlogs[i], listed[layout.Topic]
			if len(ends) == 0 {
				ends, err = v.Cluster.StableEnds(ctx, layout.Topic)
			}
			if errors.Is(err, topic.ErrNoTopic) { // an incident says so
				return nil
			}
			spans := topic.Spans(nil, ends)
			for partition, end := range ends {
				spans[partition].From = min(end, max(0, committed[layout.Topic][int32(partition)].At))
				b.end, b.delivered = b.end+end, b.delivered+spans[partition].From
			}
			if err != nil || v.Sink == nil || b.delivered == b.end {
				return err
			}
			if err := v.measure(ctx, layout.Topic, spans, b); err != nil || b.records == 0 || committed[layout.Topic] == nil {
				return err // a destination that has nothing yet can miss no delete
			}
			infos, err := v.Cluster.Inspect(ctx, layout.Topic)
			b.retention = infos[layout.Topic].Retention
			return err
		})
	}
	return backlogs, group.Wait()
}

// measure reads the start of what waits, and further where that holds no record.
func (v *View) measure(ctx context.Context, name string, waiting []topic.Span, b *backlog) error {
	logs, err := v.Cluster.Logs(ctx, name)
	for i := range min(len(logs), len(waiting)) {
		waiting[i].From = max(waiting[i].From, logs[i].Start)
	}
	for reach := int64(counted); err == nil && len(waiting) > 0; reach *= 8 {
		heads, found := make([]topic.Span, len(waiting)), map[int32]bool{}
		for i, span := range waiting {
			heads[i] = topic.Span{Partition: span.Partition, From: span.From, To: min(span.To, span.From+reach)}
		}
		err = v.Cluster.Scan(ctx, name, heads, func(record *kgo.Record) error {
			if b.records++; b.oldest.IsZero() || record.Timestamp.Before(b.oldest) {
				b.oldest = record.Timestamp
			}
			found[record.Partition] = true
			return nil
		})
		var further []topic.Span
		for i, span := range waiting {
			if span.From = heads[i].To; found[span.Partition] {
				b.records += span.To - span.From
			} else if span.From < span.To {
				further = append(further, span)
			}
		}
		waiting = further
	}
	return err
}

func (b backlog) age(now time.Time) time.Duration {
	if b.records == 0 {
		return 0
	}
	return max(0, now.Sub(b.oldest))
}
