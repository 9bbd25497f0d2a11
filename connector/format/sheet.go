package format

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format/xlsx"
)

type sheetReader struct {
	indexed
	rows   *xlsx.Rows
	header candidate
	room   []byte
}

// openBook gives the sheet that the options name, or else all that are shown.
func openBook(in *Input, options Options) (*xlsx.Book, []xlsx.Sheet, error) {
	stored, err := in.whole()
	if err != nil {
		return nil, nil, err
	}
	book, err := xlsx.Open(stored)
	if err != nil {
		return nil, nil, err
	}
	sheets := slices.DeleteFunc(slices.Clone(book.Sheets), func(sheet xlsx.Sheet) bool {
		if options.Sheet == "" {
			return sheet.Hidden()
		}
		return !strings.EqualFold(strings.TrimSpace(sheet.Name), strings.TrimSpace(options.Sheet))
	})
	if len(sheets) == 0 {
		return nil, nil, &connector.Refused{
			Reason: fmt.Sprintf("has no sheet %q (it has %s)", options.Sheet, sheetNames(book.Sheets)), Next: "Rename the sheet, or mend the stream's `sheet`.",
		}
	}
	return book, sheets, nil
}

func sheetNames(sheets []xlsx.Sheet) string {
	var names []string
	for _, sheet := range sheets {
		names = append(names, sheet.Name)
	}
	return listNames(names)
}

// topRows calls a function with the texts of each row that may be the header, until it returns true.
func topRows(book *xlsx.Book, sheet xlsx.Sheet, isHeader func(names []string) bool) (*xlsx.Rows, error) {
	rows, err := book.Rows(sheet)
	for more, n := err == nil, 0; more && n < headerLines; n++ {
		if more, err = rows.Next(); more && isHeader(cellTexts(rows.Cells)) {
			break
		}
	}
	return rows, err
}

// maxName is more than any column's name, and keeps a long text that many cells share from being copied for each.
const maxName = 1 << 10

func cellTexts(cells []xlsx.Cell) []string {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = strings.TrimSpace(string(cell.Text[:min(len(cell.Text), maxName)]))
	}
	return texts
}

// SheetTop is the rows of a sheet among which its header is, as the texts of their cells.
type SheetTop struct {
	Name string
	Rows [][]string
}

func bookOutline(in *Input) (outline Outline, err error) {
	const perText = 16 // bytes, beside its own
	book, sheets, err := openBook(in, Options{})
	for i, room := 0, MaxRecord; err == nil && i < len(sheets) && room > 0; i++ {
		top := SheetTop{Name: sheets[i].Name}
		_, err = topRows(book, sheets[i], func(texts []string) bool {
			top.Rows = append(top.Rows, texts)
			for _, text := range texts {
				room -= perText + len(text)
			}
			return room <= 0
		})
		outline.Sheets = append(outline.Sheets, top)
	}
	return outline, err
}

// openSheet finds the one sheet that has a header with every declared column.
func openSheet(in *Input, options Options, target Target) (Reader, error) {
	book, sheets, err := openBook(in, options)
	if err != nil {
		return nil, err
	}
	r := &sheetReader{indexed: indexed{typed: newTyped(in, target)}}
	var fitting []xlsx.Sheet
	var closest candidate
	for _, sheet := range sheets {
		var c candidate
		rows, err := topRows(book, sheet, func(names []string) bool {
			if c = target.match(names); c.found > closest.found {
				closest = c
			}
			return c.fits()
		})
		if err != nil {
			return nil, err
		}
		if c.fits() {
			fitting, r.rows, r.header, r.fields = append(fitting, sheet), rows, c, c.names
		}
	}
	switch {
	case len(fitting) > 1:
		return nil, &connector.Refused{
			Reason: "has the stream's columns on several sheets: " + sheetNames(fitting),
			Next:   fmt.Sprintf("Name the one to read, as in `sheet: %s` (%s). Each further sheet takes a stream of its own.", fitting[0].Name, target.Where()),
		}
	case closest.found == 0:
		return nil, &connector.Refused{
			Reason: fmt.Sprintf("has no header: no column of the stream is in the first %d rows of %s", headerLines, sheetNames(sheets)), Next: "Give it a header row.",
		}
	case len(fitting) == 0:
		return nil, target.fault(closest)
	}
	return r, target.fault(r.header)
}

func (r *sheetReader) Next() (bool, error) {
	for {
		more, err := r.rows.Next()
		if r.ended = !more && err == nil; !more {
			return false, err
		}
		if r.rows.Number > r.in.lines && !r.skips() {
			break
		}
	}
	r.line, r.in.lines = r.rows.Number, r.rows.Number
	for input, source := range r.header.sources {
		switch {
		case source < 0:
			r.give(input)
		case source < len(r.rows.Cells):
			r.rows.Cells[source].Set(r.Builder, input, &r.room)
		default:
			r.Builder.Blank(input)
		}
	}
	return true, nil
}

// skips tells a row that is blank in the declared columns, or repeats the header in them.
func (r *sheetReader) skips() bool {
	blank, repeated := true, true
	for _, source := range r.header.sources {
		if source >= len(r.rows.Cells) {
			repeated = false
		} else if source >= 0 {
			cell := &r.rows.Cells[source]
			text := bytes.TrimSpace(cell.Text)
			blank, repeated = blank && len(text) == 0 && cell.IsText(), repeated && string(text) == r.header.names[source]
		}
	}
	return blank || repeated
}
