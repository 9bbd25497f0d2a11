package schema

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"strconv"
)

// The two values of `format` for a number.
const (
	pointFormat = "1,234.5"
	commaFormat = "1.234,5"
)

var (
	errNotNumber       = errors.New("is not a number")
	errAmbiguousNumber = fmt.Errorf("is ambiguous: its mark may group thousands or start the decimals; set `format: %q` or `format: %q` on the column", pointFormat, commaFormat)
	errMixedMarks      = fmt.Errorf("leaves it open whether a point groups thousands, since other numbers here have a decimal comma; set `format: %q` or `format: %q` on the numeric columns", commaFormat, pointFormat)
	errLostDigits      = errors.New("has lost its last digits, as when a spreadsheet shortens a long number; export the column as text")
)

var powersOfTen = [maxShortDigits + 1]int64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
}

// numberParser reads the numbers of one column.
type numberParser struct {
	Type
	mark byte // the decimal mark, or 0 if the text has to show it
}

func newNumberParser(t Type, format string) (*numberParser, error) {
	mark, known := map[string]byte{"": 0, pointFormat: '.', commaFormat: ','}[format]
	if !known {
		return nil, fmt.Errorf("the format of a number is %q or %q", pointFormat, commaFormat)
	}
	return &numberParser{Type: t, mark: mark}, nil
}

// numeral is a number as digits × 10^exponent.
type numeral struct {
	negative   bool
	digits     []byte // without leading zeros
	exponent   int
	scientific bool
}

// appendNumber appends n / 10^decimals as an integer or a decimal, if the type plainly holds it.
func (t *Type) appendNumber(dst []byte, n int64, decimals int) (_ []byte, fits bool) {
	if t.Kind != Decimal {
		if decimals > 0 || t.Kind == Int && n != int64(int32(n)) {
			return dst, false
		}
		return AppendLong(dst, n), true
	}
	shift := t.Scale - decimals
	if room := min(t.Precision, maxShortDigits) - shift; shift < 0 || room < 0 || max(n, -n) >= powersOfTen[room] {
		return dst, false
	}
	return AppendUnscaled(dst, n*powersOfTen[shift]), true
}

func (p *numberParser) integer(in *input, dst, text []byte) ([]byte, error) {
	n, decimals, size := leadingNumber(text)
	if size == 0 || size < len(text) || decimals > 0 {
		digits, err := p.scaled(in, text, 19)
		if err != nil {
			return dst, err
		}
		if n, err = strconv.ParseInt(string(digits), 10, 64); err != nil {
			return dst, p.tooLarge()
		}
	}
	dst, fits := p.appendNumber(dst, n, 0)
	if !fits {
		return dst, p.tooLarge()
	}
	return dst, nil
}

func (p *numberParser) decimal(in *input, dst, text []byte) ([]byte, error) {
	n, decimals, size := leadingNumber(text)
	if unambiguous := in.typed || decimals != 3 && p.mark != ','; size > 0 && size == len(text) && unambiguous {
		if dst, fits := p.appendNumber(dst, n, decimals); fits {
			return dst, nil
		}
	}
	digits, err := p.scaled(in, text, p.Precision)
	if err != nil {
		return dst, err
	}
	if len(digits) <= maxShortDigits {
		n, _, _ = leadingNumber(digits)
		return AppendUnscaled(dst, n), nil
	}
	large, _ := new(big.Int).SetString(string(digits), 10)
	return appendBig(dst, large), nil
}

func (p *numberParser) float(in *input, dst, text []byte) ([]byte, error) {
	var n numeral
	if !in.typed && !isFloatWord(text) {
		var err error
		if n, err = p.scan(in, text); err != nil {
			return dst, err
		}
		in.digits = strconv.AppendInt(append(n.signed(), 'e'), int64(n.exponent), 10)
		text = in.digits
	}
	bitSize := 64
	if p.Kind == Float {
		bitSize = 32
	}
	f, err := strconv.ParseFloat(string(text), bitSize)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return dst, errNotNumber
	case err != nil || f == 0 && hasValue(text):
		return dst, fmt.Errorf("is out of the range of a %s", p.Kind)
	}
	return AppendFloat(dst, f, p.Kind), nil
}

func isFloatWord(text []byte) bool {
	word := bytes.TrimLeft(text, "+-")
	return bytes.EqualFold(word, []byte("nan")) || bytes.EqualFold(word, []byte("inf")) || bytes.EqualFold(word, []byte("infinity"))
}

// hasValue tells whether a digit other than 0 comes before the exponent.
func hasValue(text []byte) bool {
	at := bytes.IndexAny(text, "123456789eE")
	return at >= 0 && text[at] <= '9'
}

func (p *numberParser) tooLarge() error { return fmt.Errorf("is too large for %s", p.Item()) }

