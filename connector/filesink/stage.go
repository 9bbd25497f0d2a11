package filesink

import (
	"iter"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// stage sorts the changes by file and key.
func (t *transaction) stage(batches iter.Seq2[connector.Batch, error]) error {
	names, row := &namer{layout: t.layout}, t.stored.NewFields()
	var order, encoded, own []byte
	for batch, err := range batches {
		if err != nil {
			return err
		}
		for i := range batch {
			change := &batch[i]
			if err := t.open(change, row); err != nil {
				return err
			}
			if t.rows++; t.Mode == connector.Append {
				own = t.describe(own[:0], row, change)
			}
			name, column, err := names.file(change.Key, row)
			if err != nil {
				if change.Body != nil || t.Mode == connector.Append { // else there is no row to delete
					t.refused = append(t.refused, connector.Refusal{Partition: change.Partition, Offset: change.Offset, Column: t.stored.Columns[column].Name, Reason: err.Error()})
				}
				continue
			}
			if change.Body != nil && t.Mode == connector.Overwrite && (t.Whole || t.adopts()) {
				if order = t.appendPart(order[:0], row); !t.parts[string(order)] {
					t.parts[string(order)] = true
				}
			}
			order, encoded = t.appendOrder(order[:0], row), t.encode(encoded[:0], change)
			if err := t.changes.add(name, order, encoded); err != nil {
				return err
			}
		}
	}
	if !t.Whole && !t.Restart {
		for _, part := range t.state.Topics[t.Topic].Adopted {
			delete(t.parts, string(part))
		}
	}
	return nil
}

// adopts tells whether an overwrite may meet rows that were there before the topic. No tombstone
// will come for those, so they go when their part of the table first comes up.
func (t *transaction) adopts() bool {
	return t.Mode == connector.Overwrite && (t.Restart || t.state.Topics[t.Topic].Inherited)
}

func (l *layout) appendPart(dst []byte, row schema.Fields) []byte {
	for _, column := range l.scope {
		dst = schema.AppendBytes(dst, row[column])
	}
	return dst
}

// encode is the form in which a change waits in the sorter.
func (t *transaction) encode(dst []byte, change *connector.Row) []byte {
	which := slices.Index(t.schemas, change.Schema)
	if which < 0 {
		which, t.schemas = len(t.schemas), append(t.schemas, change.Schema)
	}
	dst = append(dst, change.Op())
	for _, n := range [...]int64{int64(which), int64(change.Partition), change.Offset, change.Time, int64(len(change.Run)), int64(len(change.Unsent))} {
		dst = schema.AppendLong(dst, n)
	}
	for _, column := range change.Unsent {
		dst = schema.AppendLong(dst, int64(column))
	}
	if dst = append(dst, change.Run...); change.Body == nil {
		return append(dst, change.Key...)
	}
	return append(dst, change.Body...)
}

// decode is the inverse of encode, but that only a delete gets its Key.
func (t *transaction) decode(encoded []byte, into *connector.Row) {
	op, rest := encoded[0], encoded[1:]
	next := func() int64 {
		n := schema.ReadLong(rest)
		rest = schema.ReadBytes(rest)
		return n
	}
	into.Schema, into.Partition, into.Offset, into.Time = t.schemas[next()], int32(next()), next(), next()
	run := next()
	into.Unsent = into.Unsent[:0]
	for range next() {
		into.Unsent = append(into.Unsent, int(next()))
	}
	if into.New, into.Run, into.Key, into.Body = op == 'c', rest[:run], nil, rest[run:]; op == 'd' {
		into.Key, into.Body = into.Body, nil
	}
}

// open splits a change into a row of the files, in which the policy's columns are NULL.
func (l *layout) open(change *connector.Row, into schema.Fields) error {
	clear(into[len(l.Schema.Columns):])
	return change.Open(into[:len(l.Schema.Columns)])
}
