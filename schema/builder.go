package schema

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"strconv"

	"github.com/pawl/pawl/schema/jsonscan"
)

// Invalid says why a row cannot be used. It never quotes a hashed column's value.
type Invalid struct {
	Column string // empty if the row as a whole is at fault
	Reason string
	// Spreads is true if rows that were already accepted from the same input are now in doubt.
	Spreads bool
}

func (e *Invalid) Error() string {
	if e.Column == "" {
		return e.Reason
	}
	return e.Column + ": " + e.Reason
}

// Builder makes rows, one at a time and without allocating. Set the inputs in any order,
// then call Finish. An input that is not set is NULL. It serves one goroutine and one file.
type Builder struct {
	rules   *Rules
	row     Fields
	values  []byte // what row points into
	invalid *Invalid
	failed  map[string][]byte // the text of the inputs that could not be converted
	lost    bool              // some of the row is in neither
	in      input
	text    []byte // an unescaped string
	item    []byte // an item of an array
	spelt   []byte // a scalar as text
	mac     hash.Hash
}

// NewBuilder makes a builder of rows that follow the rules.
func (r *Rules) NewBuilder() *Builder {
	return &Builder{rules: r, row: r.Schema.NewFields(), values: make([]byte, 0, 256)}
}

// Rules are those that the builder follows.
func (b *Builder) Rules() *Rules { return b.rules }

// Reset starts the next row. The Fields of the last one are no longer valid.
func (b *Builder) Reset() {
	clear(b.row)
	b.values, b.invalid, b.failed, b.lost = b.values[:0], nil, nil, false
}

// Fail marks the row as one that could not be read. The first failure is the one reported.
func (b *Builder) Fail(column, reason string) {
	b.lost = true
	b.fail(column, reason)
}

func (b *Builder) fail(column, reason string) {
	if b.invalid == nil {
		b.invalid = &Invalid{Column: column, Reason: reason}
	}
}

// Text sets an input from text as a person might write it.
func (b *Builder) Text(input int, text []byte) { b.convert(input, text, false) }

// Canonical sets an input from text as a program writes it, where a point always starts the decimals.
func (b *Builder) Canonical(input int, text []byte) { b.convert(input, text, true) }

// Blank sets an input that was left empty: NULL where that is allowed, else the empty string.
func (b *Builder) Blank(input int) {
	if !b.rules.columns[input].Nullable {
		b.convert(input, nil, false)
	}
}

// JSON sets an input from a valid JSON value.
func (b *Builder) JSON(input int, value []byte) {
	c := &b.rules.columns[input]
	text, typed, err := b.jsonText(value, c.Kind == JSON && !c.Array, c.Array)
	switch {
	case err != nil:
		b.reject(input, value, err)
	case text != nil:
		b.convert(input, text, typed)
	}
}

// Value sets an input from a value that is already of the input's type.
func (b *Builder) Value(input int, value []byte) {
	start := len(b.values)
	b.values = append(b.values, value...)
	b.accept(input, start)
}

// Published sets an input from its value in a published row, which is already hashed if the column is.
func (b *Builder) Published(input int, value []byte) {
	switch start := len(b.values); {
	case value == nil:
	case b.rules.Hashed(input) && IsHash(value):
		b.values = append(b.values, value...)
		b.row[input] = b.values[start:]
	case b.rules.Hashed(input): // it was published before the column was hashed
		b.Canonical(input, ReadBytes(value))
	default:
		b.Value(input, value)
	}
}

// Saved is a row as text, from which it can be validated again under other rules.
type Saved struct {
	// Sound holds the canonical text of the columns that passed, and Failed the source's text of the others.
	Sound  map[string]string `json:"sound,omitempty"`
	Failed map[string][]byte `json:"failed,omitempty"`
}

// Save keeps the row. It returns nil if a part of it could not be read, or must not be stored.
func (b *Builder) Save() *Saved {
	if b.lost {
		return nil
	}
	saved := &Saved{Sound: map[string]string{}, Failed: b.failed}
	for i, value := range b.row[:len(b.rules.Inputs)] {
		if column := b.rules.Schema.Columns[i]; value != nil {
			saved.Sound[column.Name] = string(AppendText(nil, value, column.Type))
		}
	}
	return saved
}

// Restore sets the inputs from a saved row.
func (b *Builder) Restore(saved *Saved) {
	for i, input := range b.rules.Inputs {
		sound, isSound := saved.Sound[input.Name]
		switch failed, hasFailed := saved.Failed[input.Name]; {
		case isSound && b.rules.Hashed(i):
			b.Published(i, AppendBytes(nil, []byte(sound)))
		case isSound:
			b.parseWith(b.rules.columns[i].plain, i, []byte(sound), true)
		case hasFailed:
			b.Text(i, failed)
		}
	}
}

// Finish returns the row, which is valid until Reset. An invalid row still has the columns that could be converted.
func (b *Builder) Finish() (Fields, *Invalid) {
	for i, value := range b.row[:len(b.rules.columns)] {
		if value == nil && b.invalid == nil {
			if c := &b.rules.columns[i]; c.isKey {
				b.missingKey(i)
			} else if !c.Nullable {
				b.fail(b.rules.Inputs[i].Name, fmt.Sprintf("it has no value; if that is allowed, make its type %s?", c.Type))
			}
		}
	}
	return b.row, b.invalid
}

// FinishKey is Finish for a delete, of which only the key has to be sound.
func (b *Builder) FinishKey() (Fields, *Invalid) {
	for _, i := range b.rules.Schema.KeyColumns {
		if b.row[i] == nil {
			b.missingKey(i)
			return b.row, b.invalid
		}
	}
	return b.row, nil
}

