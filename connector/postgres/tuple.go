package postgres

import "github.com/jackc/pglogrepl"

// rowChange is an insert, update or delete of pgoutput. It is read in place, since pglogrepl would allocate for each value.
type rowChange struct {
	relation      uint32
	before, after []cell // empty if the message has none
	full          bool   // before has every column, and not only the key
}

// cell is one value of a tuple.
type cell struct {
	text      []byte // nil for NULL
	unchanged bool   // it is stored out of line and was not updated, so the log does not have it
}

// read tells whether the message is whole, and has the tuples that its kind calls for.
func (c *rowChange) read(message []byte) (ok bool) {
	const head = 1 + 4 // the kind and the relation
	if len(message) <= head {
		return false
	}
	kind, rest := pglogrepl.MessageType(message[0]), message[head:]
	c.relation, c.before, c.after, c.full = be.Uint32(message[1:]), c.before[:0], c.after[:0], rest[0] == 'O'
	if kind != pglogrepl.MessageTypeInsert && (c.full || rest[0] == 'K') {
		if c.before, rest, ok = readTuple(rest[1:], c.before); !ok {
			return false
		}
	}
	if kind != pglogrepl.MessageTypeDelete {
		if len(rest) == 0 || rest[0] != 'N' {
			return false
		}
		c.after, rest, ok = readTuple(rest[1:], c.after)
	}
	return ok && len(rest) == 0
}

func readTuple(data []byte, cells []cell) (_ []cell, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	count, data := int(be.Uint16(data)), data[2:]
	for range count {
		switch {
		case len(data) >= 1 && data[0] != pglogrepl.TupleDataTypeText:
			cells, data = append(cells, cell{unchanged: data[0] == pglogrepl.TupleDataTypeToast}), data[1:]
		case len(data) >= 5 && len(data)-5 >= int(be.Uint32(data[1:])):
			end := 5 + int(be.Uint32(data[1:]))
			cells, data = append(cells, cell{text: data[5:end]}), data[end:]
		default:
			return nil, nil, false
		}
	}
	return cells, data, true
}
