package jsonscan

import (
	"bytes"
	"encoding/hex"
	"errors"
	"unicode/utf16"
	"unicode/utf8"
)

// ErrSurrogate means that an escape stands for no character.
var ErrSurrogate = errors.New(`it has half of a \u surrogate pair, which is no character`)

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// Unescape appends what the inside of a valid string stands for.
func Unescape(dst, inside []byte) ([]byte, error) {
	for {
		before, after, found := bytes.Cut(inside, []byte{'\\'})
		if dst = append(dst, before...); !found {
			return dst, nil
		}
		if after[0] != 'u' {
			dst, inside = append(dst, unescaped[after[0]]), after[1:]
			continue
		}
		char := hex4(after[1:])
		if inside = after[5:]; utf16.IsSurrogate(char) {
			if !bytes.HasPrefix(inside, []byte(`\u`)) {
				return dst, ErrSurrogate
			}
			if char = utf16.DecodeRune(char, hex4(inside[2:])); char == utf8.RuneError {
				return dst, ErrSurrogate
			}
			inside = inside[6:]
		}
		dst = utf8.AppendRune(dst, char)
	}
}

// Text is what a valid value stands for, if it is a string.
func Text(value []byte) (string, error) {
	if value[0] != '"' {
		return "", ErrSyntax
	}
	var room [64]byte
	text, err := Unescape(room[:0], value[1:len(value)-1])
	return string(text), err
}

// AppendString appends UTF-8 text as a JSON string.
func AppendString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for {
		at := plain(text, 0)
		if dst = append(dst, text[:at]...); at == len(text) {
			return append(dst, '"')
		}
		switch char := text[at]; char {
		case '"', '\\':
			dst = append(dst, '\\', char)
		case '\n':
			dst = append(dst, `\n`...)
		default:
			dst = hex.AppendEncode(append(dst, `\u00`...), text[at:at+1])
		}
		text = text[at+1:]
	}
}

// Close ends an object or an array, each of whose members was appended with a comma after it.
func Close(dst []byte, closer byte) []byte {
	return append(bytes.TrimSuffix(dst, []byte{','}), closer)
}

// AppendCompact appends valid JSON without the white space between its tokens.
func AppendCompact(dst, text []byte) []byte {
	for at := Space(text, 0); at < len(text); {
		end := at + 1
		if text[at] == '"' {
			end, _, _ = String(text, at)
		}
		dst, at = append(dst, text[at:end]...), Space(text, end)
	}
	return dst
}

// hex4 reads four hexadecimal digits, or returns -1.
func hex4(text []byte) rune {
	var pair [2]byte
	if _, err := hex.Decode(pair[:], text[:4]); err != nil {
		return -1
	}
	return rune(pair[0])<<8 | rune(pair[1])
}
