package foreign

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/schema"
)

// Objects spells the last change's key and row as JSON, as far as it has them.
func (d *Decoder) Objects(c *Change) (key, row []byte) {
	if c.Key != nil {
		keys := d.Schema().KeySchema()
		if fields := keys.NewFields(); keys.Split(c.Key, fields) == nil {
			key = keys.AppendObject(nil, fields)
		}
	}
	if c.Row != nil {
		row = d.Schema().AppendObject(nil, c.Row)
	}
	return key, row
}

// Text spells a record for a reject: as JSON if it can, and without what must not be stored.
func (d *Decoder) Text(ctx context.Context, record *kgo.Record) string {
	if d.stream.private() {
		return schema.Hidden
	}
	prefix, raw := "", record.Value
	opened, err := d.values.value(ctx, record)
	if err == nil && opened.isNull() {
		prefix, raw = "delete ", record.Key
		opened, err = d.keys.key(ctx, record, d.stream.KeyFormat)
	}
	if err == nil && opened.avro != nil {
		if text, err := opened.avro.AppendJSON(nil, opened.data); err == nil {
			raw = text
		}
	}
	return prefix + string(bytes.TrimSpace(raw))
}
