package deliver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// collapser turns rows into a batch: the last of each key if the table collapses, and
// in the keys' order, which is the order in which an index is cheapest to visit.
type collapser struct {
	collapses bool
	keyKind   schema.Kind // of the first column

	rows          []connector.Row
	order         []sortable
	arena         arena
	result        connector.Batch
	earlier, last schema.Fields
}

type sortable struct {
	prefix uint64 // of the key
	row    int
}

// arena holds what does not lie in a record as it is needed.
type arena []byte

// keep takes the arena with something appended, and returns that.
func (a *arena) keep(grown []byte) []byte {
	added := grown[len(*a):]
	*a = grown
	return added
}

// spareCollapsers are shared, so that a table takes no memory between two writes.
var spareCollapsers = sync.Pool{New: func() any { return new(collapser) }}

// borrowCollapser gives one for a table. Release it once its batch has been used.
func borrowCollapser(table connector.Table) *collapser {
	c, _ := spareCollapsers.Get().(*collapser)
	rows := table.Schema
	c.collapses, c.keyKind, c.earlier, c.last = table.Collapses(), rows.Columns[rows.KeyColumns[0]].Type.Kind, rows.NewFields(), rows.NewFields()
	return c
}

func (c *collapser) release() {
	c.reset(0)
	spareCollapsers.Put(c)
}

func (c *collapser) reset(records int) {
	clear(c.rows) // they would keep their records alive
	clear(c.result)
	c.rows, c.order, c.result, c.arena = slices.Grow(c.rows[:0], records), slices.Grow(c.order[:0], records), c.result[:0], c.arena[:0]
}

// place gives the next row's room. The row counts once it has been added.
func (c *collapser) place() *connector.Row { return &c.rows[:len(c.rows)+1][len(c.rows)] }

func (c *collapser) add() {
	c.order = append(c.order, sortable{c.prefix(c.place().Key), len(c.rows)})
	c.rows = c.rows[:len(c.rows)+1]
}

func (c *collapser) prefix(key []byte) uint64 {
	if c.keyKind.Integral() {
		return uint64(schema.ReadLong(key)) ^ 1<<63
	}
	var start [8]byte
	copy(start[:], schema.ReadBytes(key))
	return binary.BigEndian.Uint64(start[:])
}

func (c *collapser) batch() (connector.Batch, error) {
	slices.SortFunc(c.order, func(a, b sortable) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return cmp.Or(bytes.Compare(c.rows[a.row].Key, c.rows[b.row].Key), a.row-b.row)
	})
	c.result = slices.Grow(c.result, len(c.rows))
	for first, i := 0, 0; i < len(c.order); i++ {
		at := c.order[i]
		if c.collapses && i+1 < len(c.order) && at.prefix == c.order[i+1].prefix && bytes.Equal(c.rows[at.row].Key, c.rows[c.order[i+1].row].Key) {
			continue
		}
		if c.result = append(c.result, c.rows[at.row]); first < i {
			if err := c.absorb(&c.result[len(c.result)-1], c.order[first:i]); err != nil {
				return nil, err
			}
		}
		first = i + 1
	}
	return c.result, nil
}

// absorb has a key's last row stand for its earlier ones, from which it takes the values that it was not sent.
func (c *collapser) absorb(row *connector.Row, earlier []sortable) error {
	if row.Unsent != nil {
		if err := row.Open(c.last); err != nil {
			return err
		}
		for i := len(earlier) - 1; i >= 0 && len(row.Unsent) > 0 && c.rows[earlier[i].row].Body != nil; i-- {
			before := &c.rows[earlier[i].row]
			if err := before.Open(c.earlier); err != nil {
				return err
			}
			row.Unsent = slices.DeleteFunc(row.Unsent, func(column int) bool {
				c.last[column] = c.earlier[column]
				return !slices.Contains(before.Unsent, column)
			})
		}
		if row.Body = c.arena.keep(row.Schema.AppendBody(c.arena, c.last)); len(row.Unsent) == 0 {
			row.Unsent = nil
		}
	}
	row.New = c.rows[earlier[0].row].New && row.Body != nil && row.Unsent == nil
	return nil
}
