// Package jsonscan finds the extent of JSON values without allocating, so that
// their text can be converted exactly. Each function takes the text and the
// index at which to start, and returns the index after what it read.
package jsonscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
)

// MaxDepth is the deepest nesting that is read.
const MaxDepth = 200

var (
	// ErrShort means that the text ends inside a value.
	ErrShort = errors.New("the JSON is cut off")
	// ErrSyntax means that no further text could make this JSON.
	ErrSyntax = errors.New("not valid JSON")
	// ErrDepth means that the nesting is past MaxDepth.
	ErrDepth = fmt.Errorf("the JSON is nested more than %d deep", MaxDepth)
)

// Space skips white space.
func Space(text []byte, at int) int {
	for at < len(text) && text[at] <= ' ' && (text[at] == ' ' || text[at] == '\n' || text[at] == '\r' || text[at] == '\t') {
		at++
	}
	return at
}

// Value validates and skips one value. Depth counts the containers around it.
func Value(text []byte, at, depth int) (int, error) {
	if at >= len(text) {
		return at, ErrShort
	}
	switch text[at] {
	case '"':
		end, _, err := String(text, at)
		return end, err
	case '{', '[':
		return container(text, at, depth)
	case 't':
		return literal(text, at, "true")
	case 'f':
		return literal(text, at, "false")
	case 'n':
		return literal(text, at, "null")
	}
	return number(text, at)
}

// Whole validates text as exactly one value, and returns it without the white space around it.
func Whole(text []byte) ([]byte, error) {
	start := Space(text, 0)
	end, err := Value(text, start, 0)
	if err == nil && Space(text, end) < len(text) {
		err = ErrSyntax
	}
	return text[start:end], err
}

// Members validates an object, and passes on each member with its name still escaped.
func Members(text []byte, each func(name, value []byte) error) (err error) {
	if len(text) == 0 || text[0] != '{' {
		return ErrSyntax
	}
	for at, closer, more := Open(text, 0); more; {
		var name []byte
		if name, at, err = Name(text, at); err != nil {
			return err
		}
		start := Space(text, at)
		if at, err = Value(text, start, 1); err == nil {
			err = each(name, text[start:at])
		}
		if err != nil {
			return err
		}
		at, more, err = Next(text, at, closer)
	}
	return err
}

// Child finds a member of a valid object by its name, or an item of a valid array by its index. It is nil if there is none.
func Child(text []byte, step string) []byte {
	if text[0]|0x20 != '{' {
		return nil
	}
	var room [64]byte
	at, closer, more := Open(text, 0)
	for n := int64(0); more; n++ {
		name := strconv.AppendInt(room[:0], n, 10)
		if closer == '}' {
			name, at, _ = Name(text, at)
			name, _ = Unescape(room[:0], name)
		}
		start := Space(text, at)
		end, _ := Value(text, start, 0)
		if string(name) == step {
			return text[start:end]
		}
		at, more, _ = Next(text, end, closer)
	}
	return nil
}

// Open steps into the object or array at the index. More is false if it is empty.
func Open(text []byte, at int) (next int, closer byte, more bool) {
	closer = text[at] + 2 // in ASCII, both closers are two after their openers
	if at = Space(text, at+1); at < len(text) && text[at] == closer {
		return at + 1, closer, false
	}
	return at, closer, true
}

// Next steps over the comma or the closer that follows a member.
func Next(text []byte, at int, closer byte) (next int, more bool, err error) {
	switch at = Space(text, at); {
	case at >= len(text):
		return at, false, ErrShort
	case text[at] == ',':
		return Space(text, at+1), true, nil
	case text[at] == closer:
		return at + 1, false, nil
	}
	return at, false, ErrSyntax
}

// Name reads a member's name, still escaped, and the colon after it.
func Name(text []byte, at int) (name []byte, next int, err error) {
	end, _, err := String(text, at)
	if err != nil {
		return nil, end, err
	}
	switch next = Space(text, end); {
	case next >= len(text):
		return nil, next, ErrShort
	case text[next] != ':':
		return nil, next, ErrSyntax
	}
	return text[at+1 : end-1], next + 1, nil
}

// String validates and skips a string, and tells whether it has escapes.
func String(text []byte, at int) (end int, escaped bool, err error) {
	if at < len(text) && text[at] != '"' {
		return at, false, ErrSyntax
	}
	for at++; ; {
		switch at = plain(text, at); {
		case at >= len(text):
			return len(text), false, ErrShort
		case text[at] == '"':
			return at + 1, escaped, nil
		case text[at] != '\\':
			return at, false, ErrSyntax
		}
		escaped = true
		if at, err = escape(text, at); err != nil {
			return at, false, err
		}
	}
}

const ones, highs = 0x0101010101010101, 0x8080808080808080

// stops has a high bit in the first byte of a word that is a quote, a backslash or a control, and none before it.
func stops(word uint64) uint64 {
	return (((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones) | (word - ones*' ')) &^ word & highs
}

// plain skips, eight at a time, the bytes that stand for themselves in a string.
func plain(text []byte, at int) int {
	for ; at+8 <= len(text); at += 8 {
		if found := stops(binary.LittleEndian.Uint64(text[at:])); found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	for at < len(text) && text[at] >= ' ' && text[at] != '"' && text[at] != '\\' {
		at++
	}
	return at
}

// ASCII skips those of a string's bytes that stand for themselves and are whole characters.
func ASCII(text []byte, at int) int {
	for rest := text[at:]; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		if found := stops(word) | word&highs; found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
		at += 8
	}
	for at < len(text) && text[at]-' ' < 0x60 && text[at] != '"' && text[at] != '\\' {
		at++
	}
	return at
}

func escape(text []byte, at int) (int, error) {
	switch {
	case at+1 >= len(text) || text[at+1] == 'u' && at+6 > len(text):
		return len(text), ErrShort
	case text[at+1] == 'u' && hex4(text[at+2:]) >= 0:
		return at + 6, nil
	case unescaped[text[at+1]] != 0:
		return at + 2, nil
	}
	return at, ErrSyntax
}

func container(text []byte, at, depth int) (_ int, err error) {
	if depth >= MaxDepth {
		return at, ErrDepth
	}
	at, closer, more := Open(text, at)
	for more {
		if closer == '}' {
			if _, at, err = Name(text, at); err != nil {
				return at, err
			}
		}
		if at, err = Value(text, Space(text, at), depth+1); err != nil {
			return at, err
		}
		at, more, err = Next(text, at, closer)
	}
	return at, err
}

func literal(text []byte, at int, word string) (int, error) {
	switch end := at + len(word); {
	case end <= len(text) && string(text[at:end]) == word:
		return end, nil
	case bytes.HasPrefix([]byte(word), text[at:]):
		return len(text), ErrShort
	}
	return at, ErrSyntax
}

func number(text []byte, at int) (_ int, err error) {
	if text[at] == '-' {
		at++
	}
	if at < len(text) && text[at] == '0' {
		at++
	} else if at, err = digits(text, at); err != nil {
		return at, err
	}
	if at < len(text) && text[at] == '.' {
		if at, err = digits(text, at+1); err != nil {
			return at, err
		}
	}
	if at < len(text) && text[at]|0x20 == 'e' {
		if at++; at < len(text) && (text[at] == '+' || text[at] == '-') {
			at++
		}
		return digits(text, at)
	}
	return at, nil
}

func digits(text []byte, start int) (int, error) {
	at := start
	for at < len(text) && text[at]-'0' <= 9 {
		at++
	}
	switch {
	case at > start:
		return at, nil
	case at == len(text):
		return at, ErrShort
	}
	return at, ErrSyntax
}
