package xlsx

import (
	"bytes"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// appendText appends the text of the element that has just started.
func (s *scanner) appendText(dst []byte) ([]byte, error) {
	start := len(dst)
	for depth := s.depth; s.depth >= depth; {
		if _, err := s.step(); err != nil {
			return dst, err
		}
		if dst = appendCharacters(dst, s.text); bytes.HasPrefix(s.tag, []byte(cdata)) {
			dst = append(dst, bytes.TrimSuffix(s.tag[len(cdata):], []byte("]]"))...)
		}
	}
	return unescape(dst, start), nil
}

var entities = map[string]rune{"amp": '&', "lt": '<', "gt": '>', "quot": '"', "apos": '\''}

// appendCharacters resolves references, and line ends as XML does.
func appendCharacters(dst, text []byte) []byte {
	if bytes.IndexByte(text, '&') < 0 && bytes.IndexByte(text, '\r') < 0 {
		return append(dst, text...)
	}
	for at := 0; at < len(text); at++ {
		switch char := text[at]; char {
		case '\r':
			if at+1 == len(text) || text[at+1] != '\n' {
				dst = append(dst, '\n')
			}
		case '&':
			name, _, closed := bytes.Cut(text[at+1:min(at+32, len(text))], []byte{';'})
			meant, known := entities[string(name)]
			if digits, numbered := bytes.CutPrefix(name, []byte{'#'}); numbered {
				base := 10
				if hex, found := bytes.CutPrefix(digits, []byte{'x'}); found {
					digits, base = hex, 16
				}
				n, err := strconv.ParseUint(string(digits), base, 21)
				meant, known = rune(n), err == nil
			}
			if closed && known {
				dst, at = utf8.AppendRune(dst, meant), at+len(name)+1
			} else {
				dst = append(dst, char)
			}
		default:
			dst = append(dst, char)
		}
	}
	return dst
}

// appendRich appends the runs of a string, without the hints on how to pronounce it.
func (s *scanner) appendRich(dst []byte) ([]byte, error) {
	for depth := s.depth; ; {
		found, err := s.inside(depth)
		switch {
		case !found:
			return dst, err
		case string(s.name()) == "t":
			dst, err = s.appendText(dst)
		case string(s.name()) == "rPh":
			_, err = s.appendText(dst)
		}
		if err != nil {
			return dst, err
		}
	}
}

// unescape turns each _x000D_ in text[start:] into its character.
func unescape(text []byte, start int) []byte {
	code := func(rest []byte) rune {
		if len(rest) >= 7 && rest[0] == '_' && rest[1] == 'x' && rest[6] == '_' {
			if n, err := strconv.ParseUint(string(rest[2:6]), 16, 16); err == nil {
				return rune(n)
			}
		}
		return -1
	}
	rest := text[start:]
	if bytes.IndexByte(rest, '_') < 0 {
		return text
	}
	for text = text[:start]; len(rest) > 0; {
		switch char := code(rest); {
		case char < 0:
			text, rest = append(text, rest[0]), rest[1:]
		case utf16.IsSurrogate(char) && code(rest[7:]) >= 0:
			text, rest = utf8.AppendRune(text, utf16.DecodeRune(char, code(rest[7:]))), rest[14:]
		default:
			text, rest = utf8.AppendRune(text, char), rest[7:]
		}
	}
	return text
}
