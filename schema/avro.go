package schema

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/linkedin/goavro/v2"
	"github.com/zeebo/xxh3"
)

// avroTypes gives each kind's primitive type and logical type.
var avroTypes = [...][2]string{
	Boolean: {"boolean"}, Int: {"int"}, Long: {"long"}, Float: {"float"}, Double: {"double"},
	Decimal: {"bytes", "decimal"}, String: {"string"}, Bytes: {"bytes"},
	Date: {"int", "date"}, Time: {"long", "time-micros"},
	Timestamp: {"long", "timestamp-micros"}, Datetime: {"long", "local-timestamp-micros"},
	UUID: {"string", "uuid"}, JSON: {"string", "json"},
}

// Avro is the schema as an Avro record with this dotted name.
func (s *Schema) Avro(name string) string { return s.avro(name, true) }

// PrimitiveAvro is Avro without logical types, which goavro converts inexactly.
func (s *Schema) PrimitiveAvro(name string) string { return s.avro(name, false) }

// Fingerprint is the 64-bit Rabin fingerprint of the record's Parsing Canonical Form.
func (s *Schema) Fingerprint(name string) (uint64, error) {
	codec, err := goavro.NewCodec(s.PrimitiveAvro(name))
	if err != nil {
		return 0, fmt.Errorf("building the Avro schema of %s: %w", name, err)
	}
	return codec.Rabin, nil
}

// Digest tells apart schemas that have one fingerprint, which ignores logical types and scales.
func (s *Schema) Digest() string {
	return fmt.Sprintf("t%08x", uint32(xxh3.HashString(s.Avro("row"))))
}

func (s *Schema) avro(name string, logical bool) string {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = avroName(part)
	}
	fields := make([]string, len(s.Columns))
	for i, column := range s.Columns {
		field := avroName(column.Name)
		if field != column.Name { // distinct names must stay distinct
			field += fmt.Sprintf("_%04x", uint16(xxh3.HashString(column.Name)))
		}
		fields[i] = fmt.Sprintf(`{"name":%q,"type":%s`, field, avroType(column.Type, logical))
		if column.Type.Nullable {
			fields[i] += `,"default":null`
		}
		if field != column.Name {
			original, _ := json.Marshal(column.Name) // a string always marshals
			fields[i] += `,"column":` + string(original)
		}
		if column.Native != "" {
			fields[i] += fmt.Sprintf(`,"native":%q`, column.Native)
		}
		fields[i] += "}"
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, strings.Join(parts, "."), strings.Join(fields, ","))
}

func avroType(t Type, logical bool) string {
	primitive, logicalType := avroTypes[t.Kind][0], avroTypes[t.Kind][1]
	var text string
	switch {
	case t.Array:
		text = fmt.Sprintf(`{"type":"array","items":%s}`, avroType(t.Item(), logical))
	case logicalType == "" || !logical:
		text = `"` + primitive + `"`
	case t.Kind == Decimal:
		text = fmt.Sprintf(`{"type":"bytes","logicalType":"decimal","precision":%d,"scale":%d}`, t.Precision, t.Scale)
	default:
		text = fmt.Sprintf(`{"type":%q,"logicalType":%q}`, primitive, logicalType)
	}
	if t.Nullable {
		return `["null",` + text + `]`
	}
	return text
}

var notInAvroName = regexp.MustCompile(`[^A-Za-z0-9_]`)

func avroName(name string) string {
	if name = notInAvroName.ReplaceAllString(name, "_"); name == "" || name[0] <= '9' {
		return "_" + name
	}
	return name
}
