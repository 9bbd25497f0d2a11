package avro

import (
	"cmp"

	"github.com/pawl/pawl/schema"
)

// Meaning is what a number, a string or some bytes stand for.
type Meaning struct {
	Kind      schema.Kind
	Scale     int  // as in a schema.Scalar
	Precision int  // of a decimal
	Text      bool // the value is written as a string
	Unbounded bool // a decimal that has its scale beside each value
}

// Column is the nameless column that holds every such value.
func (m Meaning) Column() schema.Column {
	switch {
	case m.Unbounded:
		return schema.Column{Type: schema.Type{Kind: schema.String}, Native: "numeric"}
	case m.Kind == schema.Decimal:
		return schema.Column{Type: schema.Type{Kind: m.Kind, Precision: m.Precision, Scale: m.Scale}}
	}
	return schema.Column{Type: schema.Type{Kind: m.Kind}}
}

// MeaningOf knows Avro's logical types, and the names that Kafka Connect and Debezium give to theirs.
// A decimal's precision and scale are left to the caller.
func MeaningOf(name string) (Meaning, bool) {
	m, known := meanings[name]
	return m, known
}

var meanings = map[string]Meaning{
	"decimal":                {Kind: schema.Decimal},
	"big-decimal":            {Kind: schema.Decimal, Unbounded: true},
	"uuid":                   {Kind: schema.UUID, Text: true},
	"json":                   {Kind: schema.JSON, Text: true},
	"date":                   {Kind: schema.Date},
	"time-millis":            {Kind: schema.Time, Scale: 3},
	"time-micros":            {Kind: schema.Time, Scale: 6},
	"timestamp-millis":       {Kind: schema.Timestamp, Scale: 3},
	"timestamp-micros":       {Kind: schema.Timestamp, Scale: 6},
	"timestamp-nanos":        {Kind: schema.Timestamp, Scale: 9},
	"local-timestamp-millis": {Kind: schema.Datetime, Scale: 3},
	"local-timestamp-micros": {Kind: schema.Datetime, Scale: 6},
	"local-timestamp-nanos":  {Kind: schema.Datetime, Scale: 9},

	"org.apache.kafka.connect.data.Decimal":   {Kind: schema.Decimal},
	"org.apache.kafka.connect.data.Date":      {Kind: schema.Date},
	"org.apache.kafka.connect.data.Time":      {Kind: schema.Time, Scale: 3},
	"org.apache.kafka.connect.data.Timestamp": {Kind: schema.Timestamp, Scale: 3},

	"io.debezium.data.VariableScaleDecimal": {Kind: schema.Decimal, Unbounded: true},
	"io.debezium.data.Uuid":                 {Kind: schema.UUID, Text: true},
	"io.debezium.data.Json":                 {Kind: schema.JSON, Text: true},
	"io.debezium.time.Date":                 {Kind: schema.Date},
	"io.debezium.time.Time":                 {Kind: schema.Time, Scale: 3},
	"io.debezium.time.MicroTime":            {Kind: schema.Time, Scale: 6},
	"io.debezium.time.NanoTime":             {Kind: schema.Time, Scale: 9},
	"io.debezium.time.Timestamp":            {Kind: schema.Datetime, Scale: 3},
	"io.debezium.time.MicroTimestamp":       {Kind: schema.Datetime, Scale: 6},
	"io.debezium.time.NanoTimestamp":        {Kind: schema.Datetime, Scale: 9},
	"io.debezium.time.ZonedTimestamp":       {Kind: schema.Timestamp, Text: true},
}

var plainKinds = [union]schema.Kind{
	boolean: schema.Boolean, integer: schema.Int, long: schema.Long, float: schema.Float, double: schema.Double,
	blob: schema.Bytes, text: schema.String, enum: schema.String, fixed: schema.Bytes,
}

// meaningOf passes over a logical type that is unknown or does not fit its type, as Avro's specification asks.
func meaningOf(t *Type, d *definition) Meaning {
	m, fits := MeaningOf(cmp.Or(d.Logical, d.Connect, t.Name))
	switch {
	case !fits:
	case m.Unbounded:
		fits = t.wire == blob || len(t.Fields) == 2 && t.Fields[0].Type.wire == integer && t.Fields[1].Type.wire == blob
	case m.Kind == schema.Decimal:
		m.Precision, m.Scale = min(cmp.Or(number(d.Precision), schema.MaxPrecision), schema.MaxPrecision), number(d.Scale)
		fits = (t.wire == blob || t.wire == fixed) && m.Precision > 0 && m.Scale >= 0 && m.Scale <= m.Precision
	case m.Kind == schema.UUID && t.wire == fixed:
		m.Text, fits = false, t.size == 16
	case m.Text:
		fits = t.wire == text
	default:
		fits = t.wire == integer || t.wire == long
	}
	if !fits {
		return Meaning{Kind: plainKinds[t.wire]}
	}
	return m
}
