package topic

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Span is the offsets of one partition from From up to, but without, To.
type Span struct {
	Partition int32
	From, To  int64
}

const followWait = 100 * time.Millisecond

// Forever as a span's To keeps a scan going until its context ends.
const Forever = math.MaxInt64

// Spans pairs the offsets of partitions 0, 1 and so on. With no starts, each span is the whole log.
func Spans(from, to []int64) []Span {
	spans := make([]Span, len(to))
	for i := range spans {
		if spans[i] = (Span{Partition: int32(i), To: to[i]}); i < len(from) {
			spans[i].From = from[i]
		}
	}
	return spans
}

// newConsumer makes a client whose fetches wait at most so long for records. The wait is short
// because a partition that becomes ready meanwhile is not fetched until it is over.
func (c *Cluster) newConsumer(wait time.Duration, options ...kgo.Opt) (*kgo.Client, error) {
	return c.newClient(append([]kgo.Opt{
		kgo.FetchMaxWait(wait),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // a marker can be a log's last offset, and a reader has to know that it is there
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxPartitionBytes(1 << 20),
		kgo.FetchMaxBytes(2 << 20),
		kgo.MaxConcurrentFetches(3),
	}, options...)...)
}

// at is an offset to consume from. Zero is the log's start, wherever that has moved.
func at(offset int64) kgo.Offset {
	if offset == 0 {
		return kgo.NoResetOffset().AtStart()
	}
	return kgo.NoResetOffset().At(offset)
}

// Scan passes on the committed records of the spans, in order within each partition.
func (c *Cluster) Scan(ctx context.Context, topic string, spans []Span, each func(*kgo.Record) error) error {
	starts, ends, patience, wait := map[int32]kgo.Offset{}, map[int32]int64{}, stallTimeout, 10*time.Millisecond
	for _, span := range spans {
		if span.From < span.To {
			starts[span.Partition], ends[span.Partition] = at(span.From), span.To
		}
		if span.To == Forever {
			patience, wait = math.MaxInt64, followWait
		}
	}
	if len(ends) == 0 {
		return nil
	}
	client, err := c.newConsumer(wait, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	if err != nil {
		return err
	}
	defer client.Close()
	for len(ends) > 0 {
		var fetches kgo.Fetches
		err := within(ctx, patience, func(ctx context.Context) error {
			fetches = client.PollFetches(ctx)
			return fetches.Err()
		})
		if err != nil {
			return c.failed("reading "+topic, errors.Join(err, context.Cause(ctx)))
		}
		for record := range fetches.RecordsAll() {
			end := ends[record.Partition]
			if record.Offset < end && !record.Attrs.IsControl() {
				if err := each(record); err != nil {
					return err
				}
			}
			if record.Offset+1 >= end {
				delete(ends, record.Partition)
			}
		}
	}
	return nil
}

// Keyed is one of the pipeline's own topics, as a store.Log.
type Keyed struct {
	Cluster *Cluster
	Topic   string
	// Glance stops at an open transaction instead of waiting for it, and so may miss later commits.
	Glance bool
}

// ReadFrom implements store.Log.
func (k Keyed) ReadFrom(ctx context.Context, offset int64, each func(key string, value []byte) error) (int64, error) {
	list := k.Cluster.Ends
	if k.Glance {
		list = k.Cluster.StableEnds
	}
	ends, err := list(ctx, k.Topic)
	if err != nil {
		return 0, err
	}
	return ends[0], k.Cluster.Scan(ctx, k.Topic, []Span{{From: offset, To: ends[0]}}, func(record *kgo.Record) error {
		return each(string(record.Key), record.Value)
	})
}
