package deliver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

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
	earlier, next schema.Fields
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

func newCollapser(table connector.Table) *collapser {
	rows := table.Schema
	return &collapser{collapses: table.Collapses(), keyKind: rows.Columns[rows.KeyColumns[0]].Type.Kind, earlier: rows.NewFields(), next: rows.NewFields()}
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
	for i, at := range c.order {
		row := c.rows[at.row]
		if i > 0 && at.prefix == c.order[i-1].prefix && bytes.Equal(row.Key, c.result[len(c.result)-1].Key) {
			earlier := &c.result[len(c.result)-1]
			if err := c.complete(&row, earlier); err != nil {
				return nil, err
			}
			if c.collapses {
				row.New = earlier.New && row.Body != nil && row.Unsent == nil
				c.result = c.result[:len(c.result)-1]
			}
		}
		c.result = append(c.result, row)
	}
	return c.result, nil
}

// complete gives a row the values that it was not sent, as far as the key's earlier row has them.
func (c *collapser) complete(row, earlier *connector.Row) error {
	if row.Unsent == nil || earlier.Body == nil {
		return nil
	}
	if err := cmp.Or(earlier.Open(c.earlier), row.Open(c.next)); err != nil {
		return err
	}
	var unsent []int
	for _, column := range row.Unsent {
		if c.next[column] = c.earlier[column]; slices.Contains(earlier.Unsent, column) {
			unsent = append(unsent, column)
		}
	}
	// Not in the arena, which a hot key would fill with copies of its large value.
	row.Body, row.Unsent = row.Schema.AppendBody(nil, c.next), unsent
	return nil
}
