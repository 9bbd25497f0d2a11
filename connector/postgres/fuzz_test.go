package postgres

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/pawl/pawl/schema"
)

// Each of these gives a decoder the input as it is, which must not make it panic, and then as the server would spell it.

func addSeeds(f *testing.F) {
	for _, seed := range []string{"", "NULL", `\N`, "a\tb\n\\", `{1,NULL,"a \"b"}`, `{"\`, "0044-03-15 BC", "\x00\x02nt\xff\xff\xff\xff"} {
		f.Add(seed)
	}
}

func FuzzATupleGivesBackItsValues(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, text string) {
		readTuple([]byte(text), nil)
		cells, rest, ok := readTuple(append(be.AppendUint32([]byte("\x00\x03nt"), uint32(len(text))), text+"uN"...), nil)
		if !ok || len(cells) != 3 || string(rest) != "N" {
			t.Fatalf("got %v, %q, %t", cells, rest, ok)
		}
		if cells[0].text != nil || cells[0].unchanged || cells[1].text == nil || string(cells[1].text) != text || !cells[2].unchanged {
			t.Errorf("got %v", cells)
		}
	})
}

func FuzzAChangeIsReadOnlyIfItIsWhole(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, text string) {
		var c rowChange
		tuple := string(be.AppendUint32([]byte("\x00\x01t"), uint32(len(text)))) + text
		for _, sent := range []struct {
			kind, tuples  string
			before, after int
		}{{"I", "N" + tuple, 0, 1}, {"U", "N" + tuple, 0, 1}, {"U", "K" + tuple + "N" + tuple, 1, 1}, {"D", "O" + tuple, 1, 0}} {
			head := sent.kind + "\x00\x00\x00\x07"
			c.read([]byte(head + text))
			message := []byte(head + sent.tuples)
			for size := range min(len(message), 64) {
				if c.read(message[:size]) {
					t.Fatalf("%q passed for whole", message[:size])
				}
			}
			if !c.read(message) || c.relation != 7 || len(c.before) != sent.before || len(c.after) != sent.after || c.full != (sent.kind == "D") {
				t.Fatalf("%q gave %+v", message, c)
			}
			if got := slices.Concat(c.before, c.after); string(got[0].text) != text {
				t.Errorf("%q gave %v", message, got)
			}
		}
	})
}

func FuzzALineOfCopyGivesBackItsFields(f *testing.F) {
	addSeeds(f)
	escape := strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\b", `\b`, "\f", `\f`, "\v", `\v`)
	f.Fuzz(func(t *testing.T, text string) {
		fields := make([][]byte, 3)
		splitCopy([]byte(text), fields)
		splitCopy([]byte(escape.Replace(text)+"\t\\N\t"+escape.Replace(text)+"\n"), fields)
		if fields[0] == nil || string(fields[0]) != text || fields[1] != nil || fields[2] == nil || string(fields[2]) != text {
			t.Errorf("got %q", fields)
		}
	})
}

func FuzzAnArrayGivesBackItsItems(f *testing.F) {
	addSeeds(f)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []schema.Kind{schema.String, schema.Long, schema.Date, schema.JSON} {
			_, _ = appendArray(nil, []byte(text), schema.Type{Kind: kind, Array: true})
		}
		if !utf8.ValidString(text) { // the server sends none such
			return
		}
		item := `"` + escape.Replace(text) + `"`
		spelt, err := appendArray(nil, []byte("{"+item+",x,"+item+"}"), schema.Type{Kind: schema.String, Array: true})
		var items []string
		if err != nil || json.Unmarshal(spelt, &items) != nil || !slices.Equal(items, []string{text, "x", text}) {
			t.Errorf("got %s, %v", spelt, err)
		}
	})
}
