package xlsx

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/pawl/pawl/schema"
)

var errLong = fmt.Errorf("a row or a list in it is longer than the %d MiB that Pawl reads", schema.MaxRow>>20)

// scanner reads the XML of one part, of which a row, or a shared string, may take up only so much.
type scanner struct {
	*xml.Decoder
	room  io.LimitedReader
	depth int
}

func newScanner(content io.Reader) *scanner {
	s := &scanner{room: io.LimitedReader{R: content}}
	s.Decoder = xml.NewDecoder(bufio.NewReaderSize(&s.room, 32<<10))
	s.renew()
	return s
}

func (s *scanner) renew() { s.room.N = schema.MaxRow }

func (s *scanner) explain(err error) error {
	switch {
	case err != nil && s.room.N <= 0:
		return errLong
	case errors.Is(err, io.EOF) && s.depth > 0:
		return errors.New("a part of it is cut off")
	}
	return err
}

func (s *scanner) token() (xml.Token, error) {
	token, err := s.RawToken()
	switch token.(type) {
	case xml.StartElement:
		s.depth++
	case xml.EndElement:
		s.depth--
	}
	return token, s.explain(err)
}

// start finds the next element, at any depth.
func (s *scanner) start() (xml.StartElement, error) {
	for {
		token, err := s.token()
		if element, ok := token.(xml.StartElement); ok || err != nil {
			return element, err
		}
	}
}

// inside finds the next element inside the one that opened this depth. It is not found once that has ended.
func (s *scanner) inside(depth int) (element xml.StartElement, found bool, err error) {
	for s.depth >= depth && !found && err == nil {
		var token xml.Token
		token, err = s.token()
		element, found = token.(xml.StartElement)
	}
	return element, found, err
}

// appendText appends the text of the element that has just started.
func (s *scanner) appendText(dst []byte) (_ []byte, err error) {
	start := len(dst)
	for depth := s.depth; s.depth >= depth && err == nil; {
		var token xml.Token
		token, err = s.token()
		text, _ := token.(xml.CharData)
		dst = append(dst, text...)
	}
	return unescape(dst, start), err
}

// appendRich appends the runs of a string, without the hints on how to pronounce it.
func (s *scanner) appendRich(dst []byte) ([]byte, error) {
	for depth := s.depth; ; {
		element, found, err := s.inside(depth)
		switch {
		case !found:
			return dst, err
		case element.Name.Local == "t":
			dst, err = s.appendText(dst)
		case element.Name.Local == "rPh":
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
	if !bytes.Contains(rest, []byte("_x")) {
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
