package foreign

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
	"github.com/pawl/pawl/schema/jsonscan"
)

// Registry finds schemas, as a topic.Cluster does.
type Registry interface {
	LookUp(context.Context, topic.SchemaID) (topic.Registered, error)
}

// datum is a key, a value or a row without its framing. It is zero for null.
type datum struct {
	avro *avro.Type // nil for JSON, which has not been validated
	data []byte
}

func (d datum) isNull() bool { return d.avro == nil && d.data == nil }

// avroDatum takes a value out of its union, if it is in one.
func avroDatum(t *avro.Type, data []byte) datum {
	t, data = t.Branch(data)
	return datum{t, data}
}

func jsonDatum(text []byte) datum {
	if string(text) == "null" {
		return datum{}
	}
	return datum{data: text}
}

// unreadable is the error of a record that will never decode.
func unreadable(format string, args ...any) error {
	return &schema.Invalid{Reason: fmt.Sprintf(format, args...)}
}

// maxCached bounds each cache that records can add to. A full one starts again.
const maxCached = 1 << 10

func remember[K comparable, V any](cache map[K]V, key K, value V) {
	if len(cache) >= maxCached {
		clear(cache)
	}
	cache[key] = value
}

// opener takes the framing off keys, or off values. What it returns is valid until its next call.
type opener struct {
	registry Registry
	header   string // that may hold the schema's id
	writers  map[topic.SchemaID]*writer
	connect  connectReader
	scratch  []byte
}

// writer is what the registry said of an id.
type writer struct {
	avro    *avro.Type // nil for a JSON Schema
	err     error
	expires time.Time // of an answer that may change
}

func newOpener(registry Registry, header string) *opener {
	return &opener{registry: registry, header: header, writers: map[topic.SchemaID]*writer{}}
}

// cutID reads a schema's id off the front: 0 and a number, or 1 and a GUID.
func cutID(data []byte) (id topic.SchemaID, rest []byte, found bool) {
	switch {
	case len(data) >= 5 && data[0] == 0:
		return topic.SchemaID{Number: binary.BigEndian.Uint32(data[1:])}, data[5:], true
	case len(data) >= 17 && data[0] == 1:
		return topic.SchemaID{GUID: [16]byte(data[1:])}, data[17:], true
	}
	return id, data, false
}

// framed opens data whose schema is in the registry. The last header that names one counts, as for Confluent's own readers.
func (o *opener) framed(ctx context.Context, record *kgo.Record, data []byte) (d datum, isFramed bool, err error) {
	id, body, isFramed := cutID(data)
	for _, header := range record.Headers {
		if header.Key == o.header {
			if named, _, found := cutID(header.Value); found {
				id, body, isFramed = named, data, true
			}
		}
	}
	if !isFramed {
		return datum{}, false, nil
	}
	w := o.writers[id]
	if w == nil || w.err != nil && time.Now().After(w.expires) {
		if w, err = o.lookUp(ctx, id); err != nil {
			return datum{}, true, err
		}
		remember(o.writers, id, w)
	}
	switch {
	case w.err != nil:
		return datum{}, true, w.err
	case w.avro == nil:
		return jsonDatum(bytes.TrimSpace(body)), true, nil
	case len(body) == 0 && !w.avro.IsRecord():
		return datum{}, true, unreadable("%v", avro.ErrMalformed)
	}
	if d = avroDatum(w.avro, body); d.isNull() { // which must not be said of what is only damaged, since it deletes
		if _, err := w.avro.AppendJSON(nil, body); err != nil || len(body) > 1 {
			return d, true, unreadable("%v", avro.ErrMalformed)
		}
	}
	return d, true, nil
}

