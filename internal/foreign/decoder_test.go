package foreign_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

type registry map[uint32]topic.Registered

var errDown = errors.New("the registry is down")

func (r registry) LookUp(_ context.Context, id topic.SchemaID) (topic.Registered, error) {
	if found, has := r[id.Number]; has {
		return found, nil
	} else if id.Number == 9 {
		return found, errDown
	}
	return topic.Registered{}, topic.ErrNotRegistered
}

var schemas = registry{
	1: {Text: `{"type":"record","name":"r","fields":[{"name":"id","type":"long"},{"name":"at","type":"place"}]}`,
		References: []string{`{"type":"record","name":"place","fields":[{"name":"city","type":"string"}]}`}},
	2: {Text: `{"type":"record","name":"e","fields":[{"name":"before","type":["null",{"type":"record","name":"v","fields":[{"name":"id","type":"long"}]}]},
		{"name":"after","type":["null","v"]},{"name":"source","type":{"type":"record","name":"s","fields":[{"name":"lsn","type":"long"}]}},{"name":"op","type":"string"}]}`},
	3: {Type: sr.TypeJSON, Text: `{}`},
	4: {Type: sr.TypeProtobuf, Text: `message M {}`},
	5: {Text: `["null",{"type":"record","name":"r","fields":[{"name":"id","type":"long"}]}]`},
}

const connectHead = `{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"},` +
	`{"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},` +
	`{"field":"at","type":"int64","name":"org.apache.kafka.connect.data.Timestamp"},` +
	`{"field":"by","type":"map","keys":{"type":"string"},"values":{"type":"int32","name":"org.apache.kafka.connect.data.Date"}}]},"payload":`

