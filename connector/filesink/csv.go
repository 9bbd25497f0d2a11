package filesink

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/pawl/pawl/schema"
)

// csvFormat tells NULL, which is nothing, from the empty text, which is "". Package encoding/csv cannot.
type csvFormat struct {
	*schema.Schema
	escapes bool // a ' goes before text that a spreadsheet would run
}

// isFormula tells whether a spreadsheet could take text for a formula. It also holds for such text
// behind apostrophes, so that the one which is added can always be taken off again.
func isFormula(text []byte) bool {
	text = bytes.TrimLeft(text, "' ")
	return len(text) > 0 && strings.IndexByte("=+-@\t\r\n", text[0]) >= 0
}

func (f csvFormat) escaped(column int) bool {
	c := &f.Columns[column] // a number of any size travels as text
	return f.escapes && (c.Type.Kind == schema.String && c.Native != "numeric" || c.Type.Kind == schema.Bytes || c.Type.Kind == schema.JSON)
}

func appendField(dst, text []byte, escaped bool) []byte {
	// Some spreadsheets split at semicolons and tabs too.
	quoted := len(text) == 0 || bytes.ContainsAny(text, "\",\r\n;\t")
	if quoted {
		dst = append(dst, '"')
	}
	if escaped && isFormula(text) {
		dst = append(dst, '\'')
	}
	if !quoted {
		return append(append(dst, text...), ',')
	}
	for _, char := range text {
		if dst = append(dst, char); char == '"' {
			dst = append(dst, '"')
		}
	}
	return append(dst, '"', ',')
}

func (f csvFormat) newWriter(out io.Writer) rowWriter {
	var header, text []byte
	for _, name := range f.Names() {
		header = appendField(header, []byte(name), f.escapes)
	}
	header[len(header)-1] = '\n'
	return &lineWriter{out: out, lines: header, spell: func(dst []byte, row schema.Fields) []byte {
		for i, value := range row {
			if t := f.Columns[i].Type; value == nil {
				dst = append(dst, ',')
			} else {
				text = schema.AppendText(text[:0], value, t)
				dst = appendField(dst, text, f.escaped(i))
			}
		}
		return dst[:len(dst)-1]
	}}
}

type csvReader struct {
	csvFormat
	lineReader
	columns []int    // of each field, or -1
	fields  [][]byte // of the last record, with nil for NULL
}

func (f csvFormat) newReader(in *io.SectionReader) (rowReader, error) {
	r := &csvReader{csvFormat: f, lineReader: newLineReader(in, f.Schema)}
	if err := r.record(); err != nil {
		return nil, err
	}
	for _, name := range r.fields {
		r.columns = append(r.columns, f.Index(string(unescape(bytes.TrimPrefix(name, []byte("\ufeff")), f.escapes))))
	}
	return r, nil
}

func unescape(text []byte, escaped bool) []byte {
	if escaped && len(text) > 0 && text[0] == '\'' && isFormula(text) {
		return text[1:]
	}
	return text
}

var quote = []byte{'"'}

// record splits the next record into r.fields.
func (r *csvReader) record() error {
	if err := r.next(); err != nil {
		return err
	}
	for quotes := bytes.Count(r.line, quote); quotes%2 == 1; {
		had := len(r.line)
		if err := r.extend(); err != nil {
			return err
		}
		quotes += bytes.Count(r.line[had:], quote)
	}
	r.fields = r.fields[:0]
	for rest, more := bytes.TrimRight(r.line, "\r\n"), true; more; {
		var field []byte
		if !bytes.HasPrefix(rest, quote) {
			if field, rest, more = bytes.Cut(rest, []byte{','}); len(field) == 0 {
				field = nil
			}
		} else {
			field, rest = unquote(rest)
			if rest, more = bytes.CutPrefix(rest, []byte{','}); !more && len(rest) > 0 {
				return errors.New("a field goes on after its closing quote")
			}
		}
		r.fields = append(r.fields, field)
	}
	return nil
}

// unquote takes a quoted field off the front, in place.
func unquote(text []byte) (field, rest []byte) {
	field, rest = text[:0], text[1:]
	for {
		var part []byte
		part, rest, _ = bytes.Cut(rest, quote)
		if field = append(field, part...); !bytes.HasPrefix(rest, quote) {
			return field, rest
		}
		field, rest = append(field, '"'), rest[1:]
	}
}

func (r *csvReader) read() (schema.Fields, error) {
	if err := r.record(); err != nil {
		return nil, err
	}
	if len(r.fields) != len(r.columns) {
		return nil, errors.New("a row has not as many fields as the header")
	}
	r.builder.Reset()
	for i, column := range r.columns {
		if column >= 0 && r.fields[i] != nil {
			r.builder.Canonical(column, unescape(r.fields[i], r.escaped(column)))
		}
	}
	return r.finish()
}
