package topic

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// Wire is how keys and values are framed.
type Wire string

// The wire formats.
const (
	SingleObject Wire = "avro-single-object" // C3 01, the schema's fingerprint, the body
	Confluent    Wire = "avro-confluent"     // 00, the registry's id, the body
	JSON         Wire = "json"
	Others       Wire = "foreign" // as whoever writes the topic has chosen
)

// WireFor chooses the framing for a stream's `format`.
func (s Settings) WireFor(format string) Wire {
	switch registry, err := s.Registry.Resolve(); {
	case format == "json":
		return JSON
	case registry != "" || err != nil: // registering reports the error
		return Confluent
	}
	return SingleObject
}

// Layout is what was pinned when a stream first published, and each schema that it has had since.
type Layout struct {
	Stream     string    `json:"stream"`
	Entry      string    `json:"entry"` // the item of `streams` that it comes from
	Task       string    `json:"task"`
	Table      string    `json:"table,omitempty"` // if the entry stands for many streams
	Cursor     string    `json:"cursor,omitempty"`
	Topic      string    `json:"topic"`
	TopicID    string    `json:"topic_id"`
	Cluster    string    `json:"cluster"`
	Partitions int32     `json:"partitions"`
	Wire       Wire      `json:"wire"`
	Key        Framing   `json:"key"`
	Values     []Framing `json:"values"` // the last is the current one
	// KeyHashing, if key columns are hashed, tells one secret from another.
	KeyHashing string `json:"key_hashing,omitempty"`
	// Foreign is set if others write the topic. The framings then hold only the table's shapes, and nothing opens a record but package foreign.
	Foreign *Foreign `json:"foreign,omitempty"`
}

// Foreign is what has been learnt from the records of a topic that others write.
type Foreign struct {
	Fields   []Field  `json:"fields,omitempty"` // that records have had, each with a type that holds all its values
	Key      []string `json:"key,omitempty"`    // the paths of the fields of a record's key, if the stream takes its key from there
	Debezium bool     `json:"debezium,omitempty"`
	// KeyApart is the timestamp, in microseconds, of the first record whose key was not its row's. A later tombstone names no row.
	KeyApart int64 `json:"key_apart,omitempty"`
	// Scattered says that one row's records may lie in several partitions.
	Scattered bool `json:"scattered,omitempty"`
	// Truncated is the last truncate. The records before it no longer count.
	Truncated *Place `json:"truncated,omitempty"`
}

// Field is a column that a record's field, at this path, would make.
type Field struct {
	schema.Column
	Path string `json:"path"`
}

// Place is where a change stands among those of all partitions.
type Place struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	Time      int64 `json:"time"` // the record's timestamp, in microseconds
	Made      int64 `json:"made"` // when its producer made it, in nanoseconds
}

// Before tells whether the change came before another. No change is before nil.
func (p Place) Before(other *Place) bool {
	switch {
	case other == nil:
		return false
	case p.Partition == other.Partition:
		return p.Offset < other.Offset
	}
	return p.Made < other.Made
}

// Framing is one schema, and the bytes that announce it.
type Framing struct {
	ID     string       `json:"id"`
	Prefix []byte       `json:"prefix,omitempty"`
	Shape  schema.Shape `json:"shape"`
}

// LayoutFolder is where the state topic keeps layouts, by stream.
const LayoutFolder = "layout/"

// Current is the schema of the rows being published.
func (l *Layout) Current() Framing { return l.Values[len(l.Values)-1] }

// Matches fails if the topic, which now has this id, is not the one that the layout was pinned to.
func (l *Layout) Matches(topicID string) error {
	if l.TopicID != topicID {
		return connector.Fatalf(connector.PositionLost, "topic %s was deleted, and its rows with it", l.Topic).Hint(connector.ResetHint)
	}
	return nil
}

// Evolve returns the layout under which rows of the schema are published, and the records that
// store it, if it differs from the pinned one. Want holds the settings; pinned may be nil.
func (c *Cluster) Evolve(ctx context.Context, pinned *Layout, want Layout, rows *schema.Schema) (*Layout, []Record, error) {
	var records []Record
	if pinned == nil {
		key, record, err := c.frame(ctx, want, "key", rows.KeySchema())
		if err != nil {
			return nil, nil, err
		}
		want.Key, records = key, append(records, record)
	} else {
		if err := pinned.allows(want, rows); err != nil {
			return nil, nil, err
		}
		if err := pinned.Matches(want.TopicID); err != nil {
			return nil, nil, err
		}
		if pinned.Current().Shape.Equal(rows.Shape) && pinned.Entry == want.Entry {
			return pinned, nil, nil
		}
		want.Partitions, want.Key, want.Values = pinned.Partitions, pinned.Key, pinned.Values
	}
	value, record, err := c.frame(ctx, want, "value", rows)
	if err != nil {
		return nil, nil, err
	}
	want.Values = append(slices.DeleteFunc(slices.Clone(want.Values), func(f Framing) bool { return f.ID == value.ID }), value)
	return &want, append(records, record, Record{c.StateTopic(), LayoutFolder + want.Stream, offsets.Seal(want)}), nil
}

