package schema

import (
	"github.com/pawl/pawl/schema/jsonscan"
)

// usual converts the JSON value at an index in the same pass that finds its end, if it is spelt as nearly all
// are and is valid. Otherwise end is 0, and the value is left to [Builder.JSON], which gives the same for those.
func (b *Builder) usual(input int, dst, text []byte, at int) (_ []byte, end int) {
	c, start := &b.rules.columns[input], len(dst)
	if !c.unruled || at+len("false,") > len(text) {
		return dst, 0
	}
	switch first := text[at]; {
	case first == '"':
		end = jsonscan.ASCII(text, at+1)
		if end == len(text) || text[end] != '"' || end == at+1 || c.trim && (text[at+1] == ' ' || text[end-1] == ' ') {
			return dst, 0
		}
		if c.Kind == String {
			return AppendBytes(dst, text[at+1:end]), end + 1
		}
		var err error
		b.in.typed, b.in.column = false, input
		if dst, err = c.parse(&b.in, dst, text[at+1:end]); err != nil {
			return dst[:start], 0
		}
		return dst, end + 1
	case c.Kind == Boolean && string(text[at:at+4]) == "true":
		return AppendBool(dst, true), at + 4
	case c.Kind == Boolean && string(text[at:at+5]) == "false":
		return AppendBool(dst, false), at + 5
	case c.Kind == Int || c.Kind == Long || c.Kind == Decimal:
		n, decimals, size := leadingNumber(text[at:])
		digits := at
		if end = at + size; first == '-' {
			digits++
		}
		// JSON has a digit before the point, and no zero before a digit.
		if size == 0 || end == len(text) || text[end]|0x20 == 'e' || text[end] == '.' || text[digits] == '.' || text[digits] == '0' && text[digits+1]-'0' <= 9 {
			return dst, 0
		}
		if dst, fits := c.Type.appendNumber(dst, n, decimals); fits {
			return dst, end
		}
	}
	return dst, 0
}
