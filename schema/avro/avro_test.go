package avro_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/linkedin/goavro/v2"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
)

// holding is a record with a key and a field v of a type.
func holding(v string) string {
	return `{"type":"record","name":"a.row","fields":[{"name":"id","type":"long"},{"name":"v","type":` + v + `}]}`
}

// read gives the columns of a schema and the row of a body, or what is wrong after a !.
func read(text string, nested avro.Nested, body []byte) (columns, row string) {
	writer, err := avro.Parse(text)
	if err != nil {
		return "", "!" + err.Error()
	}
	inputs, err := writer.Columns(nested)
	if err != nil {
		return "", "!" + err.Error()
	}
	rules, err := schema.Compile(schema.Spec{Inputs: inputs, Key: []string{"id"}})
	if err != nil {
		return "", "!" + err.Error()
	}
	for _, input := range inputs[1:] {
		columns += fmt.Sprintf(" %s %s", input.Name, input.Type)
	}
	builder := rules.NewBuilder()
	if _, err := avro.NewReader(writer, builder).Read(body); err != nil {
		return columns, "!" + err.Error()
	}
	fields, invalid := builder.Finish()
	if invalid != nil {
		return columns, "!" + invalid.Error()
	}
	return columns, strings.TrimPrefix(string(rules.Schema.AppendObject(nil, fields)), `{"id":1,`)
}

const (
	list    = `{"type":"record","name":"link","fields":[{"name":"n","type":"int"},{"name":"next","type":["null","a.link"]}]}`
	unbound = `{"type":"record","name":"io.debezium.data.VariableScaleDecimal","fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}`
)

// Each value is in Avro's JSON encoding, from which goavro makes the body.
var examples = []struct{ v, value, columns, row string }{
	{`{"type":"enum","name":"e","symbols":["A","B"]}`, `"B"`, "v string", `"v":"B"`},
	{`["null","int","string"]`, `{"string":"12"}`, "v json?", `"v":"12"`},
	{`["null","int","string"]`, `{"int":12}`, "v json?", `"v":12`},
	{`{"type":"map","values":{"type":"array","items":"double"}}`, `{"k":[0.1]}`, "v json", `"v":{"k":[0.1]}`},
	{`{"type":"array","items":["bytes","null"]}`, `[{"bytes":"hi"},null]`, "v bytes?[]", `"v":["aGk=",null]`},
	{list, `{"n":1,"next":{"a.link":{"n":2,"next":null}}}`, "v_n int v_next json?", `"v_n":1,"v_next":{"n":2,"next":null}`},
	{`["null",` + list + `]`, `null`, "v_n int? v_next json?", `"v_n":null`},
	{`{"type":"fixed","name":"f","size":16,"logicalType":"uuid"}`, `"0123456789abcdef"`, "v uuid", `"v":"30313233-3435-3637-3839-616263646566"`},
	{`{"type":"string","logicalType":"uuid"}`, `"0123456789abcdef"`, "v uuid", `!v: "0123456789abcdef" is not a UUID`},
	{`{"type":"string","logicalType":"date"}`, `"x"`, "v string", `"v":"x"`},
	{`{"type":"long","logicalType":"timestamp-nanos"}`, `-1000`, "v timestamp", `"v":"1969-12-31T23:59:59.999999Z"`},
	{`{"type":"long","logicalType":"local-timestamp-nanos"}`, `1`, "v datetime", `!v: "1970-01-01T00:00:00.000000001" is finer`},
	{`{"type":"long","logicalType":"local-timestamp-millis"}`, `9223372036854775807`, "v datetime", `!v: "9223372036854775807" is too far`},
	{`{"type":"int","connect.name":"io.debezium.time.Time"}`, `86400000`, "v time", `!v: "86400000" is not a time of day`},
	{`{"type":"string","connect.name":"io.debezium.time.ZonedTimestamp"}`, `"2026-01-15T10:00:00+01:00"`, "v timestamp", `"v":"2026-01-15T09:00:00.000000Z"`},
	{`{"type":"string","connect.name":"io.debezium.data.Json"}`, `"{\"a\": 1}"`, "v json", `"v":{"a":1}`},
	{unbound, `{"scale":3,"value":"\u0001\u0000"}`, "v string", `"v":"0.256"`},
	{unbound, `{"scale":-2,"value":"\u0001"}`, "v string", `"v":"100"`},
	{unbound, `{"scale":2000000000,"value":"\u0001"}`, "v string", `!v: "0" has more digits than any decimal`},
	{`{"type":"bytes","logicalType":"big-decimal"}`, `"\u0002\u000f\u0002"`, "v string", `"v":"1.5"`},
}

