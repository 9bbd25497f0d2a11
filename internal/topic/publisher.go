package topic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
)

// batchOverhead is more than Kafka's own bytes around one record alone in a batch, with Pawl's headers.
const batchOverhead = 512

// MaxRow is the most that a row's key and value may take up together.
func (i Info) MaxRow() int { return min(i.MaxBatch, 64<<20) - batchOverhead }

// Publisher writes one task's transactions. It serves one goroutine.
type Publisher struct {
	cluster     *Cluster
	client      *kgo.Client
	partitioner kgo.TopicPartitioner
	scratch     []kgo.Record
	headers     []kgo.RecordHeader
	ends        map[string][]int64

	mu     sync.Mutex
	failed error
}

// Fence shuts out the task's earlier writer, whose open transaction is aborted, and
// returns its successor. The topics are those that the task will write.
func (c *Cluster) Fence(ctx context.Context, task string, topics map[string]Info) (*Publisher, error) {
	client, err := c.newClient(
		kgo.TransactionalID(c.IngestGroup()+"."+task),
		kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(Codecs[c.settings.Compression]),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return int32(max(512, topics[topic].MaxRow()+batchOverhead)) }),
		kgo.ProducerLinger(50*time.Millisecond), // Commit flushes, so this only lets full batches leave early
		kgo.MaxBufferedRecords(1<<30),           // a Batch is bounded
	)
	if err != nil {
		return nil, err
	}
	p := &Publisher{cluster: c, client: client, partitioner: kgo.StickyKeyPartitioner(nil).ForTopic(""), ends: map[string][]int64{}}
	err = within(ctx, requestTimeout, func(ctx context.Context) error {
		_, _, err := client.ProducerID(ctx)
		return err
	})
	if err != nil {
		p.Close()
		return nil, c.failed("fencing task "+task, err)
	}
	return p, nil
}

// Close releases the connections.
func (p *Publisher) Close() { p.client.Close() }

// Commit makes the batch's rows and records visible together. After an error the
// outcome is unknown: discard the publisher, fence, and read the position again.
func (p *Publisher) Commit(ctx context.Context, batch *Batch) error {
	err := within(ctx, transactionTimeout, func(ctx context.Context) error {
		if err := p.client.BeginTransaction(); err != nil {
			return err
		}
		p.produce(batch)
		if err := p.client.Flush(ctx); err != nil {
			return err
		}
		p.mu.Lock()
		failed := p.failed
		p.mu.Unlock()
		if failed != nil { // franz-go would commit the rest
			_ = p.client.EndTransaction(ctx, kgo.TryAbort) // else the next fence aborts it
			return failed
		}
		return p.client.EndTransaction(ctx, kgo.TryCommit)
	})
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return fmt.Errorf("%w: %w", connector.ErrFenced, err)
	}
	if err == nil {
		p.noteEnds(batch)
	}
	return p.cluster.failed("committing", err)
}

// Ends gives, by partition, the offset after the last row that this publisher committed, or zero.
func (p *Publisher) Ends(topic string) []int64 { return p.ends[topic] }

func (p *Publisher) noteEnds(batch *Batch) {
	var layout *Layout
	var ends []int64
	for i := range batch.rows {
		if next := batch.rows[i].stamp.layout; next != layout {
			if layout, ends = next, p.ends[next.Topic]; ends == nil {
				ends = make([]int64, layout.Partitions)
				p.ends[layout.Topic] = ends
			}
		}
		ends[p.scratch[i].Partition] = p.scratch[i].Offset + 1
	}
}

func (p *Publisher) produce(batch *Batch) {
	// The caller's context is not given to the records: franz-go would ask it for each of them.
	ctx, now, promise := context.Background(), time.Now(), p.promise
	if len(p.scratch) < len(batch.rows) {
		p.scratch = make([]kgo.Record, len(batch.rows)+len(batch.rows)/8)
		p.headers = make([]kgo.RecordHeader, maxHeaders*len(p.scratch))
	}
	data := batch.data
	for i := range batch.rows {
		row, record := &batch.rows[i], &p.scratch[i]
		*record = kgo.Record{Topic: row.stamp.layout.Topic, Timestamp: now, Context: ctx}
		var order []byte
		record.Key, data = data[:row.key], data[row.key:]
		order, data = data[:row.order], data[row.order:]
		if row.change != Deleted {
			record.Value, data = data[:row.value], data[row.value:]
		}
		record.Headers = row.stamp.headers(p.headers[maxHeaders*i:][:0], row.change, order)
		// The Java client's murmur2, over the partitions that the topic had at first.
		record.Partition = int32(p.partitioner.Partition(record, int(row.stamp.layout.Partitions)))
		p.client.Produce(ctx, record, promise)
	}
	for _, record := range batch.Records {
		p.client.Produce(ctx, record.kafka(), promise)
	}
}

func (p *Publisher) promise(_ *kgo.Record, err error) {
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.failed == nil {
			p.failed = err
		}
	}
}

// Rest gives back the memory that large batches needed.
func (p *Publisher) Rest() { p.scratch, p.headers = nil, nil }
