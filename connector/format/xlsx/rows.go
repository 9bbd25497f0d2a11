package xlsx

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// maxColumns is Excel's own limit.
const maxColumns = 16384

// Rows moves over the rows of a sheet.
type Rows struct {
	// Number is the row's as Excel shows it, and Cells are its cells by column. Both are valid until Next.
	Number int64
	Cells  []Cell

	*scanner
	book *Book
	text []byte
}

// Rows starts before a sheet's first row.
func (b *Book) Rows(sheet Sheet) (*Rows, error) {
	s, err := b.open(sheet.part)
	return &Rows{scanner: s, book: b}, err
}

// Next tells whether there was another row. It reads the sheet to its end, and so to its checksum.
func (r *Rows) Next() (bool, error) {
	for {
		r.renew()
		element, err := r.start()
		switch {
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil:
			return false, err
		case element.Name.Local == "row":
			number, _ := strconv.ParseInt(cmp.Or(attribute(element, "r"), "0"), 10, 32)
			r.Number = max(r.Number+1, number)
			err := r.row()
			return err == nil, err
		}
	}
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

func (r *Rows) row() error {
	r.Cells, r.text = r.Cells[:0], r.text[:0]
	for depth, column := r.depth, 0; ; {
		element, found, err := r.inside(depth)
		if !found {
			return err
		} else if element.Name.Local != "c" {
			continue
		}
		cell, err := r.cell(element)
		switch column = max(column+1, columnOf(attribute(element, "r"))); {
		case err != nil:
			return err
		case column > maxColumns:
			return fmt.Errorf("row %d has more than %d columns", r.Number, maxColumns)
		case !cell.Empty():
			r.Cells = append(append(r.Cells, make([]Cell, column-1-len(r.Cells))...), cell)
		}
	}
}

// columnOf reads the letters of a reference such as AB12, counting from 1.
func columnOf(reference string) (column int) {
	for i := 0; i < len(reference) && reference[i]-'A' < 26 && column <= maxColumns; i++ {
		column = 26*column + int(reference[i]-'A') + 1
	}
	return column
}

func (r *Rows) cell(element xml.StartElement) (Cell, error) {
	start, formula := len(r.text), false
	for depth := r.depth; ; {
		inner, found, err := r.inside(depth)
		switch inner.Name.Local {
		case "v":
			r.text, err = r.appendText(r.text)
		case "is":
			r.text, err = r.appendRich(r.text)
		case "f":
			formula = true
		}
		if err != nil {
			return Cell{}, err
		} else if !found {
			break
		}
	}
	cell := Cell{Text: r.text[start:]}
	switch kind := attribute(element, "t"); {
	case len(cell.Text) == 0:
		if formula && kind != "str" {
			cell.kind = uncalculated
		}
	case kind == "s":
		index, err := strconv.Atoi(string(cell.Text))
		if err != nil || index < 0 || index >= len(r.book.ends) {
			return cell, fmt.Errorf("row %d refers to text that it lacks", r.Number)
		}
		if cell.Text = r.book.shared[:r.book.ends[index]]; index > 0 {
			cell.Text = cell.Text[r.book.ends[index-1]:]
		}
	case kind == "b":
		cell.kind = boolean
	case kind == "e":
		cell.kind = failure
	case kind == "" || kind == "n":
		cell.kind, cell.from1904 = number, r.book.from1904
		if index, _ := strconv.Atoi(cmp.Or(attribute(element, "s"), "0")); index >= 0 && index < len(r.book.styles) {
			cell.style = r.book.styles[index]
		}
	}
	return cell, nil
}
