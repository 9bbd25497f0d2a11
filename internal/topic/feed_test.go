package topic

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWhatIsPutBackComesFirstInTheNextTake(t *testing.T) {
	feed := &Feed{wake: func() {}}
	s := &Subscription{feed: feed, Ready: make(chan struct{}, 1)}
	at := func(partition int32, offset int64) *kgo.Record {
		return &kgo.Record{Partition: partition, Offset: offset, Value: []byte("v")}
	}
	records := []*kgo.Record{at(0, 0), at(0, 1), at(1, 0), at(1, 1), at(0, 2)}
	s.receive(records[:4], nil)
	taken, _ := s.Take()
	s.receive(records[4:], nil)
	<-s.Ready
	if kept := s.PutBack(taken, []int64{1, 2}); !slices.Equal(kept, []*kgo.Record{records[0], records[2], records[3]}) || len(s.Ready) != 1 {
		t.Errorf("%d records were kept, and Ready has %d", len(kept), len(s.Ready))
	}
	if next, _ := s.Take(); !slices.Equal(next, []*kgo.Record{records[1], records[4]}) || feed.records != 0 || feed.bytes != 0 {
		t.Errorf("%d records came next, and the feed still counts %d of %d bytes", len(next), feed.records, feed.bytes)
	}
}
