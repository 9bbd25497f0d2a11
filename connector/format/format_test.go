package format_test

import (
	"bytes"
	"encoding/csv"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/connector/format/unpack"
	"github.com/pawl/pawl/schema"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	code := m.Run()
	_ = os.RemoveAll(writtenIn)
	os.Exit(code)
}

var rules, _ = schema.Compile(schema.Spec{Key: []string{"id"}, Inputs: []schema.Input{
	{Column: schema.Column{Name: "id", Type: schema.Type{Kind: schema.Long}}},
	{Column: schema.Column{Name: "name", Type: schema.Type{Kind: schema.String, Nullable: true}}, From: "customer.full_name"},
}})

// read spells each row as line:object, and a reject or a refusal after a !. With from, it resumes there.
func read(name, content string, options format.Options, final bool, from *format.Mark) (rows []string, mark format.Mark) {
	return readAs(rules, name, content, options, final, from)
}

func readAs(rules *schema.Rules, name, content string, options format.Options, final bool, from *format.Mark) (rows []string, mark format.Mark) {
	open := func() *format.Input {
		text, err := options.Text(iotest.HalfReader(strings.NewReader(content)))
		if err != nil {
			text = iotest.ErrReader(err)
		}
		return format.NewInput(text, final)
	}
	in, builder := open(), rules.NewBuilder()
	defer in.Close()
	reader, err := format.Open(name, in, options, format.Target{Builder: builder, Where: func(...string) string { return "here" }})
	if err == nil && from != nil {
		if in = open(); !in.Reaches(*from) {
			return []string{"!changed"}, mark
		}
		reader.Continue(in)
	}
	for more := err == nil; more; builder.Reset() {
		if more, err = reader.Next(); !more || err != nil {
			break
		}
		if row, invalid := builder.Finish(); invalid != nil {
			rows = append(rows, fmt.Sprintf("%d:!%s <%s>", reader.Origin().Line, invalid, reader.Origin().Raw()))
		} else {
			rows = append(rows, fmt.Sprintf("%d:%s", reader.Origin().Line, rules.Schema.AppendObject(nil, row)))
		}
	}
	if err != nil {
		return append(rows, "!"+err.Error()), mark
	}
	return rows, in.Mark()
}

const header = "id,customer.full_name\n"

func TestFilesAsPeopleSaveThemGiveTheSameRows(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\tcustomer.full_name\r\n1\tZoë, B\r\n2\t\r\n")
	for name, content := range map[string]string{
		"clean.csv":     header + "1,\"Zoë, B\"\n2,\n",
		"bom.csv":       "\ufeff" + strings.ReplaceAll(header+"1,\"Zoë, B\"\n2,", "\n", "\r\n"),
		"mac.csv":       strings.ReplaceAll(header+"1,\"Zoë, B\"\n2,\n", "\n", "\r"),
		"titled.csv":    "sep=;\nOrders, \"January\n;\n Customer.Full Name ;extra;ID\nZoë, B;x;1.0\n\n;;\n;y;2\n",
		"quoted.csv":    "\"id\",\"customer.full_name\"\n\"1\",\"Zoë, B\"\n\"2\",\"\"\n",
		"spaced.csv":    "id; customer.full_name\n1; Zoë, B\n2; \n",
		"joined.txt":    "id|customer.full_name\n1|Zoë, B\nid|customer.full_name\n2|\n",
		"marked.csv":    "\ufeff" + header + "1,\"Zoë, B\"\n\ufeff" + header + "2,\n",
		"unicode.tsv":   utf16,
		"lines.jsonl":   `{"id":1,"customer":{"fullName":"Zo\u00eb, B"}}` + "\r\n\n" + `{"customer":null,"ID":"2"}`,
		"flat":          `{"id":1,"customer.full_name":"Zoë, B"}` + "\n" + `{"id":2.0,"ID":9}` + "\n",
		"array.json":    "\ufeff [\n{\"id\":1,\n\"customer\":{\"full_name\":\"Zoë, B\"}} ,\n{\"id\":2}\n]\n",
		"indented.json": "{\n \"id\": 1,\n \"customer\": {\"full_name\": \"Zoë, B\"}\n}\n{\n \"id\": 2\n}\n",
	} {
		rows, _ := read(name, content, format.Options{}, true, nil)
		if len(rows) != 2 || !strings.HasSuffix(rows[0], `:{"id":1,"name":"Zoë, B"}`) || !strings.HasSuffix(rows[1], `:{"id":2,"name":null}`) {
			t.Errorf("%s gave %q", name, rows)
		}
	}
}

