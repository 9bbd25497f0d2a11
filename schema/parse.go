package schema

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/pawl/pawl/schema/jsonscan"
)

// input is what a parser knows besides the text: where it came from, and room to work in.
type input struct {
	typed  bool // the text is in a machine's notation, such as a JSON number
	digits []byte

	sawDecimalComma, sawDoubtfulPoint bool // so far in this file
	column                            int
	dayFirst                          map[int]bool // by column, of the dates so far in this file that could show it
}

// parseFunc appends the value that text stands for. Its error continues a sentence
// that starts with the text, and never repeats the text.
type parseFunc func(in *input, dst, text []byte) ([]byte, error)

var errNotUTF8 = errors.New("is not UTF-8; name the file's encoding on the stream, as in `encoding: windows-1252`")

// newParser chooses the function for a column, or for the items of an array.
func newParser(input Input) (parseFunc, error) {
	kind := input.Type.Kind
	if input.Zone != "" && kind != Timestamp {
		return nil, badSetting(errors.New("only a timestamp takes a zone"), "zone")
	}
	switch kind {
	case Int, Long, Decimal, Float, Double:
		p, err := newNumberParser(input.Type, input.Format)
		switch {
		case err != nil:
			return nil, badSetting(err, "format")
		case kind == Decimal:
			return p.decimal, nil
		case kind == Int || kind == Long:
			return p.integer, nil
		}
		return p.float, nil
	case Date, Time, Timestamp, Datetime:
		return newMomentParser(input)
	case Bytes:
		return newBytesParser(input.Format)
	case Boolean:
		return parseBoolean, noFormat(input)
	case UUID:
		return parseUUID, noFormat(input)
	case JSON:
		return parseJSON, noFormat(input)
	}
	return parseString, noFormat(input)
}

// exactly lets a parser of numbers or of booleans take only JSON's spelling of them.
func exactly(parse parseFunc, kind Kind) parseFunc {
	unlike := fmt.Errorf("is not a plain %s, as the column's others are; to keep it, give the column a type under `columns`", kind)
	return func(in *input, dst, text []byte) ([]byte, error) {
		if !in.typed || kind == Boolean {
			if value, err := jsonscan.Whole(text); err != nil || len(value) < len(text) || (kind == Boolean) != (value[0] == 't' || value[0] == 'f') {
				return dst, unlike
			}
		}
		in.typed = true
		return parse(in, dst, text)
	}
}

func noFormat(input Input) error {
	if input.Format != "" {
		return badSetting(fmt.Errorf("a %s takes no format", input.Type.Kind), "format")
	}
	return nil
}

func parseString(_ *input, dst, text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return dst, errNotUTF8
	}
	return AppendBytes(dst, text), nil
}

func parseBoolean(_ *input, dst, text []byte) ([]byte, error) {
	var lower [5]byte
	if len(text) <= len(lower) {
		for i, char := range text {
			if lower[i] = char; char-'A' < 26 {
				lower[i] |= 0x20
			}
		}
		switch string(lower[:len(text)]) {
		case "true", "t", "yes", "y", "on", "1", "1.0":
			return AppendBool(dst, true), nil
		case "false", "f", "no", "n", "off", "0", "0.0":
			return AppendBool(dst, false), nil
		}
	}
	return dst, errors.New("is not true, false, yes, no, 1 or 0")
}

func parseUUID(_ *input, dst, text []byte) ([]byte, error) {
	if len(text) == 38 && text[0] == '{' && text[37] == '}' {
		text = text[1:37]
	}
	id, ok := UUIDBytes(text)
	if !ok {
		return dst, errors.New("is not a UUID")
	}
	return AppendUUID(dst, id), nil
}

var uuidGroups = [...][2]int{{0, 4}, {4, 6}, {6, 8}, {8, 10}, {10, 16}}

// UUIDBytes reads a UUID's text, with or without its hyphens.
func UUIDBytes(text []byte) (id [16]byte, ok bool) {
	hyphens := len(text) == 36
	if !hyphens && len(text) != 32 {
		return id, false
	}
	for i, group := range uuidGroups {
		if hyphens && i > 0 {
			if text[0] != '-' {
				return id, false
			}
			text = text[1:]
		}
		size := 2 * (group[1] - group[0])
		if _, err := hex.Decode(id[group[0]:], text[:size]); err != nil {
			return id, false
		}
		text = text[size:]
	}
	return id, true
}

// AppendUUID appends a value of type uuid: its text in lower case.
func AppendUUID(dst []byte, id [16]byte) []byte {
	dst = AppendLong(dst, 36)
	for _, group := range uuidGroups {
		dst = append(hex.AppendEncode(dst, id[group[0]:group[1]]), '-')
	}
	return dst[:len(dst)-1]
}

func parseJSON(_ *input, dst, text []byte) ([]byte, error) {
	if _, err := jsonscan.Whole(text); err != nil {
		return dst, fmt.Errorf("cannot be read: %w", err)
	}
	if !utf8.Valid(text) {
		return dst, errNotUTF8
	}
	return prefixLength(jsonscan.AppendCompact(dst, text), len(dst)), nil
}

func newBytesParser(format string) (parseFunc, error) {
	if format != "" && format != "base64" && format != "hex" && format != "text" {
		return nil, badSetting(errors.New("the format of bytes is base64, hex or text"), "format")
	}
	return func(_ *input, dst, text []byte) ([]byte, error) {
		start := len(dst)
		var err error
		switch digits, marked := bytes.CutPrefix(text, []byte(`\x`)); {
		case format == "text":
			dst = append(dst, text...)
		case format == "hex" || marked:
			dst, err = hex.AppendDecode(dst, bytes.TrimPrefix(digits, []byte("0x")))
		default:
			dst, err = base64.StdEncoding.AppendDecode(dst, text)
		}
		if err != nil {
			return dst, errors.New("is not bytes in the column's `format`, which is base64 unless it says hex or text")
		}
		return prefixLength(dst, start), nil
	}, nil
}
