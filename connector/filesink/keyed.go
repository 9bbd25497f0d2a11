package filesink

import (
	"bytes"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// keyed works out one key's rows at a time, from those that the file holds and the key's changes.
type keyed struct {
	*transaction
	changes *merger
	found   *outcome
	listed  map[bool]int // differences, by whether they are extra keys
	err     error

	key    []byte
	held   []schema.Fields
	result []version
	count  int64 // of the changes that were taken

	change  connector.Row // the one that take returned
	row     schema.Fields // and its values
	taken   bool
	copies  []*copied // of which the first `used` hold rows of this key
	used    int
	spare   [2]copied
	arena   []byte // values of the policy's columns
	records []record
	places  map[place]int
}

// version is a row that the file is to hold.
type version struct {
	row schema.Fields
	was int // the index of the held row that it stands for, or -1
}

// copied is a row with bytes of its own.
type copied struct {
	row   schema.Fields
	bytes []byte
}

func (c *copied) set(row schema.Fields) schema.Fields {
	c.row, c.bytes = append(c.row[:0], row...), c.bytes[:0]
	for i, value := range row {
		if value != nil {
			c.bytes = append(c.bytes, value...)
			c.row[i] = c.bytes[len(c.bytes)-len(value):]
		}
	}
	return c.row
}

func newKeyed(t *transaction, changes *merger, found *outcome) *keyed {
	return &keyed{transaction: t, changes: changes, found: found, row: t.stored.NewFields(), listed: map[bool]int{}}
}

func (k *keyed) start(key []byte) {
	k.key, k.held, k.result, k.arena, k.used, k.count = append(k.key[:0], key...), k.held[:0], k.result[:0], k.arena[:0], 0, 0
}

// keep copies a row for as long as this key is worked on.
func (k *keyed) keep(row schema.Fields) schema.Fields {
	if k.used++; k.used > len(k.copies) {
		k.copies = append(k.copies, &copied{})
	}
	return k.copies[k.used-1].set(row)
}

// take puts the key's next change in k.change and k.row, and tells whether there was one. Call it until there is none.
func (k *keyed) take() bool {
	if k.taken {
		k.changes.advance()
	}
	if k.taken = bytes.Equal(k.changes.key(), k.key); k.taken {
		k.decode(k.changes.value(), &k.change)
		if err := k.open(&k.change, k.row); err != nil {
			k.err = err
		}
	}
	return k.taken
}

// covers tells whether a held row's key would be among the changes if the topic had it.
func (k *keyed) covers(row schema.Fields) bool {
	if k.Mode != connector.Overwrite || k.Exact {
		return k.Whole && k.Mode != connector.Append && k.Deletes != connector.Ignore
	}
	if len(k.parts) == 0 {
		return false
	}
	k.arena = k.appendPart(k.arena[:0], row)
	return k.parts[string(k.arena)]
}

// settle fills k.result, counts, and tells whether the file changes.
func (k *keyed) settle(untouched bool) bool {
	switch {
	case untouched:
		return k.retire()
	case k.Mode == connector.History:
		k.chain()
	case k.Mode == connector.Append:
		k.append()
	default:
		k.fold()
	}
	var missing, different, kept int64
	for _, v := range k.result {
		if v.was < 0 {
			missing++
			k.list(connector.Missing, v.row, nil)
		} else if kept++; !slices.EqualFunc(v.row, k.held[v.was], bytes.Equal) {
			different++
			k.list(connector.Different, v.row, k.held[v.was])
		}
	}
	gone := int64(len(k.held)) - kept
	if gone > 0 {
		k.list(connector.Deleted, k.held[0], nil)
	}
	// Closing a window is half of writing the next version, so no change counts twice.
	written := min(missing+different+gone, max(k.count, 1))
	k.found.Written, k.found.Unchanged = k.found.Written+written, k.found.Unchanged+max(k.count-written, 0)
	if k.Replay {
		k.found.Restored += missing
	}
	return written > 0
}

// list notes how a row differs, for a replay.
func (k *keyed) list(kind string, row, held schema.Fields) {
	if extra := kind == connector.Extra; extra || k.Replay {
		if k.listed[extra]++; k.listed[extra] > connector.MaxDifferences {
			return
		}
		difference := connector.Difference{Key: k.stored.KeyText(k.stored.AppendKey(nil, row)), Kind: kind}
		for i := range held {
			if !bytes.Equal(row[i], held[i]) {
				difference.Columns = append(difference.Columns, k.stored.Columns[i].Name)
			}
		}
		if held != nil && k.Deletes == connector.Soft && held[k.own.deletedAt] == nil && row[k.own.deletedAt] != nil && len(difference.Columns) == 1 {
			difference.Kind, difference.Columns = connector.Deleted, nil
		}
		k.found.Differences = append(k.found.Differences, difference)
	}
}