func envelope(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"lsn":7},"op":%q}`, before, after, op)
}

func byID(change func(*foreign.Stream)) foreign.Stream {
	stream := foreign.Stream{Spec: schema.Spec{Key: []string{"id"}}}
	if change != nil {
		change(&stream)
	}
	return stream
}

// The hash is the HMAC-SHA-256 of the sentence about the fox.
const secret, hashed = "sixteen letters!", "7180ae8a6687019b35fcbf87592228a889e3c8559ce94853c49c6c1f2a2955a2"

// Each record is its key, its value and what it decodes to, or a part of why it does not. A dash is null.
var cases = map[string]struct {
	stream  foreign.Stream
	records [][3]string
}{
	"a key of fields": {foreign.Stream{}, [][3]string{
		{`{"a":1,"b":"x"}`, `-`, `none`},
		{`{"a":1,"b":"x"}`, `{"n":1}`, `update {"n":1,"a":1,"b":"x"}`},
		{`{"b":"x","a":1}`, `-`, `delete a=1, b=x`},
		{`{"a":1,"b":"x","c":2}`, `{"n":1}`, `its key has other fields`},
		{`{"a":1}`, `{"n":1}`, `b: it is part of the key`},
		{`{"a":1,"b":"x"}`, `{"a":2}`, `a: its key and its value differ`},
		{`-`, `-`, `does not say of which row`},
	}},
	"a bare key": {foreign.Stream{}, [][3]string{
		{"\x00\x00\x00\x00\x00\x00\x00\x07", `{"n":1}`, "set `key_format`"},
		{`007`, `{"n":1}`, `update {"n":1,"key":"007"}`},
		{`"a\"b"`, `null`, `delete key=a"b`},
		{`{"schema":{"type":"string"},"payload":"c"}`, `{"schema":null,"payload":null}`, `delete key=c`},
	}},
	"a binary key": {byID(func(s *foreign.Stream) { s.KeyFormat = "int" }), [][3]string{
		{"\xff\xff\xff\xfe", `{"n":1}`, `update {"n":1,"id":-2}`},
		{"\x00\x00\x00\x07", `-`, `delete id=7`},
	}},
	"a record's key that is not the row's": {byID(nil), [][3]string{
		{`1`, `{"id":1}`, `update {"id":1}`},
		{`1`, `-`, `delete id=1`},
		{`1`, `{"id":2}`, `update {"id":2}`},
		{`1`, `-`, `it names no row`},
		{`1`, `{"n":2}`, `id: it is part of the key`},
	}},
	"plain JSON": {byID(nil), [][3]string{
		{`-`, "\ufeff {\"id\":1,\"userName\":\"a\",\"later\":null,\"n\":1}\n", `update {"id":1,"userName":"a","n":1}`},
		{`-`, `{"id":1,"user_name":"b","later":true,"n":99999999999999999999}`, `update {"id":1,"userName":"b","n":"99999999999999999999","later":true}`},
		{`-`, `{"id":1.5}`, `id: "1.5"`},
		{`-`, `{"id":1} x`, `not valid JSON`},
		{`-`, `[1]`, `neither a JSON object`},
		{`-`, ``, `neither a JSON object`},
		{`-`, `{"id":1,"d":` + strings.Repeat("[", 300), `nested more than`},
	}},
	"types that were guessed": {byID(nil), [][3]string{
		{`-`, `{"id":7,"n":1,"ok":true}`, `update {"id":7,"n":1,"ok":true}`},
		{`-`, `{"id":"8","n":"-2","ok":"false"}`, `update {"id":8,"n":-2,"ok":false}`},
		{`-`, `{"id":"007","n":1}`, `id: "007" is not`},
		{`-`, `{"id":7,"n":"1,234"}`, `n: "1,234" is not`},
		{`-`, `{"id":7,"n":""}`, `n: "" is not`},
		{`-`, `{"id":7,"ok":"NO"}`, `ok: "NO" is not`},
		{`007`, `-`, `does not say of which row`},
	}},
	"names that differ in case": {byID(nil), [][3]string{
		{`-`, `{"id":1,"t":1,"e":1}`, `update {"id":1,"t":1,"e":1}`},
		{`-`, `{"id":1,"T":2}`, `update {"id":1,"t":2,"e":null}`},
		{`-`, `{"id":1,"t":1,"T":2}`, `update {"id":1,"t":1,"e":null,"T_":2}`},
		{`-`, `{"id":1,"e":null,"E":2}`, `update {"id":1,"t":null,"e":null,"T_":null,"E_":2}`},
	}},
	"a version and a date as text": {byID(func(s *foreign.Stream) { s.Spec.Version, s.Spec.Date = "at", "day" }), [][3]string{
		{`-`, `{"id":1,"at":"1970-01-01T01:00:01+01:00","day":"2026-01-15"}`, `update {"id":1,"at":"1970-01-01T00:00:01.000000Z","day":"2026-01-15"} version 1000000`},
		{`-`, `{"id":1,"at":"soon"}`, `at: "soon"`},
	}},
	"a row that looks like a truncate": {byID(nil), [][3]string{
		{`-`, `{"id":1,"op":"t","source":{}}`, `update {"id":1,"op":"t","source":{}}`},
	}},
	"Debezium under another key than its own": {byID(nil), [][3]string{
		{`7`, envelope("c", "null", `{"id":1}`), `create {"id":1}`},
		{`7`, envelope("d", `{"id":1}`, "null"), `delete id=1`},
		{`7`, envelope("d", `{"id":0}`, "null"), `does not say of which row`},
		{`7`, `-`, `none`},
	}},
	"flattened JSON": {byID(func(s *foreign.Stream) { s.Nested = "flatten" }), [][3]string{
		{`-`, `{"id":1,"a_b":1,"a":{"b":2,"c":[3]}}`, `update {"id":1,"a_b":1,"a__b":2,"a_c":[3]}`},
	}},
	"listed columns": {byID(func(s *foreign.Stream) {
		s.Spec.Inputs = []schema.Input{
			{Column: schema.Column{Name: "id"}, Untyped: true}, {Column: schema.Column{Name: "city"}, Untyped: true, From: "at.city"},
			{Column: schema.Column{Name: "day", Type: schema.Type{Kind: schema.Date}}}, {Column: schema.Column{Name: "kafka_offset"}, Untyped: true},
		}
	}), [][3]string{
		{`-`, `{"id":1,"at":{"city":"Oslo"},"day":"2026-01-15","other":1}`, `update {"id":1,"city":"Oslo","day":"2026-01-15","kafka_offset":0}`},
		{`-`, `{"id":1}`, `day: it has no value`},
	}},
	"private columns": {byID(func(s *foreign.Stream) {
		s.Spec.Exclude, s.Spec.Hash, s.HashKey = []string{"card"}, []string{"id"}, connector.NewSecret(secret, "")
	}), [][3]string{
		{`-`, `{"id":"The quick brown fox jumps over the lazy dog","card":"4111"}`, `update {"id":"` + hashed + `"}`},
		{`-`, `{"id":"The quick brown fox jumps over the lazy dog","ID":"The quick brown fox jumps over the lazy dog"}`, `update {"id":"` + hashed + `","ID_":"` + hashed + `"}`},
		{`The quick brown fox jumps over the lazy dog`, `-`, `delete id=` + hashed},
	}},
	"an excluded field inside a column": {byID(func(s *foreign.Stream) { s.Spec.Exclude = []string{"buyer_email", "shop_id"} }), [][3]string{
		{`-`, `{"id":1,"shop_id":2,"shop":{}}`, `update {"id":1,"shop":{}}`},
		{`-`, `{"id":1,"buyer":{"email":"a"}}`, `buyer_email may lie inside column "buyer"`},
	}},
	"every record": {foreign.Stream{Spec: schema.Spec{Key: []string{"kafka_partition", "kafka_offset"}}}, [][3]string{
		{`x`, `{"n":1}`, `update {"n":1,"kafka_partition":0,"kafka_offset":0}`},
		{`x`, `{"n":1}`, `update {"n":1,"kafka_partition":0,"kafka_offset":1}`},
	}},
	"Connect's JSON": {byID(nil), [][3]string{
		{`-`, connectHead + `{"id":1,"price":"/w==","at":1,"by":{"a":1}}}`, `update {"id":1,"price":"-0.01","at":"1970-01-01T00:00:00.001000Z","by":{"a":"1970-01-02"}}`},
		{`-`, connectHead + `{"price":12.5,"id":2}}`, `update {"id":2,"price":"12.50","at":null}`},
		{`-`, connectHead + `{"id":"x"}}`, `id is not of type int32`},
		{`-`, `{"schema":{"type":"struct","fields":[{"type":"what"}]},"payload":{}}`, `its Connect schema cannot be read`},
	}},
	"Avro": {byID(nil), [][3]string{
		{`-`, "\x00\x00\x00\x00\x01\x02\x02x", `update {"id":1,"at_city":"x"}`},
		{`-`, "\x00\x00\x00\x00\x01\x02\x02xy", `1 bytes after its end`},
		{`-`, "\x00\x00\x00\x00\x01\x02\x7e", `not Avro of their schema`},
		{`-`, "\x00\x00\x00\x00\x03" + `{"id":3}`, `update {"id":3,"at_city":null}`},
		{`-`, "\x00\x00\x00\x00\x04\x00", `is Protobuf`},
		{`1`, "\x00\x00\x00\x00\x05\x00", `delete id=1`},
		{`1`, "\x00\x00\x00\x00\x05\x08", `not Avro of their schema`},
		{`-`, "\x00\x00\x00\x00\x09\x00", `transient: the registry is down`},
	}},
	"Debezium without schemas": {foreign.Stream{Spec: schema.Spec{Version: "v"}}, [][3]string{
		{`{"id":1}`, envelope("r", "null", `{"id":1,"v":3,"big":"x"}`), `create {"id":1,"v":3,"big":"x"} version 3`},
		{`{"id":1}`, envelope("u", "null", `{"id":1,"v":4,"big":"__debezium_unavailable_value"}`), `update {"id":1,"v":4,"big":null} version 4 unsent [2]`},
		{`{"id":1}`, envelope("d", `{"id":1,"v":0}`, "null"), `delete id=1`},
		{`{"id":1}`, `-`, `none`},
		{`{"id":2}`, `-`, `delete id=2`},
		{`{"id":1}`, envelope("d", `{"id":1,"v":4}`, "null"), `delete id=1 version 4`},
		{`-`, `{"source":{},"op":"t"}`, `truncate`},
		{`{"id":1}`, envelope("c", "null", `"{}"`), "its `after` is not a row"},
	}},
	"Debezium's place in the log as the version": {byID(func(s *foreign.Stream) { s.Spec.Version = "source_lsn" }), [][3]string{
		{`-`, "\x00\x00\x00\x00\x02\x00\x02\x02\x0e\x02c", `create {"id":1,"source_lsn":7} version 7`},
		{`-`, `{"schema":{"type":"struct","fields":[{"field":"before","type":"struct"},{"field":"after","type":"struct","fields":[{"field":"id","type":"int64"}]},` +
			`{"field":"source","type":"struct"},{"field":"op","type":"string"}]},"payload":` + envelope("u", "null", `{"id":1}`) + `}`, `update {"id":1,"source_lsn":7} version 7`},
		{`-`, "\x00\x00\x00\x00\x02\x02\x02\x00\x10\x02d", `delete id=1 version 8`},
	}},
}

