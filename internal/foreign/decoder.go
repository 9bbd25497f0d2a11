package foreign

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
)

// Op is what a record does.
type Op uint8

// The operations. A record that does not say which it is, is an Update.
const (
	Create Op = iota
	Update
	Delete
	Truncate
	Nothing
)

func (op Op) String() string {
	return [...]string{"create", "update", "delete", "truncate", "none"}[op]
}

// Change is a record as it was decoded. It is valid until the next is.
type Change struct {
	Op Op
	// Key is canonical. A record that cannot be used has one too, if that much was sound.
	Key []byte
	// Row is of the decoder's schema as it is now. It is nil unless the record creates or updates.
	Row     schema.Fields
	Unsent  []int // as in a connector.Row
	Version int64
	Place   topic.Place
}

// Decoder turns a topic's records into rows, and widens its schema as they call for. It serves one goroutine.
type Decoder struct {
	stream       *Stream
	hashKey      []byte
	keys, values *opener
	envelopes    envelopes
	walker       *walker
	bareKeys     map[*avro.Type]*avro.Type // each as a record of one field

	known   topic.Foreign
	plan    *plan // nil until a row has been read
	lessons int

	change   Change
	key      []byte
	keyTells bool // the record's key is its row's, and so keeps it in one partition
	scalar   schema.Scalar
	deleted  map[int32]deletion // by partition, the last that came in an envelope
}

type deletion struct {
	offset int64
	key    []byte // the record's
}

// NewDecoder makes a decoder that starts from what is known, which may be nothing.
func NewDecoder(registry Registry, stream *Stream, known *topic.Foreign) (*Decoder, error) {
	d := &Decoder{
		stream: stream, keys: newOpener(registry, "__key_schema_id"), values: newOpener(registry, "__value_schema_id"),
		envelopes: envelopes{places: map[*avro.Type]*[parts]int{}}, walker: stream.newWalker(),
		bareKeys: map[*avro.Type]*avro.Type{}, deleted: map[int32]deletion{},
	}
	d.values.connect.envelopes = stream.Envelope != "none"
	if len(stream.Spec.Hash) > 0 {
		var err error
		if d.hashKey, err = topic.HashKey(stream.HashKey); err != nil {
			return nil, err
		}
	}
	if known != nil {
		d.known = *known
		d.plan, _ = d.newPlan(d.known) // if the settings now ask for more, the records may have it
	}
	return d, nil
}

// Schema is that of the rows, or nil before the first.
func (d *Decoder) Schema() *schema.Schema {
	if d.plan == nil {
		return nil
	}
	return d.plan.rules.Schema
}

// Lessons counts the records that have taught the decoder something, such as a new column.
func (d *Decoder) Lessons() int { return d.lessons }

// Read decodes a record. An error of type *schema.Invalid is the record's own; any other, such as the registry's, is not.
func (d *Decoder) Read(ctx context.Context, record *kgo.Record) (*Change, error) {
	c := &d.change
	*c = Change{Op: Nothing, Version: schema.NoVersion, Place: topic.Place{Partition: record.Partition, Offset: record.Offset, Time: record.Timestamp.UnixMicro()}}
	e, err := d.open(ctx, record)
	if c.Place.Made = e.made; e.made == 0 {
		c.Place.Made = 1000 * c.Place.Time
	}
	switch c.Op = e.op; {
	case err != nil || e.op > Delete:
	case e.op == Delete:
		err = d.readDelete(ctx, record, e)
	default:
		err = d.readRow(ctx, record, e)
	}
	if err == nil && e.enveloped && !d.known.Debezium {
		d.known.Debezium = true
		d.lessons++
	}
	if err != nil && c.Key == nil && isInvalid(err) {
		err = cmp.Or(d.guessKey(ctx, record), err)
	}
	return c, err
}

func (d *Decoder) open(ctx context.Context, record *kgo.Record) (event, error) {
	switch value, err := d.values.value(ctx, record); {
	case err != nil:
		return event{}, err
	case value.isNull():
		return event{op: Delete}, nil
	case value.avro == nil && !isObject(value.data):
		return event{}, unreadable("it is not a JSON object")
	case d.stream.Envelope == "none":
		return event{op: Update, row: value}, nil
	default:
		return d.envelopes.open(value)
	}
}

