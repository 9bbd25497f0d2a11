package format

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

type field struct {
	text   []byte
	quoted bool
}

// splitter cuts records into fields as RFC 4180 does. A quote inside an unquoted field is text.
type splitter struct {
	delimiter, newline byte
	fields             []field
	unquoted           []byte // for fields that had doubled quotes
}

// splitOutcome says how the splitting of a record went.
type splitOutcome uint8

const (
	whole     splitOutcome = iota
	unclosed               // the text ends inside quotes, or before the record's newline
	malformed              // text follows a closing quote
)

// maxFields stops a line of nothing but delimiters from taking many times its size in memory.
const maxFields = 1 << 16

// plain splits a line that has no quotes.
func (s *splitter) plain(line []byte) {
	fields := s.fields[:0]
	for end := bytes.IndexByte(line, s.delimiter); end >= 0 && len(fields) < maxFields; end = bytes.IndexByte(line, s.delimiter) {
		fields = append(fields, field{})
		fields[len(fields)-1].text, line = line[:end], line[end+1:] // in two steps, which is faster than copying a struct
	}
	s.fields = append(fields, field{text: line})
}

// split reads the record at the start of text, and returns its size with its newline.
func (s *splitter) split(text []byte, final bool) (int, splitOutcome) {
	s.fields, s.unquoted = s.fields[:0], s.unquoted[:0]
	for at := 0; len(s.fields) <= maxFields; at++ {
		var f field
		if opening := s.skipSpaces(text, at); opening < len(text) && text[opening] == '"' {
			if f, at = s.quoted(text, opening); at < 0 {
				return 0, unclosed
			}
			if at = s.skipSpaces(text, at); at < len(text) && text[at] == '\r' && s.newline != '\r' {
				at++
			}
		} else {
			start := at
			for at < len(text) && text[at] != s.delimiter && text[at] != s.newline {
				at++
			}
			if f.text = text[start:at]; at == len(text) || text[at] == s.newline {
				f.text = bytes.TrimSuffix(f.text, []byte{'\r'})
			}
		}
		switch s.fields = append(s.fields, f); {
		case at == len(text) && final:
			return at, whole
		case at == len(text):
			return 0, unclosed
		case text[at] == s.newline:
			return at + 1, whole
		case text[at] != s.delimiter:
			return 0, malformed
		}
	}
	return 0, malformed
}

func (s *splitter) skipSpaces(text []byte, at int) int {
	for at < len(text) && text[at] == ' ' && s.delimiter != ' ' {
		at++
	}
	return at
}

// quoted reads a field from its opening quote, and returns the index after its closing one, or -1.
func (s *splitter) quoted(text []byte, opening int) (field, int) {
	from, start := opening+1, len(s.unquoted)
	for {
		size := bytes.IndexByte(text[from:], '"')
		if size < 0 {
			return field{}, -1
		}
		switch end := from + size; {
		case end+1 < len(text) && text[end+1] == '"':
			s.unquoted, from = append(s.unquoted, text[from:end+1]...), end+2
		case from == opening+1:
			return field{text[from:end], true}, end + 1
		default:
			s.unquoted = append(s.unquoted, text[from:end]...)
			return field{s.unquoted[start:], true}, end + 1
		}
	}
}

func (s *splitter) blank() bool {
	for _, f := range s.fields {
		if len(bytes.TrimSpace(f.text)) > 0 {
			return false
		}
	}
	return true
}

var byteOrderMark = []byte("\ufeff")

type csvReader struct {
	splitter
	Target
	in      *Input
	header  []byte
	names   []string
	width   int
	sources []int  // for each input its field, or -1
	shown   []bool // for each field, whether a reject may hold it
	private bool   // some are not
	// The header shows two habits of the file's writer: a space after each delimiter,
	// and quotes around everything, where "" is no different from an empty field.
	spaced, quotesAll bool

	record []byte
	line   int64
	sound  bool // the record's fields line up with the header's
	closed bool
	raw    func() string
}

