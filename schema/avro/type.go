// Package avro reads data of any Avro schema into rows. [Parse] gives a writer's [Type], [Type.Columns] says
// what a table for it looks like, and a [Reader] fills a schema.Builder from its binary encoding.
package avro

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/schema/jsonscan"
)

// MaxSchema is the most bytes that a schema's text may take up.
const MaxSchema = 4 << 20

// maxDepth is the deepest nesting of types, and of values. It leaves room below the depth of JSON.
const maxDepth = 100

// wire is one of Avro's own types.
type wire uint8

const (
	null wire = iota
	boolean
	integer
	long
	float
	double
	blob
	text
	record
	enum
	array
	mapping
	fixed
	union
)

var wireNames = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "enum", "array", "map", "fixed"}

// Type is a writer's schema, or a part of one. It never changes and may be shared.
type Type struct {
	Name   string  // the full name of a record, an enum or a fixed
	Fields []Field // of a record

	wire     wire
	meaning  Meaning // of a value that is one scalar
	items    *Type   // of an array or a map
	branches []*Type
	symbols  [][]byte
	size     int // of a fixed
}

// Field is one field of a record.
type Field struct {
	Name string
	Type *Type
}

// Index finds a record's field by its exact name, or returns -1.
func (t *Type) Index(name string) int {
	return slices.IndexFunc(t.Fields, func(f Field) bool { return f.Name == name })
}

// Names lists a record's fields.
func (t *Type) Names() []string {
	names := make([]string, len(t.Fields))
	for i, field := range t.Fields {
		names[i] = field.Name
	}
	return names
}

// Plain is the one type besides null of a union such as ["null", "long"]. Any other type is its own.
func (t *Type) Plain() (plain *Type, nullable bool) {
	if t.wire != union {
		return t, t.wire == null
	}
	others := slices.DeleteFunc(slices.Clone(t.branches), func(branch *Type) bool { return branch.wire == null })
	if len(others) == 1 {
		return others[0], len(t.branches) > 1
	}
	return t, len(others) < len(t.branches)
}

// IsRecord tells whether the type has fields that can be columns.
func (t *Type) IsRecord() bool { return t.wire == record && !t.meaning.Unbounded }

// isScalar tells whether each value is one schema.Scalar.
func (t *Type) isScalar() bool {
	return t.wire != null && t.wire != array && t.wire != mapping && t.wire != union && !t.IsRecord()
}

// definition is a schema as JSON has it: a name, a list of branches, or an object.
type definition struct {
	reference string
	branches  []definition

	Type      *definition  `json:"type"`
	Name      string       `json:"name"`
	Namespace *string      `json:"namespace"`
	Fields    []definition `json:"fields"`
	Column    string       `json:"column"` // of a field that Pawl had to rename
	Items     *definition  `json:"items"`
	Values    *definition  `json:"values"`
	Symbols   []string     `json:"symbols"`
	Size      json.Number  `json:"size"`
	Logical   string       `json:"logicalType"`
	Connect   string       `json:"connect.name"`
	Precision json.Number  `json:"precision"`
	Scale     json.Number  `json:"scale"`
}

func (d *definition) UnmarshalJSON(data []byte) error {
	type object definition
	switch data[0] {
	case '"':
		return json.Unmarshal(data, &d.reference)
	case '[':
		return json.Unmarshal(data, &d.branches)
	}
	return json.Unmarshal(data, (*object)(d))
}

// Parse reads a schema. References are schemas that define names which it uses, each after those that it uses itself.
func Parse(text string, references ...string) (t *Type, err error) {
	named := names{}
	for _, text := range append(slices.Clip(references), text) {
		if len(text) > MaxSchema {
			return nil, fmt.Errorf("its Avro schema is longer than the %d MiB that Pawl reads", MaxSchema>>20)
		}
		if t, err = named.parse([]byte(text)); err != nil {
			return nil, fmt.Errorf("its Avro schema cannot be read: %w", err)
		}
	}
	return t, nil
}

// names holds the named types so far, by their full names.
type names map[string]*Type

func (n names) parse(text []byte) (*Type, error) {
	var d definition
	if _, err := jsonscan.Whole(text); err != nil { // which bounds the nesting
		return nil, err
	}
	if err := json.Unmarshal(text, &d); err != nil {
		return nil, err
	}
	return n.build(&d, "")
}

func (n names) build(d *definition, namespace string) (_ *Type, err error) {
	switch {
	case d == nil:
		return nil, errors.New("a type is missing")
	case d.branches != nil:
		return n.union(d.branches, namespace)
	case d.reference != "":
		d = &definition{Type: d}
	case d.Type == nil || d.Type.reference == "":
		return n.build(d.Type, namespace)
	}
	name := d.Type.reference
	at := slices.Index(wireNames, name)
	if at < 0 || wire(at) >= record && d.Name == "" && d.Items == nil && d.Values == nil {
		if known := cmp.Or(n[namespace+"."+name], n[name]); known != nil {
			return known, nil
		}
		return nil, fmt.Errorf("it does not define the type %q", name)
	}
	t := &Type{wire: wire(at)}
	switch t.wire {
	case array:
		t.items, err = n.build(d.Items, namespace)
	case mapping:
		t.items, err = n.build(d.Values, namespace)
	case record, enum, fixed:
		err = n.define(t, d, namespace)
	}
	t.meaning = meaningOf(t, d)
	return t, err
}

func (n names) union(branches []definition, namespace string) (*Type, error) {
	t := &Type{wire: union}
	for i := range branches {
		branch, err := n.build(&branches[i], namespace)
		if err != nil {
			return nil, err
		}
		if t.branches = append(t.branches, branch); branch.wire == union {
			return nil, errors.New("a union holds a union")
		}
	}
	return t, nil
}

func (n names) define(t *Type, d *definition, namespace string) error {
	if d.Namespace != nil {
		namespace = *d.Namespace
	}
	if dot := strings.LastIndexByte(d.Name, '.'); dot >= 0 {
		t.Name, namespace = d.Name, d.Name[:dot]
	} else {
		t.Name = strings.TrimPrefix(namespace+"."+d.Name, ".")
	}
	n[t.Name] = t
	for _, symbol := range d.Symbols {
		t.symbols = append(t.symbols, []byte(symbol))
	}
	if t.size = number(d.Size); t.size < 0 {
		return fmt.Errorf("%s has a size below zero", t.Name)
	}
	for _, field := range d.Fields {
		fieldType, err := n.build(field.Type, namespace)
		if err != nil {
			return err
		}
		t.Fields = append(t.Fields, Field{cmp.Or(field.Column, field.Name), fieldType})
	}
	return nil
}

func number(text json.Number) int {
	n, _ := text.Int64() // one that is absent is 0
	return int(n)
}
