package format

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// The header is looked for among this many lines, and bytes, from the top.
const (
	headerLines = 100
	headerBytes = 1 << 20
)

// candidate is a line, under one delimiter, that might be the header.
type candidate struct {
	delimiter  byte
	start, end int
	names      []string
	sources    []int // for each input its field, or -1
	found      int
	missing    int // an input that has to be there and is not, or -1
	twice      int // an input that is there twice, or -1
}

func (c candidate) fits() bool { return c.missing < 0 && c.found > 0 }

// openCSV finds the header: the first line that, under some delimiter, names every declared column.
func openCSV(in *Input, options Options, target Target) (Reader, error) {
	r := &csvReader{splitter: splitter{newline: '\n'}, Target: target, in: in}
	best := r.findHeader(in.Peek(bufferSize), options)
	if best.missing >= 0 && !in.ended {
		best = r.findHeader(in.Peek(headerBytes), options)
	}
	switch {
	case in.Err() != nil:
		return nil, in.Err()
	case best.missing >= 0 && in.ended && !in.final && best.found == 0:
		return nil, ErrUnfinished
	case best.missing >= 0 || best.twice >= 0:
		return nil, target.fault(best)
	}
	r.names = best.names
	r.delimiter, r.sources, r.width, r.raw = best.delimiter, best.sources, len(best.names), r.rawText
	in.consume(best.start, r.newline)
	r.take(best.end - best.start)
	r.split(r.record, true)
	r.quotesAll = r.allQuoted()
	r.spaced = !slices.ContainsFunc(r.fields[1:], func(f field) bool { return !bytes.HasPrefix(f.text, []byte{' '}) })
	r.header, r.shown = bytes.Clone(r.record), make([]bool, r.width)
	var hashed []int
	for input, source := range r.sources {
		if target.Builder.Rules().Hashed(input) {
			hashed = append(hashed, source)
		}
	}
	for i := range r.shown {
		r.shown[i] = slices.Contains(r.sources, i) && !slices.Contains(hashed, i)
	}
	r.private = slices.Contains(r.shown, false) || target.Builder.Rules().Private
	return r, nil
}

func (r *csvReader) findHeader(top []byte, options Options) candidate {
	if at := bytes.IndexAny(top, "\r\n"); at >= 0 && at+1 < len(top) && top[at] == '\r' && top[at+1] != '\n' && !bytes.Contains(top, []byte("\r\n")) {
		r.newline = '\r'
	}
	final := r.in.finished() && len(top) == len(r.in.rest())
	best := r.match(nil)
	best.missing = max(best.missing, 0)
	for start, lines := 0, 0; start < len(top) && lines < headerLines; lines++ {
		for _, r.delimiter = range []byte(cmp.Or(options.Delimiter, ",;\t|")) {
			size, outcome := r.split(top[start:], final)
			if outcome != whole {
				continue
			}
			names := make([]string, len(r.fields))
			for i, f := range r.fields {
				names[i] = strings.TrimSpace(string(f.text))
			}
			c := r.match(names)
			if c.delimiter, c.start, c.end = r.delimiter, start, start+size; c.fits() {
				return c
			}
			if c.missing = max(c.missing, 0); c.found > best.found || c.found == best.found && len(c.names) > len(best.names) && (best.names == nil || best.start == start) {
				best = c
			}
		}
		next := bytes.IndexByte(top[start:], r.newline)
		if next < 0 {
			break
		}
		start += next + 1
	}
	return best
}

// match finds each input's field: by its exact name if there is one, else by schema.Fold.
func (t Target) match(names []string) candidate {
	c := candidate{names: names, missing: -1, twice: -1}
	exact, folded := map[string][]int{}, map[string][]int{}
	for i, name := range names {
		exact[name] = append(exact[name], i)
		folded[schema.Fold(name)] = append(folded[schema.Fold(name)], i)
	}
	for i, input := range t.Builder.Rules().Inputs {
		found := exact[input.Source()]
		if found == nil {
			found = folded[schema.Fold(input.Source())]
		}
		if found == nil {
			if c.sources = append(c.sources, -1); c.missing < 0 && t.needs(i) {
				c.missing = i
			}
			continue
		}
		if c.sources, c.found = append(c.sources, found[0]), c.found+1; len(found) > 1 {
			c.twice = i
		}
	}
	return c
}

func listNames(names []string) string {
	const listed = 30
	return strings.Join(names[:min(len(names), listed)], ", ")
}

// fault says why a line will not do as the header, if it will not.
func (t Target) fault(best candidate) error {
	inputs := t.Builder.Rules().Inputs
	switch {
	case best.missing >= 0:
		return t.lacks(best, inputs[best.missing])
	case best.twice >= 0:
		return &connector.Refused{
			Reason: fmt.Sprintf("has column %q twice in its header", inputs[best.twice].Source()), Next: "Rename or remove one of the two.",
		}
	}
	return nil
}

func (t Target) lacks(best candidate, input schema.Input) *connector.Refused {
	names := listNames(best.names)
	switch {
	case !utf8.ValidString(names):
		return &connector.Refused{
			Reason: fmt.Sprintf("has no column %q, and its header is not UTF-8", input.Source()),
			Next:   fmt.Sprintf("Name its encoding on the stream, as in `encoding: windows-1252` (%s).", t.Where()),
		}
	case best.found > 0 && t.Builder.Rules().Private: // the line may be data
		return &connector.Refused{
			Reason: fmt.Sprintf("has no column %q in its header", input.Source()),
			Next:   fmt.Sprintf("If it was renamed, add `from` under the column %s (%s).", input.Name, t.Where("columns", input.Name)),
		}
	case best.found == 0: // the line may be data, so it is not quoted
		return &connector.Refused{
			Reason: fmt.Sprintf("has no header: none of its first %d lines has column %q or any other of the stream", headerLines, input.Source()),
			Next:   fmt.Sprintf("Give it a header row. If its fields are not separated by , ; | or tab, set `delimiter` (%s).", t.Where()),
		}
	}
	spare := "ITS NAME"
	for i, name := range slices.Backward(best.names) {
		if name != "" && !slices.Contains(best.sources, i) {
			spare = name
		}
	}
	return &connector.Refused{
		Reason: fmt.Sprintf("has no column %q (its header has %s)", input.Source(), names),
		Next:   fmt.Sprintf("If it was renamed, add `from: %s` under the column %s (%s).", spare, input.Name, t.Where("columns", input.Name)),
	}
}
