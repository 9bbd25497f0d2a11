package xlsx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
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
	content, err := b.open(sheet.part)
	return &Rows{scanner: newScanner(content), book: b}, err
}

// Next tells whether there was another row. It reads the sheet to its end, and so to its checksum.
func (r *Rows) Next() (bool, error) {
	for {
		r.renew()
		_, err := r.inside(0)
		switch {
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil:
			return false, err
		case string(r.name()) == "row":
			r.Number = max(r.Number+1, int64(count(r.attribute('r'))))
			err := r.row()
			return err == nil, err
		}
	}
}

// count reads a number that is not negative, or returns -1.
func count(digits []byte) (n int) {
	for _, digit := range digits {
		if n = 10*n + int(digit-'0'); digit-'0' > 9 || n > 1<<30 {
			return -1
		}
	}
	return n
}

func (r *Rows) row() error {
	r.Cells, r.text = r.Cells[:0], r.text[:0]
	for depth, column := r.depth, 0; ; {
		found, err := r.inside(depth)
		if !found {
			return err
		} else if string(r.name()) != "c" {
			continue
		}
		column = cmp.Or(columnOf(r.attribute('r')), column+1)
		switch cell, err := r.cell(); {
		case err != nil:
			return err
		case column > maxColumns:
			return fmt.Errorf("row %d has more than %d columns", r.Number, maxColumns)
		case cell.Empty():
		case column <= len(r.Cells):
			return fmt.Errorf("the cells of row %d are out of order", r.Number)
		default:
			r.Cells = append(append(r.Cells, make([]Cell, column-1-len(r.Cells))...), cell)
		}
	}
}

// columnOf reads the letters of a reference such as AB12, counting from 1.
func columnOf(reference []byte) (column int) {
	for i := 0; i < len(reference) && reference[i]-'A' < 26 && column <= maxColumns; i++ {
		column = 26*column + int(reference[i]-'A') + 1
	}
	return column
}

func (r *Rows) cell() (Cell, error) {
	var room [len("inlineStr")]byte
	kind, styled := string(room[:copy(room[:], r.attribute('t'))]), count(r.attribute('s'))
	start, formula, valued := len(r.text), false, false
	for depth := r.depth; ; {
		found, err := r.inside(depth)
		if !found && err == nil {
			break
		}
		switch name := r.name(); {
		case err != nil:
		case string(name) == "v":
			r.text, err = r.appendText(r.text)
			valued = true
		case string(name) == "is":
			r.text, err = r.appendRich(r.text[:start])
		case string(name) == "f":
			formula = true
		}
		if err != nil {
			return Cell{}, err
		}
	}
	cell := Cell{Text: r.text[start:]}
	switch {
	case len(cell.Text) == 0:
		if formula && (kind != "str" || !valued) {
			cell.kind = uncalculated
		}
	case formula && r.book.stale && kind != "s" && string(cell.Text) == "0":
		cell.kind = uncalculated
	case kind == "s":
		index := count(cell.Text)
		if index < 0 || index >= len(r.book.ends) {
			return cell, fmt.Errorf("row %d refers to text that it lacks", r.Number)
		}
		if cell.Text = r.book.shared[:r.book.ends[index]]; index > 0 {
			cell.Text = cell.Text[r.book.ends[index-1]:]
		}
		r.room -= len(cell.Text)
	case kind == "b":
		cell.kind = boolean
	case kind == "e":
		cell.kind = failure
	case kind == "" || kind == "n":
		cell.kind, cell.from1904 = number, r.book.from1904
		if styled >= 0 && styled < len(r.book.styles) {
			cell.style = r.book.styles[styled]
		}
	}
	return cell, nil
}
