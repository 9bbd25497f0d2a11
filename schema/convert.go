package schema

import (
	"fmt"
	"math/bits"

	"github.com/zeebo/xxh3"
)

// Plain gives rules that read a schema's own canonical text. Every column but the key's may be NULL.
func (s *Schema) Plain() *Rules {
	r := &Rules{Schema: s}
	for _, column := range s.Columns {
		input := Input{Column: column}
		rules, _ := compileColumn(input) // without hints, nothing can be wrong
		rules.Nullable = true
		r.Inputs, r.columns = append(r.Inputs, input), append(r.columns, rules)
	}
	return r
}

// Converter rewrites rows of an earlier schema as rows of a later one, matching columns by name.
type Converter struct {
	from    *Schema
	sources []int // for each new column the old one, or -1
	builder *Builder
	text    []byte
}

// NewConverter makes a converter for one goroutine.
func NewConverter(from, to *Schema) *Converter {
	c := &Converter{from: from, builder: to.Plain().NewBuilder()}
	for _, column := range to.Columns {
		c.sources = append(c.sources, from.Index(column.Name))
	}
	return c
}

// Convert returns the row in the later schema, valid until the next call.
// A column that the earlier one lacked is NULL, whatever its type says.
func (c *Converter) Convert(row Fields) (Fields, error) {
	c.builder.Reset()
	for i, source := range c.sources {
		if source < 0 || row[source] == nil {
			continue
		}
		if from := c.from.Columns[source].Type; from == c.builder.rules.Schema.Columns[i].Type {
			c.builder.Value(i, row[source])
		} else {
			c.text = AppendText(c.text[:0], row[source], from)
			c.builder.Canonical(i, c.text)
		}
	}
	converted, invalid := c.builder.Finish()
	if invalid != nil {
		return nil, fmt.Errorf("it was published under an earlier type that does not convert: %w", invalid)
	}
	return converted, nil
}

// Relaxed is the schema with every column but the key's allowed to be NULL.
func (s *Schema) Relaxed() *Schema {
	relaxed := *s
	relaxed.Columns = append([]Column(nil), s.Columns...)
	for i := range relaxed.Columns {
		relaxed.Columns[i].Type.Nullable = !s.IsKey(i)
	}
	return &relaxed
}

// Identity hashes a row's inputs for `key: content`. Published keys depend on it, so it never changes.
func (s *Schema) Identity(row Fields) (id xxh3.Uint128) {
	for i, value := range row[:len(row)-1] {
		if value != nil {
			part := xxh3.Hash128Seed(value, s.seeds[i])
			var carry uint64
			id.Lo, carry = bits.Add64(id.Lo, part.Lo, 0)
			id.Hi += part.Hi + carry
		}
	}
	return id
}

// SetContentKey gives a finished row the key of the nth row, from 1, with its identity.
func (b *Builder) SetContentKey(identity xxh3.Uint128, occurrence uint64) {
	id := identity.Bytes()
	start := len(b.values)
	b.values = AppendUUID(b.values, xxh3.Hash128Seed(id[:], occurrence).Bytes())
	b.row[len(b.row)-1] = b.values[start:]
}
