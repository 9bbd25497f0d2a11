package parquet

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/pawl/pawl/schema"
)

// shape is how a group is spelt as JSON.
type shape uint8

const (
	object  shape = iota
	wrapper       // it stands for its one child: a list or a map, or the repeated group inside a list
	entry         // the key and the value inside a map
)

// node is a field of the schema.
type node struct {
	name               string
	children           []*node // nil for a leaf
	shape              shape
	optional, repeated bool
	// A value has reached this node at this definition level, and starts a further item of it at this repetition level.
	definition, repetition uint32
	first, end             int // its leaves, among the file's columns

	physical format.Type
	width    int // of each value, or 0 if that varies
	meaning  schema.Type
	unsigned bool
}

type treeBuilder struct {
	elements []format.SchemaElement
	leaves   int
}

func (b *treeBuilder) node(parent *node, depth int) (*node, error) {
	if depth > maxDepth {
		return nil, errFooter
	} else if len(b.elements) == 0 {
		return nil, errDamaged
	}
	e := &b.elements[0]
	b.elements = b.elements[1:]
	n := &node{name: e.Name, first: b.leaves}
	if parent != nil {
		n.definition, n.repetition = parent.definition, parent.repetition
		if n.optional, n.repeated = e.RepetitionType.V == format.Optional, e.RepetitionType.V == format.Repeated; n.optional || n.repeated {
			n.definition++
		}
		if n.repeated {
			n.repetition++
		}
	}
	for range e.NumChildren.V {
		child, err := b.node(n, depth+1)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	if n.children != nil {
		n.end = b.leaves
		n.setShape(e)
		return n, nil
	}
	b.leaves++
	if n.end = b.leaves; parent == nil || !e.Type.Valid || !n.setMeaning(e) {
		return nil, errDamaged
	}
	return n, nil
}

// setShape follows the format's rules for lists and maps, with those for older writers.
func (n *node) setShape(e *format.SchemaElement) {
	_, isList := e.LogicalType.Value.(*format.ListType)
	_, isMap := e.LogicalType.Value.(*format.MapType)
	if converted := e.ConvertedType; converted.Valid {
		isList, isMap = converted.V == deprecated.List, converted.V == deprecated.Map || converted.V == deprecated.MapKeyValue
	}
	inner := n.children[0]
	if len(n.children) > 1 || !inner.repeated || !isList && !isMap {
		return
	}
	switch n.shape = wrapper; {
	case isMap && len(inner.children) == 2 && inner.children[0].isScalar():
		inner.shape = entry
	case len(inner.children) == 1 && !inner.children[0].repeated && inner.name != "array" && inner.name != n.name+"_tuple":
		inner.shape = wrapper
	}
}

func (n *node) isScalar() bool { return n.children == nil && !n.repeated }

var physicalTypes = [...]struct {
	kind  schema.Kind
	width int
}{
	format.Boolean: {schema.Boolean, 1}, format.Int32: {schema.Int, 4}, format.Int64: {schema.Long, 8}, format.Int96: {schema.Timestamp, 12},
	format.Float: {schema.Float, 4}, format.Double: {schema.Double, 8}, format.ByteArray: {schema.Bytes, 0}, format.FixedLenByteArray: {schema.Bytes, 0},
}

var convertedTypes = map[deprecated.ConvertedType]schema.Type{
	deprecated.UTF8: {Kind: schema.String}, deprecated.Enum: {Kind: schema.String}, deprecated.Json: {Kind: schema.JSON},
	deprecated.Date: {Kind: schema.Date}, deprecated.TimeMillis: {Kind: schema.Time, Scale: 3}, deprecated.TimeMicros: {Kind: schema.Time, Scale: 6},
	deprecated.TimestampMillis: {Kind: schema.Timestamp, Scale: 3}, deprecated.TimestampMicros: {Kind: schema.Timestamp, Scale: 6},
}

// setMeaning tells whether the leaf's annotation fits its physical type.
func (n *node) setMeaning(e *format.SchemaElement) bool {
	if n.physical = e.Type.V; n.physical < 0 || int(n.physical) >= len(physicalTypes) {
		return false
	}
	plain := physicalTypes[n.physical]
	if n.meaning.Kind, n.width = plain.kind, plain.width; n.physical == format.FixedLenByteArray {
		if n.width = int(e.TypeLength.V); n.width <= 0 || n.width > schema.MaxRow {
			return false
		}
	}
	if converted := e.ConvertedType; converted.Valid {
		if meaning, known := convertedTypes[converted.V]; known {
			n.meaning = meaning
		} else if converted.V == deprecated.Decimal {
			n.meaning = schema.Type{Kind: schema.Decimal, Precision: int(e.Precision.V), Scale: int(e.Scale.V)}
		}
		n.unsigned = converted.V == deprecated.Uint32 || converted.V == deprecated.Uint64
	}
	switch logical := e.LogicalType.Value.(type) {
	case *format.StringType, *format.EnumType, *format.NullType:
		if plain.kind == schema.Bytes {
			n.meaning.Kind = schema.String
		}
	case *format.JsonType:
		n.meaning.Kind = schema.JSON
	case *format.UUIDType:
		n.meaning.Kind = schema.UUID
	case *format.Float16Type:
		n.meaning.Kind = schema.Float
		return n.width == 2
	case *format.DateType:
		n.meaning.Kind = schema.Date
	case *format.DecimalType:
		n.meaning = schema.Type{Kind: schema.Decimal, Precision: int(logical.Precision), Scale: int(logical.Scale)}
	case *format.IntType:
		n.unsigned = !logical.IsSigned && logical.BitWidth >= 32
	case *format.TimeType:
		n.meaning = schema.Type{Kind: schema.Time, Scale: scaleOf(logical.Unit)}
	case *format.TimestampType:
		if n.meaning = (schema.Type{Kind: schema.Datetime, Scale: scaleOf(logical.Unit)}); logical.IsAdjustedToUTC {
			n.meaning.Kind = schema.Timestamp
		}
	}
	if n.unsigned && plain.kind == schema.Long {
		n.meaning = schema.Type{Kind: schema.Decimal, Precision: 20}
	} else if n.unsigned {
		n.meaning.Kind = schema.Long
	}
	integer, blob := plain.kind == schema.Int || plain.kind == schema.Long, plain.kind == schema.Bytes
	switch kind := n.meaning.Kind; {
	case kind == plain.kind:
		return true
	case kind == schema.Decimal:
		return (integer || blob) && n.meaning.Scale >= 0 && n.meaning.Scale <= n.meaning.Precision && n.meaning.Precision <= schema.MaxPrecision
	case kind.Integral():
		return integer && (kind < schema.Time || n.meaning.Scale > 0)
	}
	return blob
}

// scaleOf is 0 for a unit that is not known.
func scaleOf(unit format.TimeUnit) int {
	if unit.Value == nil {
		return 0
	}
	return 3 * int(unit.Value.FieldID())
}

// scalar reads a value from its plain encoding. Room is for what has to be rewritten.
func (n *node) scalar(s *schema.Scalar, value []byte, room *[9]byte) {
	s.Reset(n.meaning.Kind, n.meaning.Scale)
	switch n.physical {
	case format.Boolean:
		s.Long = int64(value[0])
	case format.Int32:
		if s.Long = int64(binary.LittleEndian.Uint32(value)); !n.unsigned {
			s.Long = int64(int32(s.Long))
		}
	case format.Int64:
		if s.Long = int64(binary.LittleEndian.Uint64(value)); n.unsigned {
			s.Bytes = binary.BigEndian.AppendUint64(room[:1], uint64(s.Long))
		}
	case format.Int96:
		setInt96(s, value)
	case format.Float, format.Double:
		s.Float = schema.ReadFloat(value)
	default:
		if s.Bytes = value; s.Kind == schema.Float {
			s.Float = halfFloat(binary.LittleEndian.Uint16(value))
		}
	}
}

// setInt96 reads nanoseconds of a Julian day.
func setInt96(s *schema.Scalar, value []byte) {
	const julian1970, microsPerDay = 2_440_588, 86_400e6
	nanos, days := int64(binary.LittleEndian.Uint64(value)), int64(int32(binary.LittleEndian.Uint32(value[8:])))-julian1970
	s.Scale, s.Long, s.Nanos = 6, days*microsPerDay+nanos/1000, nanos%1000
	if max(days, -days) > 1e8 || nanos < 0 || nanos > 1000*microsPerDay {
		s.Scale, s.Long = 0, math.MaxInt64 // which is too far off to be taken
	}
}

func halfFloat(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}

// Columns lists the file's fields as inputs, with those of a struct as customer_city. Maps, and lists of anything but scalars, are json.
func (f *File) Columns() []schema.Input { return f.root.columns(nil, nil) }

func (n *node) columns(inputs []schema.Input, above []string) []schema.Input {
	for _, child := range n.children {
		path := append(above[:len(above):len(above)], child.name)
		if child.isStruct() {
			inputs = child.columns(inputs, path)
			continue
		}
		input := schema.Input{Column: schema.Column{Name: strings.Join(path, "_"), Type: child.columnType()}}
		if input.Type.Nullable = child.optional || n.definition > 0; above != nil {
			input.From = strings.Join(path, ".")
		}
		inputs = append(inputs, input)
	}
	return inputs
}

func (n *node) isStruct() bool { return n.children != nil && n.shape == object && !n.repeated }

func (n *node) columnType() schema.Type {
	for n.shape == wrapper {
		n = n.children[0]
	}
	t := n.meaning
	if t.Kind != schema.Decimal {
		t.Scale = 0
	}
	if n.children != nil || n.repetition > 1 {
		return schema.Type{Kind: schema.JSON}
	}
	t.Array, t.NullableItems = n.repetition == 1, n.repetition == 1 && n.optional
	return t
}
