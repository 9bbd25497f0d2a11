package topic

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/schema"
)

// Encoder frames rows of a layout's current schema. It serves one goroutine.
type Encoder struct {
	json                   bool
	rows, keys             *schema.Schema
	keyPrefix, valuePrefix []byte
	key                    schema.Fields
}

// NewEncoder makes an encoder. Rows must be the layout's current schema.
func (l *Layout) NewEncoder(rows *schema.Schema) *Encoder {
	keys := rows.KeySchema()
	return &Encoder{l.Wire == JSON, rows, keys, l.Key.Prefix, l.Current().Prefix, keys.NewFields()}
}

// AppendKey appends the record's key.
func (e *Encoder) AppendKey(dst []byte, row schema.Fields) []byte {
	if !e.json {
		return e.rows.AppendKey(append(dst, e.keyPrefix...), row)
	}
	for i, column := range e.rows.KeyColumns {
		e.key[i] = row[column]
	}
	return e.keys.AppendObject(dst, e.key)
}

// AppendValue appends the record's value.
func (e *Encoder) AppendValue(dst []byte, row schema.Fields) []byte {
	if e.json {
		return e.rows.AppendObject(dst, row)
	}
	return e.rows.AppendBody(append(dst, e.valuePrefix...), row)
}

// RunOf is FactsOf(record).Run, inside the record.
func RunOf(record *kgo.Record) []byte { return header(record, runHeader) }

// ErrUnknownSchema means that a record is not framed with any schema of the layout.
var ErrUnknownSchema = errors.New("it is not framed with any schema that this stream has published")

// Decoder opens a layout's records. It serves one goroutine, and what it returns is valid until its next call.
type Decoder struct {
	// Current is the layout's current schema.
	Current *schema.Schema
	json    bool
	key     *reader
	values  []*reader
	scratch []byte

	converters map[*schema.Schema]*schema.Converter
}

type reader struct {
	Framing
	schema  *schema.Schema
	row     schema.Fields
	builder *schema.Builder // for JSON
	objects *schema.ObjectReader
}

// NewDecoder makes a decoder.
func (l *Layout) NewDecoder() (*Decoder, error) {
	d := &Decoder{json: l.Wire == JSON, converters: map[*schema.Schema]*schema.Converter{}}
	for _, framing := range append([]Framing{l.Key}, l.Values...) {
		s, err := schema.New(framing.Shape)
		if err != nil {
			return nil, fmt.Errorf("schema %s of %s: %w", framing.ID, l.Topic, err)
		}
		r := &reader{Framing: framing, schema: s, row: s.NewFields()}
		if d.json {
			r.builder = s.Plain().NewBuilder()
			r.objects = schema.NewObjectReader(r.builder, true)
		}
		if d.key == nil {
			d.key = r
		} else {
			d.Current, d.values = s, append(d.values, r)
		}
	}
	return d, nil
}

// Key returns a record's canonical key. Under Avro it points into the record.
func (d *Decoder) Key(record *kgo.Record) ([]byte, error) {
	body, framed := bytes.CutPrefix(record.Key, d.key.Prefix)
	if !framed {
		return nil, errors.New("its key is not framed as this stream's keys are")
	}
	row, err := d.key.open(body)
	if err != nil {
		return nil, fmt.Errorf("its key cannot be read: %w", err)
	}
	if d.json {
		d.scratch = d.key.schema.AppendKey(d.scratch[:0], row)
		body = d.scratch
	}
	return body, nil
}

// KeyObject is a record's key as a JSON object.
func (d *Decoder) KeyObject(record *kgo.Record) ([]byte, error) {
	key, err := d.Key(record)
	if err == nil {
		err = d.key.schema.Split(key, d.key.row)
	}
	if err != nil {
		return nil, err
	}
	return d.key.schema.AppendObject(nil, d.key.row), nil
}

// Row is Value in the current schema, in which a column that the record's lacked is NULL.
func (d *Decoder) Row(record *kgo.Record) (schema.Fields, error) {
	written, row, _, err := d.Value(record)
	if err != nil {
		return nil, err
	}
	return d.Convert(written, row)
}

// Convert brings what Value returned into the current schema.
func (d *Decoder) Convert(written *schema.Schema, row schema.Fields) (schema.Fields, error) {
	if written == d.Current {
		return row, nil
	}
	if d.converters[written] == nil {
		d.converters[written] = schema.NewConverter(written, d.Current)
	}
	return d.converters[written].Convert(row)
}

// Value opens a record that is not a tombstone, under the schema that it was written with.
// Body is the Avro body inside the record, or nil under JSON.
func (d *Decoder) Value(record *kgo.Record) (s *schema.Schema, row schema.Fields, body []byte, err error) {
	for i := len(d.values) - 1; i >= 0; i-- {
		r := d.values[i]
		body, framed := bytes.CutPrefix(record.Value, r.Prefix)
		if !framed || d.json && string(header(record, schemaHeader)) != r.ID {
			continue
		}
		if row, err = r.open(body); d.json {
			body = nil
		}
		return r.schema, row, body, err
	}
	return nil, nil, nil, ErrUnknownSchema
}

func (r *reader) open(body []byte) (schema.Fields, error) {
	if r.objects == nil {
		return r.row, r.schema.Split(body, r.row)
	}
	if _, err := r.objects.Scan(body); err != nil {
		return nil, err
	}
	r.objects.Build()
	row, invalid := r.builder.Finish()
	if invalid != nil {
		return nil, invalid
	}
	for i, value := range row {
		if value == nil && !r.schema.Columns[i].Type.Nullable {
			return nil, fmt.Errorf("%s has no value", r.schema.Columns[i].Name)
		}
	}
	return row, nil
}
