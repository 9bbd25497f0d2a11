package deliver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// collapser turns records into a batch: the last row of each key, or all under a mode that keeps
// changes, in the current schema, and in the keys' order, which is the order in which an index is cheapest to visit.
type collapser struct {
	decoder *topic.Decoder
	relaxed *schema.Schema
	keyKind schema.Kind // of the first column
	json    bool
	policy  connector.Policy

	rows   []connector.Row
	order  []sortable
	arena  []byte // for what does not lie in a record as it is needed
	result connector.Batch
}

type sortable struct {
	prefix uint64 // of the key
	row    int
}

func newCollapser(layout *topic.Layout, policy connector.Policy) (*collapser, error) {
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	current := decoder.Current
	return &collapser{
		decoder: decoder, relaxed: current.Relaxed(), policy: policy,
		keyKind: current.Columns[current.KeyColumns[0]].Type.Kind, json: layout.Wire == topic.JSON,
	}, nil
}

func (c *collapser) reset() {
	clear(c.rows) // they would keep their records alive
	clear(c.result)
	c.rows, c.order, c.arena = c.rows[:0], c.order[:0], c.arena[:0]
}

func (c *collapser) add(record *kgo.Record) (err error) {
	row := connector.Row{Schema: c.decoder.Current, Partition: record.Partition, Offset: record.Offset}
	if row.Key, err = c.decoder.Key(record); err != nil {
		return err
	}
	if c.policy.Mode.KeepsChanges() || c.policy.Deletes == connector.Soft {
		row.Time, row.Run = record.Timestamp.UnixMicro(), topic.RunOf(record)
	}
	if c.json {
		row.Key = c.keep(append(c.arena, row.Key...))
	}
	if record.Value != nil {
		if err := c.open(record, &row); err != nil {
			return err
		}
	}
	c.order, c.rows = append(c.order, sortable{c.prefix(row.Key), len(c.rows)}), append(c.rows, row)
	return nil
}

func (c *collapser) open(record *kgo.Record, row *connector.Row) error {
	written, fields, body, err := c.decoder.Value(record)
	if err != nil {
		return err
	}
	if written != c.decoder.Current {
		if fields, err = c.decoder.Convert(written, fields); err != nil {
			return err
		}
		row.Schema, body = c.relaxed, nil
	}
	if body == nil {
		body = c.keep(row.Schema.AppendBody(c.arena, fields))
	}
	row.Body, row.New = body, topic.ChangeOf(record) == topic.Created
	return nil
}

// keep takes the arena with something appended, and returns that.
func (c *collapser) keep(grown []byte) []byte {
	added := grown[len(c.arena):]
	c.arena = grown
	return added
}

func (c *collapser) prefix(key []byte) uint64 {
	if c.keyKind.Integral() {
		return uint64(schema.ReadLong(key)) ^ 1<<63
	}
	var start [8]byte
	copy(start[:], schema.ReadBytes(key))
	return binary.BigEndian.Uint64(start[:])
}

func (c *collapser) batch() connector.Batch {
	slices.SortFunc(c.order, func(a, b sortable) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return cmp.Or(bytes.Compare(c.rows[a.row].Key, c.rows[b.row].Key), a.row-b.row)
	})
	c.result = c.result[:0]
	for i, at := range c.order {
		row := c.rows[at.row]
		if i > 0 && !c.policy.Mode.KeepsChanges() && at.prefix == c.order[i-1].prefix && bytes.Equal(row.Key, c.result[len(c.result)-1].Key) {
			row.New = c.result[len(c.result)-1].New && row.Body != nil
			c.result = c.result[:len(c.result)-1]
		}
		c.result = append(c.result, row)
	}
	return c.result
}
