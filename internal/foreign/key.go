package foreign

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
)

var emptyRecord, _ = avro.Parse(`{"type":"record","name":"key","fields":[]}`)

// openKey gives a record's key as fields. A bare value is that of the key's one column, or else of a field named key.
func (d *Decoder) openKey(ctx context.Context, record *kgo.Record) (datum, error) {
	key, err := d.keys.key(ctx, record, d.stream.KeyFormat)
	if err != nil || key.avro == nil || key.avro.IsRecord() {
		return key, err
	}
	wrapped := d.bareKeys[key.avro]
	if wrapped == nil {
		name := "key"
		if len(d.stream.Spec.Key) == 1 {
			name = d.stream.sourceOf(d.stream.Spec.Key[0])
			if at := find(d.known.Fields, name); at >= 0 {
				name = d.known.Fields[at].Path
			}
		}
		wrapped = new(*emptyRecord)
		wrapped.Fields = []avro.Field{{Name: name, Type: key.avro}}
		remember(d.bareKeys, key.avro, wrapped)
	}
	return datum{wrapped, key.data}, nil
}

// readKey gives the values that the record's key has for the key's columns, in their order, even with an error of its own.
func (d *Decoder) readKey(ctx context.Context, p *plan, record *kgo.Record) (schema.Fields, error) {
	key, err := d.openKey(ctx, record)
	if err == nil {
		err = p.key.fill(key)
	}
	if err != nil {
		return nil, err
	}
	if p.key.more && d.stream.keyed() {
		return nil, unreadable("its key has other fields than the stream's, which are %s", strings.Join(p.rules.Schema.Key, ", "))
	}
	values, invalid := p.key.builder.Finish()
	if invalid != nil {
		return values, invalid
	}
	return values, nil
}

// settleKey completes the key of a row that has been filled. Where `key` names columns,
// the row's own values count, and the record's key is only watched for being something else.
func (d *Decoder) settleKey(ctx context.Context, p *plan, record *kgo.Record) error {
	if record.Key == nil || d.known.KeyApart != 0 && !d.stream.keyed() {
		return nil
	}
	values, err := d.readKey(ctx, p, record)
	if err != nil && (d.stream.keyed() || !isInvalid(err)) {
		return err
	}
	d.keyTells = err == nil
	for i, value := range values {
		column := p.rules.Schema.KeyColumns[i]
		switch own := p.row.fields[column]; {
		case own == nil:
			p.row.builder.Published(column, value)
		case value == nil || bytes.Equal(own, value):
		case d.stream.keyed():
			return &schema.Invalid{Column: p.rules.Inputs[column].Name, Reason: "its key and its value differ in this; to go by the value, name the columns that identify a row under `key`"}
		case d.known.KeyApart == 0:
			d.known.KeyApart, d.keyTells = max(1, d.change.Place.Time), false
			d.lessons++
		}
	}
	return nil
}

// guessKey gives a record that cannot be read the key of the row that its own key names, so that a later record can mend its reject.
func (d *Decoder) guessKey(ctx context.Context, record *kgo.Record) error {
	p := d.plan
	if p == nil || p.key == nil || record.Key == nil || d.known.KeyApart != 0 {
		return nil
	}
	values, err := d.readKey(ctx, p, record)
	if err == nil {
		d.key = p.key.builder.Rules().Schema.AppendKey(d.key[:0], values)
		d.change.Key = d.key
	} else if !isInvalid(err) {
		return err
	}
	return nil
}

// readDelete finds the key, and perhaps the version, of a tombstone or of Debezium's delete.
func (d *Decoder) readDelete(ctx context.Context, record *kgo.Record, e event) error {
	c, p := &d.change, d.plan
	apart := d.known.KeyApart != 0 && c.Place.Time >= d.known.KeyApart
	switch {
	case p == nil || !e.enveloped && (d.echoes(record) || apart && d.known.Debezium):
		c.Op = Nothing
		return nil
	case p.key == nil:
		return errContent
	case !e.enveloped && apart:
		return unreadable("it is a tombstone, and this topic's records have other keys than their rows' (%s), so it names no row", strings.Join(p.rules.Schema.Key, ", "))
	}
	if err := d.fill(p, record, e); err != nil {
		return err
	}
	// Unless the table logs whole rows, `before` has zeros in the columns that are not its own key.
	row := p.row.fields
	known := func(column int) bool {
		return len(row[column]) > 0 && !isZero(row[column], p.rules.Schema.Columns[column].Type)
	}
	if p.version >= 0 && known(p.version) {
		c.Version = p.rules.Schema.VersionOf(row)
	}
	values, err := d.readKey(ctx, p, record)
	if err != nil && (!isInvalid(err) || d.stream.keyed() && values == nil) {
		return err
	}
	for i, column := range p.rules.Schema.KeyColumns {
		switch {
		case p.isFact(column) || known(column) && !d.stream.keyed():
		case values != nil && values[i] != nil && !apart:
			row[column] = values[i]
		case !known(column):
			row[column] = nil
		}
	}
	switch d.setKey(p, row); {
	case c.Key != nil && e.enveloped:
		d.deleted[record.Partition] = deletion{record.Offset, append(d.deleted[record.Partition].key[:0], record.Key...)}
	case c.Key != nil:
	case d.known.Debezium && !e.enveloped: // the delete before it has said all
		c.Op = Nothing
	case err == nil || d.stream.private(): // the error may quote the key
		return unreadable("it is a delete that does not say of which row")
	default:
		return unreadable("it is a delete that does not say of which row: %v", err)
	}
	return nil
}

func (p *plan) isFact(column int) bool { return slices.Contains(p.facts, column) }

// isZero tells whether a value is 0, the empty text or the start of 1970.
func isZero(value []byte, t schema.Type) bool {
	return len(value) == 1 && value[0] == 0 || t.Kind == schema.Decimal && string(value) == "\x02\x00"
}

// echoes tells whether a tombstone only repeats the delete that Debezium wrote before it. If that has been compacted away, it has to count.
func (d *Decoder) echoes(record *kgo.Record) bool {
	last, found := d.deleted[record.Partition]
	return d.known.Debezium && d.stream.Mode == connector.Append || found && last.offset+1 == record.Offset && bytes.Equal(last.key, record.Key)
}