func encode(t testing.TB, v, value string) []byte {
	t.Helper()
	codec, err := goavro.NewCodec(strings.ReplaceAll(holding(v), "logicalType", "doc"))
	if err != nil {
		t.Fatal(err)
	}
	native, _, err := codec.NativeFromTextual([]byte(`{"id":1,"v":` + value + `}`))
	if err != nil {
		t.Fatal(err)
	}
	body, _ := codec.BinaryFromNative(nil, native)
	return body
}

func TestEachTypeHasItsColumnsAndValues(t *testing.T) {
	for _, c := range examples {
		if columns, row := read(holding(c.v), avro.Flatten, encode(t, c.v, c.value)); columns != " "+c.columns || !strings.HasPrefix(row, c.row) {
			t.Errorf("%s gave%s and %s", c.v, columns, row)
		}
	}
	if columns, row := read(holding(list), avro.AsJSON, []byte{2, 4, 0}); columns != " v json" || row != `"v":{"n":2,"next":null}}` {
		t.Errorf("a record as JSON gave%s and %s", columns, row)
	}
	if _, row := read(holding(`{"type":"array","items":"int"}`), avro.Flatten, []byte{2, 3, 4, 2, 4, 2, 6, 0}); row != `"v":[1,2,3]}` {
		t.Errorf("blocks with a size gave %s", row)
	}
}

func TestADecimalHasOneEncodingAndKeepsToItsPrecision(t *testing.T) {
	text := holding(`{"type":"fixed","name":"f","size":9,"logicalType":"decimal","precision":4,"scale":2}`)
	for n, want := range map[int64]string{-1: `"v":"-0.01"}`, 128: `"v":"1.28"}`, 0: `"v":"0.00"}`, 10000: `!v: "100.00" is too large for decimal(4,2)`} {
		digits := new(big.Int).Mod(big.NewInt(n), new(big.Int).Lsh(big.NewInt(1), 72)).FillBytes(make([]byte, 9))
		if _, row := read(text, avro.Flatten, append([]byte{2}, digits...)); row != want {
			t.Errorf("%d gave %s", n, row)
		}
	}
}

func TestLengthsAndNestingAreBounded(t *testing.T) {
	doubling := `{"type":"record","name":"r0","fields":[]}`
	for i := range 40 {
		doubling = fmt.Sprintf(`{"type":"record","name":"r%d","fields":[{"name":"a","type":%s},{"name":"b","type":"r%d"}]}`, i+1, doubling, i)
	}
	const huge = "\xfe\xff\xff\xff\xff\xff\xff\x7f"
	for _, c := range [][3]string{
		{`"string"`, huge, "not Avro of their schema"},
		{`"bytes"`, "\x01", "not Avro of their schema"},
		{`["null","int"]`, "\x04", "not Avro of their schema"},
		{`{"type":"array","items":"long"}`, huge, "not Avro of their schema"},
		{`{"type":"array","items":"null"}`, huge, "far more items than it has bytes"},
		{`{"type":"array","items":` + doubling + `}`, "\x02", "far more items than it has bytes"},
		{doubling, "", "more than the 1590 columns"},
		{list, strings.Repeat("\x02", 1e5), "nested more than 100 deep"},
		{`{"type":"array","items":{"type":"enum","name":"e","symbols":["` + strings.Repeat("A", 1<<20) + `"]}}`, "\xd0\x0f" + strings.Repeat("\x00", 1001), "more than 16 MiB of JSON"},
		{strings.Repeat(`{"type":`, 1e5), "", "nested more than 200 deep"},
		{`"other"`, "", `does not define the type "other"`},
	} {
		if _, row := read(holding(c[0]), avro.Flatten, []byte("\x02"+c[1])); !strings.Contains(row, c[2]) {
			t.Errorf("%.80s gave %.200s", c[0], row)
		}
	}
}

func FuzzAnySchemaAndBodyGiveARowOrAReason(f *testing.F) {
	for _, c := range examples {
		f.Add(holding(c.v), encode(f, c.v, c.value))
	}
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		read(text, avro.Flatten, body)
		if writer, err := avro.Parse(text); err == nil {
			spelt, err := writer.AppendJSON(nil, body)
			if err == nil && utf8.Valid(spelt) && !json.Valid(spelt) {
				t.Fatalf("it is spelt %s", spelt)
			}
			if writer.Split(body, make([][]byte, len(writer.Fields))) == nil && writer.IsRecord() && err != nil && len(spelt) < schema.MaxRow {
				t.Fatalf("it can be split, and gave %v", err)
			}
		}
	})
}
