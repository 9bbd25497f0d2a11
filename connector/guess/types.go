package guess

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/schema"
)

// candidate is a type that a column may still have. Its gate keeps out what the type would
// take but change, such as 007 for a number.
type candidate struct {
	schema.Input
	gate    func(text []byte) bool
	builder *schema.Builder
}

// survey narrows down one column's type.
type survey struct {
	live    []candidate
	values  int
	marks   []string // the texts for "no value" that it has
	last    []byte
	zeros   bool // some value is digits with a leading zero
	commas  bool
	yes     bool
	code    bool // its name says that its digits are no number
	longest int
	// decimals is the most digits after a point, and after a comma.
	decimals map[byte]int
	shapes   map[[17]byte]bool
}

const (
	pointFormat, commaFormat = "1,234.5", "1.234,5"
	dayFirst, monthFirst     = "DD/MM/YYYY", "MM/DD/YYYY"
)

var (
	// marks count as NULL only in a column whose other values are no text, where NA cannot be Namibia.
	marks    = []string{"NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "-", `\N`}
	codeName = regexp.MustCompile(`(^|_)(zip|zipcode|postcode|postal|plz|phone|fax|mobile|isbn|ean|upc|gtin|iban|ssn)(_code|_number|_no)?$`)
	exponent = regexp.MustCompile(`^-?\d(\.\d+[eE][-+]?|[eE][-+])\d+$`)
)

func only(text []byte, chars string) bool { return len(bytes.Trim(text, chars)) == 0 }

func leadingZero(text []byte) bool { return len(text) > 1 && text[0] == '0' && text[1]-'0' <= 9 }

func isNumber(text []byte) bool {
	digits := bytes.TrimPrefix(text, []byte("-"))
	// Without a decimal mark, digits in groups are more likely a telephone's.
	return !leadingZero(digits) && (only(digits, "0123456789") || bytes.ContainsAny(digits, ".,") && only(digits, "0123456789., '\u00a0\u202f"))
}

func newSurvey(name string) *survey {
	s := &survey{code: codeName.MatchString(name), decimals: map[byte]int{}, shapes: map[[17]byte]bool{}}
	add := func(t schema.Type, format string, truncate bool, gate func([]byte) bool) {
		t.Nullable = true
		input := schema.Input{Column: schema.Column{Name: "value", Type: t}, Format: format, Truncate: truncate}
		rules, _ := schema.Compile(schema.Spec{Inputs: []schema.Input{input}, ByContent: true}) // each of these is valid
		s.live = append(s.live, candidate{input, gate, rules.NewBuilder()})
	}
	if s.code {
		return s
	}
	add(schema.Type{Kind: schema.Boolean}, "", false, func(text []byte) bool { return len(text) > 1 && text[0] > '9' && text[0]|0x20 != 'o' })
	for _, order := range []string{"", dayFirst, monthFirst} {
		compact := dayName.MatchString(name) && order == "" // 20260115
		add(schema.Type{Kind: schema.Date}, order, false, func(text []byte) bool {
			return !bytes.ContainsRune(text, ':') && (compact || !only(text, "0123456789"))
		})
		for _, truncate := range []bool{false, true} {
			for _, kind := range []schema.Kind{schema.Timestamp, schema.Datetime} {
				add(schema.Type{Kind: kind}, order, truncate, func(text []byte) bool { return !only(text, "0123456789") })
			}
		}
	}
	add(schema.Type{Kind: schema.Long}, "", false, func(text []byte) bool {
		if idName.MatchString(name) {
			text = bytes.TrimSuffix(text, []byte(".0")) // as pandas writes a column that has gaps
		}
		return isNumber(text) && !bytes.ContainsAny(text, ".,")
	})
	for _, format := range []string{pointFormat, commaFormat} {
		add(schema.Type{Kind: schema.Decimal, Precision: 38, Scale: 20}, format, false, isNumber)
	}
	add(schema.Type{Kind: schema.Double}, pointFormat, false, func(text []byte) bool { return isNumber(text) && len(text) < 26 || exponent.Match(text) })
	add(schema.Type{Kind: schema.Time}, "", false, func(text []byte) bool { return bytes.ContainsRune(text, ':') })
	add(schema.Type{Kind: schema.UUID}, "", false, func(text []byte) bool { return len(text) == 36 })
	return s
}

// add takes a value into account, and tells whether it is one.
func (s *survey) add(text []byte) bool {
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return false
	}
	if at := slices.IndexFunc(marks, func(mark string) bool { return mark == string(text) }); at >= 0 {
		if !slices.Contains(s.marks, marks[at]) {
			s.marks = append(s.marks, marks[at])
		}
		return true
	}
	s.values++
	s.zeros = s.zeros || leadingZero(text) && only(text, "0123456789")
	if len(s.live) == 0 || bytes.Equal(text, s.last) || s.knowsShape(text) {
		return true
	}
	s.last, s.longest = append(s.last[:0], text...), max(s.longest, len(text))
	s.commas, s.yes = s.commas || bytes.ContainsRune(text, ','), s.yes || text[0]|0x20 != 'n'
	if at := bytes.LastIndexAny(text, ".,"); at >= 0 {
		s.decimals[text[at]] = max(s.decimals[text[at]], len(text)-at-1)
	}
	s.live = slices.DeleteFunc(s.live, func(c candidate) bool {
		if !c.gate(text) {
			return true
		}
		c.builder.Reset()
		c.builder.Text(0, text)
		_, invalid := c.builder.Finish()
		return invalid != nil
	})
	return true
}

