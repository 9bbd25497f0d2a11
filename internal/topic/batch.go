package topic

import (
	"bytes"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers of a row's record.
const (
	opHeader     = "op"     // a Change
	runHeader    = "run"    // the id of the run that published it
	orderHeader  = "order"  // <rank>.<line>
	schemaHeader = "schema" // under `format: json`, the schema's id
	maxHeaders   = 4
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

// Stamp is what the rows of one run and one schema have in common.
type Stamp struct {
	layout *Layout
	run    []byte
	schema []byte
}

// Stamp marks rows of the layout's current schema as published by a run.
func (l *Layout) Stamp(run string) *Stamp {
	stamp := &Stamp{layout: l, run: []byte(run)}
	if l.Wire == JSON {
		stamp.schema = []byte(l.Current().ID)
	}
	return stamp
}

func (s *Stamp) headers(dst []kgo.RecordHeader, change Change, order []byte) []kgo.RecordHeader {
	dst = append(dst, kgo.RecordHeader{Key: opHeader, Value: changeText[change]},
		kgo.RecordHeader{Key: runHeader, Value: s.run}, kgo.RecordHeader{Key: orderHeader, Value: order})
	if s.schema != nil {
		dst = append(dst, kgo.RecordHeader{Key: schemaHeader, Value: s.schema})
	}
	return dst
}

// Batch is the content of one transaction.
type Batch struct {
	Records []Record
	rows    []batchRow
	data    []byte // of each row in turn: key, order and value
}

type batchRow struct {
	stamp      *Stamp
	key, value int32 // lengths
	order      uint8
	change     Change
}

// Add copies in a row, which an Encoder has framed.
func (b *Batch) Add(stamp *Stamp, change Change, key, value []byte, rank uint32, line int64) {
	b.data = append(b.data, key...)
	start := len(b.data)
	b.data = strconv.AppendInt(append(strconv.AppendUint(b.data, uint64(rank), 10), '.'), line, 10)
	b.rows = append(b.rows, batchRow{stamp, int32(len(key)), int32(len(value)), uint8(len(b.data) - start), change})
	b.data = append(b.data, value...)
}

// Size is the number of records and the bytes of the rows.
func (b *Batch) Size() (records, bytes int) { return len(b.rows) + len(b.Records), len(b.data) }

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() { b.Records, b.rows, b.data = nil, b.rows[:0], b.data[:0] }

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
