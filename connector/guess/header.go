package guess

import (
	"bytes"
	"encoding/csv"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

// csvColumns finds the header in the top of a file: the first well-filled line that is as wide as most, under
// the delimiter that gives the most lines one width.
func csvColumns(top []byte) ([]schema.Input, error) {
	if !bytes.Contains(top, []byte("\n")) {
		top = bytes.ReplaceAll(top, []byte("\r"), []byte("\n"))
	}
	var best [][]string
	for _, delimiter := range ";\t|," {
		reader := csv.NewReader(bytes.NewReader(top))
		reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes, reader.TrimLeadingSpace = delimiter, -1, true, delimiter != '\t'
		widths, usual := map[int][][]string{}, 0
		for range 200 {
			if line, err := reader.Read(); err == nil && filled(line) > 0 {
				if widths[len(line)] = append(widths[len(line)], line); len(widths[len(line)]) >= len(widths[usual]) {
					usual = len(line)
				}
			}
		}
		if lines := widths[usual]; best == nil || usual > 1 && (len(best[0]) == 1 || len(lines) > len(best) || len(lines) == len(best) && usual > len(best[0])) {
			best = lines
		}
	}
	return headerOf(best)
}

// chooseSheet finds the header of the fullest sheet. Where several have that header, it names the first.
// Unread are the other sheets that have a table.
func chooseSheet(sheets []format.SheetTop) (inputs []schema.Input, name string, unread []string, err error) {
	size := func(sheet format.SheetTop) int { return filled(slices.Concat(sheet.Rows...)) }
	inputs, err = headerOf(slices.MaxFunc(sheets, func(a, b format.SheetTop) int { return size(a) - size(b) }).Rows)
	first := ""
	for _, sheet := range sheets {
		own, _ := headerOf(sheet.Rows) // one without a header is no table
		alike := !slices.ContainsFunc(inputs, func(input schema.Input) bool {
			return !slices.ContainsFunc(own, func(other schema.Input) bool { return schema.Fold(other.Name) == schema.Fold(input.Name) })
		})
		switch {
		case alike && first == "":
			first = sheet.Name
		case alike:
			name, unread = first, append(unread, sheet.Name)
		case len(own) > 1:
			unread = append(unread, sheet.Name)
		}
	}
	return inputs, name, unread, err
}

func hasText(cell string) bool { return strings.TrimSpace(cell) != "" }

// isFigure tells a cell that is more likely a value than a name, which a year may be.
func isFigure(cell string) bool {
	cell = strings.TrimSpace(cell)
	return cell != "" && only([]byte(cell), "0123456789.,-/: ") && len(cell) != len("2026")
}

func count(line []string, counts func(string) bool) (n int) {
	for _, cell := range line {
		if counts(cell) {
			n++
		}
	}
	return n
}

func filled(line []string) int { return count(line, hasText) }

// headerLine passes over titles, which fill few of their line's cells. It is nil if all lines are empty.
func headerLine(lines [][]string) []string {
	lines = slices.DeleteFunc(slices.Clone(lines), func(line []string) bool { return filled(line) == 0 })
	most := 0
	for _, line := range lines {
		most = max(most, filled(line))
	}
	at := slices.IndexFunc(lines, func(line []string) bool { return filled(line) >= max(min(most, 2), most-1-most/10) })
	if at < 0 {
		return nil
	}
	allNames := func(line []string) bool { return count(line, isFigure) == 0 && 2*filled(line) > most }
	wider := func(line []string) bool {
		return filled(line) > filled(lines[at]) && width(line) > width(lines[at])
	}
	switch next := slices.IndexFunc(lines, wider); {
	case next > at && next+1 < len(lines) && allNames(lines[next]) && wider(lines[next+1]): // a title over a narrow table
		return lines[next]
	case at > 0 && !allNames(lines[at]) && allNames(lines[at-1]): // a header that leaves several columns unnamed
		return lines[at-1]
	}
	return lines[at]
}

// width counts a line's cells up to the last that has text.
func width(line []string) int {
	for i, cell := range slices.Backward(line) {
		if hasText(cell) {
			return i + 1
		}
	}
	return 0
}

func headerOf(lines [][]string) (inputs []schema.Input, err error) {
	header := headerLine(lines)
	for _, name := range header {
		if !utf8.ValidString(name) {
			return nil, errNotUTF8
		} else if hasText(name) {
			inputs = append(inputs, untyped(strings.TrimSpace(name)))
		}
	}
	switch {
	case inputs == nil:
		return nil, errEmpty
	case 2*count(header, isFigure) >= len(inputs) || isFigure(inputs[0].Name):
		return nil, errors.New("its first line looks like a row, not like a header\n  Give it a line of column names")
	}
	return inputs, nil
}