func record(offset int, key, value string) *kgo.Record {
	r := &kgo.Record{Offset: int64(offset), Timestamp: time.Unix(int64(offset), 0)}
	if key != "-" {
		r.Key = []byte(key)
	}
	if value != "-" {
		r.Value = []byte(value)
	}
	return r
}

func spell(d *foreign.Decoder, c *foreign.Change) string {
	text := c.Op.String()
	if c.Row != nil {
		text += " " + string(d.Schema().AppendObject(nil, c.Row))
	} else if c.Op == foreign.Delete {
		text += " " + d.Schema().KeyText(c.Key)
	}
	if c.Version != schema.NoVersion {
		text += fmt.Sprint(" version ", c.Version)
	}
	if c.Unsent != nil {
		text += fmt.Sprint(" unsent ", c.Unsent)
	}
	return text
}

func newDecoder(t testing.TB, stream foreign.Stream) *foreign.Decoder {
	d, err := foreign.NewDecoder(schemas, &stream, nil)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestRecords(t *testing.T) {
	for name, c := range cases {
		d := newDecoder(t, c.stream)
		for offset, r := range c.records {
			change, err := d.Read(t.Context(), record(offset, r[0], r[1]))
			if _, invalid := errors.AsType[*schema.Invalid](err); err != nil && !invalid {
				err = fmt.Errorf("transient: %w", err)
			}
			if err == nil && spell(d, change) != r[2] {
				t.Errorf("%s, record %d: got %s, want %s", name, offset, spell(d, change), r[2])
			} else if err != nil && !strings.Contains(err.Error(), r[2]) {
				t.Errorf("%s, record %d: got %v, want %s", name, offset, err, r[2])
			}
		}
	}
}

func TestRejectsHoldNothingPrivate(t *testing.T) {
	for _, name := range []string{"private columns", "listed columns"} {
		if text := newDecoder(t, cases[name].stream).Text(t.Context(), record(0, "-", `{"card":"4111"`)); text != schema.Hidden {
			t.Error(name, text)
		}
	}
	d := newDecoder(t, byID(func(s *foreign.Stream) { s.Spec.Exclude = []string{"email"} }))
	_, _ = d.Read(t.Context(), record(0, "ann@example.com", `{"id":1,"email":"ann@example.com"}`))
	if _, err := d.Read(t.Context(), record(1, "ann@example.com", "-")); err == nil || strings.Contains(err.Error(), "ann") {
		t.Error(err)
	}
}

func TestRowsAreScatteredUnlessTheRecordsKeyIsTheirs(t *testing.T) {
	for key, want := range map[string]bool{"1": false, `{"id":1}`: false, "-": true, "2": true, "session": true, `{"shop":1}`: true} {
		d := newDecoder(t, byID(nil))
		if _, err := d.Read(t.Context(), record(0, key, `{"id":1}`)); err != nil || d.Layout(&topic.Layout{}).Foreign.Scattered != want {
			t.Errorf("under the key %s, it should be %t: %v", key, want, err)
		}
	}
}

func TestNoAllocationForARow(t *testing.T) {
	for _, name := range []string{"plain JSON", "Connect's JSON", "Avro", "Debezium without schemas", "Debezium's place in the log as the version"} {
		d, first := newDecoder(t, cases[name].stream), cases[name].records[0]
		r, ctx := record(0, first[0], first[1]), t.Context()
		if allocations := testing.AllocsPerRun(50, func() { _, _ = d.Read(ctx, r) }); allocations > 0 {
			t.Errorf("%s: %v allocations for a row", name, allocations)
		}
	}
}

func FuzzRead(f *testing.F) {
	for name, c := range cases {
		for _, r := range c.records {
			f.Add(name, r[0], r[1])
		}
	}
	f.Fuzz(checkRead)
}

func TestDamagedRecords(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	damage := func(text string) string {
		const alphabet = "\x00\x01\x02\x7f\xff\"\\{}[],:.-1n "
		from := random.IntN(len(text) + 1)
		return text[:from] + alphabet[random.IntN(len(alphabet)):][:random.IntN(2)] + text[min(len(text), from+random.IntN(3)):]
	}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		for _, r := range cases[name].records {
			for range 40 {
				checkRead(t, name, r[0], damage(r[1]))
				checkRead(t, name, damage(r[0]), r[1])
			}
		}
	}
}

