package schema_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/linkedin/goavro/v2"
	"pgregory.net/rapid"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	time.Local = time.FixedZone("host", 5*3600+1800) // nothing may depend on it
	os.Exit(m.Run())
}

type failer interface{ Fatal(...any) }

func rules(t failer, types string, hints schema.Input) *schema.Rules {
	spec := schema.Spec{Key: []string{"id"}, Inputs: []schema.Input{{Column: schema.Column{Name: "id", Type: schema.Type{Kind: schema.Long}}}}}
	for i, text := range strings.Fields(types) {
		parsed, err := schema.ParseType(text)
		if err != nil {
			t.Fatal(err)
		}
		hints.Column = schema.Column{Name: fmt.Sprint("c", i+1), Type: parsed}
		spec.Inputs = append(spec.Inputs, hints)
	}
	compiled, err := schema.Compile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

// convert gives the canonical text, or "!" and the reason.
func convert(r *schema.Rules, text string) string {
	b := r.NewBuilder()
	b.Text(0, []byte("1"))
	b.Text(1, []byte(text))
	row, invalid := b.Finish()
	switch {
	case invalid != nil:
		return "!" + invalid.Reason
	case row[1] == nil:
		return "NULL"
	}
	return string(schema.AppendText(nil, row[1], r.Schema.Columns[1].Type))
}

func TestTextIsConvertedExactlyOrRefusedWithTheCause(t *testing.T) {
	type in = schema.Input
	for _, group := range []struct {
		kind  string
		hints in
		cases []string // text, then the value or ! and part of the reason
	}{
		{"long", in{}, []string{
			"629221.0", "629221", " +42 ", "42", "9007199254740993", "9007199254740993", "9007199254740993.00", "9007199254740993",
			"-9223372036854775808", "-9223372036854775808", "9223372036854775808", "!too large", "1,234,567", "1234567", "1 234", "1234", "1e3", "1000",
			"1.5", "!not a whole number", "1,234", "!set `format", "1.000", "!ambiguous", "1.23457E+14", "!lost its last digits", "12,34,5", "!not a number",
			"", "!has no value", "-", "!not a number", "0x10", "!not a number", "1e999999", "!too large", "-0", "0", "1_000", "!not a number",
		}},
		{"int", in{}, []string{"2147483647", "2147483647", "2147483648", "!too large for int"}},
		{"long?", in{Format: "1,234.5", Nulls: []string{"NA"}}, []string{"1,234", "1234", "NA", "NULL", "", "NULL", "1,23", "!not a number"}},
		{"decimal(12,2)", in{}, []string{
			"0.1", "0.10", "-.5", "-0.50", "12.500", "12.50", "9999999999.99", "9999999999.99", "10000000000", "!too large", "1.005", "!does not round",
			"12,50", "12.50", "1.234,50", "1234.50", "1,234.50", "1234.50", "1'234.5", "1234.50", "1,234", "!ambiguous", "0,125", "!does not round",
			"$5", "!not a number", "NaN", "!not a number", "1.5e2", "150.00", "5.", "5.00", "-0.00", "0.00",
		}},
		{"decimal(12,3)", in{Format: "1.234,5"}, []string{"1.234", "1234.000", "1,234", "1.234", "1.5", "!not a number"}},
		{"decimal(40,10)", in{}, []string{"-123456789012345678901234567890.0123456789", "-123456789012345678901234567890.0123456789", "1", "1.0000000000"}},
		{"double", in{}, []string{"0.1", "0.1", "1e400", "!out of the range", "1e-400", "!out of the range", "-inf", "-Infinity", "nan", "NaN", "2,5", "2.5", "-0.0", "-0", "0x1p3", "!not a number"}},
		{"float", in{}, []string{"0.1", "0.1", "1e39", "!out of the range"}},
		{"boolean", in{}, []string{"TRUE", "true", "no", "false", "2", "!not true"}},
		{"string", in{}, []string{" a ", " a ", "", "", "NA", "NA", "caf\xe9", "!encoding: windows-1252"}},
		{"string", in{Trim: true, Pattern: "[a-z]+", OneOf: []string{"ab", "A"}}, []string{" ab ", "ab", "ab1", "!pattern", "cd", "!not one of ab, A"}},
		{"decimal(6,2)", in{Min: "0.10", Max: "5"}, []string{"0.1", "0.10", "0.09", "!below the column's min of 0.10", "5.01", "!above"}},
		{"double", in{Min: "0", Max: "1"}, []string{"NaN", "!below"}},
		{"date", in{}, []string{
			"2026-01-15", "2026-01-15", "15-Jan-2026", "2026-01-15", "January 5, 2026", "2026-01-05", "5 sept 2026", "2026-09-05", "2026/1/5", "2026-01-05",
			"20260115", "2026-01-15", "15.01.2026", "2026-01-15", "1/15/2026", "2026-01-15", "02/02/2026", "2026-02-02", "1969-12-31", "1969-12-31",
			"2026-01-15 00:00:00", "2026-01-15", "-0043-03-15", "-0043-03-15", "infinity", "infinity", "2024-02-29", "2024-02-29",
			"01/02/2026", "!format: DD/MM/YYYY", "15-Jan-26", "!two-digit year", "1900-02-29", "!not a day", "2026-01-15T10:00:00Z", "!would drop", "46037", "!not a date",
		}},
		{"date", in{Format: "DD/MM/YY"}, []string{"01/02/26", "2026-02-01", "01/02/69", "1969-02-01", "01/02/2026", "2026-02-01", "2026-01-02", "2026-01-02", "01/13/26", "!not a day"}},
		{"date", in{Format: "%m/%d/%Y", Min: "2026-01-02"}, []string{"01/02/2026", "2026-01-02", "01/01/2026", "!below"}},
		{"time", in{}, []string{"9:05", "09:05:00.000000", "12:00:01.5 AM", "00:00:01.500000", "24:00:00", "!not a time", "23:59:60", "!not a time"}},
		{"timestamp", in{}, []string{
			"2026-01-15T10:00:00.123456+05:30", "2026-01-15T04:30:00.123456Z", "1969-12-31 23:59:59.999999 UTC", "1969-12-31T23:59:59.999999Z",
			"2026-01-15 10:00:00-08", "2026-01-15T18:00:00.000000Z", "20260115T100000Z", "2026-01-15T10:00:00.000000Z", "2026-01-15T10:00:00.123456000Z", "2026-01-15T10:00:00.123456Z",
			"2026-01-15 10:00", "!zone: UTC", "2026-01-15T10:00:00.1234567Z", "!truncate: true", "2026-01-15 10:00 EST", "!means one thing", "1768471200", "!unix",
		}},
		{"timestamp", in{Zone: "Europe/Berlin", Truncate: true}, []string{
			"2026-07-01 12:00", "2026-07-01T10:00:00.000000Z", "2026-03-29 03:00:00.0000019", "2026-03-29T01:00:00.000001Z",
			"2026-03-29 02:30", "!does not exist", "2026-10-25 02:30", "!happens twice",
		}},
		{"timestamp", in{Format: "unix"}, []string{"1768471200.5", "2026-01-15T10:00:00.500000Z", "1768471200000", "!not a count"}},
		{"datetime", in{}, []string{"15-Jan-2026 1:02 PM", "2026-01-15T13:02:00.000000", "2026-01-15T10:00:00Z", "!has a time zone"}},
		{"uuid", in{}, []string{"{123E4567-E89B-12D3-A456-426614174000}", "123e4567-e89b-12d3-a456-426614174000", "123", "!not a UUID"}},
		{"bytes", in{}, []string{"AP8=", "AP8=", `\x00ff`, "AP8=", "*", "!base64"}},
		{"json", in{}, []string{`{ "a b": [1.10, null] }`, `{"a b":[1.10,null]}`, "null", "null", "{", "!cut off"}},
		{"long?[]", in{Min: "0"}, []string{`[1, null, "3"]`, "[1,null,3]", "[]", "[]", "[[1]]", "!has an item", "[-1]", "!has an item that is below", "1,2", "!not a JSON array"}},
		{"string[]", in{}, []string{`["a\n", ""]`, `["a\n",""]`, "[null]", "!string?[]"}},
	} {
		r := rules(t, group.kind, group.hints)
		for i := 0; i < len(group.cases); i += 2 {
			text, want := group.cases[i], group.cases[i+1]
			got := convert(r, text)
			if reason, bad := strings.CutPrefix(want, "!"); got != want && (!bad || !strings.HasPrefix(got, "!") || !strings.Contains(got, reason)) {
				t.Errorf("%s from %q gave %q, not %q", group.kind, text, got, want)
			}
		}
	}
}

func TestAPointAmongDecimalCommasPutsTheFileInDoubt(t *testing.T) {
	b := rules(t, "decimal(9,3)", schema.Input{}).NewBuilder()
	var invalid *schema.Invalid
	for _, text := range []string{"1.234", "2,5"} {
		b.Reset()
		b.Text(0, []byte("1"))
		b.Text(1, []byte(text))
		_, invalid = b.Finish()
	}
	if invalid == nil || !invalid.Spreads {
		t.Errorf("got %+v", invalid)
	}
}

// goavro encodes values that were worked out with math/big and package time. The builder has to give the same bytes from their text.
func TestRowsAreWhatGoavroEncodes(t *testing.T) {
	r := rules(t, "boolean int double string? decimal(38,6) date timestamp long[]", schema.Input{})
	codec, err := goavro.NewCodec(r.Schema.PrimitiveAvro("row"))
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		id, flag, small, f, text := rapid.Int64().Draw(t, "id"), rapid.Bool().Draw(t, "flag"), rapid.Int32().Draw(t, "int"), rapid.Float64().Draw(t, "f"), rapid.String().Draw(t, "s")
		unscaled := new(big.Int).Mul(big.NewInt(rapid.Int64().Draw(t, "a")), big.NewInt(rapid.Int64Range(1, math.MaxInt64).Draw(t, "b")))
		moment := time.UnixMicro(rapid.Int64Range(-62e15, 253e15).Draw(t, "moment")).In(time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "zone")))
		list := rapid.SliceOf(rapid.Int64()).Draw(t, "list")
		object, _ := json.Marshal(map[string]any{
			"id": id, "c1": flag, "c2": small, "c3": f, "c4": text, "c5": json.Number(new(big.Rat).SetFrac(unscaled, big.NewInt(1e6)).FloatString(6)),
			"c6": moment.UTC().Format("2-Jan-2006"), "c7": moment.Format(time.RFC3339Nano), "c8": append([]int64{}, list...),
		})
		size := map[bool]*big.Int{true: new(big.Int).Not(unscaled), false: unscaled}[unscaled.Sign() < 0].BitLen()/8 + 1
		twos := new(big.Int).Mod(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*size))).FillBytes(make([]byte, size))
		want, err := codec.BinaryFromNative(nil, map[string]any{
			"id": id, "c1": flag, "c2": small, "c3": f, "c4": goavro.Union("string", text), "c5": twos,
			"c6": int32(moment.UTC().Truncate(24*time.Hour).Unix() / 86400), "c7": moment.UnixMicro(), "c8": list,
		})
		if err != nil {
			t.Fatal(err)
		}
		// The second round reads Pawl's own JSON.
		for _, b := range []*schema.Builder{r.NewBuilder(), r.Schema.Plain().NewBuilder()} {
			objects := schema.NewObjectReader(b, false)
			if _, err := objects.Scan(object); err != nil {
				t.Fatal(err)
			}
			objects.Build()
			row, invalid := b.Finish()
			if invalid != nil || !bytes.Equal(r.Schema.AppendBody(nil, row), want) {
				t.Fatalf("%s gave %v, %x and not %x", object, invalid, row, want)
			}
			opened := r.Schema.NewFields()
			if err := r.Schema.Split(want, opened); err != nil {
				t.Fatal(err)
			}
			object = r.Schema.AppendObject(nil, opened)
		}
	})
}

