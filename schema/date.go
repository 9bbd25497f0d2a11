package schema

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

var (
	errNotDate       = errors.New("is not a date; write it as 2026-01-15, or set a `format` such as DD/MM/YYYY (or unix, for a timestamp) on the column")
	errNoSuchDay     = errors.New("is not a day of the calendar")
	errAmbiguousDate = errors.New("is ambiguous: the day or the month may come first; set `format: DD/MM/YYYY` or `format: MM/DD/YYYY` on the column")
	errMixedOrders   = errors.New("has its day and month the other way round than an earlier date of the column; write them all one way, and set `format: DD/MM/YYYY` or `format: MM/DD/YYYY` on the column")
	errShortYear     = errors.New("has a two-digit year, so its order is open; set a `format` such as DD/MM/YY on the column")
)

// dateOrder says which of a date's three parts is which. Its zero value leaves that to the text.
type dateOrder struct {
	given            bool
	year, month, dom int
	shortYear        bool
}

var (
	strftime    = strings.NewReplacer("%Y", "YYYY", "%y", "YY", "%m", "MM", "%b", "MMM", "%B", "MMM", "%d", "DD", "%e", "DD")
	datePattern = regexp.MustCompile(`^(YYYY|YY|M+|DD?)[-/., ]*(M+|DD?)[-/., ]*(YYYY|YY|M+|DD?)(?:$|[^YMD])`)
)

// parseDateOrder reads a pattern such as DD/MM/YYYY. A time of day needs no pattern, so the rest is ignored.
func parseDateOrder(format string) (dateOrder, error) {
	if format == "" {
		return dateOrder{}, nil
	}
	var letters string
	parts := datePattern.FindStringSubmatch(strings.ToUpper(strftime.Replace(format)))
	if parts != nil {
		letters = parts[1][:1] + parts[2][:1] + parts[3][:1]
	}
	o := dateOrder{given: true, year: strings.Index(letters, "Y"), month: strings.Index(letters, "M"), dom: strings.Index(letters, "D")}
	if min(o.year, o.month, o.dom) < 0 {
		return o, fmt.Errorf("%q is not a date format; write one such as DD/MM/YYYY or MM-DD-YY, or for a timestamp unix, unix_ms or unix_us", format)
	}
	o.shortYear = parts[1+o.year] == "YY"
	return o, nil
}

// datePart is a number or a month's name.
type datePart struct {
	value  int64
	digits int // 0 for a name
}

// day reads a date off the front, as days from 1970-01-01.
func (o dateOrder) day(in *input, text []byte) (days int64, rest []byte, err error) {
	if (len(text) == 10 || len(text) > 10 && text[10]-'0' > 9) && (o.year != 0 || o.month != 2) {
		if days, ok := isoDay(text); ok {
			return days, text[10:], nil
		}
		if _, _, _, shaped := threePairs(text[2:], '-'); shaped && countDigits(text) == 4 {
			return 0, nil, errNoSuchDay
		}
	}
	signed := len(text) > 0 && (text[0] == '-' || text[0] == '+')
	parts, rest, ok := o.parts(text, signed)
	if !ok {
		return 0, nil, errNotDate
	}
	if !o.given {
		if o, err = evidentOrder(parts); err != nil {
			return 0, nil, err
		}
	}
	year, month, dom := parts[o.year], parts[o.month], parts[o.dom]
	switch {
	case dom.digits == 0 || dom.digits > 2 || month.digits > 2 || signed && o.year != 0:
		return 0, nil, errNotDate
	case o.shortYear && year.digits == 2:
		year.value = 1969 + (year.value+31)%100 // 69 is 1969 and 68 is 2068, as in POSIX
	case year.digits == 2:
		return 0, nil, errShortYear
	case year.digits < 4 || year.digits > 4 && !signed:
		return 0, nil, errNotDate
	case text[0] == '-':
		year.value = -year.value
	}
	days, err = civilDays(year.value, month.value, dom.value)
	if err == nil && !o.given && o.year == 2 && month.digits > 0 && month.value != dom.value {
		err = in.noteOrder(o.dom == 0)
	}
	return days, rest, err
}

// noteOrder fails if the column has had a date in the other order, since then some writer has swapped days and months.
func (in *input) noteOrder(dayFirst bool) error {
	if in.dayFirst == nil {
		in.dayFirst = map[int]bool{}
	}
	if earlier, known := in.dayFirst[in.column]; known && earlier != dayFirst {
		return errMixedOrders
	}
	in.dayFirst[in.column] = dayFirst
	return nil
}

