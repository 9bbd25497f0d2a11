package xlsx

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/pawl/pawl/schema"
)

var oneString, _ = schema.Compile(schema.Spec{Key: []string{"a"}, Inputs: []schema.Input{{Column: schema.Column{Name: "a", Type: schema.Type{Kind: schema.String}}}}})

func FuzzTextIsWhatTheStandardLibraryReads(f *testing.F) {
	f.Add("a &amp; &#233;&#x1F600; &lt;b> \r\n\r")
	f.Fuzz(func(t *testing.T, inside string) {
		element := "<t>" + inside + "</t>"
		s := newScanner(strings.NewReader(element))
		_, _ = s.inside(0)
		got, err := s.appendText(nil)
		var want string
		if !strings.ContainsAny(inside, "<_") && xml.Unmarshal([]byte(element), &want) == nil && (err != nil || string(got) != want) {
			t.Fatalf("%q gave %q and %v, not %q", inside, got, err, want)
		}
	})
}

func FuzzAnySheetGivesRowsOrAReason(f *testing.F) {
	f.Add(`<w><row r="2"><c r="B2" s="1"><v>46000.5</v></c><c t="s"><v>1</v></c><c t="b"><f/><v>1</v></c><c t="inlineStr"><is><t>_xD83D__xDE00_</t></is></c></row></w>`, "d/m/yy h:mm")
	f.Add(`<w><row><c s="1"><v>1.10000000000000009</v></c><c t="e"><v>#N/A</v></c><c r="XFD1"/></row></w>`, "000")
	f.Fuzz(func(t *testing.T, sheet, code string) {
		book := &Book{styles: []style{{}, styleOf(code)}, shared: []byte("ab"), ends: []uint32{1, 2}}
		rows, builder := &Rows{scanner: newScanner(strings.NewReader(sheet)), book: book}, oneString.NewBuilder()
		var room []byte
		for last := int64(0); ; last = rows.Number {
			if more, _ := rows.Next(); !more {
				return
			}
			if rows.Number <= last || len(rows.Cells) > maxColumns {
				t.Fatalf("row %d has %d cells and follows row %d", rows.Number, len(rows.Cells), last)
			}
			for _, cell := range rows.Cells {
				builder.Reset()
				cell.Set(builder, 0, &room)
			}
		}
	})
}