func TestBadInputIsNamedAndTheRestFlows(t *testing.T) {
	long := strings.Repeat("x", format.MaxRecord+1)
	for _, c := range []struct {
		name, content string
		options       format.Options
		want          []string // the start of each row
	}{
		{"a.csv", header + "1,\"a\nb\"\n2,\"\"\n3, x \n4,5\" nail\n", format.Options{}, []string{`2:{"id":1,"name":"a\nb"}`, `4:{"id":2,"name":""}`, `5:{"id":3,"name":" x "}`, `6:{"id":4,"name":"5\" nail"}`}},
		{"a.csv", header + "1,a,b\n2\n,a\n3,\"open\n4,\"b\"\n", format.Options{}, []string{"2:!the row has 3 fields", "3:!the row has 1 fields", "4:!id: it is part of the key", "5:!the row's quotes", `6:{"id":4`}},
		{"a.csv", header + "1," + long + "\n2,b\n", format.Options{}, []string{"2:!the row is longer", `3:{"id":2`}},
		{"a.csv", "id,ssn,customer.full_name\nx,123,a\n1,123\n", format.Options{}, []string{`2:!id: "x" is not a number <x,[hidden],a>`, "3:!the row has 2 fields and the header has 3; a value that holds ',' needs quotes around it <[hidden]"}},
		{"a.csv", "id,amt\n1,2\n", format.Options{}, []string{"!has no column \"customer.full_name\" (its header has id, amt)\n  If it was renamed, add `from: amt`"}},
		{"a.csv", "1,a\n", format.Options{}, []string{"!has no header"}},
		{"a.csv", "id,id,customer.full_name\n", format.Options{}, []string{`!has column "id" twice`}},
		{"a.csv", header + "1,caf\xe9\n", format.Options{Encoding: "latin1"}, []string{`2:{"id":1,"name":"café"}`}},
		{"a.csv", "PK\x03\x04", format.Options{}, []string{"!it is a zip archive"}},
		{"a.csv", "\xd0\xcf\x11\xe0", format.Options{}, []string{"!is an .xls workbook"}},
		{"a.csv", "PAR1," + header + "x,1,a\n", format.Options{}, []string{`2:{"id":1`}},
		{"a.jsonl", "{\"id\":1\n[1]\n{\"id\":2} x\n{\"id\":3,\"id\":4}\n{\"id\":5}\n", format.Options{}, []string{"1:!the JSON is cut off", "2:!it is not a JSON object", "3:!not valid JSON", "4:!id: the object has this field twice", `5:{"id":5`}},
		{"a.jsonl", `{"id":"x","ssn":"123"}`, format.Options{}, []string{`1:!id: "x" is not a number <{"id":"x"}>`}},
		{"a.jsonl", `{"id":1,"x":` + strings.Repeat("[", 1e5) + "\n", format.Options{}, []string{"1:!the JSON is nested more than"}},
		{"a.json", "[{\"id\":1},\n{\"id\":NaN},\n{\"id\":3}]", format.Options{}, []string{`1:{"id":1`, "2:!not valid JSON, at character 7 of the row; JSON has no NaN", `3:{"id":3`}},
		{"a.json", `[{"id":1},{"id":`, format.Options{}, []string{`1:{"id":1`, "!cannot be read past line 1: the JSON is cut off"}},
		{"a.json", `[{"id":1}][{"id":2}]`, format.Options{}, []string{`1:{"id":1`, "!goes on after its array"}},
		{"a.json", `{"n":[2],"data":{"rows":[{"id":1}]},"z":1}`, format.Options{}, []string{"!is one object"}},
		{"a.json", `{"n":[2],"data":{"rows":[{"id":1}]},"z":1}`, format.Options{Records: "data.rows"}, []string{`1:{"id":1`}},
		{"a.json", `{"a":{"rows":[{"id":1}],"b":"}\"}"},"c":[{}]} `, format.Options{Records: "a.rows"}, []string{`1:{"id":1`}},
		{"a.jsonl", `{"rows":[{"id":1}],"b":"{"}` + "\n" + `{"rows":[{"id":2}]}`, format.Options{Records: "rows"}, []string{`1:{"id":1`, "!goes on after its array, on line 2"}},
		{"a.json", `{"n":[2]}`, format.Options{Records: "data"}, []string{`!has no array at "data"`}},
	} {
		if rows, _ := read(c.name, c.content, c.options, true, nil); !slices.EqualFunc(rows, c.want, strings.HasPrefix) {
			t.Errorf("%.80q gave %.300q, not %q", c.content, rows, c.want)
		}
	}
}