func (l *Layout) allows(want Layout, rows *schema.Schema) error {
	for _, pin := range [][3]string{
		{"topic", l.Topic, want.Topic},
		{"format", string(l.Wire), string(want.Wire)},
		{"key", pinOf(l.Key.Shape, l.Key.Shape.Key...), pinOf(rows.Shape, rows.Key...)},
		{"version", pinOf(l.Current().Shape, l.Current().Shape.Version), pinOf(rows.Shape, rows.Version)},
		{"cursor", l.Cursor, want.Cursor},
		{"way of reading", wayOf(*l), wayOf(want)},
		{"content key's columns", contentOf(l.Current().Shape), contentOf(rows.Shape)},
		{"key's hashing", l.KeyHashing, want.KeyHashing},
	} {
		if pin[1] != pin[2] && l.Foreign != nil {
			return connector.Fatalf(connector.SettingChanged, "its %s was [%s] when it was first delivered, and is [%s] now", pin[0], pin[1], pin[2]).
				Hint("The table's rows depend on that, so change it back. To start over, give the stream a new name and a new table.")
		} else if pin[1] != pin[2] {
			return connector.Fatalf(connector.SettingChanged, "its %s was [%s] when it first published, and is [%s] now", pin[0], pin[1], pin[2]).
				Hint("Records in the topic depend on that, so change it back.\n%s", connector.StartOver)
		}
	}
	return nil
}

func wayOf(l Layout) string {
	if l.Task == l.Stream {
		return "by itself"
	}
	return "from a shared log"
}

// contentOf spells the columns that `key: content` is made of.
func contentOf(shape schema.Shape) string {
	if shape.Key[0] != schema.ContentKey {
		return ""
	}
	return pinOf(shape, slices.Sorted(slices.Values(shape.Names()[:len(shape.Columns)-1]))...)
}

// pinOf spells what must not change of these columns: their names and encodings.
func pinOf(shape schema.Shape, names ...string) string {
	var columns []string
	for _, name := range names {
		if i := shape.Index(name); i >= 0 {
			columns = append(columns, name+" "+strings.Replace(shape.Columns[i].Type.Encoding().String(), "(0,", "(p,", 1))
		}
	}
	return strings.Join(columns, ", ")
}

// AvroName is the full name of the record for a stream's "key" or "value". Without a registry
// it holds a digest, since schemas that differ only in logical types share a fingerprint.
func AvroName(pipeline Names, stream, role string, wire Wire, s *schema.Schema) string {
	if role == "key" {
		stream += "_key"
	}
	if wire == Confluent {
		return string(pipeline) + "." + stream
	}
	return string(pipeline) + "." + s.Digest() + "." + stream
}

// frame gives a schema its id, and returns the record that lets others look it up.
func (c *Cluster) frame(ctx context.Context, l Layout, role string, s *schema.Schema) (Framing, Record, error) {
	name := AvroName(c.Names, l.Stream, role, l.Wire, s)
	framing := Framing{Shape: s.Shape}
	if l.Wire == Confluent {
		id, err := c.register(ctx, l.Topic+"-"+role, s.Avro(name))
		if err != nil {
			return framing, Record{}, err
		}
		framing.ID, framing.Prefix = strconv.Itoa(id), binary.BigEndian.AppendUint32([]byte{0}, uint32(id))
	} else {
		fingerprint, err := s.Fingerprint(name)
		if err != nil {
			return framing, Record{}, err
		}
		prefix := binary.LittleEndian.AppendUint64([]byte{0xc3, 0x01}, fingerprint)
		if framing.ID = fmt.Sprintf("%x", prefix[2:]); l.Wire == SingleObject {
			framing.Prefix = prefix
		}
	}
	return framing, Record{c.SchemasTopic(), framing.ID, []byte(s.Avro(name))}, nil
}
