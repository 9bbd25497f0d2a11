package schema

import (
	"bytes"
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/pawl/pawl/schema/jsonscan"
)

// AppendText appends a value's canonical text, which a [Builder] reads back exactly.
// Bytes are base64, an array is JSON, and times have six decimals so that they sort as text.
func AppendText(dst, value []byte, t Type) []byte {
	if t.Array {
		return AppendJSON(dst, value, t)
	}
	switch t.Kind {
	case Boolean:
		return strconv.AppendBool(dst, ReadBool(value))
	case Int, Long:
		return strconv.AppendInt(dst, ReadLong(value), 10)
	case Float, Double:
		return appendFloatText(dst, ReadFloat(value), 8*len(value))
	case Decimal:
		return appendDecimalText(dst, value, t.Scale)
	case Bytes:
		return base64.StdEncoding.AppendEncode(dst, ReadBytes(value))
	case Time:
		return appendClock(dst, ReadLong(value))
	case Date, Timestamp, Datetime:
		return appendMoment(dst, ReadLong(value), t.Kind)
	}
	return append(dst, ReadBytes(value)...)
}

// AppendJSON appends a value, or NULL, as JSON. A decimal is a string, so that no reader rounds it.
func AppendJSON(dst, value []byte, t Type) []byte {
	switch {
	case value == nil:
		return append(dst, "null"...)
	case t.Array:
		dst = append(dst, '[')
		for item := range Items(value, t) {
			dst = append(AppendJSON(dst, item, t.Item()), ',')
		}
		return jsonscan.Close(dst, ']')
	case t.Kind == String || t.Kind == UUID:
		return jsonscan.AppendString(dst, ReadBytes(value))
	case t.Kind == JSON:
		return jsonscan.AppendCompact(dst, ReadBytes(value))
	case t.Kind <= Long || t.Kind <= Double && isFinite(ReadFloat(value)):
		return AppendText(dst, value, t)
	}
	return append(AppendText(append(dst, '"'), value, t), '"')
}

// AppendObject appends the row as a JSON object. A json column that is NULL is left
// out, which tells it from one that holds JSON's null.
func (s *Schema) AppendObject(dst []byte, row Fields) []byte {
	dst = append(dst, '{')
	for i, value := range row {
		if column := &s.Columns[i]; value != nil || column.Type.Kind != JSON {
			dst = append(jsonscan.AppendString(dst, []byte(column.Name)), ':')
			dst = append(AppendJSON(dst, value, column.Type), ',')
		}
	}
	return jsonscan.Close(dst, '}')
}

// KeyText spells a canonical key for people: id=7, day=2026-01-15.
func (s *Schema) KeyText(key []byte) string {
	row := s.NewFields()
	if s.SplitKey(key, row) != nil {
		return strconv.Quote(string(key))
	}
	var text []byte
	for _, i := range s.KeyColumns {
		text = append(text, s.Columns[i].Name+"="...)
		text = append(AppendText(text, row[i], s.Columns[i].Type), ", "...)
	}
	return string(bytes.TrimSuffix(text, []byte(", ")))
}

// DayText spells a day that is counted from 1970-01-01.
func DayText(day int64) string { return string(appendMoment(nil, day, Date)) }

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

func appendFloatText(dst []byte, f float64, bitSize int) []byte {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size == 0 || size >= 1e-6 && size < 1e21:
		return strconv.AppendFloat(dst, f, 'f', -1, bitSize)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, bitSize)
}

func appendDecimalText(dst, value []byte, scale int) []byte {
	var room [24]byte
	var digits []byte
	if n, fits := ReadUnscaled(value); fits {
		digits = strconv.AppendInt(room[:0], n, 10)
	} else {
		digits = []byte(readBig(value).String())
	}
	if digits[0] == '-' {
		dst, digits = append(dst, '-'), digits[1:]
	}
	whole := max(0, len(digits)-scale)
	if dst = append(dst, digits[:whole]...); whole == 0 {
		dst = append(dst, '0')
	}
	if scale > 0 {
		dst = append(dst, '.')
	}
	for range scale - len(digits) {
		dst = append(dst, '0')
	}
	return append(dst, digits[whole:]...)
}

// appendMoment writes ISO 8601, in which the year before 1 is 0.
func appendMoment(dst []byte, n int64, kind Kind) []byte {
	switch {
	case n == InfiniteTime || kind == Date && n == InfiniteDate:
		return append(dst, "infinity"...)
	case n == NegativeInfiniteTime || kind == Date && n == NegativeInfiniteDate:
		return append(dst, "-infinity"...)
	}
	days, micros := n, int64(0)
	if kind != Date {
		days, micros = splitMicros(n)
	}
	year, month, day := time.Unix(days*secondsPerDay, 0).UTC().Date()
	switch {
	case year < 0:
		dst, year = append(dst, '-'), -year
	case year > 9999:
		dst = append(dst, '+')
	}
	dst = appendPadded(dst, int64(year), 4)
	dst = appendPadded(append(dst, '-'), int64(month), 2)
	dst = appendPadded(append(dst, '-'), int64(day), 2)
	if kind != Date {
		dst = appendClock(append(dst, 'T'), micros)
	}
	if kind == Timestamp {
		dst = append(dst, 'Z')
	}
	return dst
}

func appendClock(dst []byte, micros int64) []byte {
	seconds := micros / 1e6
	dst = appendPadded(dst, seconds/3600, 2)
	dst = appendPadded(append(dst, ':'), seconds/60%60, 2)
	dst = appendPadded(append(dst, ':'), seconds%60, 2)
	return appendPadded(append(dst, '.'), micros%1e6, 6)
}

func appendPadded(dst []byte, n int64, width int) []byte {
	for ; width > 1 && n < powersOfTen[width-1]; width-- {
		dst = append(dst, '0')
	}
	return strconv.AppendInt(dst, n, 10)
}
