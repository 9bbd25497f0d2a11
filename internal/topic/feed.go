package topic

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A feed stops fetching while its subscribers have this much waiting.
const (
	feedRecords = 25_000
	feedBytes   = 12 << 20
)

// Feed is one consumer that many subscribers share, so that neither connections
// nor memory grow with the number of streams.
type Feed struct {
	cluster *Cluster
	client  *kgo.Client
	stop    context.CancelFunc
	stopped chan struct{}

	mu             sync.Mutex
	changes        []func()           // to the client, made between two polls so that no record meets the wrong subscriber
	wake           context.CancelFunc // ends the current poll or wait
	records, bytes int                // waiting, in all subscriptions
	subscriptions  map[partitionOf]*Subscription
}

type partitionOf struct {
	topic     string
	partition int32
}

// Subscription is some partitions of one topic. It serves one goroutine.
type Subscription struct {
	feed       *Feed
	topic      string
	partitions []int32
	// Ready has a value when Take has something to return.
	Ready chan struct{}

	waiting []*kgo.Record
	bytes   int
	err     error
	closed  bool
}

// NewFeed starts a feed. Close it when done. A brief one takes up a new subscription sooner, and costs more while it is idle.
func (c *Cluster) NewFeed(brief bool) (*Feed, error) {
	wait := longWait
	if brief {
		wait = briefWait
	}
	client, err := c.newConsumer(wait, mostFetch)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &Feed{
		cluster: c, client: client, stop: stop, stopped: make(chan struct{}),
		wake: func() {}, subscriptions: map[partitionOf]*Subscription{},
	}
	go f.run(ctx)
	return f, nil
}

// Close stops the feed.
func (f *Feed) Close() {
	f.stop()
	<-f.stopped
	f.client.Close()
}

// Subscribe reads the spans' partitions from their From onwards, transaction markers included.
func (f *Feed) Subscribe(topic string, spans []Span) *Subscription {
	s := &Subscription{feed: f, topic: topic, Ready: make(chan struct{}, 1)}
	starts := map[int32]kgo.Offset{}
	for _, span := range spans {
		s.partitions, starts[span.Partition] = append(s.partitions, span.Partition), at(span.From)
	}
	f.change(func() {
		for _, partition := range s.partitions {
			f.subscriptions[partitionOf{topic, partition}] = s
		}
		f.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})
	})
	return s
}

// Take returns the records that have arrived. After an error, close the subscription.
func (s *Subscription) Take() ([]*kgo.Record, error) {
	f := s.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.full() {
		f.wake()
	}
	taken := s.waiting
	f.records, f.bytes = f.records-len(taken), f.bytes-s.bytes
	s.waiting, s.bytes = nil, 0
	return taken, f.cluster.failed("reading "+s.topic, s.err)
}

// PutBack keeps for the next Take those of the taken records that lie at or past their partitions' ends, and returns the others.
func (s *Subscription) PutBack(taken []*kgo.Record, ends []int64) []*kgo.Record {
	var later []*kgo.Record
	taken = slices.DeleteFunc(taken, func(record *kgo.Record) bool {
		past := int(record.Partition) < len(ends) && record.Offset >= ends[record.Partition]
		if past {
			later = append(later, record)
		}
		return past
	})
	if later != nil {
		s.feed.mu.Lock()
		defer s.feed.mu.Unlock()
		s.waiting = slices.Concat(later, s.waiting)
		s.count(later)
	}
	return taken
}

// Close ends the subscription.
func (s *Subscription) Close() {
	f := s.feed
	f.mu.Lock()
	s.closed = true
	f.mu.Unlock()
	_, _ = s.Take()
	f.change(func() {
		for _, partition := range s.partitions {
			delete(f.subscriptions, partitionOf{s.topic, partition})
		}
		f.client.RemoveConsumePartitions(map[string][]int32{s.topic: s.partitions})
	})
}

func (f *Feed) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = append(f.changes, change)
	f.wake()
}

func (f *Feed) full() bool { return f.records >= feedRecords || f.bytes >= feedBytes }

func (f *Feed) run(ctx context.Context) {
	defer close(f.stopped)
	for ctx.Err() == nil {
		round, wake := context.WithCancel(ctx)
		f.mu.Lock()
		changes, full := f.changes, f.full()
		f.changes, f.wake = nil, wake
		f.mu.Unlock()
		for _, change := range changes {
			change()
		}
		if full {
			<-round.Done()
		} else {
			f.hand(f.client.PollFetches(round))
		}
		wake()
	}
}

func (f *Feed) hand(fetches kgo.Fetches) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if errors.Is(p.Err, context.Canceled) {
			return
		}
		if s := f.subscriptions[partitionOf{p.Topic, p.Partition}]; s != nil {
			s.receive(p.Records, cmp.Or(p.Err, readable(p.Records)))
		} else if p.Partition < 0 { // an error of the whole topic or client
			for _, s := range f.subscriptions {
				if p.Topic == "" || p.Topic == s.topic {
					s.receive(nil, p.Err)
				}
			}
		}
	})
}

func (s *Subscription) receive(records []*kgo.Record, err error) {
	if s.closed || s.err != nil {
		return
	}
	s.waiting, s.err = append(slices.Grow(s.waiting, len(records)), records...), err
	s.count(records)
}

// count notes records that have come to wait, and tells the subscriber.
func (s *Subscription) count(records []*kgo.Record) {
	bytes := 0
	for _, record := range records {
		bytes += len(record.Key) + len(record.Value)
	}
	s.bytes += bytes
	s.feed.records, s.feed.bytes = s.feed.records+len(records), s.feed.bytes+bytes
	select {
	case s.Ready <- struct{}{}:
	default:
	}
}
