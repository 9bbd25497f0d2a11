package xlsx

import (
	"archive/zip"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/schema"
)

// firstCell reads a workbook of one row, whose style 1 is a number format of its own, and spells the first cell as a string.
func firstCell(t *testing.T, properties, code, cells string) string {
	t.Helper()
	var stored bytes.Buffer
	archive := zip.NewWriter(&stored)
	for name, content := range map[string]string{
		"_rels/.rels":         `<l><Relationship Type="x/officeDocument" Target="book.xml"/></l>`,
		"_rels/book.xml.rels": `<l><Relationship Id="1" Target="sheet.xml"/><Relationship Type="x/styles" Target="styles.xml"/></l>`,
		"book.xml":            `<workbook>` + properties + `<sheets><sheet id="1"/></sheets></workbook>`,
		"styles.xml":          `<s><numFmts><numFmt numFmtId="50" formatCode="` + code + `"/></numFmts><cellXfs><xf/><xf numFmtId="50"/></cellXfs></s>`,
		"sheet.xml":           `<worksheet><row>` + cells + `</row></worksheet>`,
	} {
		part, err := archive.Create(name)
		testkit.Must(t, err)
		_, _ = io.WriteString(part, content)
	}
	testkit.Must(t, archive.Close())
	book, err := Open(io.NewSectionReader(bytes.NewReader(stored.Bytes()), 0, int64(stored.Len())))
	testkit.Must(t, err)
	rows, err := book.Rows(book.Sheets[0])
	testkit.Must(t, err)
	if _, err := rows.Next(); err != nil {
		return "!" + err.Error()
	} else if len(rows.Cells) == 0 {
		return "empty"
	}
	builder := oneString.NewBuilder()
	rows.Cells[0].Set(builder, 0, new([]byte))
	row, invalid := builder.Finish()
	if invalid != nil {
		return "!" + invalid.Reason
	}
	return string(schema.ReadBytes(row[0]))
}

func TestCellsAsOtherProgramsWriteThem(t *testing.T) {
	const stale, uncalculated = `<calcPr calcId="124519" fullCalcOnLoad="1"/>`, "!it is a formula that was never calculated"
	styled := func(value string) string { return `<c s="1"><v>` + value + `</v></c>` }
	for _, c := range []struct{ properties, code, cells, want string }{
		{stale, "", `<c><f>A2*5</f><v>0</v></c>`, uncalculated}, // XlsxWriter
		{stale, "", `<c><f>A2*5</f><v>5</v></c>`, "5"},
		{stale, "", `<c><v>0</v></c>`, "0"},
		{"", "", `<c><f>A2*5</f><v>0</v></c>`, "0"},
		{"", "", `<c t="str"><f>A2*5</f></c>`, uncalculated}, // Excelize
		{"", "", `<c t="str"><f>""</f><v/></c>`, "empty"},
		{"", "", `<c t="b"><v>true</v></c>`, "true"},
		{"", "", `<c t="b"><v>0</v></c>`, "false"},
		{"", "", `<c r="A1"t='b'><v>0</v></c>`, "false"},
		{"", "", "<c x:t=\"b\" at=' t=\"b\">'\ns = \"0\"><v>0</v></c>", "0"},
		{"", "", `<c t="inlineStr"><v>a</v><is><t>a</t></is></c>`, "a"},
		{"", "", `<c r="B1"><v>1</v></c><c r="A1"><v>2</v></c>`, "!the cells of row 1 are out of order"},
		{"", "#,##0.0", styled("46000"), "46000"},
		{"", `00000\-0000`, styled("21341234"), "02134-1234"},
		{"", `000\-00\-0000;@`, styled("1234"), "000-00-1234"},
		{"", "000", styled("12345"), "12345"},
		{"", "[h]:mm", styled("1.5"), "36:00:00"},
		{"", "yyyy-mm-dd", styled("0"), "!it is shown as a date, and is no day"},
		{"", "yyyy-mm-dd", styled("1"), "1900-01-01"},
		{`<workbookPr date1904="true"/>`, "yyyy-mm-dd", styled("0"), "1904-01-01"},
	} {
		if got := firstCell(t, c.properties, c.code, c.cells); got != c.want && (c.want[0] != '!' || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%s as %q gave %s, not %s", c.cells, c.code, got, c.want)
		}
	}
}