// knowsShape tells whether a number with the same marks in the same places has been taken. Which digits
// a short number has makes no difference, but for a leading zero.
func (s *survey) knowsShape(text []byte) bool {
	var shape [17]byte
	if kind := s.live[0].Type.Kind; kind != schema.Long && kind != schema.Decimal || len(text) > len(shape) || bytes.ContainsAny(text, "eE") {
		return false
	}
	for i, char := range text {
		if shape[i] = char; char-'0' <= 9 && (char != '0' || i > 0 && text[i-1]-'0' <= 9) {
			shape[i] = '9'
		}
	}
	known := s.shapes[shape]
	s.shapes[shape] = true
	return known
}

// takes tells whether a candidate like another, but for its format, is left.
func (s *survey) takes(like candidate, format string) bool {
	return slices.ContainsFunc(s.live, func(c candidate) bool {
		return c.Type.Kind == like.Type.Kind && c.Truncate == like.Truncate && c.Format == format
	})
}

// conclude gives a column of text its type, unless the values leave open what they mean.
func (s *survey) conclude(c *column) {
	switch {
	case s.code:
		c.why = "a code by its name, so kept as text"
	case s.values == 0 && s.marks == nil:
		c.why = "always empty, so its type is unknown"
	case s.values == 0 || len(s.live) == 0 || s.live[0].Type.Kind == schema.Boolean && !s.yes: // NO is also Norway
		if c.why = "text"; s.zeros {
			c.why = "text, which keeps its leading zeros"
		}
		if s.marks != nil {
			c.why += fmt.Sprintf("; %s is kept as a value, unless you list it in `nulls`", strings.Join(s.marks, " or "))
		}
	default:
		best := s.live[0]
		why, settled := s.settle(&best)
		if c.why = why; !settled {
			return
		}
		if c.Type, c.Format, c.Truncate, c.Nulls = best.Type, best.Format, best.Truncate, append(c.Nulls, s.marks...); c.Truncate {
			c.why += ", cut to microseconds"
		}
		if c.Nulls != nil {
			c.gaps, c.why = true, c.why+", with "+strings.Join(c.Nulls, " or ")+" for none"
		}
	}
}

// settle chooses the format and the size of the first candidate that is left.
func (s *survey) settle(best *candidate) (why string, settled bool) {
	switch kind := best.Type.Kind; {
	case kind.Dated():
		why = map[schema.Kind]string{schema.Date: "dates", schema.Timestamp: "instants", schema.Datetime: "times with no zone; for instants, make it a timestamp with a `zone`"}[kind]
		switch days, months := s.takes(*best, dayFirst), s.takes(*best, monthFirst); {
		case days && months && best.Format != "":
			return fmt.Sprintf("the day or the month may come first, so kept as text; if you know, write {type: %q, format: %s} or %s", kind.String()+"?", dayFirst, monthFirst), false
		case days && !months:
			best.Format, why = dayFirst, why+", the day first"
		case months && !days:
			best.Format, why = monthFirst, why+", the month first"
		}
		return why, true
	case (kind == schema.Decimal || kind == schema.Double) && len(s.decimals) == 0 && only(s.last, "-0123456789"):
		return "digits, too many for a long, so kept as text", false
	case kind == schema.Decimal && s.commas && s.takes(*best, pointFormat) && s.takes(*best, commaFormat):
		return fmt.Sprintf("its comma may group thousands or start the decimals, so kept as text; if you know, make it a decimal with format: %q or %q", pointFormat, commaFormat), false
	case kind == schema.Decimal && !s.commas && best.Format == commaFormat:
		return "text", false // such as 10.200.100.100
	case kind == schema.Decimal:
		scale := s.decimals[map[string]byte{pointFormat: '.', commaFormat: ','}[best.Format]]
		if best.Type.Scale, best.Type.Precision = scale, 38; s.longest+scale <= 16 {
			best.Type.Precision = 18
		}
		if why = fmt.Sprintf("exact numbers with up to %d decimals; one with more is a reject", scale); !s.commas && s.takes(*best, commaFormat) {
			why += "; the point is taken to start the decimals"
		}
		if !s.commas {
			best.Format = ""
		}
		return why, true
	case kind == schema.Double && !s.commas:
		best.Format = ""
	}
	return cmp.Or(map[schema.Kind]string{
		schema.Boolean: "yes or no", schema.Long: "whole numbers", schema.Double: "numbers of any size, kept to about 15 digits", schema.Time: "times of day",
	}[best.Type.Kind], "UUIDs"), true
}
