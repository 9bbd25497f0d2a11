package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// kinds lists the built-in types that do not travel as text. The type json does, since it keeps its spacing.
var kinds = map[string]schema.Kind{
	"boolean": schema.Boolean, "smallint": schema.Int, "integer": schema.Int, "bigint": schema.Long, "real": schema.Float,
	"double precision": schema.Double, "numeric": schema.Decimal, "text": schema.String, "bytea": schema.Bytes, "date": schema.Date,
	timeOfDay: schema.Time, timestamptz: schema.Timestamp, timestamp: schema.Datetime, "uuid": schema.UUID, "jsonb": schema.JSON,
}

// column is the attribute's type in the topic. All allow NULL, since a change in the log may be older than a column or its NOT NULL.
func (a attribute) column(name string) schema.Column {
	kind, known := kinds[a.Base]
	t := schema.Type{Kind: kind, Nullable: true, Array: a.Array, NullableItems: a.Array}
	if kind == schema.Decimal {
		t.Precision, t.Scale = (a.Modifier-4)>>16, numericScale(a.Modifier)
		known = a.Modifier >= 0 && t.Scale >= 0 && t.Scale <= t.Precision
	}
	column := a.asText(name)
	switch {
	case a.Matrix || a.Array && (a.Base == "box" || a.Base == "jsonb"): // box has its own delimiter, and NULL would read as JSON's null
	case !known || !a.BuiltIn:
		column.Type.Array, column.Type.NullableItems = a.Array, a.Array
	case a.Base == "smallint":
		column.Type = t
	default:
		column.Type, column.Native = t, ""
	}
	return column
}

// asText is the attribute as a string. A type of the database's own, such as an enum, stays text in the destination.
func (a attribute) asText(name string) schema.Column {
	column := schema.Column{Name: name, Type: schema.Type{Kind: schema.String, Nullable: true}}
	if a.BuiltIn && (a.Base != "text" || a.Array) {
		if column.Native = a.Declared; a.Array {
			column.Native += "[]"
		}
	}
	return column
}

// decoder rewrites PostgreSQL's text of a value as a builder reads it, at the end of dst. It is nil where the two are the same.
type decoder func(dst, text []byte) ([]byte, error)

func decoderFor(in schema.Input) decoder {
	switch t := in.Type; {
	case t.Array:
		return func(dst, text []byte) ([]byte, error) { return appendArray(dst, text, t) }
	case t.Kind.Dated():
		return func(dst, text []byte) ([]byte, error) { return appendMoment(dst, text), nil }
	case t.Kind == schema.Decimal || t.Kind == schema.Time:
		return func(dst, text []byte) ([]byte, error) {
			if string(text) == "NaN" || string(text) == "24:00:00" {
				return dst, fmt.Errorf("a %s cannot be %s", t.Kind, text)
			}
			return append(dst, text...), nil
		}
	}
	return nil
}

// appendMoment turns 0044-03-15 BC into -0043-03-15, and 12345-01-01 into +12345-01-01.
func appendMoment(dst, text []byte) []byte {
	text, bc := bytes.CutSuffix(text, []byte(" BC"))
	switch digits := bytes.IndexByte(text, '-'); {
	case bc && digits > 0:
		year, _ := strconv.Atoi(string(text[:digits]))
		return append(fmt.Appendf(dst, "-%04d", year-1), text[digits:]...)
	case digits > 4:
		dst = append(dst, '+')
	}
	return append(dst, text...)
}

var errShape = errors.New("it is an array with several dimensions, or one that does not start at 1")

// appendArray turns {1,NULL,"a b"} into JSON.
func appendArray(dst, text []byte, t schema.Type) ([]byte, error) {
	if len(text) < 2 || text[0] != '{' || text[1] == '{' {
		return dst, errShape
	}
	dst = append(dst, '[')
	var item []byte
	for at := 1; at < len(text)-1; at++ {
		quoted := text[at] == '"'
		if item = item[:0]; quoted {
			at++
		}
		for ; at < len(text)-1 && (quoted && text[at] != '"' || !quoted && text[at] != ','); at++ {
			if text[at] == '\\' {
				at++
			}
			item = append(item, text[at])
		}
		switch numeric := t.Kind >= schema.Int && t.Kind <= schema.Decimal; {
		case !quoted && string(item) == "NULL":
			dst = append(dst, "null"...)
		case t.Kind == schema.JSON || numeric && len(item) > 0 && item[len(item)-1] <= '9':
			dst = append(dst, item...)
		case t.Kind.Dated():
			dst = jsonscan.AppendString(dst, appendMoment(nil, item))
		default:
			dst = jsonscan.AppendString(dst, item)
		}
		if dst = append(dst, ','); quoted {
			at++
		}
	}
	return append(bytes.TrimSuffix(dst, []byte{','}), ']'), nil
}

// rowWriter puts rows of one table, from PostgreSQL's text, into a unit.
type rowWriter struct {
	connector.Writer
	table *table
	// texts holds the row by input, with nil for NULL.
	texts   [][]byte
	scratch []byte
	origin  connector.Origin
}

func (r *reading) begin(t *table, unit connector.Unit) (*rowWriter, error) {
	unit.Stream, unit.Name = t.Name, t.relation.String()
	inner, err := r.out.Begin(unit)
	w := &rowWriter{Writer: inner, table: t, texts: make([][]byte, len(t.columns))}
	w.origin.Raw = w.raw
	return w, err
}

// set passes the texts to a builder.
func (w *rowWriter) set(b *schema.Builder, texts [][]byte) {
	for input, text := range texts {
		if text == nil {
			continue
		}
		if decode := w.table.decoders[input]; decode != nil {
			var err error
			if w.scratch, err = decode(w.scratch[:0], text); err != nil {
				b.Fail(w.table.Rules.Inputs[input].Name, err.Error()+"; to carry such values, list the column under `as_text`")
				continue
			}
			text = w.scratch
		}
		b.Canonical(input, text)
	}
}

func (w *rowWriter) put(op connector.Op) bool {
	w.set(w.Row(), w.texts)
	return w.Put(op, w.origin)
}

func (w *rowWriter) raw() string {
	object := []byte{'{'}
	for input, text := range w.texts {
		if text != nil && w.table.Rules.Hashed(input) {
			text = []byte(schema.Hidden)
		}
		if text != nil {
			object = append(jsonscan.AppendString(append(jsonscan.AppendString(object, []byte(w.table.columns[input].Name)), ':'), text), ',')
		}
	}
	return string(bytes.TrimSuffix(object, []byte{','})) + "}"
}

var copyEscapes = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v', '\\': '\\'}

// splitCopy opens a line of COPY's text format into fields, unescaping in place.
func splitCopy(line []byte, fields [][]byte) {
	line = bytes.TrimSuffix(line, []byte{'\n'})
	escaped := bytes.IndexByte(line, '\\') >= 0
	for i := range fields {
		size := bytes.IndexByte(line, '\t')
		if size < 0 {
			size = len(line)
		}
		fields[i], line = line[:size], line[min(size+1, len(line)):]
		if field := fields[i]; escaped && string(field) == `\N` {
			fields[i] = nil
		} else if escaped && bytes.IndexByte(field, '\\') >= 0 {
			fields[i] = field[:0]
			for at := 0; at < len(field); at++ {
				char := field[at]
				if char == '\\' && at+1 < len(field) {
					at++
					char = copyEscapes[field[at]]
				}
				fields[i] = append(fields[i], char)
			}
		}
	}
}