// checkRead holds, of any record that follows a good one, that it is refused or makes a sound row, and that reading it again teaches nothing.
func checkRead(t *testing.T, name, key, value string) {
	d := newDecoder(t, cases[name].stream)
	for _, r := range cases[name].records {
		if _, _ = d.Read(t.Context(), record(0, r[0], r[1])); d.Schema() != nil {
			break
		}
	}
	r := record(1, key, value)
	change, err := d.Read(t.Context(), r)
	if _, invalid := errors.AsType[*schema.Invalid](err); invalid || errors.Is(err, errDown) {
		d.Text(t.Context(), r)
		return
	} else if err != nil {
		t.Fatal(err)
	}
	if rows := d.Schema(); change.Row != nil {
		if err := errors.Join(rows.Split(rows.AppendBody(nil, change.Row), rows.NewFields()), rows.SplitKey(change.Key, rows.NewFields())); err != nil {
			t.Fatal(err)
		}
		again, err := foreign.NewDecoder(schemas, new(cases[name].stream), d.Layout(&topic.Layout{}).Foreign)
		if err == nil {
			_, _ = again.Read(t.Context(), r)
		}
		if err != nil || again.Lessons() > 0 {
			t.Fatalf("a decoder that starts from what was learnt learns more: %v", err)
		}
	}
}
