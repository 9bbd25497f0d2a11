package format_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"

	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/schema"
)

var (
	writing   sync.Once
	writtenIn string
)

// written gives a file of testdata/write.py.
func written(t testing.TB, name string) string {
	t.Helper()
	writing.Do(func() {
		script, _ := filepath.Abs("testdata/write.py")
		writer := exec.Command(testkit.Env(t, "PAWL_TEST_PYTHON"), script)
		writtenIn, _ = os.MkdirTemp("", "written")
		writer.Dir = writtenIn
		if output, err := writer.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	})
	content, err := os.ReadFile(filepath.Join(writtenIn, name))
	testkit.Must(t, err)
	return string(content)
}

// ownRules declares a file's columns as the file does.
func ownRules(content string) (*schema.Rules, error) {
	in := format.NewInput(strings.NewReader(content), true)
	defer in.Close()
	outline, err := format.ReadOutline(in)
	if err != nil {
		return nil, err
	}
	return schema.Compile(schema.Spec{Key: []string{"id"}, Inputs: outline.Columns})
}

// declare makes rules from "name type [from]".
func declare(t testing.TB, columns ...string) *schema.Rules {
	t.Helper()
	spec := schema.Spec{Key: []string{"id"}}
	for _, column := range columns {
		parts := append(strings.Fields(column), "")
		parsed, err := schema.ParseType(parts[1])
		testkit.Must(t, err)
		spec.Inputs = append(spec.Inputs, schema.Input{Column: schema.Column{Name: parts[0], Type: parsed}, From: parts[2]})
	}
	rules, err := schema.Compile(spec)
	testkit.Must(t, err)
	return rules
}

func sameRows(t *testing.T, rows []string, want string) {
	t.Helper()
	decode := func(text string) (row map[string]any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		if decoder.UseNumber(); decoder.Decode(&row) != nil {
			t.Fatalf("got %s", text)
		}
		if ratio, ok := row["ratio"].(json.Number); ok {
			row["ratio"], _ = ratio.Float64()
		}
		maps.DeleteFunc(row, func(_ string, value any) bool { return value == nil })
		return row
	}
	lines := slices.Collect(strings.Lines(want))
	for i, line := range lines[:min(len(lines), len(rows))] {
		if got := strings.TrimPrefix(rows[i], fmt.Sprint(i+1, ":")); !reflect.DeepEqual(decode(got), decode(line)) {
			t.Fatalf("got\n%s\nnot\n%s", got, line)
		}
	}
	if len(rows) != len(lines) {
		t.Fatalf("got %d rows, not %d: %.500q", len(rows), len(lines), rows)
	}
}

func zstdOf(content []byte) []byte {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return encoder.EncodeAll(content, nil)
}

// recode compresses the blocks of an Avro file with a codec that fastavro has only with further packages.
func recode(content, codec string, compress func([]byte) []byte) string {
	marker := content[len(content)-16:]
	blocks := strings.Split(strings.TrimSuffix(content, marker), marker)
	blocks[0] = strings.Replace(blocks[0], "avro.codec\x08null", "avro.codec"+string(schema.AppendBytes(nil, []byte(codec))), 1)
	for i, block := range blocks[1:] {
		_, size := binary.Varint([]byte(block))
		blocks[1+i] = block[:size] + string(schema.AppendBytes(nil, compress(schema.ReadBytes([]byte(block[size:])))))
	}
	return strings.Join(blocks, marker) + marker
}

func TestEveryValueIsReadAsItWasWritten(t *testing.T) {
	files := map[string]string{
		"snappy.avro": recode(written(t, "null.avro"), "snappy", func(block []byte) []byte {
			return binary.BigEndian.AppendUint32(snappy.Encode(nil, block), crc32.ChecksumIEEE(block))
		}),
		"zstandard.avro": recode(written(t, "null.avro"), "zstandard", zstdOf),
	}
	wants, _ := filepath.Glob(filepath.Join(writtenIn, "*.want"))
	for _, path := range wants {
		name := strings.TrimSuffix(filepath.Base(path), ".want")
		files[name] = written(t, name)
	}
	for name, content := range files {
		t.Run(name, func(t *testing.T) {
			want := written(t, "null.avro.want")
			if strings.HasSuffix(name, ".parquet") {
				want = written(t, name+".want")
			}
			own, err := ownRules(content)
			testkit.Must(t, err)
			rows, _ := readAs(own, name, content, format.Options{Encoding: "latin1"}, true, nil)
			sameRows(t, rows, want)
			rows, _ = readAs(own, name, string(zstdOf([]byte(content))), format.Options{}, true, nil)
			sameRows(t, rows, want)
		})
	}
}

