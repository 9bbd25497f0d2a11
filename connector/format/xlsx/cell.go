package xlsx

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/schema"
)

// style is what a number format says of a number's meaning.
type style struct {
	day, clock bool
	elapsed    bool   // a length of time, such as [h]:mm
	mask       string // of a code, such as 00000-0000
}

var (
	maskCode    = regexp.MustCompile(`^(0[-0 ]{0,99}0)(;@)?$`)
	elapsedCode = regexp.MustCompile(`\[(h+|m+|s+)\]`)
	literalCode = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p`)
	unquoted    = strings.NewReplacer(`\`, "", `"`, "")
)

func styleOf(code string) style {
	if found := maskCode.FindStringSubmatch(unquoted.Replace(code)); found != nil {
		return style{mask: found[1]}
	}
	code = strings.ToLower(code)
	s := style{elapsed: elapsedCode.MatchString(code)}
	code = literalCode.ReplaceAllString(code, "")
	s.clock = s.elapsed || strings.ContainsAny(code, "hs")
	s.day = strings.ContainsAny(code, "dy") || !s.clock && strings.Contains(code, "m")
	return s
}

// builtInStyle knows the formats that ECMA-376 numbers in 18.8.30, with the East Asian and Thai ones.
func builtInStyle(id int) style {
	switch within := func(low, high int) bool { return id >= low && id <= high }; {
	case id == 22 || id == 77:
		return style{day: true, clock: true}
	case within(18, 21) || within(32, 33) || within(45, 47) || within(75, 80):
		return style{clock: true, elapsed: id == 46 || id == 79}
	case within(14, 17) || within(27, 36) || within(50, 58) || within(71, 74) || id == 81:
		return style{day: true}
	}
	return style{}
}

type kind uint8

const (
	text kind = iota
	number
	boolean
	failure // such as #N/A
	uncalculated
)

// Cell is one cell's value.
type Cell struct {
	Text []byte // as it is stored
	style
	kind     kind
	from1904 bool
}

// Empty tells whether the cell holds nothing.
func (c *Cell) Empty() bool { return len(c.Text) == 0 && c.kind != uncalculated }

// IsText tells whether the cell holds text, as a header's do.
func (c *Cell) IsText() bool { return c.kind == text }

// A spreadsheet keeps this many digits of what is typed. Any more are noise from its binary numbers.
const (
	digits    = 15
	tooLong   = 1e15
	dayMillis = 86_400_000
)

// Set sets an input from the cell.
func (c *Cell) Set(b *schema.Builder, input int, room *[]byte) {
	column := &b.Rules().Inputs[input]
	switch c.kind {
	case boolean:
		value := schema.Scalar{Kind: schema.Boolean}
		if text := string(c.Text); text != "0" && !strings.EqualFold(text, "false") {
			value.Long = 1
		}
		b.Scalar(input, &value)
	case uncalculated:
		b.Fail(column.Name, "it is a formula that was never calculated; open the workbook in a spreadsheet and save it")
	case failure:
		if !slices.Contains(column.Nulls, string(c.Text)) {
			b.Fail(column.Name, fmt.Sprintf("it shows the error %[1]s; if that means NULL, set `nulls: [%[1]q]` on the column", c.Text[:min(len(c.Text), 20)]))
		}
	case number:
		c.setNumber(b, input, room)
	default:
		if len(c.Text) == 0 {
			b.Blank(input)
		} else {
			b.Text(input, c.Text)
		}
	}
}

func (c *Cell) setNumber(b *schema.Builder, input int, room *[]byte) {
	column := &b.Rules().Inputs[input]
	n, err := strconv.ParseFloat(string(c.Text), 64)
	switch kind := column.Type.Kind; {
	case err != nil || math.IsNaN(n):
		b.Text(input, c.Text)
	case c.day || c.clock:
		c.setMoment(b, input, n, room)
	case kind == schema.Float || kind == schema.Double:
		b.Canonical(input, c.Text)
	case math.Abs(n) >= tooLong:
		b.Fail(column.Name, "it is a number of more than 15 digits, of which a spreadsheet loses the last; format the column as text and enter it again")
	default:
		spelt := strconv.AppendFloat((*room)[:0], n, 'f', -1, 64)
		if point := bytes.IndexByte(spelt, '.'); point >= 0 && len(spelt) > digits && (kind != schema.Decimal || len(spelt)-point-1 > column.Type.Scale) {
			n, _ = strconv.ParseFloat(string(strconv.AppendFloat(spelt[:0], n, 'e', digits-1, 64)), 64)
			spelt = strconv.AppendFloat(spelt[:0], n, 'f', -1, 64)
		}
		if kind == schema.String && n >= 0 && n == math.Trunc(n) {
			spelt = c.fill(spelt)
		}
		*room = spelt
		b.Canonical(input, spelt)
	}
}

// fill puts digits into the mask, from the right.
func (s style) fill(digits []byte) []byte {
	for at, i := len(digits), len(s.mask)-1; i >= 0; i-- {
		if s.mask[i] == '0' && at > 0 {
			at--
		} else {
			digits = slices.Insert(digits, at, s.mask[i])
		}
	}
	return digits
}

// setMoment reads days from the workbook's epoch, to the millisecond, as a spreadsheet does.
func (c *Cell) setMoment(b *schema.Builder, input int, serial float64, room *[]byte) {
	const lastDay, epoch1900, epoch1904, falseLeapDay = 2_958_466, -25_569, -24_107, 60
	column := &b.Rules().Inputs[input]
	millis := int64(math.Round(min(max(serial, -1), lastDay) * dayMillis))
	days, epoch := millis/dayMillis, int64(epoch1900)
	if c.from1904 {
		epoch = epoch1904
	} else if days < falseLeapDay { // Excel takes 1900 for a leap year
		epoch++
	}
	dayless := c.elapsed || days == 0 && (!c.day || column.Type.Kind == schema.Time)
	switch {
	case serial < 0 || days >= lastDay || !c.from1904 && !dayless && (days == 0 || days == falseLeapDay):
		b.Fail(column.Name, "it is shown as a date, and is no day of a spreadsheet's calendar")
	case c.elapsed && column.Type.Kind == schema.String: // it may be a day or more
		*room = append(strconv.AppendInt((*room)[:0], millis/time.Hour.Milliseconds(), 10), ':')
		*room = time.UnixMilli(millis).UTC().AppendFormat(*room, "04:05.999")
		b.Canonical(input, *room)
	case dayless:
		b.Scalar(input, &schema.Scalar{Kind: schema.Time, Scale: 3, Long: millis})
	case !c.clock && millis%dayMillis == 0:
		b.Scalar(input, &schema.Scalar{Kind: schema.Date, Long: epoch + days})
	default:
		b.Scalar(input, &schema.Scalar{Kind: schema.Datetime, Scale: 3, Long: epoch*dayMillis + millis})
	}
}
