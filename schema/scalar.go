package schema

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/pawl/pawl/schema/jsonscan"
)

// Scalar is one value as a typed format, such as Avro or Parquet, holds it.
type Scalar struct {
	Kind Kind
	// Scale counts the digits after the point: of a decimal, or of the seconds in a time, timestamp or datetime.
	Scale int
	Long  int64   // a boolean, an integer, a date, a time of any kind, or a decimal that has no Bytes
	Nanos int64   // of a time whose Scale is 6 or less, past its microsecond
	Float float64 // a float or a double
	// Bytes is text, bytes, a uuid as text or as 16 bytes, or a decimal in two's complement with its big end first.
	Bytes []byte
}

// Reset makes the scalar the zero of a kind.
func (s *Scalar) Reset(kind Kind, scale int) {
	s.Kind, s.Scale, s.Long, s.Nanos, s.Float, s.Bytes = kind, scale, 0, 0, 0, nil
}

// maxDecimalBytes hold more than MaxPrecision digits.
const maxDecimalBytes = 512

var errLongDecimal = errors.New("has more digits than any decimal")

// appendValue appends the scalar as a value of its kind. Nanos is what a microsecond leaves over.
func (s *Scalar) appendValue(dst []byte) (_ []byte, nanos int64, err error) {
	switch s.Kind {
	case Boolean:
		return AppendBool(dst, s.Long != 0), 0, nil
	case Int, Long:
		return AppendLong(dst, s.Long), 0, nil
	case Date:
		if s.Long != int64(int32(s.Long)) {
			err = errFarOff
		}
		return AppendLong(dst, s.Long), 0, err
	case Float, Double:
		return AppendFloat(dst, s.Float, s.Kind), 0, nil
	case Decimal:
		digits := s.Bytes
		for len(digits) > 1 && digits[0] == byte(int8(digits[1])>>7) {
			digits = digits[1:]
		}
		switch {
		case len(digits) > maxDecimalBytes || s.Scale > MaxPrecision || s.Scale < -MaxPrecision:
			return dst, 0, errLongDecimal
		case len(digits) == 0:
			return AppendUnscaled(dst, s.Long), 0, nil
		}
		return AppendBytes(dst, digits), 0, nil
	case Time, Timestamp, Datetime:
		micros, nanos, err := s.micros()
		return AppendLong(dst, micros), nanos, err
	case UUID:
		if len(s.Bytes) == 16 {
			return AppendUUID(dst, [16]byte(s.Bytes)), 0, nil
		}
	}
	return AppendBytes(dst, s.Bytes), 0, nil
}

func (s *Scalar) micros() (micros, nanos int64, err error) {
	switch micros, nanos = s.Long, s.Nanos; {
	case s.Scale > 6:
		if micros, nanos = micros/1000, micros%1000; nanos < 0 {
			micros, nanos = micros-1, nanos+1000
		}
	case s.Scale < 6:
		unit := powersOfTen[6-s.Scale]
		if micros > math.MaxInt64/unit || micros < math.MinInt64/unit {
			return 0, 0, errFarOff
		}
		micros *= unit
	case micros == -InfiniteTime: // DuckDB's minus infinity
		micros = NegativeInfiniteTime
	}
	if s.Kind == Time && (micros < 0 || micros >= microsPerDay) {
		return 0, 0, errNotTime
	}
	return micros, nanos, nil
}

// appendText appends the scalar's canonical text, with all of its digits. After an error, that is its bare count.
func (s *Scalar) appendText(dst []byte) ([]byte, error) {
	start := len(dst)
	dst, nanos, err := s.appendValue(dst)
	if err != nil {
		return strconv.AppendInt(dst[:start], s.Long, 10), err
	}
	end := len(dst)
	dst = AppendText(dst, dst[start:], Type{Kind: s.Kind, Scale: max(s.Scale, 0)})
	dst = append(dst[:start], dst[end:]...)
	for range -s.Scale {
		dst = append(dst, '0')
	}
	if nanos != 0 {
		if dst = appendPadded(bytes.TrimSuffix(dst, []byte{'Z'}), nanos, 3); s.Kind == Timestamp {
			dst = append(dst, 'Z')
		}
	}
	return dst, nil
}