func TestAFileNamesItsColumns(t *testing.T) {
	const common = "id long, big long?, small int?, flag boolean?, ratio double?, price decimal(9,2)?, huge decimal(38,10)?, name string?, blob bytes?, day date?, " +
		"clock time?, instant timestamp?, local datetime?, tags long?[]?, grid json?, attrs json?, lines json?, customer_city string?, customer_zip int?"
	for _, name := range []string{"default.parquet", "null.avro"} {
		own, err := ownRules(written(t, name))
		testkit.Must(t, err)
		var columns []string
		for _, input := range own.Inputs {
			columns = append(columns, input.Name+" "+input.Type.String())
		}
		if got := strings.Join(columns, ", "); got != common {
			t.Errorf("%s has %s", name, got)
		}
	}
}

var sheetColumns = []string{"id long", "name string?", "price decimal(16,2)?", "day date?", "at datetime?", "clock time?", "zip string?", "paid boolean?"}

func TestValuesAreConvertedExactlyOrNamed(t *testing.T) {
	book := []string{
		`4:{"id":1,"name":"Zoë\u000d <&>","price":"0.80","day":"2026-01-15","at":"2026-01-15T09:30:01.250000","clock":"23:59:59.000000","zip":"02134","paid":true}`,
		`6:{"id":2,"name":"12.5","price":"12345678901234.56","day":"2026-01-15","at":null,"clock":null,"zip":"00501","paid":false}`,
	}
	for _, c := range []struct {
		name, sheet   string
		columns, want []string
	}{
		{"odd.parquet", "", []string{"id long", "u32 long", "u64 decimal(20,0)", "millis time", "single float", "half double", "uid uuid", "doc json", "byid json", "nothing date?"}, []string{
			`1:{"id":1,"u32":4294967295,"u64":"18446744073709551615","millis":"00:00:00.001000","single":0.1,"half":1.5,"uid":"00000000-0000-0000-0000-00000000000a","doc":{"a":[1.10]},"byid":{"1":"a"},"nothing":null}`,
			`2:{"id":2,"u32":0,"u64":"1","millis":"23:59:59.999000","single":"NaN","half":"-Infinity","uid":"00000000-0000-0000-0000-00000000000a","doc":null,"byid":{},`,
		}},
		{"odd.parquet", "", []string{"id string ID", "nanos timestamp", "a decimal(3,1)? doc.a[0]", "b string? byid.1"}, []string{
			`1:{"id":"1","nanos":"1969-12-31T23:59:59.999999Z","a":"1.1","b":"a"}`, `2:!nanos: "1969-12-31T23:59:59.999999999Z" is finer than a microsecond`,
		}},
		{"odd.parquet", "", []string{"id long", "u64 long", "u32 int"}, []string{`1:!u64: "18446744073709551615" is too large for long <{"id":"1","u32":"4294967295","u64":"18446744073709551615"}>`, `2:{"id":2,"u64":1,"u32":0}`}},
		{"int96.parquet", "", []string{"id long", "at timestamp"}, []string{`1:{"id":1,"at":"9999-12-31T01:02:03.000004Z"}`}},
		{"int96.parquet", "", []string{"id long", "at datetime"}, []string{`1:!at: "9999-12-31T01:02:03.000004Z" has a time zone`}},
		{"int96.parquet", "", []string{"id long", "when date?"}, []string{`!has no column "when" (it has id, at)`}},
		{"null.avro", "", []string{"id long", "town string? customer.town"}, []string{`!has no column "customer.town"`}},
		{"book.xlsx", "", sheetColumns, book},
		{"respelt.xlsx", "", sheetColumns, book},
		{"mac.xlsx", "", sheetColumns, book},
		{"twice.xlsx", "more", sheetColumns, book},
		{"twice.xlsx", "", sheetColumns, []string{"!has the stream's columns on several sheets: Orders, More"}},
		{"book.xlsx", "Sales", sheetColumns, []string{`!has no sheet "Sales" (it has Notes, Orders, Old)`}},
		{"book.xlsx", "", []string{"id long", "cost double"}, []string{`!has no column "cost" (its header has`}},
		{"cut.xlsx", "", sheetColumns, []string{"4:{", "!a part of it is cut off"}},
		{"bad.xlsx", "", sheetColumns, []string{
			"4:!name: it is a formula that was never calculated", "5:!name: it shows the error #N/A", "6:!id: it is a number of more than 15 digits",
			`7:!price: "1.005" has more than 2 decimals`, `8:!day: "46000" is not a date`, `9:{"id":6`,
		}},
	} {
		if rows, _ := readAs(declare(t, c.columns...), c.name, written(t, c.name), format.Options{Sheet: c.sheet}, true, nil); !slices.EqualFunc(rows, c.want, strings.HasPrefix) {
			t.Errorf("%s gave\n%.2000s\nnot\n%s", c.name, strings.Join(rows, "\n"), strings.Join(c.want, "\n"))
		}
	}
}

