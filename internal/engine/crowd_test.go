package engine_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/sqlite"
)

// crowdedSink counts the batches that wait for it at once. As it is no Peeker, every stream gets a lane.
type crowdedSink struct {
	connector.Sink
	mu            sync.Mutex
	waiting, most int
}

func (s *crowdedSink) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting += change
	s.most = max(s.most, s.waiting)
}

func (s *crowdedSink) Apply(ctx context.Context, write connector.Write, batches iter.Seq2[connector.Batch, error]) (connector.Counts, error) {
	s.count(1)
	defer s.count(-1)
	return s.Sink.Apply(ctx, write, batches)
}

func TestTheBatchesInMemoryDoNotGrowWithTheStreams(t *testing.T) {
	t.Parallel()
	const streams = 24
	yaml := "source: {type: script}\ndestination: {type: sqlite, path: out.db}\ndefaults: {" + connectortest.Columns + "}\nstreams:"
	for n := range streams {
		yaml += fmt.Sprintf("\n  s%d: {}", n)
	}
	script := &connectortest.Script{Play: func(_ context.Context, _ connector.Request, out connector.Output) (err error) {
		for n := range streams {
			connectortest.Put(begin(t, out, fmt.Sprint("s", n), 1), connector.Upsert, rows(1, 300, 0)...)
		}
		for n := range streams {
			err = errors.Join(err, out.Settle(fmt.Sprint("s", n)))
		}
		return err
	}}
	sink, driver := &crowdedSink{}, sqlite.Driver
	driver.NewSink = func(config connector.Config, entries []connector.Entry) (_ connector.Sink, err error) {
		sink.Sink, err = sqlite.Driver.NewSink(config, entries)
		return sink, err
	}
	var merged int64
	for _, totals := range connectortest.NewPipeline(t, yaml, script.Driver(), driver).Try() {
		merged += totals.Merged
	}
	if merged != streams*300 || sink.most > 4 {
		t.Errorf("%d rows were merged, and %d batches were held at once", merged, sink.most)
	}
}
