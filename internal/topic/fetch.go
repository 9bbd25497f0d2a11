package topic

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Picker reads single records of a topic. It serves one goroutine.
type Picker struct {
	cluster *Cluster
	topic   string
	client  *kgo.Client
	fetched map[int32][]*kgo.Record // the last fetch of each partition, since neighbours tend to be asked for next
}

// NewPicker makes a picker. Close it when done.
func (c *Cluster) NewPicker(topic string) (*Picker, error) {
	// It fetches only when polled, and only the one batch that Kafka always sends.
	client, err := c.newConsumer(10*time.Millisecond, 1, kgo.MaxConcurrentFetches(0), kgo.DisableFetchSessions())
	return &Picker{cluster: c, topic: topic, client: client, fetched: map[int32][]*kgo.Record{}}, err
}

// Close releases the connections.
func (p *Picker) Close() { p.client.Close() }

// Pick reads a committed record, or returns nil if there is none at the offset.
func (p *Picker) Pick(ctx context.Context, partition int32, offset int64) (*kgo.Record, error) {
	find := func() *kgo.Record {
		records := p.fetched[partition]
		if at, found := slices.BinarySearchFunc(records, offset, func(r *kgo.Record, offset int64) int { return cmp.Compare(r.Offset, offset) }); found {
			return records[at]
		}
		return nil
	}
	if record := find(); record != nil {
		return record, nil
	}
	if len(p.fetched) > 32 {
		clear(p.fetched)
	}
	p.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{p.topic: {partition: at(offset)}})
	defer p.client.RemoveConsumePartitions(map[string][]int32{p.topic: {partition}})
	err := within(ctx, requestTimeout, func(ctx context.Context) error {
		fetches := p.client.PollFetches(ctx)
		p.fetched[partition] = fetches.Records()
		return fetches.Err()
	})
	return find(), p.cluster.failed("reading "+p.topic, err)
}
