package foreign

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
	"github.com/pawl/pawl/schema/jsonscan"
)

// connectReader opens Kafka Connect's {"schema": …, "payload": …}. It rewrites the two as Avro,
// so that columns, nesting and logical types are worked out in one place for both.
type connectReader struct {
	envelopes bool             // Debezium's are opened
	recent    []*connectSchema // the latest first
	body      []byte
	content   []byte
}

type connectSchema struct {
	prefix []byte // of a record that has it, up to the payload
	root   *connectType
	avro   *avro.Type
}

// connectType is a schema as Connect's JsonConverter writes it.
type connectType struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Fields     []connectType     `json:"fields"`
	Items      *connectType      `json:"items"`
	Keys       *connectType      `json:"keys"`
	Values     *connectType      `json:"values"`
	Parameters map[string]string `json:"parameters"`

	wire     string // Avro's name for it, or json for what stays as it is
	required bool   // it is in no union with null
	decimal  *schema.Builder
	members  [][]byte // of the struct that is being rewritten
}

const maxRecentSchemas = 16

// unwrap gives the payload of an object that has Connect's two members and no others, and any other JSON as it is.
func (c *connectReader) unwrap(text []byte) (datum, error) {
	for _, known := range c.recent {
		if rest, found := bytes.CutPrefix(text, known.prefix); found && len(rest) > 1 && rest[len(rest)-1] == '}' {
			if d, err := c.rewrite(known, rest[:len(rest)-1]); err == nil {
				return d, nil
			}
		}
	}
	if !isObject(text) || !bytes.Contains(text, []byte(`"payload"`)) {
		return jsonDatum(text), nil
	}
	var described, payload []byte
	err := eachPart(text, func(name, value []byte) error {
		switch string(name) {
		case "schema":
			described = value
		case "payload":
			payload = value
		default:
			return errors.ErrUnsupported
		}
		return nil
	})
	switch {
	case err == nil && payload != nil && string(described) == "null":
		return jsonDatum(payload), nil
	case err != nil || payload == nil || !isObject(described) || jsonscan.Child(described, "type") == nil:
		return jsonDatum(text), nil
	}
	known, err := c.parse(described)
	if err != nil {
		return datum{}, unreadable("its Connect schema cannot be read: %v", err)
	}
	return c.rewrite(known, payload)
}

func (c *connectReader) parse(described []byte) (*connectSchema, error) {
	s := &connectSchema{prefix: fmt.Appendf(nil, `{"schema":%s,"payload":`, described)}
	if at := slices.IndexFunc(c.recent, func(known *connectSchema) bool { return bytes.Equal(known.prefix, s.prefix) }); at >= 0 {
		return c.recent[at], nil
	}
	if err := json.Unmarshal(described, &s.root); err != nil {
		return nil, err
	}
	if c.envelopes {
		s.root.keepSourceWhole()
	}
	text, err := s.root.define()
	if err == nil {
		s.avro, err = avro.Parse(text)
	}
	if err == nil {
		c.recent = slices.Insert(c.recent[:min(len(c.recent), maxRecentSchemas-1)], 0, s)
	}
	return s, err
}

// keepSourceWhole spares the work of rewriting the largest part of Debezium's envelope, which is seldom read.
func (t *connectType) keepSourceWhole() {
	var at [afterPart + 1]int
	for part := range at {
		if at[part] = slices.IndexFunc(t.Fields, func(field connectType) bool { return field.Field == partNames[part] }); at[part] < 0 {
			return
		}
	}
	t.Fields[at[sourcePart]] = connectType{Field: partNames[sourcePart], Type: "map"}
}

func (c *connectReader) rewrite(s *connectSchema, payload []byte) (d datum, err error) {
	if s.root.wire != "record" || !isObject(payload) { // a struct is validated as it is read
		payload, err = jsonscan.Whole(payload)
	}
	if err == nil {
		c.body, err = c.append(c.body[:0], s.root, payload)
	}
	if err != nil {
		return d, unreadable("its payload does not fit its schema: %v", err)
	}
	return avroDatum(s.avro, c.body), nil
}

var connectWires = map[string]string{
	"boolean": "boolean", "int8": "int", "int16": "int", "int32": "int", "int64": "long", "float": "float", "double": "double",
	"string": "string", "bytes": "bytes", "struct": "record", "array": "array", "map": "map",
}

func quote(text string) []byte { return jsonscan.AppendString(nil, []byte(text)) }

// define spells the type in Avro, with null allowed, and prepares it for use.
func (t *connectType) define() (text string, err error) {
	if t == nil || connectWires[t.Type] == "" {
		return "", errors.New("it has a type that Connect does not have")
	}
	meaning, _ := avro.MeaningOf(t.Name)
	var more string
	switch t.wire = connectWires[t.Type]; {
	case t.wire == "record":
		fields := make([]string, len(t.Fields))
		for i := range t.Fields {
			t.Fields[i].required = meaning.Unbounded
			if text, err = t.Fields[i].define(); err != nil {
				return "", err
			}
			fields[i] = fmt.Sprintf(`{"name":%s,"type":%s}`, quote(t.Fields[i].Field), text)
		}
		t.members, more = make([][]byte, len(fields)), `,"name":"struct","fields":[`+strings.Join(fields, ",")+`]`
	case t.wire == "array":
		text, err = t.Items.define()
		more = `,"items":` + text
	case t.wire == "map" && t.Keys != nil && t.Keys.Type == "string":
		text, err = t.Values.define()
		more = `,"values":` + text
	case t.wire == "map": // with keys that are not text, which Connect writes as pairs
		t.wire = "json"
		return `["null",{"type":"string","logicalType":"json"}]`, nil
	case t.wire == "bytes" && meaning.Kind == schema.Decimal:
		more, err = t.defineDecimal()
	}
	if text = fmt.Sprintf(`{"type":%q,"connect.name":%s%s}`, t.wire, quote(t.Name), more); !t.required {
		text = `["null",` + text + `]`
	}
	return text, err
}