func TestATypedFileGoesOnFromAnyMark(t *testing.T) {
	ids := declare(t, "id long")
	for _, name := range []string{"paged.parquet", "deflate.avro", "bad.xlsx"} {
		content := written(t, name)
		all, end := readAs(ids, name, content, format.Options{}, true, nil)
		in, builder := format.NewInput(strings.NewReader(content), true), ids.NewBuilder()
		reader, err := format.Open(name, in, format.Options{}, format.Target{Builder: builder})
		testkit.Must(t, err)
		for done := range len(all) + 1 {
			if mark := in.Mark(); done%25 == 0 || len(all) < 25 {
				rest, last := readAs(ids, name, content, format.Options{}, true, &mark)
				again := len(rest) - len(all[done:]) // Avro goes back to the start of a block
				if again < 0 || again > 0 && name != "deflate.avro" || again > 60 || !slices.Equal(rest, all[len(all)-len(rest):]) || last != end {
					t.Fatalf("%s after %d rows goes on with %.200q", name, done, rest)
				}
			}
			builder.Reset()
			_, err = reader.Next()
			testkit.Must(t, err)
		}
		if !reader.Finished() {
			t.Errorf("%s is not finished", name)
		}
	}
}

func TestAFileThatIsCutOffWaitsOrIsRefused(t *testing.T) {
	ids := declare(t, "id long")
	for _, name := range []string{"seed.parquet", "seed.avro", "book.xlsx"} {
		content := written(t, name)
		all, _ := readAs(ids, name, content, format.Options{}, true, nil)
		for cut := 5; cut < len(content); cut += 13 {
			betweenBlocks := strings.HasSuffix(content[:cut], content[len(content)-16:])
			if rows, _ := readAs(ids, name, content[:cut], format.Options{}, true, nil); !betweenBlocks && !strings.Contains(rows[len(rows)-1], "cut off") {
				t.Fatalf("%s cut at %d gave %q", name, cut, rows)
			}
			first, mark := readAs(ids, name, content[:cut], format.Options{}, false, nil)
			if slices.Equal(first, []string{"!" + format.ErrUnfinished.Error()}) {
				continue
			}
			if rest, _ := readAs(ids, name, content, format.Options{}, true, &mark); !slices.Equal(append(first, rest...), all) {
				t.Fatalf("%s cut at %d gave %q and then %q", name, cut, first, rest)
			}
		}
	}
}

