package deliver

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// decoder makes rows of a lane's table from records: Pawl's own, or those that others write.
type decoder interface {
	// decode fills in a row, and leaves its Key nil if the record changes nothing. Key is what rejects know the
	// row by. It is valid until the next call, and may be known even of a record that fails with an unreadableError.
	decode(ctx context.Context, t *transaction, record *kgo.Record, row *connector.Row) (key []byte, err error)
	// settle is called before the rows so far are used. It fails with errAgain if they do not fit the lane's table.
	settle(ctx context.Context, l *lane) error
	// describe gives a refused record's key, as decode does, and its text for people.
	describe(ctx context.Context, record *kgo.Record) (key []byte, text string)
}

// unreadableError is the fault of one record, which becomes a reject.
type unreadableError struct{ error }

// ownDecoder reads the records that the pipeline has published.
type ownDecoder struct {
	*topic.Decoder
	relaxed *schema.Schema
	json    bool
}

func newOwnDecoder(layout *topic.Layout) (*ownDecoder, error) {
	d, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	return &ownDecoder{Decoder: d, relaxed: d.Current.Relaxed(), json: layout.Wire == topic.JSON}, nil
}

func (d *ownDecoder) decode(ctx context.Context, t *transaction, record *kgo.Record, row *connector.Row) (key []byte, err error) {
	arena := &t.collapser.arena
	if row.Key, err = d.Key(record); err != nil {
		return nil, unreadableError{err}
	}
	if d.json {
		row.Key = arena.keep(append(*arena, row.Key...))
	}
	if record.Value == nil {
		return record.Key, nil
	}
	written, fields, body, err := d.Value(record)
	if err == nil && written != d.Current {
		fields, err = d.Convert(written, fields)
		row.Schema, body = d.relaxed, nil
	}
	if errors.Is(err, topic.ErrUnknownSchema) {
		if err := t.checkLayout(ctx); err != nil {
			return nil, err
		}
	}
	if err != nil {
		return record.Key, unreadableError{err}
	}
	if body == nil {
		body = arena.keep(row.Schema.AppendBody(*arena, fields))
	}
	row.Body, row.New = body, topic.ChangeOf(record) == topic.Created
	return record.Key, nil
}

func (*ownDecoder) settle(context.Context, *lane) error { return nil }

func (d *ownDecoder) describe(_ context.Context, record *kgo.Record) (key []byte, text string) {
	text = string(record.Value)
	if canonical, err := d.Key(record); err == nil {
		if key = record.Key; record.Value == nil {
			text = "delete " + d.Current.KeyText(canonical)
		}
	}
	if written, row, _, err := d.Value(record); err == nil {
		text = string(written.AppendObject(nil, row))
	}
	return key, text
}

// checkLayout fails with errAgain, having switched the lane over, if the stream has published another schema.
func (t *transaction) checkLayout(ctx context.Context) error {
	if t.checked {
		return nil
	}
	t.checked = true
	latest, err := t.storedLayout(ctx, t.Name)
	if err != nil || latest == nil || slices.EqualFunc(latest.Values, t.layout.Values, func(a, b topic.Framing) bool { return a.ID == b.ID }) {
		return err
	}
	if err := t.use(latest); err != nil {
		return err
	}
	return errAgain
}
