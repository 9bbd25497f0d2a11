package topic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/connector"
)

// batchOverhead is more than Kafka's own bytes around one record alone in a batch, with Pawl's headers.
const batchOverhead = 512

// MaxRow is the most that a row's key and value may take up together.
func (i Info) MaxRow() int { return min(i.MaxBatch, 64<<20) - batchOverhead }

// Publisher writes one task's transactions. It serves one goroutine.
type Publisher struct {
	cluster   *Cluster
	client    *kgo.Client
	id        string
	committed time.Time
	ends      map[string][]int64

	mu     sync.Mutex
	failed error
}

// Fence shuts out the task's earlier writer, whose open transaction is aborted, and
// returns its successor. The topics are those that the task will write.
func (c *Cluster) Fence(ctx context.Context, task string, topics map[string]Info) (*Publisher, error) {
	id := c.IngestGroup() + "." + task
	client, err := c.newClient(
		kgo.TransactionalID(id),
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
	p := &Publisher{cluster: c, client: client, id: id, ends: map[string][]int64{}}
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
	room := roomFor(batch)
	err := within(ctx, transactionTimeout, func(ctx context.Context) error {
		if err := p.client.BeginTransaction(); err != nil {
			return err
		}
		p.produce(batch, room)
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
		p.committed = time.Now()
		if p.noteEnds(batch, room.records); batch.bytes >= largeBatch { // after a failure franz-go may still have the records
			spareRooms.Put(room)
		}
	}
	return p.cluster.failed("committing", err)
}

// AwaitMarkers waits, briefly, until the last commit's markers are written. A transaction that starts
// sooner is held by the broker for add.partitions.to.txn.retry.backoff.ms, which is 20 ms.
func (p *Publisher) AwaitMarkers(ctx context.Context) {
	const patience, pause = 20 * time.Millisecond, 1500 * time.Microsecond // asking more often slows the broker
	request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}
	for time.Sleep(pause - time.Since(p.committed)); time.Since(p.committed) < patience; time.Sleep(pause / 2) {
		response, err := request.RequestWith(ctx, p.client)
		if err != nil || len(response.TransactionStates) == 0 || response.TransactionStates[0].State != "PrepareCommit" {
			return
		}
	}
}

// Ends gives, by partition, the offset after the last row that this publisher committed, or zero.
func (p *Publisher) Ends(topic string) []int64 { return p.ends[topic] }

func (p *Publisher) noteEnds(batch *Batch, records []kgo.Record) {
	for partition, part := range batch.partitions {
		for i, row := range part.rows {
			if layout := row.stamp.layout; i+1 == len(part.rows) || part.rows[i+1].stamp != row.stamp {
				if p.ends[layout.Topic] == nil {
					p.ends[layout.Topic] = make([]int64, layout.Partitions)
				}
				p.ends[layout.Topic][partition] = records[i].Offset + 1
			}
		}
		records = records[len(part.rows):]
	}
}

// recordRoom is where a batch's rows are records while they are sent.
type recordRoom struct {
	records []kgo.Record
	headers []kgo.RecordHeader
}

var spareRooms sync.Pool // of *recordRoom

func roomFor(batch *Batch) *recordRoom {
	if batch.bytes >= largeBatch {
		if room, _ := spareRooms.Get().(*recordRoom); room != nil && len(room.records) >= batch.rows {
			return room
		}
	}
	size := batch.rows + batch.rows/8
	return &recordRoom{make([]kgo.Record, size), make([]kgo.RecordHeader, maxHeaders*size)}
}

func (p *Publisher) produce(batch *Batch, room *recordRoom) {
	// The caller's context is not given to the records: franz-go would ask it for each of them.
	ctx, now, promise := context.Background(), time.Now(), p.promise
	records, headers := room.records, room.headers
	for partition, part := range batch.partitions {
		data := part.data
		for i := range part.rows {
			row, record := &part.rows[i], &records[i]
			*record = kgo.Record{Topic: row.stamp.layout.Topic, Partition: int32(partition), Timestamp: now, Context: ctx}
			var order []byte
			record.Key, data = data[:row.key], data[row.key:]
			order, data = data[:row.order], data[row.order:]
			if row.change != Deleted {
				record.Value, data = data[:row.value], data[row.value:]
			}
			record.Headers = row.stamp.headers(headers[:0], row.change, order)
			headers = headers[len(record.Headers):]
			p.client.Produce(ctx, record, promise)
		}
		records = records[len(part.rows):]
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