func (t *connectType) defineDecimal() (string, error) {
	decimal, err := schema.ParseType(fmt.Sprintf("decimal(%s,%s)", cmp.Or(t.Parameters["connect.decimal.precision"], strconv.Itoa(schema.MaxPrecision)), t.Parameters["scale"]))
	if err != nil {
		return "", err
	}
	rules, err := schema.Compile(schema.Spec{Inputs: []schema.Input{{Column: schema.Column{Name: "it", Type: decimal}}}, ByContent: true})
	if err == nil {
		t.decimal = rules.NewBuilder()
	}
	return fmt.Sprintf(`,"precision":%d,"scale":%d`, decimal.Precision, decimal.Scale), err
}

// append appends a JSON value, which is nil if it is absent, as Avro. Its errors quote no value.
func (c *connectReader) append(dst []byte, t *connectType, value []byte) (_ []byte, err error) {
	switch null := value == nil || value[0] == 'n'; {
	case null && t.required:
		return dst, t.unfit()
	case null:
		return append(dst, 0), nil
	case !t.required:
		dst = append(dst, 2)
	}
	switch opener := value[0]; {
	case t.wire == "record" && opener == '{':
		return c.appendStruct(dst, t, value)
	case t.wire == "array" && opener == '[' || t.wire == "map" && opener == '{':
		err = eachPart(value, func(name, item []byte) (err error) {
			if dst = append(dst, 2); opener == '[' { // a block of one
				dst, err = c.append(dst, t.Items, item)
			} else if dst, err = c.appendString(dst, name); err == nil {
				dst, err = c.append(dst, t.Values, item)
			}
			return err
		})
		return append(dst, 0), err
	case t.wire == "json":
		return schema.AppendBytes(dst, value), nil
	}
	if dst, err = c.appendScalar(dst, t, value); err != nil {
		return dst, t.unfit()
	}
	return dst, nil
}

func (t *connectType) unfit() error {
	return fmt.Errorf("%s is not of type %s", cmp.Or(t.Field, "a value"), cmp.Or(t.Name, t.Type))
}

func (c *connectReader) appendStruct(dst []byte, t *connectType, object []byte) ([]byte, error) {
	clear(t.members)
	next := 0 // Connect writes them in the schema's order
	err := eachPart(object, func(name, value []byte) (err error) {
		if next == len(t.Fields) || t.Fields[next].Field != string(name) {
			c.content, err = jsonscan.Unescape(c.content[:0], name)
			next = slices.IndexFunc(t.Fields, func(field connectType) bool { return field.Field == string(c.content) })
		}
		if next >= 0 {
			t.members[next] = value
		}
		next++
		return err
	})
	for i := 0; i < len(t.Fields) && err == nil; i++ {
		dst, err = c.append(dst, &t.Fields[i], t.members[i])
	}
	return dst, err
}

func (c *connectReader) appendString(dst, inside []byte) (_ []byte, err error) {
	c.content, err = jsonscan.Unescape(c.content[:0], inside)
	return schema.AppendBytes(dst, c.content), err
}

func (c *connectReader) appendScalar(dst []byte, t *connectType, value []byte) (_ []byte, err error) {
	quoted := value[0] == '"'
	if quoted {
		value = value[1 : len(value)-1]
	}
	switch {
	case t.wire == "string" && quoted:
		return c.appendString(dst, value)
	case (t.wire == "long" || t.wire == "int") && !quoted:
		n, err := strconv.ParseInt(string(value), 10, 64)
		return schema.AppendLong(dst, n), err
	case t.wire == "boolean" && !quoted && formOf(value) == booleanForm:
		return schema.AppendBool(dst, value[0] == 't'), nil
	case t.wire == "double": // NaN and the infinities are quoted
		f, err := strconv.ParseFloat(string(value), 64)
		return schema.AppendFloat(dst, f, schema.Double), err
	case t.wire == "float":
		f, err := strconv.ParseFloat(string(value), 32)
		return schema.AppendFloat(dst, f, schema.Float), err
	case t.wire == "bytes" && quoted:
		if c.content, err = jsonscan.Unescape(c.content[:0], value); err != nil {
			return dst, err
		}
		size := len(c.content)
		c.content, err = base64.StdEncoding.AppendDecode(c.content, c.content)
		return schema.AppendBytes(dst, c.content[size:]), err
	case t.decimal != nil: // under decimal.format=NUMERIC
		t.decimal.Reset()
		t.decimal.Canonical(0, value)
		if row, invalid := t.decimal.Finish(); invalid == nil {
			return append(dst, row[0]...), nil
		}
	}
	return dst, errors.ErrUnsupported
}
