package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// jsonReader reads objects: one on each line, or spread over lines, or in an array.
type jsonReader struct {
	Target
	in      *Input
	objects *schema.ObjectReader
	next    func() (bool, error)
	given   []int // the inputs in Given
	first   int64 // the offset of an array's first item
	inArray bool
	around  int // how many objects the array lies inside

	record []byte
	line   int64
	sound  bool
	closed bool
	rows   bool // there has been a sound one
	raw    func() string
}

func openJSON(in *Input, options Options, target Target) (Reader, error) {
	r := &jsonReader{Target: target, in: in, objects: schema.NewObjectReader(target.Builder, false), closed: true}
	r.raw, r.next, r.given = r.rawText, r.nextLine, slices.Collect(maps.Keys(target.Given))
	if options.Records != "" {
		if err := r.descend(options.Records); err != nil {
			return nil, err
		}
	}
	switch first, found := r.token(); {
	case !found && !in.finished():
		return nil, r.stopped(ErrUnfinished)
	case first == '[':
		in.at++
		r.next, r.first, r.closed, r.inArray = r.nextItem, in.offset(), false, true
	case r.around > 0:
		return nil, r.noRecords(options.Records)
	case first == '{':
		opening, _, _ := bytes.Cut(in.Peek(1<<10), []byte{'\n'})
		if len(bytes.TrimSpace(opening)) == 1 {
			r.next = r.nextObject
		}
	}
	return r, nil
}

func (r *jsonReader) Continue(in *Input)  { r.in = in }
func (r *jsonReader) Closed() bool        { return r.closed }
func (r *jsonReader) Finished() bool      { return !r.inArray && r.in.spent() }
func (r *jsonReader) Fields() []string    { return r.objects.Fields() }
func (r *jsonReader) Next() (bool, error) { return r.next() }

func (r *jsonReader) Origin() connector.Origin { return connector.Origin{Line: r.line, Raw: r.raw} }

func (r *jsonReader) Absent() (names []string) {
	for i, input := range r.Builder.Rules().Inputs {
		if _, given := r.Given[i]; r.rows && !given && !r.objects.Seen(i) {
			names = append(names, input.Source())
		}
	}
	return names
}

func (r *jsonReader) nextLine() (bool, error) {
	for {
		r.line, r.sound = r.in.lines+1, false
		line, size := r.in.line('\n')
		if size == 0 {
			return false, r.in.Err()
		}
		if size > MaxRecord {
			r.record = bytes.Clone(line[:1<<10])
			r.in.skipLine('\n')
			r.Builder.Fail("", tooLong)
			return true, nil
		}
		r.record, r.closed = line, r.in.rest()[size-1] == '\n'
		if r.in.at += size; r.closed {
			r.in.lines++
		}
		start := jsonscan.Space(line, 0)
		if start == len(line) {
			continue
		}
		size, err := r.objects.Scan(line[start:])
		if err == nil && jsonscan.Space(line, start+size) < len(line) {
			err = jsonscan.ErrSyntax
		}
		return true, r.build(start+size, err)
	}
}

func (r *jsonReader) nextObject() (bool, error) {
	if _, found := r.token(); !found {
		return false, r.in.Err()
	}
	return r.value(0)
}

// nextItem consumes an item together with the comma before it, so that any mark is a place to go on from.
func (r *jsonReader) nextItem() (bool, error) {
	at := r.ahead(0)
	if rest := r.in.rest(); at < len(rest) && r.in.offset() > r.first && rest[at] != ']' {
		if rest[at] != ',' {
			return false, r.broken(at, jsonscan.ErrSyntax)
		}
		at = r.ahead(at + 1)
	}
	switch rest := r.in.rest(); {
	case at == len(rest):
		return false, r.broken(at, jsonscan.ErrShort)
	case rest[at] != ']':
		return r.value(at)
	case !r.in.final && (r.around > 0 || r.ahead(at+1) < len(r.in.rest())):
		return false, r.in.Err() // what follows the array cannot be told from half of something else
	}
	r.in.consume(at+1, '\n')
	for open := (brackets{depth: r.around}); open.depth > 0 && len(r.in.Peek(1)) > 0; {
		r.in.consume(open.pass(r.in.rest()), '\n')
	}
	r.inArray = false
	if _, more := r.token(); more {
		return false, &connector.Refused{
			Reason: fmt.Sprintf("goes on after its array, on line %d", r.in.lines+1), Next: "A file holds one array of objects, or one object on each line.",
		}
	}
	return false, r.in.Err()
}