func TestContentIgnoresOrderWideningAndNulls(t *testing.T) {
	content := func(columns ...string) uint64 { // name, type, text
		spec := schema.Spec{Key: []string{"id"}}
		for i := 0; i < len(columns); i += 3 {
			parsed, _ := schema.ParseType(columns[i+1])
			spec.Inputs = append(spec.Inputs, schema.Input{Column: schema.Column{Name: columns[i], Type: parsed}})
		}
		r, _ := schema.Compile(spec)
		b := r.NewBuilder()
		for i := range spec.Inputs {
			b.Text(i, []byte(columns[3*i+2]))
		}
		row, _ := b.Finish()
		return r.Schema.Content(row)
	}
	base := content("id", "int", "1", "a", "decimal(5,2)", "1.00")
	if base != content("new", "date?", "", "a", "decimal(9,2)?", "1", "id", "long", "1") {
		t.Error("the same values have another content")
	}
	for _, other := range []uint64{content("id", "int", "1", "a", "decimal(5,3)", "0.100"), content("id", "int", "1", "b", "decimal(5,2)", "1.00"), content("id", "int", "1", "a", "decimal(5,2)", "1", "s", "string?", "")} {
		if other == base {
			t.Error("other values have the same content")
		}
	}
}

func FuzzJSONAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{`{"id":1,"C1":"a\u00e9\ud83d\ude00","x":{"y":[1e5,-0.1,true]}}`, `{"id":01}`, `[1,]`, `"\x"`, `{"c1":"\ud800"}`, `{"id":1,"id":2}`, "{\"c1\":\"a\tb\"}", `nul`} {
		f.Add([]byte(seed))
	}
	r := rules(f, "string? decimal(20,2)? timestamp? date?[]? json? double? time? uuid? bytes?", schema.Input{})
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := jsonscan.Whole(text)
		if (err == nil) != json.Valid(text) && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) < jsonscan.MaxDepth {
			t.Fatalf("%q: %v", text, err)
		}
		b := r.NewBuilder()
		objects := schema.NewObjectReader(b, false)
		if size, scanErr := objects.Scan(value); err == nil && (scanErr != nil || size != len(value)) {
			t.Fatalf("%q: read %d bytes: %v", text, size, scanErr)
		} else if scanErr == nil {
			objects.Build()
		}
		for input := range r.Inputs {
			b.Text(input, text)
		}
		row, _ := b.Finish()
		if object := r.Schema.AppendObject(nil, row); !json.Valid(object) {
			t.Fatalf("%q gave %s", text, object)
		}
		if r.Schema.Split(text, row) == nil {
			r.Schema.AppendObject(nil, row)
		}
	})
}