// A file is read while it is cut off anywhere, and then on from there once it is whole.
func TestAHalfWrittenRowWaits(t *testing.T) {
	for name, content := range map[string]string{
		"a.csv":   header + "1,\"a\r\n\"\"b\"\r\n\n22,cc\n333,\"d\"",
		"a.jsonl": "{\"id\":1}\n\n{\"id\":22}\n{\"id\":333}",
		"a.json":  "[ {\"id\":1},\n{\"id\":22} , {\"id\":333}\n]\n",
	} {
		want, _ := read(name, content, format.Options{}, true, nil)
		for cut := range len(content) + 1 {
			first, mark := read(name, content[:cut], format.Options{}, false, nil)
			if mark.Offset == 0 || strings.Contains(content[:cut], "]") { // growth after a closed array is a rewrite
				continue
			}
			if rest, _ := read(name, content, format.Options{}, true, &mark); !slices.Equal(append(first, rest...), want) {
				t.Errorf("%q cut at %d gave %q and then %q", content, cut, first, rest)
			}
		}
	}
}

func TestCSVIsReadAsTheStandardLibraryWritesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringOfN(rapid.SampledFrom([]rune("ab é,;\t\"\n")), 1, 9, -1), 1, 20).Draw(t, "names")
		padding := strings.Repeat("p", rapid.SampledFrom([]int{0, 100_000}).Draw(t, "padding")) // so that rows cross the buffer's end
		var text bytes.Buffer
		w := csv.NewWriter(&text)
		w.Comma = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "delimiter")
		_ = w.Write([]string{"id", "pad", "customer.full_name"})
		for i, name := range names {
			_ = w.Write([]string{fmt.Sprint(i), padding, name})
		}
		w.Flush()
		rows, _ := read("a.csv", text.String(), format.Options{}, true, nil)
		same := func(row, name string) bool {
			return strings.HasSuffix(row, `"name":`+strings.ReplaceAll(fmt.Sprintf("%q}", name), `\t`, `\u0009`))
		}
		if !slices.EqualFunc(rows, names, same) {
			t.Fatalf("got %q", rows)
		}
	})
}

func TestReadingARowAllocatesNothing(t *testing.T) {
	for name, content := range map[string]string{
		"a.csv":   header + strings.Repeat("12,\"a \"\"b\"\"\"\n", 2000),
		"a.jsonl": strings.Repeat(`{"id":12,"x":[1],"customer":{"full_name":"a\n"}}`+"\n", 2000),
	} {
		allocatesNothing(t, rules, name, content)
	}
}

func allocatesNothing(t *testing.T, rules *schema.Rules, name, content string) {
	t.Helper()
	builder := rules.NewBuilder()
	reader, _ := format.Open(name, format.NewInput(strings.NewReader(content), true), format.Options{}, format.Target{Builder: builder})
	allocations := testing.AllocsPerRun(390, func() {
		builder.Reset()
		if more, _ := reader.Next(); !more {
			t.Fatal("no row")
		}
		_ = reader.Origin()
	})
	if allocations > 0 {
		t.Errorf("%s: %v allocations a row", name, allocations)
	}
}

func FuzzEveryByteIsAccountedFor(f *testing.F) {
	f.Add(header+"1,\"a\"x\n\"", "a.csv")
	f.Add(`[{"id":1},{]`, "a.json")
	f.Add("{\n\"id\":1}}", "a.json")
	f.Fuzz(func(t *testing.T, content, name string) {
		if len(content) == 0 || content[0] >= 0xef || unpack.Sniff([]byte(content[:min(4, len(content))])) != unpack.None {
			return // offsets count decoded bytes
		}
		rows, mark := read(name, content, format.Options{}, true, nil)
		if refused := len(rows) > 0 && rows[len(rows)-1][0] == '!'; !refused && mark.Offset != int64(len(content)) {
			t.Fatalf("stopped at %d of %d", mark.Offset, len(content))
		}
	})
}