// value reads the row that starts at an index of the rest.
func (r *jsonReader) value(at int) (bool, error) {
	r.line, r.sound = r.in.lines+1+int64(bytes.Count(r.in.rest()[:at], []byte{'\n'})), false
	size, err := r.measure(at, r.objects.Scan)
	fault := size
	if errors.Is(err, jsonscan.ErrSyntax) || errors.Is(err, jsonscan.ErrDepth) {
		var lost error
		if size, lost = r.measure(at, bracketed); lost != nil {
			r.Builder.Reset()
			return false, r.broken(at+fault, err)
		}
	} else if err != nil {
		r.Builder.Reset()
		return false, r.broken(at+size, err)
	}
	r.record = r.in.rest()[at : at+size]
	r.in.consume(at+size, '\n')
	return true, r.build(fault, err)
}

var errTooLong = errors.New(tooLong)

// measure runs scan on the rest from an index, with more of the content until that is enough.
func (r *jsonReader) measure(at int, scan func([]byte) (int, error)) (int, error) {
	for {
		rest := r.in.rest()[at:]
		size, err := scan(rest)
		switch {
		case r.in.ended || !errors.Is(err, jsonscan.ErrShort) && size < len(rest):
			return size, err
		case len(rest) > MaxRecord:
			return 0, errTooLong
		}
		r.in.fill()
	}
}

func (r *jsonReader) build(at int, err error) error {
	if err != nil {
		r.Builder.Reset()
		reason := fmt.Sprintf("%v, at character %d of the row", err, at+1)
		if rest := r.record[min(at, len(r.record)):]; bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")) {
			reason += "; JSON has no NaN or Infinity, so write null, or put it in quotes"
		}
		r.Builder.Fail("", reason)
		return nil
	}
	r.objects.Build()
	for _, input := range r.given {
		if !r.objects.Has(input) {
			r.give(input)
		}
	}
	alone := !r.rows && r.in.ended && jsonscan.Space(r.in.rest(), 0) == len(r.in.rest())
	r.sound, r.rows = true, true
	if alone && len(r.Absent())+len(r.Given) >= len(r.Builder.Rules().Inputs) && bytes.IndexByte(r.record, '[') >= 0 {
		return r.noRecords("")
	}
	return nil
}

// ahead finds the next character that is not white space, from an index of the rest.
func (r *jsonReader) ahead(at int) int {
	for {
		if at = jsonscan.Space(r.in.rest(), at); at < len(r.in.rest()) || at > MaxRecord || !r.in.fill() {
			return at
		}
	}
}

// token consumes white space, and returns the character after it.
func (r *jsonReader) token() (char byte, found bool) {
	for len(r.in.Peek(1)) > 0 {
		if r.in.consume(jsonscan.Space(r.in.rest(), 0), '\n'); len(r.in.rest()) > 0 {
			return r.in.rest()[0], true
		}
	}
	return 0, false
}

// descend consumes all that comes before the value at a path.
func (r *jsonReader) descend(path string) error {
	for step := range strings.SplitSeq(path, ".") {
		r.around++
		for expected, name := byte('{'), []byte(nil); expected == '{' || string(name) != step; expected = ',' {
			if expected == ',' { // pass the value of the member before
				r.token()
				size, err := r.measure(0, func(text []byte) (int, error) { return jsonscan.Value(text, 0, 0) })
				if err != nil {
					return r.stopped(r.broken(size, err))
				}
				r.in.consume(size, '\n')
			}
			if char, found := r.token(); !found {
				return r.stopped(r.broken(0, jsonscan.ErrShort))
			} else if char != expected {
				return r.noRecords(path)
			}
			r.in.at++
			r.token()
			size, err := r.measure(0, func(text []byte) (end int, err error) {
				name, end, err = jsonscan.Name(text, 0)
				return end, err
			})
			if err != nil {
				return r.stopped(r.broken(size, err))
			}
			r.in.consume(size, '\n')
		}
	}
	return nil
}

// stopped is why the start of the content could not be read.
func (r *jsonReader) stopped(err error) error { return cmp.Or(r.in.Err(), err, ErrUnfinished) }

// broken refuses content in which the next row cannot be found. It is nil if more may yet be written.
func (r *jsonReader) broken(at int, err error) error {
	if r.in.Err() != nil || errors.Is(err, jsonscan.ErrShort) && !r.in.final {
		return r.in.Err()
	}
	line := r.in.lines + 1 + int64(bytes.Count(r.in.rest()[:min(at, len(r.in.rest()))], []byte{'\n'}))
	return &connector.Refused{Reason: fmt.Sprintf("cannot be read past line %d: %v", line, err), Next: "Mend it or send it again, and it is read again."}
}

func (r *jsonReader) noRecords(path string) error {
	reason := "is one object, which has none of the stream's columns"
	if path != "" {
		reason = fmt.Sprintf("has no array at %q", path)
	}
	return &connector.Refused{Reason: reason, Next: fmt.Sprintf("Set `records` to the path of the array of rows, as in `records: data.items` (%s).", r.Where("records"))}
}

func (r *jsonReader) rawText() string {
	switch {
	case !r.objects.Undeclared && !r.Builder.Rules().Private:
		return string(r.record)
	case !r.sound:
		return withheld
	}
	return string(r.objects.Declared())
}