// readRow builds a row. What it has that is new counts only if it is valid, so that no stray record adds columns.
func (d *Decoder) readRow(ctx context.Context, record *kgo.Record, e event) (err error) {
	p := d.plan
	if p == nil || !p.covers(e.row, d.walker) {
		if p, err = d.extend(ctx, record, e.row); err != nil {
			return err
		}
	}
	if err := d.build(ctx, p, record, e); err != nil {
		if p != d.plan && (d.plan == nil || !p.rules.Schema.KeySchema().Equal(d.Schema().KeySchema().Shape)) {
			d.change.Key = nil
		}
		return err
	}
	if p != d.plan {
		d.plan, d.known.Fields, d.known.Key = p, p.known.Fields, p.known.Key
		d.lessons++
	}
	if !d.known.Scattered && !d.keyTells && !slices.Contains(p.rules.Schema.Key, "kafka_offset") {
		d.known.Scattered = true
		d.lessons++
	}
	return nil
}

// extend gives a plan that covers a row: the present one, if the row adds nothing.
func (d *Decoder) extend(ctx context.Context, record *kgo.Record, row datum) (*plan, error) {
	known, p := d.known, d.plan
	fields, nulls, err := d.stream.fieldsOf(row)
	if err == nil {
		known.Fields, err = d.stream.learn(known.Fields, fields, nulls)
	}
	if err != nil {
		return nil, unreadable("%v", err)
	}
	lacks := func(column string) bool { return find(known.Fields, d.stream.sourceOf(column)) < 0 }
	if p == nil && (d.stream.keyed() || slices.ContainsFunc(d.stream.Spec.Key, lacks)) {
		key, err := d.openKey(ctx, record)
		if err != nil && (d.stream.keyed() || !isInvalid(err)) {
			return nil, err
		} else if err == nil && !key.isNull() {
			fields, _, _ = d.stream.fieldsOf(key) // building says what is wrong with it
			known = d.stream.learnKey(known, fields)
		}
	}
	if p != nil { // a key's bytes never change
		for _, i := range p.rules.Schema.KeyColumns[:len(p.keyInputs())] {
			if at := find(d.known.Fields, p.rules.Inputs[i].Source()); at >= 0 && known.Fields[at].Type.Encoding() != d.known.Fields[at].Type.Encoding() {
				known.Fields[at] = d.known.Fields[at]
			}
		}
	}
	if p == nil || !slices.Equal(known.Fields, d.known.Fields) {
		if p, err = d.newPlan(known); err != nil {
			return nil, unreadable("%v", err)
		}
	}
	p.cover(row, d.walker)
	return p, nil
}

func (p *plan) keyInputs() []schema.Input {
	if p.key == nil {
		return nil
	}
	return p.key.builder.Rules().Inputs
}

func isInvalid(err error) bool {
	_, invalid := errors.AsType[*schema.Invalid](err)
	return invalid
}

// build makes the change's row and key.
func (d *Decoder) build(ctx context.Context, p *plan, record *kgo.Record, e event) error {
	c, builder := &d.change, p.row.builder
	if err := d.fill(p, record, e); err != nil {
		return err
	}
	if d.keyTells = p.key == nil; p.key != nil {
		if err := d.settleKey(ctx, p, record); err != nil {
			return err
		}
	}
	row, invalid := builder.Finish()
	c.Unsent, invalid = p.unmark(row, invalid)
	if p.rules.ByContent && invalid == nil {
		if e.enveloped && e.op != Create {
			return errContent
		}
		builder.SetContentKey(p.rules.Schema.Identity(row), 1)
	}
	d.setKey(p, row)
	if invalid == nil {
		invalid = p.check(row, c.Unsent)
	}
	switch {
	case invalid != nil:
		return invalid
	case c.Key == nil:
		return unreadable("its key has no value")
	}
	c.Row, c.Version = row, p.rules.Schema.VersionOf(row)
	return nil
}

var errContent = unreadable("it changes a row, and `key: content` is for rows that never change")

// fill starts the row from the event's, and adds the facts that the pipeline file asks for.
func (d *Decoder) fill(p *plan, record *kgo.Record, e event) error {
	if err := p.row.fill(e.row); err != nil {
		return err
	}
	for _, i := range p.facts {
		d.scalar = schema.Scalar{Kind: schema.Long}
		switch name := p.rules.Inputs[i].Source(); name {
		case "kafka_partition":
			d.scalar.Long = int64(record.Partition)
		case "kafka_offset":
			d.scalar.Long = record.Offset
		case "kafka_timestamp":
			d.scalar = schema.Scalar{Kind: schema.Timestamp, Scale: 6, Long: d.change.Place.Time}
		default:
			if !e.source.isNull() {
				p.row.builder.JSONAt(i, d.envelopes.json(e.source), name[len("source_"):])
			}
			continue
		}
		p.row.builder.Scalar(i, &d.scalar)
	}
	return nil
}

func (d *Decoder) setKey(p *plan, row schema.Fields) {
	for _, i := range p.rules.Schema.KeyColumns {
		if row[i] == nil {
			return
		}
	}
	d.key = p.rules.Schema.AppendKey(d.key[:0], row)
	d.change.Key = d.key
}
