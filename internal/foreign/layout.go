package foreign

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// maxUnreadable is how many records are tried for a first row before the settings are taken to be wrong.
const maxUnreadable = 10_000

var errFound = errors.New("the scan has what it came for")

// Describe gives the stream's layout under its present settings, and for the topic as it is now. Stored is the last
// one, or nil. It writes nothing. The layout is nil if the topic does not exist, or has had no row yet.
func Describe(ctx context.Context, cluster *topic.Cluster, stream *Stream, stored *topic.Layout) (*topic.Layout, error) {
	if stream.Mode == connector.Overwrite {
		return nil, connector.Fatalf(connector.BadSetting, "`mode: overwrite` needs complete reads of a source, and topic %s has no end", stream.Topic).
			Hint("Choose merge, history or append.")
	}
	infos, err := cluster.Describe(ctx, stream.Topic)
	info, exists := infos[stream.Topic]
	if !exists {
		return nil, err
	}
	layout := &topic.Layout{Stream: stream.Name, Entry: stream.Name, Task: stream.Name, Topic: stream.Topic, Wire: topic.Others}
	if stored != nil && stored.Topic == stream.Topic {
		*layout = *stored
		if layout.Foreign = new(*stored.Foreign); stored.TopicID != info.ID { // its offsets have started again
			layout.Foreign.Truncated = nil
		} else if stored.Partitions != info.Partitions {
			layout.Foreign.Scattered = true
		}
	}
	layout.TopicID, layout.Cluster, layout.Partitions = info.ID, info.Cluster, info.Partitions
	d, err := NewDecoder(cluster, stream, layout.Foreign)
	if err == nil && d.plan == nil {
		err = d.findRow(ctx, cluster)
	}
	if err != nil || d.plan == nil {
		return nil, err
	}
	next := d.Layout(layout)
	if layout.Foreign != nil {
		err = layout.Permits(*next, d.Schema())
	}
	return next, err
}

// findRow reads the topic up to its first valid row.
func (d *Decoder) findRow(ctx context.Context, cluster *topic.Cluster) error {
	logs, err := cluster.StableLogs(ctx, d.stream.Topic)
	if err != nil {
		return err
	}
	var first error
	var failures int
	err = cluster.Scan(ctx, d.stream.Topic, topic.WholeSpans(logs), func(record *kgo.Record) error {
		_, err := d.Read(ctx, record)
		if isInvalid(err) {
			if failures, err = failures+1, fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err); first == nil {
				first = err
			}
		} else if err != nil {
			return err
		}
		if d.plan != nil || failures == maxUnreadable {
			return errFound
		}
		return nil
	})
	switch {
	case err != nil && !errors.Is(err, errFound):
		return err
	case d.plan == nil && first != nil:
		return connector.Fatalf(connector.TopicUnfit, "no record of topic %s makes a row (%d were tried); the first is at %w", d.stream.Topic, failures, first).
			Hint("Mend the stream's settings, which docs/foreign-topics.md lists, and run again. Nothing was skipped.")
	}
	return nil
}

// Layout is an earlier layout with all that the decoder has learnt.
func (d *Decoder) Layout(earlier *topic.Layout) *topic.Layout {
	layout, known, rows := *earlier, d.known, d.Schema()
	if earlier.Foreign != nil {
		known.Truncated = earlier.Foreign.Truncated
	}
	layout.Foreign, layout.Key, layout.KeyHashing = &known, topic.Framing{Shape: rows.KeySchema().Shape}, topic.KeyHashing(d.plan.rules, d.hashKey)
	// An earlier shape is only of use for the types that have been widened since.
	layout.Values = slices.DeleteFunc(slices.Clone(earlier.Values), func(f topic.Framing) bool {
		return !slices.ContainsFunc(f.Shape.Columns, func(c schema.Column) bool {
			at := rows.Index(c.Name)
			return at >= 0 && rows.Columns[at] != c
		})
	})
	layout.Values = append(layout.Values, topic.Framing{ID: rows.Digest(), Shape: rows.Shape})
	return &layout
}