// AppendJSON appends the scalar as [AppendJSON] does a value.
func (s *Scalar) AppendJSON(dst []byte) ([]byte, error) {
	switch {
	case s.Kind == JSON:
		if text, err := jsonscan.Whole(s.Bytes); err == nil {
			return append(dst, text...), nil
		}
		fallthrough
	case s.Kind == String || s.Kind == UUID && len(s.Bytes) != 16:
		return jsonscan.AppendString(dst, s.Bytes), nil
	case s.Kind <= Long || s.Kind <= Double && isFinite(s.Float):
		return s.appendText(dst)
	}
	dst, err := s.appendText(append(dst, '"'))
	return append(dst, '"'), err
}

// Scalar sets an input from a value of any type, which is converted exactly or makes the row invalid.
func (b *Builder) Scalar(input int, s *Scalar) {
	c := &b.rules.columns[input]
	switch text := s.Kind == String || s.Kind == JSON || s.Kind == Bytes; {
	case s.Kind == Bytes && c.Kind == Bytes && !c.Array:
		start := len(b.values)
		b.values = AppendBytes(b.values, s.Bytes)
		b.accept(input, start)
	case s.Kind == Bytes && c.Kind == UUID && len(s.Bytes) == 16:
		b.Scalar(input, &Scalar{Kind: UUID, Bytes: s.Bytes})
	case text && (s.Kind != Bytes || c.Kind != JSON):
		b.convert(input, s.Bytes, c.Kind == String || s.Kind == JSON)
	case !b.takeAsItIs(input, s):
		var err error
		if c.Kind == JSON {
			b.spelt, err = s.AppendJSON(b.spelt[:0])
		} else {
			b.spelt, err = s.appendText(b.spelt[:0])
		}
		if err != nil {
			b.reject(input, b.spelt, err)
		} else {
			b.convert(input, b.spelt, true)
		}
	}
}

// takeAsItIs sets an input from a scalar that needs no conversion, if it is one.
func (b *Builder) takeAsItIs(input int, s *Scalar) bool {
	c, start := &b.rules.columns[input], len(b.values)
	integers := (s.Kind == Int || s.Kind == Long) && (c.Kind == Long || c.Kind == Int && s.Long == int64(int32(s.Long)))
	if c.Array || c.nulls != nil || !integers && (s.Kind != c.Kind || s.Kind == Int || s.Kind == UUID && len(s.Bytes) != 16) {
		return false
	}
	values, nanos, err := s.appendValue(b.values)
	if err != nil || nanos != 0 {
		return false
	}
	if c.Kind == Decimal {
		n, fits := ReadUnscaled(values[start:])
		if limit := powersOfTen[min(c.Precision, maxShortDigits)]; !fits || s.Scale != c.Scale || n >= limit || n <= -limit {
			return false
		}
	}
	b.values = values
	b.accept(input, start)
	return true
}

// JSONAt sets an input from what a valid JSON value holds at a path such as items.0.sku, or from all of it.
func (b *Builder) JSONAt(input int, value []byte, path string) {
	for path != "" && value != nil {
		var step string
		step, path, _ = strings.Cut(path, ".")
		value = jsonscan.Child(value, step)
	}
	if value != nil {
		b.JSON(input, value)
	}
}

// Locate finds the fields that a source, such as customer.city, names: the exact one, or else those that match by
// [Fold]. Rest is the path that is left below the field.
func Locate(source string, names []string) (found []int, rest string) {
	for name := source; ; {
		for i, candidate := range names {
			if candidate == name {
				found = append(found, i)
			}
		}
		if found == nil {
			folded := Fold(name)
			for i, candidate := range names {
				if Fold(candidate) == folded {
					found = append(found, i)
				}
			}
		}
		cut := strings.LastIndexAny(name, ".[")
		if found != nil || cut <= 0 {
			return found, strings.TrimPrefix(dotted.Replace(source[len(name):]), ".")
		}
		name = name[:cut]
	}
}