// allocated is how many MiB a function allocates in all.
func allocated(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func TestInputPastALimitIsRefusedInLittleMemory(t *testing.T) {
	var member bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&member, gzip.BestCompression)
	spaces := append(bytes.Repeat([]byte{' '}, 1<<20), '\n')
	_, _ = zipper.Write(spaces)
	testkit.Must(t, zipper.Close())
	row, avro := []byte(`{"id":1}`+"\n"), written(t, "seed.avro")
	avroHeader := avro[:strings.Index(avro, avro[len(avro)-16:])+16]
	footer := func(thrift string) string {
		return "PAR1\x15" + thrift + string(binary.LittleEndian.AppendUint32(nil, uint32(len(thrift)))) + "PAR1"
	}
	for name, c := range map[string][2]string{
		"bomb.jsonl.gz":  {strings.Repeat(member.String(), 10_000), "more than 500 times its size"},
		"bomb.jsonl.zst": {string(zstdOf(row)) + strings.Repeat(string(zstdOf(spaces)), 10_000), "more than 500 times its size"},
		"window.zst":     {"\x28\xb5\x2f\xfd\x00\xa8\x09\x00\x00a", "window is past Pawl's limit"},
		"bomb.parquet":   {written(t, "bomb.parquet"), "more than 500 times its size"},
		"list.parquet":   {footer("\x29\xfc\xff\xff\xff\xff\x07"), "footer is past Pawl's limits"},
		"deep.parquet":   {footer(strings.Repeat("\x1c", 1<<20)), "footer is past Pawl's limits"},
		"page.parquet":   {written(t, "page.parquet"), "more than the 256 MiB"},
		"field.parquet":  {written(t, "field.parquet"), "more than the 16 MiB"},
		"field.avro":     {written(t, "field.avro"), "longer than the 16 MiB"},
		"shared.xlsx":    {written(t, "shared.xlsx"), "more than the 192 MiB"},
		"repeated.xlsx":  {written(t, "repeated.xlsx"), "longer than the 16 MiB"},
		"bomb.xlsx":      {written(t, "bomb.xlsx"), "more than 500 times its size"},
		"long.xlsx":      {written(t, "long.xlsx"), "longer than the 16 MiB"},
		"bomb.avro":      {written(t, "bomb.avro"), "block of more than the 64 MiB"},
		"block.avro":     {avroHeader + "\x02\xfe\xff\xff\xff\x7f", "block of more than the 64 MiB"},
		"count.avro":     {avroHeader + "\xfe\xff\xff\xff\x7f\x00" + avro[len(avro)-16:], "is damaged"},
		"header.avro":    {"Obj\x01\x02\xfe\xff\xff\xff\x7f", "header is damaged"},
		"wide.csv":       {"id,name\n" + strings.Repeat(",", 8<<20) + "x\n", "has more than 65536 fields"},
	} {
		var rows []string
		used := allocated(func() {
			rows, _ = readAs(declare(t, "id long", "name bytes?"), name, c[0], format.Options{}, true, nil)
		})
		if last := rows[len(rows)-1]; !strings.Contains(last, c[1]) || used > 300 && name != "bomb.parquet" {
			t.Errorf("%s took %d MiB and gave %.200s", name, used, last)
		}
	}
}

func readDamaged(t *testing.T, rules *schema.Rules, content string) {
	if own, err := ownRules(content); err == nil {
		rules = own
	}
	rows, mark := readAs(rules, "", content, format.Options{}, true, nil)
	if refused := len(rows) > 0 && rows[len(rows)-1][0] == '!'; !refused && mark.Offset == 0 && len(content) > 4 {
		t.Fatalf("it was neither read nor refused: %q", rows)
	}
}

var seeds = []string{"seed.parquet", "seed-deltas.parquet", "odd.parquet", "seed.avro", "seed.xlsx"}

func TestDamageAnywhereIsSurvived(t *testing.T) {
	random, rules := rand.New(rand.NewPCG(1, 2)), declare(t, sheetColumns...)
	for _, name := range append(seeds, "deltas.parquet") {
		sound := written(t, name)
		for range 3e6 / (len(sound) + 5000) {
			content := []byte(sound)
			for range 1 + random.IntN(2) {
				content[random.IntN(len(content))] = []byte{0, 0xff, 0x7f, byte(random.Uint32())}[random.IntN(4)]
			}
			readDamaged(t, rules, string(content))
		}
	}
}

func FuzzTypedFiles(f *testing.F) {
	for _, name := range seeds {
		f.Add(written(f, name))
	}
	rules := declare(f, sheetColumns...)
	f.Fuzz(func(t *testing.T, content string) {
		if strings.HasPrefix(content, "P") || strings.HasPrefix(content, "O") {
			readDamaged(t, rules, content)
		}
	})
}

func TestReadingATypedRowAllocatesNothing(t *testing.T) {
	rules := declare(t, "id long", "price decimal(12,3)?", "name string?", "instant timestamp?", "tags long?[]?", "lines json?", "city string? customer.city")
	for _, name := range []string{"default.parquet", "null.avro"} {
		allocatesNothing(t, rules, name, written(t, name))
	}
}