// lookUp fails only if asking again may help.
func (o *opener) lookUp(ctx context.Context, id topic.SchemaID) (*writer, error) {
	w := &writer{expires: time.Now().Add(10 * time.Second)}
	switch found, err := o.registry.LookUp(ctx, id); {
	case errors.Is(err, topic.ErrNoRegistry):
		w.err = unreadable("it names schema %s, and %v", id, topic.ErrNoRegistry)
	case errors.Is(err, topic.ErrNotRegistered):
		w.err = unreadable("it names schema %s, and %v", id, topic.ErrNotRegistered)
	case err != nil:
		return nil, err
	case found.Type == sr.TypeProtobuf:
		w.err = unreadable("its schema, %s, is Protobuf, and Pawl reads Avro and JSON", id)
	case found.Type == sr.TypeAvro:
		if w.avro, err = avro.Parse(found.Text, found.References...); err != nil {
			w.err = unreadable("%v", err)
		}
	}
	return w, nil
}

// value opens a record's value.
func (o *opener) value(ctx context.Context, record *kgo.Record) (datum, error) {
	if record.Value == nil {
		return datum{}, nil
	}
	if d, framed, err := o.framed(ctx, record, record.Value); framed {
		return d, err
	}
	switch text := bytes.TrimSpace(bytes.TrimPrefix(record.Value, []byte("\ufeff"))); {
	case bytes.HasPrefix(record.Value, []byte{0xc3, 0x01}):
		return datum{}, unreadable("it is Avro with a fingerprint that no registry knows; have its producer use a registry, or JSON")
	case len(text) > 0 && text[0] == '{' || string(text) == "null":
		return o.connect.unwrap(text)
	}
	return datum{}, unreadable("it is neither a JSON object nor Avro with a schema's id")
}

var (
	stringType, _ = avro.Parse(`"string"`)
	longType, _   = avro.Parse(`"long"`)
)

// key opens a record's key. One that is not made of fields is Avro of a single value.
func (o *opener) key(ctx context.Context, record *kgo.Record, format string) (d datum, err error) {
	data, framed := record.Key, false
	switch {
	case data == nil:
		return datum{}, nil
	case format == "long" && len(data) == 8:
		return o.long(int64(binary.BigEndian.Uint64(data))), nil
	case format == "int" && len(data) == 4:
		return o.long(int64(int32(binary.BigEndian.Uint32(data)))), nil
	case format == "long" || format == "int":
		return datum{}, unreadable("its key has %d bytes, which is not what `key_format: %s` says", len(data), format)
	case format == "string":
		return o.text(data), nil
	}
	d, framed, err = o.framed(ctx, record, data)
	invalid, refused := errors.AsType[*schema.Invalid](err)
	switch {
	case (len(data) == 4 || len(data) == 8) && (refused || !framed && (data[0] == 0 || !utf8.Valid(data))):
		return d, unreadable("its key is not text; if it is a binary number, as Kafka's own serializers write, set `key_format` to int or long")
	case refused:
		return d, unreadable("its key cannot be read: %s", invalid.Reason)
	case !framed:
		text, notJSON := jsonscan.Whole(data)
		if notJSON != nil || text[0] != '{' && text[0] != '"' {
			return o.text(data), nil
		}
		d, err = o.connect.unwrap(text)
	}
	if err != nil || d.avro != nil || len(d.data) == 0 || d.data[0] == '{' {
		return d, err
	}
	if _, err := jsonscan.Whole(d.data); err != nil || d.data[0] != '"' {
		return o.text(d.data), nil
	}
	if o.scratch, err = jsonscan.Unescape(o.scratch[:0], d.data[1:len(d.data)-1]); err != nil {
		return d, unreadable("its key cannot be read: %v", err)
	}
	size := len(o.scratch)
	o.scratch = schema.AppendBytes(o.scratch, o.scratch)
	return datum{stringType, o.scratch[size:]}, nil
}

func (o *opener) long(n int64) datum {
	o.scratch = schema.AppendLong(o.scratch[:0], n)
	return datum{longType, o.scratch}
}

func (o *opener) text(text []byte) datum {
	o.scratch = schema.AppendBytes(o.scratch[:0], text)
	return datum{stringType, o.scratch}
}
