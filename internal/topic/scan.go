package topic

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/offsets"
)

// Span is the offsets of one partition from From up to, but without, To.
type Span struct {
	Partition int32
	From, To  int64
}

const (
	// A fetch waits this long for records where none may come for a while. Each wait costs an idle process a request.
	briefWait, longWait = 100 * time.Millisecond, 500 * time.Millisecond
	// A fetch takes at most so many bytes of a partition, or one batch if that is more.
	leastFetch, mostFetch = 16 << 10, 1 << 20
)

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

// WholeSpans covers the logs.
func WholeSpans(logs []offsets.Log) []Span {
	spans := make([]Span, len(logs))
	for i, log := range logs {
		spans[i] = Span{Partition: int32(i), From: log.Start, To: log.End}
	}
	return spans
}

// StableLogs is Logs short of any open transaction.
func (c *Cluster) StableLogs(ctx context.Context, topic string) ([]offsets.Log, error) {
	logs, err := c.Logs(ctx, topic)
	if err != nil {
		return nil, err
	}
	ends, err := c.StableEnds(ctx, topic)
	for i := range min(len(logs), len(ends)) {
		logs[i].End = ends[i]
	}
	return logs, err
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
	s, err := c.newScan(topic, spans, mostFetch)
	if s == nil {
		return err
	}
	defer s.client.Close()
	for err == nil && len(s.ends) > 0 {
		err = s.poll(ctx, each)
	}
	return err
}

// scan is a read of some spans.
type scan struct {
	cluster  *Cluster
	topic    string
	client   *kgo.Client
	ends     map[int32]int64 // of the partitions that have more to come
	patience time.Duration
}

// newScan returns nil if the spans are empty.
func (c *Cluster) newScan(topic string, spans []Span, partitionBytes int) (_ *scan, err error) {
	s := &scan{cluster: c, topic: topic, ends: map[int32]int64{}, patience: stallTimeout}
	const recordSize = 256 // a guess, so that a few records are not fetched with all that follow them
	starts, wait, size := map[int32]kgo.Offset{}, 10*time.Millisecond, int64(leastFetch)
	for _, span := range spans {
		if span.From < span.To {
			starts[span.Partition], s.ends[span.Partition] = at(span.From), span.To
			size = max(size, recordSize*min(span.To-span.From, mostFetch/recordSize))
		}
		if span.To == Forever {
			s.patience, wait = math.MaxInt64, longWait
		}
	}
	if len(s.ends) == 0 {
		return nil, nil
	}
	partitions := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})
	if s.client, err = c.newConsumer(wait, min(int(size), partitionBytes), partitions); err != nil {
		return nil, err
	}
	return s, nil
}

// poll passes on the records that come next.
func (s *scan) poll(ctx context.Context, each func(*kgo.Record) error) (err error) {
	var fetches kgo.Fetches
	err = within(ctx, s.patience, func(ctx context.Context) error {
		fetches = s.client.PollFetches(ctx)
		return fetches.Err()
	})
	if err != nil {
		return s.cluster.failed("reading "+s.topic, errors.Join(err, context.Cause(ctx)))
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		end := s.ends[p.Partition]
		if err == nil {
			err = readable(p.Records)
		}
		for _, record := range p.Records {
			if err == nil && record.Offset < end && !record.Attrs.IsControl() {
				err = each(record)
			}
		}
		if len(p.Records) > 0 && p.Records[len(p.Records)-1].Offset+1 >= end {
			if delete(s.ends, p.Partition); len(s.ends) > 0 {
				s.client.PauseFetchPartitions(map[string][]int32{s.topic: {p.Partition}})
			}
		}
	})
	return err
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
