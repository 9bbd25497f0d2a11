package schema

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	_ "time/tzdata" // so that `zone` works on a machine without the zone files
)

const (
	secondsPerDay = 24 * 3600
	microsPerDay  = secondsPerDay * 1e6
)

var (
	errNotTime    = errors.New("is not a time of day from 00:00:00 to 23:59:59")
	errNoZone     = errors.New("has no time zone; set `zone: UTC` (or the zone it was written in) on the column, or make it a datetime")
	errHasZone    = errors.New("has a time zone, which this type would drop; make the column a timestamp")
	errHasClock   = errors.New("has a time of day, which a date would drop; make the column a timestamp or a datetime")
	errTooPrecise = errors.New("is finer than a microsecond; set `truncate: true` on the column to drop the rest")
	errFarOff     = errors.New("is too far from the present")
)

// epochUnits gives, for each `format` that counts from 1970, the power of ten from its unit to microseconds.
var epochUnits = map[string]int{"unix": 6, "unix_ms": 3, "unix_us": 0}

// momentParser reads the dates and times of one column.
type momentParser struct {
	kind     Kind
	order    dateOrder
	zone     *time.Location
	truncate bool
}

func newMomentParser(input Input) (parseFunc, error) {
	p := &momentParser{kind: input.Type.Kind, truncate: input.Truncate}
	if input.Zone != "" {
		var err error
		if p.zone, err = time.LoadLocation(input.Zone); err != nil || input.Zone == "Local" {
			return nil, badSetting(fmt.Errorf("%q is not a time zone; write UTC, or a name such as Europe/Berlin", input.Zone), "zone")
		}
	}
	if scale, counts := epochUnits[strings.ToLower(input.Format)]; counts && p.kind == Timestamp {
		return epochParser(scale), nil
	}
	if p.kind == Time {
		return p.timeOfDay, noFormat(input)
	}
	var err error
	if p.order, err = parseDateOrder(input.Format); err != nil {
		return nil, badSetting(err, "format")
	}
	return p.moment, nil
}

func epochParser(scale int) parseFunc {
	count := &numberParser{Type: Type{Kind: Decimal, Precision: maxShortDigits, Scale: scale}, mark: '.'}
	return func(in *input, dst, text []byte) ([]byte, error) {
		start := len(dst)
		dst, err := count.decimal(in, dst, text)
		if err != nil {
			return dst, errors.New("is not a count from 1970 in the unit of the column's `format`")
		}
		micros, _ := ReadUnscaled(dst[start:])
		return AppendLong(dst[:start], micros), nil
	}
}

func (p *momentParser) timeOfDay(_ *input, dst, text []byte) ([]byte, error) {
	micros, rest, err := p.clock(text)
	if err == nil && len(rest) > 0 {
		err = errNotTime
	}
	return AppendLong(dst, micros), err
}

// inUTC reads the usual instant, 2026-01-15T09:30:00 with any microseconds and then Z, +00 or +00:00, several digits at a time.
func inUTC(text []byte) (micros int64, ok bool) {
	if len(text) < 20 || text[10] != 'T' && text[10] != ' ' {
		return 0, false
	}
	days, ok := isoDay(text)
	hour, minute, second, clocked := threePairs(text[11:], ':')
	rest := text[19:]
	if rest[0] == '.' {
		size := 1
		for ; size < len(rest) && size <= 6 && rest[size]-'0' <= 9; size++ {
			micros = 10*micros + int64(rest[size]-'0')
		}
		micros, rest = micros*powersOfTen[7-size], rest[size:]
	}
	ok = ok && clocked && hour < 24 && minute < 60 && second < 60 && (string(rest) == "+00:00" || string(rest) == "Z" || string(rest) == "+00")
	return (days*secondsPerDay+hour*3600+minute*60+second)*1e6 + micros, ok
}

func (p *momentParser) moment(in *input, dst, text []byte) ([]byte, error) {
	if !p.order.given && p.kind == Timestamp {
		if micros, ok := inUTC(text); ok {
			return AppendLong(dst, micros), nil
		}
	} else if !p.order.given && p.kind == Date && len(text) == 10 {
		if days, ok := isoDay(text); ok {
			return AppendLong(dst, days), nil
		}
	}
	days, rest, err := p.order.day(in, text)
	if err != nil {
		return p.infinity(dst, text, err)
	}
	var micros, offset int64
	var zoned bool
	if len(rest) > 0 {
		for len(rest) > 1 && (rest[0] == 'T' || rest[0] == ' ' || rest[0] == 't' || rest[0] == ',') {
			rest = rest[1:]
		}
		if micros, rest, err = p.clock(rest); err != nil {
			return dst, err
		}
		if zoned = len(rest) > 0; zoned {
			if offset, err = zoneOffset(rest); err != nil {
				return dst, err
			}
		}
	}
	seconds := days*secondsPerDay + micros/1e6
	switch {
	case p.kind == Date && micros != 0:
		return dst, errHasClock
	case p.kind == Date:
		return AppendLong(dst, days), nil
	case p.kind == Datetime && zoned:
		return dst, errHasZone
	case p.kind == Timestamp && !zoned:
		if offset, err = p.offsetAt(seconds); err != nil {
			return dst, err
		}
	}
	if seconds -= offset; max(seconds, -seconds) >= math.MaxInt64/1_000_000 {
		return dst, errFarOff
	}
	return AppendLong(dst, seconds*1e6+micros%1e6), nil
}

