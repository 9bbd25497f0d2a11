package pipeline

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"

	"github.com/pawl/pawl/connector"
)

// JSONSchema is a schema of draft 7, the one that editors know best.
type JSONSchema struct {
	Draft      string                 `json:"$schema,omitempty"`
	Title      string                 `json:"title,omitempty"`
	Ref        string                 `json:"$ref,omitempty"`
	Type       []string               `json:"type,omitempty"`
	Enum       []string               `json:"enum,omitempty"`
	Pattern    string                 `json:"pattern,omitempty"`
	Examples   []string               `json:"examples,omitempty"`
	Properties map[string]*JSONSchema `json:"properties,omitempty"`
	Others     any                    `json:"additionalProperties,omitempty"` // false or a *JSONSchema
	Required   []string               `json:"required,omitempty"`
	Items      *JSONSchema            `json:"items,omitempty"`
	AnyOf      []*JSONSchema          `json:"anyOf,omitempty"`
	AllOf      []*JSONSchema          `json:"allOf,omitempty"`
	If         *JSONSchema            `json:"if,omitempty"`
	Then       *JSONSchema            `json:"then,omitempty"`
	Defined    map[string]*JSONSchema `json:"definitions,omitempty"`
}

// probe is a pipeline that leads a driver to decode all that it can be given.
const probe = `
name: probe
%s: {type: %q, url: "http://localhost", path: .}
streams:
  stream: {from: probe, key: [id], columns: {id: {type: long}}}
`

// Outline is the JSON Schema of the pipeline file. It is made from the structs that loading a
// pipeline decodes, so a setting is declared only there.
func Outline(drivers []connector.Driver) (*JSONSchema, error) {
	top, stream, column := object(), object(), object()
	roles := map[string]*JSONSchema{}
	for _, role := range []string{"source", "destination"} {
		kinds := &JSONSchema{}
		roles[role] = &JSONSchema{Type: []string{"object"}, Required: []string{"type"}, Properties: map[string]*JSONSchema{"type": kinds}}
		for _, driver := range drivers {
			if role == "source" && driver.NewSource == nil || role == "destination" && driver.NewSink == nil {
				continue
			}
			own := object()
			places := map[string]*JSONSchema{"": top, role: own, "streams.stream": stream, "streams.stream.columns.id": column}
			f := &file{anchors: map[string]ast.Node{}, outline: func(path string, into reflect.Value) {
				if place := places[path]; place != nil {
					place.addFields(into)
				}
			}}
			root, err := f.parse(fmt.Appendf(nil, probe, role, driver.Name))
			if err != nil {
				return nil, err
			}
			_, _ = build(root, drivers) // a driver that refuses the probe has decoded it by then
			chosen := &JSONSchema{Required: []string{"type"}, Properties: map[string]*JSONSchema{"type": {Enum: []string{driver.Name}}}}
			kinds.Enum, roles[role].AllOf = append(kinds.Enum, driver.Name), append(roles[role].AllOf, &JSONSchema{If: chosen, Then: own})
		}
	}
	column.Type = []string{"object", "string", "null"}
	column.Examples = strings.Fields("string string? long long? boolean decimal(12,2) double date time timestamp datetime uuid json bytes")
	stream.Properties["key"], stream.Properties["columns"] = outline(reflect.ValueOf([]string{}), ""), mapOf(column)
	aStream := &JSONSchema{Ref: "#/definitions/stream"}
	top.Properties["source"], top.Properties["destination"] = roles["source"], roles["destination"]
	top.Properties["defaults"], top.Properties["streams"] = aStream, mapOf(aStream)
	top.Draft, top.Title = "http://json-schema.org/draft-07/schema#", "A Pawl pipeline"
	top.Required, top.Defined = []string{"name", "streams"}, map[string]*JSONSchema{"stream": stream}
	return top, nil
}

func object() *JSONSchema {
	return &JSONSchema{Type: []string{"object", "null"}, Properties: map[string]*JSONSchema{}, Others: false}
}

func mapOf(value *JSONSchema) *JSONSchema {
	return &JSONSchema{Type: []string{"object", "null"}, Others: value}
}

// addFields follows decodeStruct. A key that two structs read differently may be written either way.
func (s *JSONSchema) addFields(of reflect.Value) {
	for field, value := range of.Fields() {
		key, option := keyOf(field)
		if option == "inline" {
			s.addFields(value)
		}
		if key == "" {
			continue
		}
		added, known := outline(value, field.Tag.Get("choices")), s.Properties[key]
		if option == "short" {
			s.Type = []string{"object", "string", "number", "boolean", "null"}
		}
		if option == "short" && value.Kind() == reflect.Slice {
			s.Type = append(s.Type, "array")
		}
		if known == nil {
			s.Properties[key] = added
		} else if !known.covers(added) {
			s.Properties[key] = &JSONSchema{AnyOf: []*JSONSchema{known, added}}
		}
	}
}

func (s *JSONSchema) covers(other *JSONSchema) bool {
	for _, way := range s.AnyOf {
		if way.covers(other) {
			return true
		}
	}
	return reflect.DeepEqual(s, other)
}

// outline follows decode. Any single value may be given as a ${…}.
func outline(of reflect.Value, choices string) *JSONSchema {
	const reference = `\$\{`
	spelt := func(kind, pattern string) *JSONSchema {
		return &JSONSchema{Type: []string{kind, "string", "null"}, Pattern: reference + "|^(" + pattern + ")$"}
	}
	switch t := of.Type(); {
	case t == reflect.TypeFor[*node]():
		return &JSONSchema{}
	case choices != "":
		return &JSONSchema{AnyOf: []*JSONSchema{{Enum: strings.Fields(choices)}, {Type: []string{"string", "null"}, Pattern: reference}}}
	case t == reflect.TypeFor[time.Duration]():
		return spelt("integer", `0|\d+d|([\d.]+(ns|us|ms|s|m|h))+`)
	case t == reflect.TypeFor[connector.Secret]() || t.Kind() == reflect.String:
		return &JSONSchema{Type: []string{"string", "number", "boolean", "null"}}
	case t.Kind() == reflect.Struct:
		fields := object()
		fields.addFields(of)
		return fields
	case t.Kind() == reflect.Pointer:
		return outline(reflect.New(t.Elem()).Elem(), "")
	case t.Kind() == reflect.Map:
		return mapOf(outline(reflect.New(t.Elem()).Elem(), ""))
	case t.Kind() == reflect.Slice:
		item := outline(reflect.New(t.Elem()).Elem(), "")
		return &JSONSchema{AnyOf: []*JSONSchema{{Type: []string{"array"}, Items: item}, item}}
	case t.Kind() == reflect.Bool:
		return spelt("boolean", "true|false|yes|no|on|off")
	case of.CanInt():
		return spelt("integer", `[\d_]+`)
	}
	return spelt("number", `[\d.]+ ?%?`)
}

// StreamNames lists the items of `streams` in a pipeline file, whatever else is wrong with it.
func StreamNames(path string) (names []string) {
	if root, err := read(path); err == nil && root.child("streams") != nil {
		for _, item := range root.child("streams").children {
			if namePattern.MatchString(item.key) { // a shell is given these
				names = append(names, item.key)
			}
		}
	}
	return names
}
