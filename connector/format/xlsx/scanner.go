package xlsx

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/pawl/pawl/schema"
)

var (
	errLong   = fmt.Errorf("a row of it is longer than the %d MiB that Pawl reads", schema.MaxRow>>20)
	errCutOff = errors.New("a part of it is cut off")
)

// scanner reads the XML of a sheet or of the shared strings, on which encoding/xml would spend most
// of a workbook's time. A row, or a shared string, may take up only so much of it.
type scanner struct {
	pieces *bufio.Scanner
	room   int
	depth  int
	text   []byte // before the tag
	tag    []byte // between its brackets
	empty  bool   // it closes itself
	// values are where in the tag those of r, s and t lie, which are the only attributes that are read.
	values [3][2]int
}

func newScanner(content io.Reader) *scanner {
	s := &scanner{pieces: bufio.NewScanner(content), room: schema.MaxRow}
	s.pieces.Buffer(make([]byte, 64<<10), schema.MaxRow)
	s.pieces.Split(s.split)
	return s
}

func (s *scanner) renew() { s.room = schema.MaxRow }

const cdata, firstLetter = "![CDATA[", 'r'

// split takes text and the tag after it.
func (s *scanner) split(data []byte, _ bool) (int, []byte, error) {
	start := bytes.IndexByte(data, '<')
	if start < 0 {
		return 0, nil, nil
	}
	rest := data[start+1:]
	var end int
	switch clear(s.values[:]); {
	case bytes.HasPrefix(rest, []byte(cdata)):
		end = after(rest, "]]>")
	case bytes.HasPrefix(rest, []byte("!--")):
		end = after(rest, "-->")
	default:
		end = s.measure(rest)
	}
	if end < 0 {
		return 0, nil, nil
	}
	s.text, s.tag = data[:start], rest[:end-1]
	return start + 1 + end, data[:start+1+end], nil
}

// measure finds the end of a tag, or returns -1, and notes its values on the way.
func (s *scanner) measure(tag []byte) int {
	for at := 0; at < len(tag); at++ {
		char := tag[at]
		if char == '>' {
			return at + 1
		} else if char != '"' && char != '\'' {
			continue
		}
		name, start := at-1, at+1
		for at++; at < len(tag) && tag[at] != char; {
			at++
		}
		for name > 0 && (tag[name] == '=' || tag[name] <= ' ') {
			name--
		}
		// A name starts after white space or a quote, which all come before its characters in ASCII.
		if name > 0 && tag[name-1] <= '\'' && int(tag[name]-firstLetter) < len(s.values) {
			s.values[tag[name]-firstLetter] = [2]int{start, at}
		}
	}
	return -1
}

func after(text []byte, closer string) int {
	if at := bytes.Index(text, []byte(closer)); at >= 0 {
		return at + len(closer)
	}
	return -1
}

// step reads the next tag, and tells whether it starts an element.
func (s *scanner) step() (starts bool, err error) {
	if s.empty {
		s.text, s.tag, s.empty, s.depth = nil, nil, false, s.depth-1
		return false, nil
	}
	switch more := s.pieces.Scan(); {
	case errors.Is(s.pieces.Err(), bufio.ErrTooLong) || s.room < 0:
		return false, errLong
	case !more && s.depth > 0:
		return false, cmp.Or(s.pieces.Err(), errCutOff)
	case !more:
		return false, cmp.Or(s.pieces.Err(), io.EOF)
	}
	switch s.room -= len(s.pieces.Bytes()); {
	case len(s.tag) == 0 || s.tag[0] == '!' || s.tag[0] == '?':
		return false, nil
	case s.tag[0] == '/':
		s.depth--
		return false, nil
	}
	s.depth, s.empty = s.depth+1, s.tag[len(s.tag)-1] == '/'
	return true, nil
}

// name is the element's, without a prefix.
func (s *scanner) name() []byte {
	start := 0
	for at, char := range s.tag {
		if char == ':' {
			start = at + 1
		} else if char <= ' ' || char == '/' {
			return s.tag[start:at]
		}
	}
	return s.tag[start:]
}

// attribute gives the element's r, s or t.
func (s *scanner) attribute(letter byte) []byte {
	at := s.values[letter-firstLetter]
	return s.tag[at[0]:at[1]]
}

// inside finds the next element inside the one that opened this depth. It is not found once that has ended.
// At depth 0 the error is then io.EOF.
func (s *scanner) inside(depth int) (found bool, err error) {
	for (s.depth >= depth || depth == 0) && !found && err == nil {
		found, err = s.step()
	}
	return found, err
}
