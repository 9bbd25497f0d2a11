package schema_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// everyType has a column of each type, with the type for its name, after the key.
var everyType = func() *schema.Rules {
	spec := schema.Spec{Key: []string{"id"}, Inputs: []schema.Input{{Column: schema.Column{Name: "id", Type: schema.Type{Kind: schema.Long}}}}}
	for name := range strings.FieldsSeq("boolean int long float double decimal(12,2) decimal(40,10) string bytes date time timestamp datetime uuid json long?[] string[] decimal(5,3)[]") {
		t, _ := schema.ParseType(name + "?")
		spec.Inputs = append(spec.Inputs, schema.Input{Column: schema.Column{Name: name, Type: t}})
	}
	rules, _ := schema.Compile(spec)
	return rules
}()

var spellings = []string{
	"0", "-0", "-12", "012", "-01", "-", "1.", ".5", "-.5", "1.50", "1.505", "1.5.5", "1e3", "1E-2", "2147483648", "9223372036854775807", "123456789012345678", "1,234.5", "1.234,5",
	"true", "false", "true1", "null", "NaN", `""`, `" "`, `"a"`, `" 12"`, `"12 "`, `"1.234"`, `"é"`, "\"\xff\"", "\"\x7f\"", `"\u00e9\ud83d\ude00"`, `"\ud83d"`, `"a long enough string\n"`,
	`[1,null]`, `["a","b"]`, `{"a": [1, {"b": null}]}`, `"aGk="`, `"\\x6869"`, `"123E4567-e89b-12d3-a456-426614174000"`, "15/01/2026", "15 Jan 26", "9:30 PM", "infinity",
	`"2026-01-15"`, `"2026-02-30"`, `"2026-1-5"`, `"0000-01-01T00:00:00Z"`, `"2026-01-15T09:30:00.123+00:00"`, `"2026-01-15 09:30:00.1234567+00"`, `"2026-01-15T24:00:00Z"`,
	`"2026-01-15T09:60:00Z"`, `"2026-01-15T09:30:0:Z"`, `"2026-01-15T09:30:00.Z"`, `"1969-12-31T23:59:59.999999-05:30"`,
}

func withSpellings(f *testing.F) {
	for _, text := range spellings {
		f.Add([]byte(text))
		f.Add([]byte(strings.Trim(text, `"`)))
	}
}

// valueOf is what a column makes of something. It is nil for NULL, and false if that is invalid.
func valueOf(b *schema.Builder, input int) ([]byte, bool) {
	b.Canonical(0, []byte("1"))
	row, invalid := b.Finish()
	return bytes.Clone(row[input]), invalid == nil
}

func FuzzAnAcceptedTextHasACanonicalTextThatReadsBack(f *testing.F) {
	withSpellings(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		for input := 1; input < len(everyType.Inputs); input++ {
			b, column := everyType.NewBuilder(), everyType.Inputs[input]
			b.Text(input, text)
			value, valid := valueOf(b, input)
			if value == nil || !valid {
				continue
			}
			b.Reset()
			b.Canonical(input, schema.AppendText(nil, value, column.Type))
			if again, _ := valueOf(b, input); !bytes.Equal(again, value) {
				t.Fatalf("%s: %q is %x and then %x", column.Name, text, value, again)
			}
			if want, err := time.Parse(time.RFC3339Nano, string(text)); err == nil && column.Name == "timestamp" && want.UnixMicro() != schema.ReadLong(value) {
				t.Fatalf("%q is %d", text, schema.ReadLong(value))
			}
		}
	})
}

func FuzzAMemberIsConvertedAsTheValueAloneIs(f *testing.F) {
	withSpellings(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		value, malformed := jsonscan.Whole(text)
		for input := 1; input < len(everyType.Inputs); input++ {
			b, name := everyType.NewBuilder(), everyType.Inputs[input].Name
			objects, object := schema.NewObjectReader(b, true), []byte(`{"`+name+`":`+string(text)+`,"more":0}`)
			size, err := objects.Scan(object)
			if _, want := jsonscan.Whole(object); (err == nil && size == len(object)) != (want == nil) {
				t.Fatalf("%s gave %v, not %v", object, err, want)
			}
			if malformed != nil || err != nil {
				continue
			}
			objects.Build()
			got, gotValid := valueOf(b, input)
			b = everyType.NewBuilder()
			b.JSON(input, value)
			if want, valid := valueOf(b, input); !bytes.Equal(got, want) || gotValid != valid {
				t.Fatalf("%s gave %x, not %x", object, got, want)
			}
		}
	})
}

func FuzzAPathLeadsToValidJSON(f *testing.F) {
	f.Add([]byte(`{"\u0061": [1, {"b": null}]}`), "a")
	f.Add([]byte(`[[], 2]`), "1")
	f.Fuzz(func(t *testing.T, text []byte, step string) {
		if value, err := jsonscan.Whole(text); err == nil {
			if child := jsonscan.Child(value, step); child != nil && !json.Valid(child) {
				t.Fatalf("%q holds %q", text, child)
			}
		}
	})
}

func FuzzABodyThatSplitsCanBeSpelt(f *testing.F) {
	for _, text := range spellings {
		b := everyType.NewBuilder()
		for input := range everyType.Inputs {
			b.Text(input, []byte(strings.Trim(text, `"`)))
		}
		row, _ := b.Finish()
		f.Add(everyType.Schema.AppendBody(nil, row))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		rows := everyType.Schema
		if row := rows.NewFields(); rows.Split(body, row) == nil {
			if rows.AppendObject(nil, row); !bytes.Equal(rows.AppendBody(nil, row), body) {
				t.Fatalf("%x is put together otherwise", body)
			}
		}
	})
}

func TestAColumnThatMixesDateOrdersPutsItsFileInDoubt(t *testing.T) {
	date, datetime := everyType.Schema.Index("date"), everyType.Schema.Index("datetime")
	b := everyType.NewBuilder()
	for _, c := range []struct {
		input  int
		text   string
		spread bool
	}{
		{date, "15/01/2026", false}, {date, "2026-01-16", false}, {date, "Jan 16, 2026", false}, {date, "03/03/2026", false},
		{datetime, "01/16/2026 09:30", false}, {date, "01/16/2026", true}, {datetime, "16.01.2026 09:30", true},
	} {
		b.Reset()
		b.Text(0, []byte("1"))
		b.Text(c.input, []byte(c.text))
		if _, invalid := b.Finish(); (invalid != nil) != c.spread || c.spread && (!invalid.Spreads || !strings.Contains(invalid.Reason, "the other way round")) {
			t.Errorf("%s gave %v", c.text, invalid)
		}
	}
}
