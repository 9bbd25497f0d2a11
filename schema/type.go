// Package schema says what a row is, and is the only place where values are
// converted. A row is a flat Avro body. A [Builder] makes one from text under a
// stream's [Rules], and [Schema.Split] opens one into its [Fields].
package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Kind is a type without its parameters.
type Kind uint8

// The kinds. Timestamp is an instant; Datetime has no zone.
const (
	Boolean Kind = iota
	Int
	Long
	Float
	Double
	Decimal
	String
	Bytes
	Date
	Time
	Timestamp
	Datetime
	UUID
	JSON
)

// MaxPrecision is the most digits that a decimal may have, as in PostgreSQL.
const MaxPrecision = 1000

var kindNames = []string{
	"boolean", "int", "long", "float", "double", "decimal", "string", "bytes",
	"date", "time", "timestamp", "datetime", "uuid", "json",
}

func (k Kind) String() string { return kindNames[k] }

// Integral tells whether values of the kind are read with [ReadLong].
func (k Kind) Integral() bool {
	return k == Int || k == Long || k >= Date && k <= Datetime
}

// Dated tells whether values of the kind lie on a day.
func (k Kind) Dated() bool { return k == Date || k == Timestamp || k == Datetime }

// Type is a column's type.
type Type struct {
	Kind             Kind
	Precision, Scale int // of a decimal
	Nullable         bool
	Array            bool
	NullableItems    bool // of an array
}

var typeSyntax = regexp.MustCompile(`^([a-z]+)(?:\((\d{1,5}),(\d{1,5})\))?(?:(\??)(\[\]))?(\??)$`)

// ParseType reads a type as the pipeline file spells it: long, string?, decimal(12,2), int?[].
func ParseType(text string) (Type, error) {
	parts := typeSyntax.FindStringSubmatch(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if parts == nil && strings.HasPrefix(text, "decimal(") {
		return Type{}, fmt.Errorf(`%q is not a type; write "decimal(12,2)", with the quotes when it is inside { }`, text)
	}
	if parts == nil || !slices.Contains(kindNames, parts[1]) {
		return Type{}, fmt.Errorf("%q is not a type; the types are %s, with [] for an array and ? to allow null",
			text, strings.Join(kindNames, ", "))
	}
	t := Type{
		Kind:          Kind(slices.Index(kindNames, parts[1])),
		NullableItems: parts[4] != "", Array: parts[5] != "", Nullable: parts[6] != "",
	}
	t.Precision, _ = strconv.Atoi(parts[2])
	t.Scale, _ = strconv.Atoi(parts[3])
	switch {
	case t.Kind != Decimal && parts[2] != "":
		return t, fmt.Errorf("%q is not a type; only decimal takes a precision and a scale", text)
	case t.Kind == Decimal && (t.Precision < 1 || t.Precision > MaxPrecision || t.Scale > t.Precision):
		return t, fmt.Errorf(`a decimal needs a precision from 1 to %d and a scale no larger, as in "decimal(12,2)"`, MaxPrecision)
	}
	return t, nil
}

func (t Type) String() string {
	text := t.Kind.String()
	if t.Kind == Decimal {
		text += fmt.Sprintf("(%d,%d)", t.Precision, t.Scale)
	}
	if t.NullableItems {
		text += "?"
	}
	if t.Array {
		text += "[]"
	}
	if t.Nullable {
		text += "?"
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (t Type) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Type) UnmarshalText(text []byte) (err error) {
	*t, err = ParseType(string(text))
	return err
}

// CanBeKey tells whether equal values of the type always have equal bytes.
func (t Type) CanBeKey() bool {
	return !t.Array && t.Kind != Float && t.Kind != Double && t.Kind != JSON
}

// Item is the type of an array's items.
func (t Type) Item() Type {
	return Type{Kind: t.Kind, Precision: t.Precision, Scale: t.Scale, Nullable: t.NullableItems}
}

// Encoding is the same for two types exactly when equal bytes mean equal values.
func (t Type) Encoding() Type {
	t.Nullable, t.Precision = false, 0
	if t.Kind == Int {
		t.Kind = Long
	}
	return t
}

// TypeText names the column's type for people.
func (c Column) TypeText() string { return cmp.Or(c.Native, strings.TrimSuffix(c.Type.String(), "?")) }

// Holds tells whether every value of another column, NULL aside, is also one of this column's.
func (c Column) Holds(other Column) bool {
	wide, narrow := c.Type, other.Type
	switch {
	case wide.Array != narrow.Array:
		return false
	case c.Native == "numeric":
		return other.Native == "numeric" || narrow.Kind == Decimal || narrow.Kind == Int || narrow.Kind == Long
	case c.Native != other.Native && c.Native != "":
		// Only a length can grow, as from character varying(10) to (20) or to none.
		var length, earlier int
		name, rest, limited := strings.Cut(c.Native, "(")
		_, _ = fmt.Sscanf(rest, "%d", &length)
		_, err := fmt.Sscanf(strings.TrimPrefix(other.Native, name), "(%d)", &earlier)
		return err == nil && wide.Kind == narrow.Kind && (!limited || length >= earlier)
	}
	switch digits := map[Kind]int{Int: 10, Long: 19, Decimal: narrow.Precision - narrow.Scale}[narrow.Kind]; wide.Kind {
	case Decimal:
		return (digits > 0 || narrow.Kind == Decimal) && wide.Scale >= narrow.Scale && wide.Precision-wide.Scale >= digits
	case Long:
		return narrow.Kind == Long || narrow.Kind == Int
	case Double:
		return narrow.Kind == Double || narrow.Kind == Float || narrow.Kind == Int
	}
	return wide.Kind == narrow.Kind
}
