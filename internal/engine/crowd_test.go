package engine_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/postgres"
	"github.com/pawl/pawl/connector/sqlite"
	"github.com/pawl/pawl/internal/testkit"
)

// crowdedSink counts the batches that wait for it at once. As it is no Peeker, every stream gets a lane.
type crowdedSink struct {
	connector.Sink
	mu            sync.Mutex
	waiting, most int
	applied       []string // the tables, in order
}

func (s *crowdedSink) around(driver connector.Driver) connector.Driver {
	newSink := driver.NewSink
	driver.NewSink = func(config connector.Config, entries []connector.Entry) (_ connector.Sink, err error) {
		s.Sink, err = newSink(config, entries)
		return s, err
	}
	return driver
}

func (s *crowdedSink) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting += change
	s.most = max(s.most, s.waiting)
}

func (s *crowdedSink) Apply(ctx context.Context, write connector.Write, batches iter.Seq2[connector.Batch, error]) (connector.Counts, error) {
	s.count(1)
	s.mu.Lock()
	s.applied = append(s.applied, write.Table.Name)
	s.mu.Unlock()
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
	sink := &crowdedSink{}
	var merged int64
	for _, totals := range connectortest.NewPipeline(t, yaml, script.Driver(), sink.around(sqlite.Driver)).Try() {
		merged += totals.Merged
	}
	if merged != streams*300 || sink.most > 4 {
		t.Errorf("%d rows were merged, and %d batches were held at once", merged, sink.most)
	}
}

func TestBacklogsOfOthersTopicsTakeTurnsAndKeepTheirOrder(t *testing.T) {
	t.Parallel()
	const streams, records, keys = 5, 250_000, 101
	client, database := testkit.Kafka(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1)), testkit.NewDatabase(t, "postgres")
	yaml, start := "destination: "+database.Settings()+"\ndefaults: {key: [id], columns: {id: long, n: long}}\nstreams:", time.Now().Add(-time.Hour)
	for stream := range streams {
		name, backlog := testkit.Name(), make([]*kgo.Record, records)
		_, err := kadm.NewClient(client).CreateTopic(t.Context(), 2, 1, nil, name)
		testkit.Must(t, err)
		for n := range backlog { // each key's records alternate between the partitions
			backlog[n] = &kgo.Record{Topic: name, Partition: int32(n % 2), Timestamp: start.Add(time.Duration(n) * time.Millisecond), Value: fmt.Appendf(nil, `{"id":%d,"n":%d}`, n%keys, n)}
		}
		testkit.Must(t, client.ProduceSync(t.Context(), backlog...).FirstErr())
		yaml += fmt.Sprintf("\n  s%d: {topic: %s}", stream, name)
	}
	sink := &crowdedSink{}
	connectortest.NewPipeline(t, yaml, sink.around(postgres.Driver)).Once()
	latestStart, earliestEnd := 0, len(sink.applied)
	for stream := range streams {
		table := fmt.Sprint("s", stream)
		if got, want := database.Text("select count(*) || ' ' || min(n) from "+table), fmt.Sprint(keys, records-keys); got != want {
			t.Errorf("%s has %s, not %s", table, got, want)
		}
		last := len(sink.applied) - 1
		for sink.applied[last] != table {
			last--
		}
		latestStart, earliestEnd = max(latestStart, slices.Index(sink.applied, table)), min(earliestEnd, last)
	}
	if latestStart > earliestEnd || sink.most > 4 {
		t.Errorf("a stream waited for another's whole backlog, or %d were held at once: %v", sink.most, sink.applied)
	}
}
