package topic

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers of a row's record.
const (
	opHeader     = "op"     // a Change
	runHeader    = "run"    // the id of the run that published it
	orderHeader  = "order"  // <rank>.<line>
	schemaHeader = "schema" // under `format: json`, the schema's id
	maxHeaders   = 5
)

// Change is what a record does to its key.
type Change byte

// The changes.
const (
	Created Change = 'c'
	Updated Change = 'u'
	Deleted Change = 'd'
)

var changeText = [...][]byte{Created: {'c'}, Updated: {'u'}, Deleted: {'d'}}

// Stamp is what the rows of one run and one schema have in common. It serves one goroutine.
type Stamp struct {
	layout *Layout
	run    []byte
	schema []byte

	probe kgo.Record
}

// partitioner keeps no state for records that have a key, and so is shared.
var partitioner = kgo.StickyKeyPartitioner(nil).ForTopic("")

// Stamp marks rows of the layout's current schema as published by a run.
func (l *Layout) Stamp(run string) *Stamp {
	stamp := &Stamp{layout: l, run: []byte(run)}
	if l.Wire == JSON {
		stamp.schema = []byte(l.Current().ID)
	}
	return stamp
}

// Partition is the Java client's murmur2 of a record's key, over the partitions that the topic had at first.
func (s *Stamp) Partition(key []byte) int32 {
	s.probe.Key = key
	partition := partitioner.Partition(&s.probe, int(s.layout.Partitions))
	s.probe.Key = nil // it would keep the whole chunk that it lies in
	return int32(partition)
}

// Record is a row as it will be read back.
func (s *Stamp) Record(key, value []byte, rank uint32) *kgo.Record {
	return &kgo.Record{Key: key, Value: value, Headers: s.headers(nil, Updated, strconv.AppendUint(nil, uint64(rank), 10))}
}

func (s *Stamp) headers(dst []kgo.RecordHeader, change Change, order []byte) []kgo.RecordHeader {
	dst = append(dst, kgo.RecordHeader{Key: opHeader, Value: changeText[change]},
		kgo.RecordHeader{Key: runHeader, Value: s.run}, kgo.RecordHeader{Key: orderHeader, Value: order})
	if s.schema != nil {
		dst = append(dst, kgo.RecordHeader{Key: schemaHeader, Value: s.schema})
	}
	return append(dst, formatHeader)
}

// Batch is the content of one transaction.
type Batch struct {
	Records []Record
	// partitions keeps each partition's rows together, so that franz-go reads memory in order when it encodes them.
	partitions  []partitionRows
	rows, bytes int
}

// largeBatch is the bytes from which a batch borrows its memory. A task then holds none while it is idle, however many there are.
const largeBatch = 128 << 10

var spareRows sync.Pool // of *[]partitionRows

type partitionRows struct {
	rows []batchRow
	data []byte // of each row in turn: key, order and value
}

type batchRow struct {
	stamp      *Stamp
	key, value int32 // lengths
	order      uint8
	change     Change
}

// Add copies in a row, which an Encoder has framed.
func (b *Batch) Add(stamp *Stamp, change Change, key, value []byte, rank uint32, line int64) {
	partition := int(stamp.Partition(key))
	for len(b.partitions) <= partition {
		b.partitions = append(b.partitions, partitionRows{})
	}
	p := &b.partitions[partition]
	const longestOrder = 32
	data := append(Roomy(p.data, len(key)+longestOrder+len(value)), key...)
	start := len(data)
	data = strconv.AppendInt(append(strconv.AppendUint(data, uint64(rank), 10), '.'), line, 10)
	p.rows = append(Roomy(p.rows, 1), batchRow{stamp, int32(len(key)), int32(len(value)), uint8(len(data) - start), change})
	p.data = append(data, value...)
	small := b.bytes < largeBatch
	if b.rows, b.bytes = b.rows+1, b.bytes+len(key)+len(value); small && b.bytes >= largeBatch {
		b.borrow()
	}
}

func (b *Batch) borrow() {
	spares, _ := spareRows.Get().(*[]partitionRows)
	for i := 0; spares != nil && i < min(len(*spares), len(b.partitions)); i++ {
		p, spare := &b.partitions[i], (*spares)[i]
		p.rows, p.data = append(spare.rows[:0], p.rows...), append(spare.data[:0], p.data...)
	}
}

// Roomy makes room by doubling. slices.Grow adds a quarter to a large slice, and so touches five times its memory on the way.
func Roomy[T any](s []T, more int) []T {
	if len(s)+more <= cap(s) {
		return s
	}
	return append(make([]T, 0, 2*len(s)+more), s...)
}

// Size is the number of records and the bytes of the rows.
func (b *Batch) Size() (records, bytes int) { return b.rows + len(b.Records), b.bytes }

// Reset empties a batch, whose memory other tasks may then take. Do not call it after a failed Commit.
func (b *Batch) Reset() {
	if b.bytes >= largeBatch {
		for i, p := range b.partitions {
			if len(b.partitions) > 8 && cap(p.data) > 4*len(p.data)+64<<10 { // else each would keep the most that it ever had
				b.partitions[i] = partitionRows{}
			}
		}
		spareRows.Put(new(b.partitions))
	}
	*b = Batch{}
}

// Facts is what a record's headers say.
type Facts struct {
	Change Change
	Run    string
	Rank   uint32
	Line   int64
}

// FactsOf reads a record's headers. What is missing is zero.
func FactsOf(record *kgo.Record) Facts {
	facts := Facts{Change: ChangeOf(record), Run: string(header(record, runHeader)), Rank: RankOf(record)}
	_, line, _ := bytes.Cut(header(record, orderHeader), []byte{'.'})
	facts.Line, _ = strconv.ParseInt(string(line), 10, 64)
	return facts
}

// ChangeOf is FactsOf(record).Change.
func ChangeOf(record *kgo.Record) Change {
	switch {
	case record.Value == nil:
		return Deleted
	case bytes.Equal(header(record, opHeader), changeText[Created]):
		return Created
	}
	return Updated
}

// RankOf is FactsOf(record).Rank.
func RankOf(record *kgo.Record) uint32 {
	text, _, _ := bytes.Cut(header(record, orderHeader), []byte{'.'})
	rank, _ := strconv.ParseUint(string(text), 10, 32)
	return uint32(rank)
}

func header(record *kgo.Record, key string) []byte {
	for _, h := range record.Headers {
		if h.Key == key {
			return h.Value
		}
	}
	return nil
}