// isoDay reads 2026-01-15 off the front of at least ten bytes.
func isoDay(text []byte) (days int64, ok bool) {
	year, month, dom, ok := threePairs(text[2:], '-')
	thousands, hundreds := int64(text[0]-'0'), int64(text[1]-'0')
	days, err := civilDays(1000*thousands+100*hundreds+year, month, dom)
	return days, ok && thousands <= 9 && hundreds <= 9 && err == nil
}

// threePairs reads eight bytes such as 09:30:15 at once.
func threePairs(text []byte, mark uint64) (first, second, third int64, ok bool) {
	const zeros, marks = 0x3030003030003030, 0x0000010000010000
	digits := binary.LittleEndian.Uint64(text) ^ (zeros | mark*marks)
	pairs := 10*digits + digits>>8
	// Adding 0x76 sets the high bit of a byte above 9, and adding 0x7f that of one above 0.
	return int64(byte(pairs)), int64(byte(pairs >> 24)), int64(byte(pairs >> 48)), (digits|(digits+0x76767f76767f7676))&0x8080808080808080 == 0
}

func (o dateOrder) parts(text []byte, signed bool) (parts [3]datePart, rest []byte, ok bool) {
	if signed {
		text = text[1:]
	}
	widths := [3]int{2, 2, 2}
	if !o.shortYear {
		widths[o.year] = 4
	}
	// Without marks, only the whole date, or that and HHMMSS, is taken: other lengths are counts.
	size := countDigits(text) - widths[0] - widths[1] - widths[2]
	compact := !signed && (size == 0 || size == 6)
	for i := range parts {
		if i > 0 {
			text = bytes.TrimLeft(text, "-/., ")
		}
		if size = countDigits(text); compact {
			size = widths[i]
		}
		if size > 7 {
			return parts, nil, false
		}
		if parts[i] = (datePart{digitsValue(text[:size]), size}); size == 0 {
			if parts[i].value, size = monthName(text); size == 0 {
				return parts, nil, false
			}
		}
		text = text[size:]
	}
	return parts, text, true
}

// monthName reads an English month, whole or cut to three letters or more.
func monthName(text []byte) (month int64, size int) {
	for size < len(text) && text[size]|0x20-'a' < 26 {
		size++
	}
	for month := time.January; month <= time.December && size >= 3; month++ {
		if name := month.String(); size <= len(name) && strings.EqualFold(name[:size], string(text[:size])) {
			return int64(month), size
		}
	}
	return 0, 0
}

// evidentOrder finds the only order in which the parts make a date.
func evidentOrder(parts [3]datePart) (dateOrder, error) {
	switch first, second := parts[0], parts[1]; {
	case first.digits >= 4:
		return dateOrder{year: 0, month: 1, dom: 2}, nil
	case parts[2].digits == 2:
		return dateOrder{}, errShortYear
	case parts[2].digits != 4:
		return dateOrder{}, errNotDate
	case second.digits == 0 || first.value > 12 || first.value == second.value && first.digits > 0:
		return dateOrder{dom: 0, month: 1, year: 2}, nil
	case first.digits == 0 || second.value > 12:
		return dateOrder{month: 0, dom: 1, year: 2}, nil
	}
	return dateOrder{}, errAmbiguousDate
}

var daysInMonth = [13]int64{0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

// civilDays counts the days from 1970-01-01 in the proleptic Gregorian calendar.
func civilDays(year, month, dom int64) (int64, error) {
	if month < 1 || month > 12 || dom < 1 || dom > daysInMonth[month] ||
		month == 2 && dom == 29 && (year%4 != 0 || year%100 == 0 && year%400 != 0) {
		return 0, errNoSuchDay
	}
	// Years are counted from March, which puts the leap day last, and from far enough back to be positive.
	const cycles, daysPerCycle, daysTo1970 = 30_000, 146_097, 719_468
	if month <= 2 {
		year, month = year-1, month+12
	}
	y := uint64(year + 400*cycles)
	days := int64(365*y+y/4-y/100+y/400) + (153*(month-3)+2)/5 + dom - 1 - cycles*daysPerCycle - daysTo1970
	if days <= NegativeInfiniteDate || days >= InfiniteDate {
		return 0, errFarOff
	}
	return days, nil
}
