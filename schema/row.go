package schema

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/zeebo/xxh3"
)

// Fields is an opened row: each column's value in Avro's binary encoding, or nil for NULL.
type Fields [][]byte

// ErrMalformed means that bytes are not a row of the schema.
var ErrMalformed = errors.New("the bytes are not a row of this schema")

// The two branches of a nullable value's union.
const (
	nullTag  = 0
	valueTag = 2
)

// NewFields makes room for one row.
func (s *Schema) NewFields() Fields { return make(Fields, len(s.Columns)) }

// AppendBody appends the row as an Avro record.
func (s *Schema) AppendBody(dst []byte, row Fields) []byte {
	for i, value := range row {
		dst = appendTagged(dst, value, s.Columns[i].Type.Nullable)
	}
	return dst
}

func appendTagged(dst, value []byte, nullable bool) []byte {
	switch {
	case value == nil:
		return append(dst, nullTag)
	case nullable:
		dst = append(dst, valueTag)
	}
	return append(dst, value...)
}

// AppendKey appends the canonical key, a record of [Schema.KeySchema].
func (s *Schema) AppendKey(dst []byte, row Fields) []byte {
	for _, i := range s.KeyColumns {
		dst = append(dst, row[i]...)
	}
	return dst
}

// Split opens a body into row, which then points into it. It is safe on any bytes,
// and so are the Read functions on what it returns.
func (s *Schema) Split(body []byte, row Fields) error {
	for i := range s.Columns {
		var ok bool
		if row[i], body, ok = cut(body, &s.Columns[i].Type); !ok {
			return ErrMalformed
		}
	}
	if len(body) > 0 {
		return ErrMalformed
	}
	return nil
}

// SplitKey opens a canonical key into row, and sets the other columns to NULL.
func (s *Schema) SplitKey(key []byte, row Fields) error {
	clear(row)
	for _, i := range s.KeyColumns {
		size := valueSize(key, s.Columns[i].Type.Kind)
		if size <= 0 {
			return ErrMalformed
		}
		row[i], key = key[:size], key[size:]
	}
	if len(key) > 0 {
		return ErrMalformed
	}
	return nil
}

// cut takes one value, with its union's tag, off the front.
func cut(body []byte, t *Type) (value, rest []byte, ok bool) {
	if t.Nullable {
		if len(body) == 0 {
			return nil, nil, false
		}
		if body[0] != valueTag {
			return nil, body[1:], body[0] == nullTag
		}
		body = body[1:]
	}
	var size int
	if t.Array {
		size = arraySize(body, t.Item())
	} else {
		size = valueSize(body, t.Kind)
	}
	if size <= 0 {
		return nil, nil, false
	}
	return body[:size], body[size:], true
}

// valueSize is the length of the value at the front, or not above zero if there is none.
func valueSize(body []byte, kind Kind) int {
	var size int
	switch kind {
	case Boolean:
		size = 1
	case Float:
		size = 4
	case Double:
		size = 8
	case Decimal, String, Bytes, UUID, JSON:
		length, n := binary.Varint(body)
		if n <= 0 || length < 0 || length > int64(len(body)) {
			return 0
		}
		size = n + int(length)
	default:
		_, size = binary.Uvarint(body)
	}
	if size > len(body) {
		return 0
	}
	return size
}

// arraySize knows the one form that Pawl writes: a single block, then the end mark.
func arraySize(body []byte, item Type) int {
	count, n := binary.Varint(body)
	if n <= 0 || count < 0 {
		return 0
	}
	if count == 0 {
		return n
	}
	rest, ok := body[n:], true
	for ; ok && count > 0; count-- {
		_, rest, ok = cut(rest, &item)
	}
	if !ok || len(rest) == 0 || rest[0] != 0 {
		return 0
	}
	return len(body) - len(rest) + 1
}

// Content hashes the names and values of the columns that are not NULL. It does not
// change when columns are reordered, widened, or added as NULL.
func (s *Schema) Content(row Fields) uint64 {
	var sum uint64
	for i, value := range row {
		if value != nil {
			sum += xxh3.HashSeed(value, s.seeds[i])
		}
	}
	return sum
}

// NoVersion is below every version.
const NoVersion = math.MinInt64

// VersionOf is the row's version, as a number that sorts as the column does.
func (s *Schema) VersionOf(row Fields) int64 {
	switch {
	case s.version < 0 || row[s.version] == nil:
		return NoVersion
	case s.Columns[s.version].Type.Kind == Decimal:
		unscaled, _ := ReadUnscaled(row[s.version])
		return unscaled
	}
	return ReadLong(row[s.version])
}

// DayOf is the day that the row is about, counted from 1970-01-01. A timestamp's day is taken in UTC.
func (s *Schema) DayOf(row Fields) (day int64, ok bool) {
	if s.date < 0 || row[s.date] == nil {
		return 0, false
	}
	if day = ReadLong(row[s.date]); s.Columns[s.date].Type.Kind != Date {
		day, _ = splitMicros(day)
	}
	return day, true
}
