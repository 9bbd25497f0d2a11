package format

import "github.com/pawl/pawl/schema/jsonscan"

// brackets follows the nesting of JSON that need not be valid, and may come in pieces.
type brackets struct {
	depth             int
	inString, escaped bool
}

// pass gives the size of the text up to where all brackets have closed, or else of all of it.
func (b *brackets) pass(text []byte) int {
	for at, char := range text {
		switch {
		case b.escaped:
			b.escaped = false
		case char == '"':
			b.inString = !b.inString
		case b.inString:
			b.escaped = char == '\\'
		case char == '{' || char == '[':
			b.depth++
		case char == '}' || char == ']':
			if b.depth--; b.depth == 0 {
				return at + 1
			}
		}
	}
	return len(text)
}

// bracketed finds the end of an object that is not valid, by its brackets alone.
func bracketed(text []byte) (int, error) {
	if text[0] != '{' && text[0] != '[' {
		return 0, jsonscan.ErrSyntax
	}
	var open brackets
	size := open.pass(text)
	if open.depth > 0 {
		return size, jsonscan.ErrShort
	}
	return size, nil
}
