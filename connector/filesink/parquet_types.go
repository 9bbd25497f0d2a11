package filesink

import (
	"math"

	"github.com/parquet-go/parquet-go"
	meta "github.com/parquet-go/parquet-go/format"

	"github.com/pawl/pawl/schema"
)

// The most digits of a decimal that is stored in 4, 8 and 16 bytes. A longer one is stored
// as text, since DuckDB would read it as a double, and Spark not at all.
const (
	digitsIn4  = 9
	digitsIn8  = 18
	digitsIn16 = 38
)

var leaves = map[schema.Kind]parquet.Node{
	schema.Boolean: parquet.Leaf(parquet.BooleanType), schema.Int: parquet.Leaf(parquet.Int32Type), schema.Long: parquet.Leaf(parquet.Int64Type),
	schema.Float: parquet.Leaf(parquet.FloatType), schema.Double: parquet.Leaf(parquet.DoubleType),
	schema.String: parquet.String(), schema.Bytes: parquet.Leaf(parquet.ByteArrayType), schema.UUID: parquet.UUID(), schema.JSON: parquet.JSON(),
	schema.Date: parquet.Date(), schema.Time: parquet.TimeAdjusted(parquet.Microsecond, false),
	schema.Timestamp: parquet.TimestampAdjusted(parquet.Microsecond, true), schema.Datetime: parquet.TimestampAdjusted(parquet.Microsecond, false),
}

func nodeOf(t schema.Type) (node parquet.Node) {
	switch {
	case t.Array:
		node = parquet.List(nodeOf(t.Item()))
	case t.Kind != schema.Decimal:
		node = leaves[t.Kind]
	case t.Precision <= digitsIn4:
		node = parquet.Decimal(t.Scale, t.Precision, parquet.Int32Type)
	case t.Precision <= digitsIn8:
		node = parquet.Decimal(t.Scale, t.Precision, parquet.Int64Type)
	case t.Precision <= digitsIn16:
		node = parquet.Decimal(t.Scale, t.Precision, parquet.FixedLenByteArrayType(16))
	default:
		node = parquet.String()
	}
	if t.Nullable {
		return parquet.Optional(node)
	}
	return node
}

// typeOf is the inverse of nodeOf.
func typeOf(node parquet.Node) (t schema.Type, known bool) {
	if !node.Leaf() {
		list := node.Fields()
		if len(list) != 1 || !list[0].Repeated() || len(list[0].Fields()) != 1 || !list[0].Fields()[0].Leaf() {
			return t, false
		}
		t, known = typeOf(list[0].Fields()[0])
		t.Array, t.NullableItems, t.Nullable = true, t.Nullable, node.Optional()
		return t, known && !node.Repeated()
	}
	t.Nullable = node.Optional()
	if logical := node.Type().LogicalType(); logical != nil {
		if decimal, ok := logical.Value.(*meta.DecimalType); ok {
			t.Kind, t.Precision, t.Scale = schema.Decimal, int(decimal.Precision), int(decimal.Scale)
			return t, !node.Repeated() && t.Precision <= schema.MaxPrecision && t.Scale <= t.Precision
		}
	}
	for kind, leaf := range leaves {
		if leaf.Type().Kind() == node.Type().Kind() && annotation(leaf) == annotation(node) {
			t.Kind = kind
			return t, !node.Repeated()
		}
	}
	return t, false
}

// annotation is a leaf's logical type, unless that only says that an integer is signed.
func annotation(leaf parquet.Node) string {
	logical := leaf.Type().LogicalType()
	if logical == nil {
		return ""
	}
	if integer, ok := logical.Value.(*meta.IntType); ok && integer.IsSigned {
		return ""
	}
	return logical.String()
}

// toParquet converts one value, or one item of an array. Its bytes, if it has any, are added to the arena.
// Parquet has no infinite dates: they are stored as DuckDB's, whose lower one is the negative of the upper.
func toParquet(arena, value []byte, t *schema.Type) (parquet.Value, []byte) {
	start := len(arena)
	switch t.Kind {
	case schema.Boolean:
		return parquet.BooleanValue(schema.ReadBool(value)), arena
	case schema.Int:
		return parquet.Int32Value(int32(schema.ReadLong(value))), arena
	case schema.Long:
		return parquet.Int64Value(schema.ReadLong(value)), arena
	case schema.Float:
		return parquet.FloatValue(float32(schema.ReadFloat(value))), arena
	case schema.Double:
		return parquet.DoubleValue(schema.ReadFloat(value)), arena
	case schema.Date:
		return parquet.Int32Value(int32(max(schema.ReadLong(value), -math.MaxInt32))), arena
	case schema.Time, schema.Timestamp, schema.Datetime:
		return parquet.Int64Value(max(schema.ReadLong(value), -math.MaxInt64)), arena
	case schema.UUID:
		id, _ := schema.UUIDBytes(schema.ReadBytes(value)) // it was validated
		arena = append(arena, id[:]...)
		return parquet.FixedLenByteArrayValue(arena[start:]), arena
	case schema.Decimal:
		return toDecimal(arena, value, t)
	}
	arena = append(arena, schema.ReadBytes(value)...)
	return parquet.ByteArrayValue(arena[start:]), arena
}

func toDecimal(arena, value []byte, t *schema.Type) (parquet.Value, []byte) {
	start := len(arena)
	switch unscaled, _ := schema.ReadUnscaled(value); {
	case t.Precision <= digitsIn4:
		return parquet.Int32Value(int32(unscaled)), arena
	case t.Precision <= digitsIn8:
		return parquet.Int64Value(unscaled), arena
	case t.Precision > digitsIn16:
		arena = schema.AppendText(arena, value, t.Item())
		return parquet.ByteArrayValue(arena[start:]), arena
	}
	content := schema.ReadBytes(value)
	for range 16 - len(content) {
		arena = append(arena, signOf(content[0]))
	}
	arena = append(arena, content...)
	return parquet.FixedLenByteArrayValue(arena[start:]), arena
}

// signOf is the byte that can go before another in a two's complement without changing it.
func signOf(first byte) byte { return byte(int8(first) >> 7) }

// fromParquet is the inverse of toParquet.
func fromParquet(dst []byte, value parquet.Value, kind schema.Kind) []byte {
	var n int64
	switch value.Kind() {
	case parquet.Boolean:
		return schema.AppendBool(dst, value.Boolean())
	case parquet.Float:
		return schema.AppendFloat(dst, float64(value.Float()), kind)
	case parquet.Double:
		return schema.AppendFloat(dst, value.Double(), kind)
	case parquet.Int32:
		n = int64(value.Int32())
	case parquet.Int64:
		n = value.Int64()
	default:
		content := value.ByteArray()
		if kind == schema.UUID {
			return schema.AppendUUID(dst, [16]byte(content))
		}
		for kind == schema.Decimal && len(content) > 1 && content[0] == signOf(content[1]) {
			content = content[1:]
		}
		return schema.AppendBytes(dst, content)
	}
	switch {
	case kind == schema.Decimal:
		return schema.AppendUnscaled(dst, n)
	case kind == schema.Date && n == -math.MaxInt32, kind.Dated() && n == -math.MaxInt64:
		n--
	}
	return schema.AppendLong(dst, n)
}