func (b *Builder) missingKey(column int) {
	b.fail(b.rules.Schema.Columns[column].Name, "it is part of the key and has no value")
}

// jsonText finds the text to parse in a JSON value. It is nil for null.
func (b *Builder) jsonText(value []byte, asJSON, asArray bool) (text []byte, typed bool, err error) {
	switch {
	case asJSON:
		return value, true, nil
	case value[0] == 'n':
		return nil, false, nil
	case value[0] == '{' || value[0] == '[' && !asArray:
		return nil, false, errors.New("is an object or an array; make the column json, or point `from` at a field inside it")
	case value[0] != '"':
		return value, true, nil
	}
	if text = value[1 : len(value)-1]; bytes.IndexByte(text, '\\') < 0 {
		return text, false, nil
	}
	if asArray { // its items need b.text
		text, err = jsonscan.Unescape(nil, text)
		return text, false, err
	}
	b.text, err = jsonscan.Unescape(b.text[:0], text)
	return b.text, false, err
}

func (b *Builder) convert(input int, text []byte, typed bool) {
	b.parseWith(b.rules.columns[input].parse, input, text, typed)
}

func (b *Builder) parseWith(parse parseFunc, input int, text []byte, typed bool) {
	c := &b.rules.columns[input]
	if c.trim && len(text) > 0 && (text[0]-'!' > '~'-'!' || text[len(text)-1]-'!' > '~'-'!') {
		text = bytes.TrimSpace(text)
	}
	if len(text) == 0 && (!c.keepsAll || c.isKey && !typed) {
		return
	}
	for _, null := range c.nulls {
		if string(text) == null {
			return
		}
	}
	start := len(b.values)
	var err error
	if b.in.typed, b.in.column = typed, input; c.Array {
		err = b.array(c, parse, text)
	} else {
		b.values, err = parse(&b.in, b.values, text)
	}
	if err != nil {
		b.reject(input, text, err)
	} else if c.unruled {
		b.row[input] = b.values[start:]
	} else {
		b.accept(input, start)
	}
}

func (b *Builder) array(c *columnRules, parse parseFunc, text []byte) error {
	text, err := jsonscan.Whole(text)
	if err != nil || text[0] != '[' {
		return errors.New(`is not a JSON array, such as [1,2] or ["a","b"]`)
	}
	start, count := len(b.values), 0
	for at, closer, more := jsonscan.Open(text, 0); more; count++ {
		end, _ := jsonscan.Value(text, at, 0)
		item, typed, err := b.jsonText(text[at:end], c.Kind == JSON && (text[at] != 'n' || !c.NullableItems), false)
		switch {
		case err == nil && item != nil:
			b.in.typed = typed
			b.item, err = parse(&b.in, b.item[:0], item)
			item = b.item
		case err == nil && !c.NullableItems:
			err = fmt.Errorf("is null; to allow that, make the type %s?[]", c.Item())
		}
		if err != nil {
			return fmt.Errorf("has an item that %w", err)
		}
		b.values = AppendItem(b.values, item, c.Type)
		at, more, _ = jsonscan.Next(text, end, closer)
	}
	b.values = EndArray(b.values, start, count)
	return nil
}

// accept applies the rules to the value at the end of b.values, and makes it the input's.
func (b *Builder) accept(input, start int) {
	c, value := &b.rules.columns[input], b.values[start:]
	if c.check != nil {
		if err := c.checkAll(value); err != nil {
			b.reject(input, AppendText(nil, value, c.Type), err)
			if !c.hashed { // it was read well, so it is saved as such
				delete(b.failed, b.rules.Inputs[input].Name)
				b.row[input] = value
			}
			return
		}
	}
	if c.hashed {
		value = b.hashed(value, c.Type)
	}
	b.row[input] = value
}

func (c *columnRules) checkAll(value []byte) error {
	if !c.Array {
		return c.check(value)
	}
	for item := range Items(value, c.Type) {
		if item == nil {
			continue
		}
		if err := c.check(item); err != nil {
			return fmt.Errorf("has an item that %w", err)
		}
	}
	return nil
}

// IsHash tells whether a string looks like what a hashed column holds.
func IsHash(value []byte) bool {
	text := ReadBytes(value)
	return len(text) == 2*sha256.Size && len(bytes.Trim(text, "0123456789abcdef")) == 0
}

// hashed gives the HMAC-SHA-256 of a value's canonical text, in hexadecimal.
func (b *Builder) hashed(value []byte, t Type) []byte {
	if b.mac == nil {
		b.mac = hmac.New(sha256.New, b.rules.hashKey)
	}
	b.mac.Reset()
	b.item = AppendText(b.item[:0], value, t)
	b.mac.Write(b.item)
	b.item = b.mac.Sum(b.item[:0])
	start := len(b.values)
	b.values = hex.AppendEncode(AppendLong(b.values, 2*sha256.Size), b.item)
	return b.values[start:]
}

func (b *Builder) reject(input int, text []byte, err error) {
	const shown = 60
	subject := strconv.Quote(string(text[:min(len(text), shown)]))
	switch {
	case b.rules.Hashed(input):
		subject = "the value"
	case len(text) > shown:
		subject += "…"
	}
	if b.lost = b.lost || b.rules.Hashed(input); !b.lost {
		if b.failed == nil {
			b.failed = map[string][]byte{}
		}
		b.failed[b.rules.Inputs[input].Name] = bytes.Clone(text)
	}
	if spreads := errors.Is(err, errMixedMarks) || errors.Is(err, errMixedOrders); spreads || b.invalid == nil {
		b.invalid = &Invalid{Column: b.rules.Inputs[input].Name, Reason: subject + " " + err.Error(), Spreads: spreads}
	}
}
