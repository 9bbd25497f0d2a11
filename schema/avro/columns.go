package avro

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/schema"
)

// Nested says what becomes of a record inside a record.
type Nested uint8

// The ways to make columns of a nested record.
const (
	Flatten Nested = iota // customer.city becomes the column customer_city
	AsJSON
)

// Columns lists a record's fields as inputs. Maps, unions of several types, recursive records and arrays of anything
// but scalars are json. A type that is no record gives one column, named value.
func (t *Type) Columns(nested Nested) ([]schema.Input, error) {
	var inputs []schema.Input
	var walk func(t *Type, path string, nullable bool, around []*Type)
	walk = func(t *Type, path string, nullable bool, around []*Type) {
		t, optional := t.Plain()
		nullable = nullable || optional && around != nil
		if !t.IsRecord() || around != nil && (nested == AsJSON || len(t.Fields) == 0 || slices.Contains(around, t) || len(around) == maxDepth) {
			inputs = append(inputs, t.input(cmp.Or(path, WholeValue), nullable, len(around) > 1))
			return
		}
		for _, field := range t.Fields {
			if len(inputs) <= schema.MaxColumns {
				walk(field.Type, strings.TrimPrefix(path+"."+field.Name, "."), nullable, append(around, t))
			}
		}
	}
	if walk(t, "", false, nil); len(inputs) > schema.MaxColumns {
		return nil, fmt.Errorf("its Avro schema has more than the %d columns that a stream may have; list those to keep under `columns`", schema.MaxColumns)
	}
	return inputs, nil
}

// WholeValue names the one column of a type that is no record.
const WholeValue = "value"

func (t *Type) input(path string, nullable, flattened bool) schema.Input {
	column := schema.Column{Type: schema.Type{Kind: schema.JSON}}
	if t.isScalar() {
		column = t.meaning.Column()
	} else if t.wire == array {
		if item, optional := t.items.Plain(); item.isScalar() {
			column.Type = item.meaning.Column().Type
			column.Type.Array, column.Type.NullableItems = true, optional
		}
	}
	column.Name, column.Type.Nullable = path, nullable
	input := schema.Input{Column: column}
	if flattened {
		input.Name, input.From = strings.ReplaceAll(path, ".", "_"), path
	}
	return input
}