func (p *momentParser) infinity(dst, text []byte, otherwise error) ([]byte, error) {
	n := int64(InfiniteTime)
	if p.kind == Date {
		n = InfiniteDate
	}
	switch string(text) {
	case "infinity":
		return AppendLong(dst, n), nil
	case "-infinity":
		return AppendLong(dst, -n-1), nil
	}
	return dst, otherwise
}

// offsetAt finds the zone's offset at a wall-clock time, which a change of the clocks can skip or repeat.
func (p *momentParser) offsetAt(wall int64) (int64, error) {
	if p.zone == nil {
		return 0, errNoZone
	}
	offset := func(instant int64) int64 {
		_, seconds := time.Unix(instant, 0).In(p.zone).Zone()
		return int64(seconds)
	}
	before, after := offset(wall-secondsPerDay), offset(wall+secondsPerDay)
	if before == after {
		return before, nil
	}
	switch early, late := offset(wall-before) == before, offset(wall-after) == after; {
	case early && late:
		return 0, fmt.Errorf("happens twice in %s, when the clocks go back; write it with its offset", p.zone)
	case early:
		return before, nil
	case late:
		return after, nil
	}
	return 0, fmt.Errorf("does not exist in %s, where the clocks skip it; check the column's `zone`", p.zone)
}

// clock reads 9:30, 09:30:15.25, 093015 or 9:30 PM off the front.
func (p *momentParser) clock(text []byte) (micros int64, rest []byte, err error) {
	hour, minute, second, rest, ok := hoursMinutesSeconds(text)
	if !ok || len(text)-len(rest) < 4 {
		return 0, nil, errNotTime
	}
	if len(rest) > 1 && (rest[0] == '.' || rest[0] == ',') && len(text)-len(rest) >= 6 {
		size := countDigits(rest[1:])
		kept := min(size, 6)
		if size > kept && !p.truncate && hasValue(rest[1+kept:1+size]) {
			return 0, nil, errTooPrecise
		}
		micros, rest = digitsValue(rest[1:1+kept])*powersOfTen[6-kept], rest[1+size:]
	}
	rest = skipSpaces(rest)
	if len(rest) >= 2 && rest[1]|0x20 == 'm' && (rest[0]|0x20 == 'a' || rest[0]|0x20 == 'p') && hour >= 1 && hour <= 12 {
		if hour %= 12; rest[0]|0x20 == 'p' {
			hour += 12
		}
		rest = skipSpaces(rest[2:])
	}
	if hour > 23 {
		return 0, nil, errNotTime
	}
	return (hour*3600+minute*60+second)*1e6 + micros, rest, nil
}

// hoursMinutesSeconds reads one to three numbers, with or without colons.
func hoursMinutesSeconds(text []byte) (hour, minute, second int64, rest []byte, ok bool) {
	if len(text) == 8 || len(text) > 8 && text[8]-'0' > 9 {
		if hour, minute, second, ok := threePairs(text, ':'); ok {
			return hour, minute, second, text[8:], minute < 60 && second < 60
		}
	}
	size := countDigits(text)
	switch rest = text[size:]; size {
	case 1, 2:
		hour = digitsValue(text[:size])
		if len(rest) >= 3 && rest[0] == ':' && countDigits(rest[1:]) == 2 {
			minute, rest = digitsValue(rest[1:3]), rest[3:]
		}
		if len(rest) >= 3 && rest[0] == ':' && countDigits(rest[1:]) == 2 {
			second, rest = digitsValue(rest[1:3]), rest[3:]
		}
	case 4, 6:
		hour, minute, second = digitsValue(text[:2]), digitsValue(text[2:4]), digitsValue(text[4:size])
	default:
		return 0, 0, 0, nil, false
	}
	return hour, minute, second, rest, minute < 60 && second < 60
}

// zoneOffset reads Z, UTC, +02, -0530 or +05:30, as seconds east of Greenwich.
func zoneOffset(text []byte) (int64, error) {
	if len(text) == 1 && text[0]|0x20 == 'z' || string(text) == "+00:00" {
		return 0, nil
	}
	if text[0] == 'U' || text[0] == 'G' {
		if text = bytes.TrimPrefix(bytes.TrimPrefix(text, []byte("UTC")), []byte("GMT")); len(text) == 0 {
			return 0, nil
		}
	}
	hour, minute, second, rest, ok := hoursMinutesSeconds(text[1:])
	if !ok || len(rest) > 0 || hour > 18 || text[0] != '+' && text[0] != '-' {
		return 0, errors.New("does not end in a zone that means one thing, such as Z, UTC or +01:00")
	}
	offset := hour*3600 + minute*60 + second
	if text[0] == '-' {
		offset = -offset
	}
	return offset, nil
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

func digitsValue(digits []byte) (n int64) {
	for _, digit := range digits {
		n = n*10 + int64(digit-'0')
	}
	return n
}

// splitMicros parts microseconds from 1970 into the day and the time of day.
func splitMicros(n int64) (days, micros int64) {
	days, micros = n/microsPerDay, n%microsPerDay
	if micros < 0 {
		return days - 1, micros + microsPerDay
	}
	return days, micros
}

// Present is the latest date, timestamp or datetime that is not in the future. One without
// a zone is in the future only if it is so in the zone that is furthest ahead.
func Present(kind Kind) int64 {
	now := time.Now()
	if kind != Timestamp {
		now = now.Add(14 * time.Hour)
	}
	if kind == Date {
		return now.Unix() / secondsPerDay
	}
	return now.UnixMicro()
}

// ParseDay reads a date as a Builder does, and counts it from 1970-01-01.
func ParseDay(text string) (int64, error) {
	day, rest, err := dateOrder{}.day(&input{}, []byte(text))
	if err == nil && len(rest) > 0 {
		err = errNotDate
	}
	return day, err
}
