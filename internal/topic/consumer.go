package topic

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// newConsumer makes a client whose fetches wait at most so long for records, and take at most so many bytes
// of each partition. A partition that becomes ready meanwhile is not fetched until the wait is over.
func (c *Cluster) newConsumer(wait time.Duration, partitionBytes int, options ...kgo.Opt) (*kgo.Client, error) {
	return c.newClient(append([]kgo.Opt{
		kgo.FetchMaxWait(wait),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // a marker can be a log's last offset, and a reader has to know that it is there
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxPartitionBytes(int32(min(partitionBytes, firstInAll))),
		kgo.FetchMaxBytes(firstInAll),
		kgo.MaxConcurrentFetches(3),
		kgo.WithHooks(&fetchSizer{partitionBytes: partitionBytes, bytes: firstInAll}),
	}, options...)...)
}

const (
	// A fetch takes so many bytes of all its partitions, or one batch if that is more.
	leastInAll, firstInAll, mostInAll = 4 << 10, 256 << 10, 2 << 20
	// fetchMemory is what a fetch's records should take up, at recordOverhead beside their own bytes.
	fetchMemory, recordOverhead = 12 << 20, 300
)

// fetchSizer fits fetches to fetchMemory. Kafka's limits count compressed bytes, and repetitive records
// grow a hundredfold. It goes by the last batches, so the first fetch of far more repetitive ones is larger.
type fetchSizer struct {
	client         *kgo.Client
	partitionBytes int

	mu    sync.Mutex
	bytes int
}

// OnNewClient implements kgo.HookNewClient.
func (s *fetchSizer) OnNewClient(client *kgo.Client) { s.client = client }

// OnFetchBatchRead implements kgo.HookFetchBatchRead. The size falls at once, and at most doubles with each full fetch.
func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	const header = 61 // of a batch, which CompressedBytes leaves out
	stored := header + batch.CompressedBytes
	fitting := fetchMemory * stored / max(1, batch.UncompressedBytes+recordOverhead*batch.NumRecords)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes = max(leastInAll, min(s.bytes+stored, fitting, mostInAll))
	s.client.UpdateFetchMaxBytes(int32(s.bytes), int32(min(s.bytes, s.partitionBytes)))
}