func (r *csvReader) Continue(in *Input) { r.in = in }
func (r *csvReader) Closed() bool       { return r.closed }
func (r *csvReader) Finished() bool     { return r.in.spent() }
func (r *csvReader) Fields() []string   { return r.names }
func (r *csvReader) Absent() []string   { return nil }

func (r *csvReader) Origin() connector.Origin { return connector.Origin{Line: r.line, Raw: r.raw} }

func (r *csvReader) Next() (bool, error) {
	for {
		r.line, r.sound = r.in.lines+1, false
		fault, found := r.read()
		switch {
		case !found:
			return false, r.in.Err()
		case bytes.Equal(bytes.TrimPrefix(r.record, byteOrderMark), r.header): // files that were joined repeat their header
			continue
		case fault != "":
			r.Builder.Fail("", fault)
		case r.blank():
			continue
		case len(r.fields) > maxFields:
			r.Builder.Fail("", fmt.Sprintf("the row has more than %d fields, which is Pawl's limit", maxFields))
		case len(r.fields) != r.width:
			r.Builder.Fail("", fmt.Sprintf("the row has %d fields and the header has %d; a value that holds %q needs quotes around it", len(r.fields), r.width, r.delimiter))
		default:
			r.build()
		}
		return true, nil
	}
}

// read consumes one record. If its quotes are wrong, only its first line is given up.
func (r *csvReader) read() (fault string, found bool) {
	line, size := r.in.line(r.newline)
	switch {
	case size == 0:
		return "", false
	case size > MaxRecord:
		r.record = bytes.Clone(line[:1<<10])
		r.in.skipLine(r.newline)
		return tooLong, true
	case bytes.IndexByte(line, '"') < 0:
		r.plain(line)
		r.take(size)
		return "", true
	}
	extent, outcome := r.split(r.in.rest(), r.in.finished())
	for ; outcome == unclosed && !r.in.ended && len(r.in.rest()) <= MaxRecord; extent, outcome = r.split(r.in.rest(), r.in.finished()) {
		r.in.fill()
	}
	switch {
	case outcome == whole:
		r.take(extent)
		return "", true
	case outcome == unclosed && r.in.ended && !r.in.finished():
		return "", false
	}
	r.take(size)
	return `the row's quotes do not pair up; inside a quoted value, write " as ""`, true
}

func (r *csvReader) take(size int) {
	r.record = r.in.rest()[:size]
	r.closed = r.record[size-1] == r.newline
	r.record = bytes.TrimSuffix(bytes.TrimSuffix(r.record, []byte{r.newline}), []byte{'\r'})
	r.in.consume(size, r.newline)
}

func (r *csvReader) build() {
	r.sound = true
	quotesAll := r.quotesAll && r.allQuoted()
	for input, source := range r.sources {
		if source < 0 {
			r.give(input)
			continue
		}
		text, quoted := r.fields[source].text, r.fields[source].quoted
		if r.spaced && !quoted && source > 0 {
			text = bytes.TrimPrefix(text, []byte{' '})
		}
		if len(text) == 0 && (!quoted || quotesAll) {
			r.Builder.Blank(input)
		} else {
			r.Builder.Text(input, text)
		}
	}
}

func (s *splitter) allQuoted() bool {
	return !slices.ContainsFunc(s.fields, func(f field) bool { return !f.quoted })
}

func (r *csvReader) rawText() string {
	switch {
	case !r.private:
		return string(r.record)
	case !r.sound:
		return withheld
	}
	fields := make([]string, len(r.fields))
	for i, f := range r.fields {
		switch fields[i] = string(f.text); {
		case !r.shown[i]:
			fields[i] = schema.Hidden
		case f.quoted:
			fields[i] = `"` + strings.ReplaceAll(fields[i], `"`, `""`) + `"`
		}
	}
	return strings.Join(fields, string(r.delimiter))
}
