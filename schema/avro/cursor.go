package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// ErrMalformed means that bytes are not a value of the schema that they name.
var ErrMalformed = errors.New("the bytes are not Avro of their schema")

var (
	errDepth = fmt.Errorf("the Avro value is nested more than %d deep", maxDepth)
	errEmpty = errors.New("the Avro value claims far more items than it has bytes")
	errLarge = fmt.Errorf("the Avro value would be more than %d MiB of JSON", schema.MaxRow>>20)
)

// Nulls and empty records take no bytes, so a value may have only so many parts, and so many more for each byte.
const (
	freeParts    = 1 << 12
	partsPerByte = 16
)

// cursor moves over encoded values. After its first error it reads zeros.
type cursor struct {
	data  []byte
	at    int
	parts int
	err   error
	unfit error // why some scalar could not be written as JSON
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.at = len(c.data)
}

func (c *cursor) long() int64 {
	n, size := binary.Varint(c.data[c.at:])
	if size <= 0 {
		c.fail(ErrMalformed)
		return 0
	}
	c.at += size
	return n
}

func (c *cursor) take(size int64) []byte {
	if size < 0 || size > int64(len(c.data)-c.at) {
		c.fail(ErrMalformed)
		return nil
	}
	c.at += int(size)
	return c.data[c.at-int(size) : c.at]
}

// index reads the number of one among so many choices, or returns -1.
func (c *cursor) index(choices int) int {
	if n := c.long(); c.err == nil && n >= 0 && n < int64(choices) {
		return int(n)
	}
	c.fail(ErrMalformed)
	return -1
}

var nullType = &Type{wire: null}

// branch is the type of the value that comes next.
func (c *cursor) branch(t *Type) *Type {
	if t.wire != union {
		return t
	}
	if i := c.index(len(t.branches)); i >= 0 {
		return t.branches[i]
	}
	return nullType
}

// block reads how many items of an array or a map come next.
func (c *cursor) block() int64 {
	count := c.long()
	if count < 0 {
		c.long() // their size
		return -max(count, -math.MaxInt64)
	}
	return count
}

// enter counts a part of a container, and tells whether to read it.
func (c *cursor) enter(depth int) bool {
	switch c.parts++; {
	case depth >= maxDepth:
		c.fail(errDepth)
	case c.parts > freeParts+partsPerByte*c.at:
		c.fail(errEmpty)
	}
	return c.err == nil
}

func (c *cursor) scalar(t *Type, s *schema.Scalar) {
	s.Reset(t.meaning.Kind, t.meaning.Scale)
	switch t.wire {
	case boolean:
		s.Long = int64(c.truth())
	case integer, long:
		s.Long = c.long()
	case float:
		if value := c.take(4); value != nil {
			s.Float = schema.ReadFloat(value)
		}
	case double:
		if value := c.take(8); value != nil {
			s.Float = schema.ReadFloat(value)
		}
	case fixed:
		s.Bytes = c.take(int64(t.size))
	case enum:
		if i := c.index(len(t.symbols)); i >= 0 {
			s.Bytes = t.symbols[i]
		}
	case record: // Debezium's decimal
		s.Scale = int(c.long())
		s.Bytes = c.take(c.long())
	default:
		if s.Bytes = c.take(c.long()); t.meaning.Text && s.Kind != schema.JSON {
			s.Kind = schema.String
		} else if t.meaning.Unbounded {
			inner := cursor{data: s.Bytes}
			s.Bytes = inner.take(inner.long())
			if s.Scale = int(inner.long()); inner.err != nil {
				c.fail(inner.err)
			}
		}
	}
}

func (c *cursor) truth() byte {
	if value := c.take(1); value != nil && value[0] <= 1 {
		return value[0]
	}
	c.fail(ErrMalformed)
	return 0
}

func (c *cursor) skip(t *Type, depth int) {
	switch t = c.branch(t); t.wire {
	case null:
	case record:
		for i := 0; i < len(t.Fields) && c.enter(depth); i++ {
			c.skip(t.Fields[i].Type, depth+1)
		}
	case array, mapping:
		for count := c.block(); count > 0; count = c.block() {
			for ; count > 0 && c.enter(depth); count-- {
				if t.wire == mapping {
					c.take(c.long())
				}
				c.skip(t.items, depth+1)
			}
		}
	default:
		var s schema.Scalar
		c.scalar(t, &s)
	}
}

// appendJSON reads a value as JSON, in which a union is its bare value.
func (c *cursor) appendJSON(dst []byte, t *Type, depth int) []byte {
	if len(dst) > schema.MaxRow {
		c.fail(errLarge)
	}
	switch t = c.branch(t); {
	case t.wire == null:
		return append(dst, "null"...)
	case t.isScalar():
		var s schema.Scalar
		c.scalar(t, &s)
		dst, err := s.AppendJSON(dst)
		if err != nil {
			c.unfit = err
		}
		return dst
	case t.wire == record:
		dst = append(dst, '{')
		for i := 0; i < len(t.Fields) && c.enter(depth); i++ {
			dst = append(jsonscan.AppendString(dst, []byte(t.Fields[i].Name)), ':')
			dst = append(c.appendJSON(dst, t.Fields[i].Type, depth+1), ',')
		}
		return jsonscan.Close(dst, '}')
	}
	opener := byte('[')
	if t.wire == mapping {
		opener = '{'
	}
	dst = append(dst, opener)
	for count := c.block(); count > 0; count = c.block() {
		for ; count > 0 && c.enter(depth); count-- {
			if t.wire == mapping {
				dst = append(jsonscan.AppendString(dst, c.take(c.long())), ':')
			}
			dst = append(c.appendJSON(dst, t.items, depth+1), ',')
		}
	}
	return jsonscan.Close(dst, opener+2)
}

// Split cuts an encoded record into its fields' encodings. Into has room for each field.
func (t *Type) Split(value []byte, into [][]byte) error {
	c := cursor{data: value}
	for i, field := range t.Fields {
		start := c.at
		c.skip(field.Type, 1)
		into[i] = value[start:c.at]
	}
	if c.at < len(value) {
		return ErrMalformed
	}
	return c.err
}

// Branch opens an encoded union, and gives any other value as it is. It returns nil for null.
func (t *Type) Branch(value []byte) (*Type, []byte) {
	c := cursor{data: value}
	if t = c.branch(t); t.wire == null {
		return nil, nil
	}
	return t, value[c.at:]
}

// AppendJSON appends the value at the front of data as JSON.
func (t *Type) AppendJSON(dst, data []byte) ([]byte, error) {
	c := cursor{data: data}
	dst = c.appendJSON(dst, t, 0)
	return dst, c.err
}