// leadingNumber reads the usual case off the front: a sign, up to 18 digits and perhaps a point. Otherwise size is 0.
func leadingNumber(text []byte) (n int64, decimals, size int) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		size++
	}
	start := size
	for ; size < len(text) && text[size]-'0' <= 9; size++ {
		n = n*10 + int64(text[size]-'0')
	}
	digits := size - start
	if size+1 < len(text) && text[size] == '.' && text[size+1]-'0' <= 9 {
		for size++; size < len(text) && text[size]-'0' <= 9; size++ {
			n, decimals = n*10+int64(text[size]-'0'), decimals+1
		}
	}
	switch digits += decimals; {
	case digits == 0 || digits > maxShortDigits:
		return 0, 0, 0
	case negative:
		n = -n
	}
	return n, decimals, size
}

// scaled spells the number times 10^scale as an integer, if that loses no digit.
func (p *numberParser) scaled(in *input, text []byte, maxDigits int) ([]byte, error) {
	n, err := p.scan(in, text)
	if err != nil {
		return nil, err
	}
	shift := n.exponent + p.Scale
	for ; shift < 0 && bytes.HasSuffix(n.digits, []byte{'0'}); shift++ {
		n.digits = n.digits[:len(n.digits)-1]
	}
	switch {
	case len(n.digits) == 0:
		return n.signed(), nil
	case shift < 0 && p.Kind != Decimal:
		return nil, errors.New("is not a whole number; make the column a decimal")
	case shift < 0:
		return nil, fmt.Errorf("has more than %d decimals, and Pawl does not round; give the column a larger scale", p.Scale)
	case len(n.digits)+shift > maxDigits:
		return nil, p.tooLarge()
	case n.scientific && !in.typed && n.exponent > 0 && len(n.digits)+n.exponent > 11:
		return nil, errLostDigits // spreadsheets show up to 11 digits in full
	}
	for range shift {
		n.digits = append(n.digits, '0')
	}
	return n.signed(), nil
}

// signed spells the digits with their sign, in place.
func (n numeral) signed() []byte {
	text := append(n.digits, '0')
	copy(text[1:], text)
	if text[0] = '0'; n.negative {
		text[0] = '-'
		if len(text) == 1 {
			text = append(text, '0')
		}
	}
	return text
}

// scan reads a number as people write it: with a sign, groups, a decimal mark and an exponent.
func (p *numberParser) scan(in *input, text []byte) (numeral, error) {
	n := numeral{digits: in.digits[:0]}
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		n.negative, text = text[0] == '-', text[1:]
	}
	if at := bytes.IndexAny(text, "eE"); at >= 0 {
		exponent, err := strconv.ParseInt(string(text[at+1:]), 10, 24)
		if err != nil {
			return n, errNotNumber
		}
		n.exponent, n.scientific, text = int(exponent), true, text[:at]
	}
	mark, err := p.decimalMark(in, text, n.scientific)
	if err != nil {
		return n, err
	}
	whole, fraction, _ := bytes.Cut(text, []byte{mark})
	if len(whole)+len(fraction) == 0 || !wellGrouped(whole) || countDigits(fraction) < len(fraction) {
		return n, errNotNumber
	}
	for _, char := range text {
		if char-'0' <= 9 && (char != '0' || len(n.digits) > 0) {
			n.digits = append(n.digits, char)
		}
	}
	in.digits = n.digits
	n.exponent -= len(fraction)
	return n, nil
}

// decimalMark settles whether a point or a comma starts the decimals.
func (p *numberParser) decimalMark(in *input, text []byte, scientific bool) (byte, error) {
	last := bytes.LastIndexAny(text, ".,")
	switch {
	case in.typed || last < 0:
		return '.', nil
	case p.mark != 0:
		return p.mark, nil
	}
	mark := text[last]
	couldGroup := !scientific && len(text)-last == 4 && last >= 1 && last <= 3 && countDigits(text) == last && text[0] != '0'
	switch {
	case bytes.IndexByte(text, mark) < last: // only a group's mark comes twice
		mark = '.' + ',' - mark
	case couldGroup && (mark == ',' || p.Kind == Int || p.Kind == Long):
		return 0, errAmbiguousNumber
	case couldGroup:
		in.sawDoubtfulPoint = true
	}
	if mark == ',' && wellGrouped(bytes.SplitN(text, []byte{mark}, 2)[0]) {
		in.sawDecimalComma = true
	}
	if in.sawDecimalComma && in.sawDoubtfulPoint && (couldGroup || mark == ',') {
		return 0, errMixedMarks
	}
	return mark, nil
}

var groupMarks = [][]byte{{','}, {'.'}, {' '}, {'\''}, []byte("\u00a0"), []byte("\u202f"), []byte("\u2019")}

// wellGrouped accepts plain digits, or groups of three with one kind of mark between them.
func wellGrouped(whole []byte) bool {
	first := countDigits(whole)
	rest := whole[first:]
	for _, mark := range groupMarks {
		for first >= 1 && first <= 3 && bytes.HasPrefix(rest, mark) && countDigits(rest[len(mark):]) == 3 {
			rest = rest[len(mark)+3:]
		}
		if first+len(rest) < len(whole) {
			break
		}
	}
	return len(rest) == 0
}

func countDigits(text []byte) int {
	n := 0
	for n < len(text) && text[n]-'0' <= 9 {
		n++
	}
	return n
}
