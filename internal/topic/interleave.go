package topic

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Others' producers may put one key's records into several partitions, as they do once partitions have been
// added. Only the timestamps then tell their order.

// queues holds each partition's records until it is their turn.
type queues [][]*kgo.Record

func (q *queues) push(record *kgo.Record) {
	for len(*q) <= int(record.Partition) {
		*q = append(*q, nil)
	}
	(*q)[record.Partition] = append((*q)[record.Partition], record)
}

// pop takes the earliest of the partitions' first records, or returns nil.
func (q queues) pop() (earliest *kgo.Record) {
	for _, records := range q {
		if len(records) > 0 && (earliest == nil || records[0].Timestamp.Before(earliest.Timestamp)) {
			earliest = records[0]
		}
	}
	if earliest != nil {
		q[earliest.Partition][0] = nil
		q[earliest.Partition] = q[earliest.Partition][1:]
	}
	return earliest
}

func (q queues) has(partition int32) bool { return int(partition) < len(q) && len(q[partition]) > 0 }

// Interleave sorts records by their timestamps, as far as each partition's own order allows.
func Interleave(records []*kgo.Record) {
	var waiting queues
	for _, record := range records {
		waiting.push(record)
	}
	for i := range records {
		records[i] = waiting.pop()
	}
}

// interleaveBytes is how much a scan holds back before it stops fetching the partitions that are ahead.
const interleaveBytes = 16 << 20

// ScanInterleaved is Scan with the records in the order of Interleave.
func (c *Cluster) ScanInterleaved(ctx context.Context, topic string, spans []Span, each func(*kgo.Record) error) error {
	s, err := c.newScan(topic, spans, mostInAll/max(1, len(spans)))
	if s == nil {
		return err
	}
	defer s.client.Close()
	var waiting queues
	bytes := map[int32]int{}
	for len(s.ends) > 0 {
		err := s.poll(ctx, func(record *kgo.Record) error {
			waiting.push(record)
			return nil
		})
		starved := false // a partition that has more to come may have the earliest record
		for partition := range s.ends {
			starved = starved || !waiting.has(partition)
		}
		for err == nil && !starved {
			record := waiting.pop()
			if record == nil {
				break
			}
			if err = each(record); !waiting.has(record.Partition) {
				_, starved = s.ends[record.Partition]
			}
		}
		if err != nil {
			return err
		}
		for partition := range s.ends {
			before, one := bytes[partition], map[string][]int32{topic: {partition}}
			bytes[partition] = waiting.size(partition)
			if limit := interleaveBytes / len(spans); bytes[partition] > limit && before <= limit {
				s.client.PauseFetchPartitions(one)
			} else if bytes[partition] <= limit && before > limit {
				s.client.ResumeFetchPartitions(one)
			}
		}
	}
	return nil
}

func (q queues) size(partition int32) (bytes int) {
	const overhead = 200 // of a kgo.Record
	if q.has(partition) {
		for _, record := range q[partition] {
			bytes += overhead + len(record.Key) + len(record.Value)
		}
	}
	return bytes
}
