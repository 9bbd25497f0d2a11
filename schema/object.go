package schema

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/schema/jsonscan"
)

// ObjectReader fills a Builder from JSON objects. An input's source is a path such as
// customer.address.city or items.0.sku. A name is matched exactly if it can be, else by [Fold].
type ObjectReader struct {
	builder   *Builder
	root      *level
	text      []byte    // the current object
	found     []finding // in it, by input
	converted []byte    // the values that were converted as they were found
	ever      []bool    // the input has been in some object
	// Undeclared is true once an object has had a field that no input reads.
	Undeclared bool
}

// finding is where an input's value lies in the text, and in what was converted. An end of 0 means nowhere.
type finding struct {
	start, end int
	from, to   int
	loose      bool // it was found under an inexact name
}

// level is what is wanted from one object or array.
type level struct {
	wants map[string][]want  // by folded name
	met   map[string]*member // by spelling
	top   member             // comes before an object's first member
	items []*member          // of an array
}

type want struct {
	name  string
	input int    // or -1
	below *level // or nil
}

type member struct {
	name     string
	spelling string // with its quotes and colon
	inputs   []match
	below    []*level
	only     int // the input, if it is all that is wanted of the member, or else -1
	// next followed it in the last object. It nearly always does again, which saves reading and looking up a name.
	next *member
}

type match struct {
	input int
	loose bool
}

// dotted spells items[0].sku as items.0.sku.
var dotted = strings.NewReplacer("[", ".", "]", "")

// These bound what objects with countless or endless names can make the reader remember.
const maxMet, maxSpelling = 4096, 1024

func newLevel() *level { return &level{wants: map[string][]want{}, met: map[string]*member{}} }

// NewObjectReader reads into the builder. With exactNames, an input's source is one
// member's name rather than a path.
func NewObjectReader(builder *Builder, exactNames bool) *ObjectReader {
	inputs := builder.rules.Inputs
	r := &ObjectReader{
		builder: builder, root: newLevel(),
		found: make([]finding, len(inputs)), ever: make([]bool, len(inputs)),
	}
	for i, input := range inputs {
		r.root.want(want{name: input.Source(), input: i})
		if !exactNames {
			r.root.descend(dotted.Replace(input.Source()), i)
		}
	}
	return r
}

func (l *level) want(w want) { l.wants[Fold(w.name)] = append(l.wants[Fold(w.name)], w) }

// descend registers the rest of a path below its first step.
func (l *level) descend(path string, input int) {
	step, rest, nested := strings.Cut(path, ".")
	if !nested {
		return
	}
	var below *level
	for _, w := range l.wants[Fold(step)] {
		if w.below != nil {
			below = w.below
		}
	}
	if below == nil {
		below = newLevel()
		l.want(want{name: step, input: -1, below: below})
	}
	below.want(want{name: rest, input: input})
	below.descend(rest, input)
}

// Scan reads the value that starts text, and returns its length. No input is set until Build.
func (r *ObjectReader) Scan(text []byte) (int, error) {
	clear(r.found)
	r.text, r.converted = text, r.converted[:0]
	r.builder.Reset()
	if len(text) > 0 && text[0] == '{' {
		return r.container(text, 0, r.root, 0)
	}
	r.builder.Fail("", "it is not a JSON object")
	r.Undeclared = true
	return jsonscan.Value(text, 0, 0)
}

// Has tells whether the object that was scanned holds an input.
func (r *ObjectReader) Has(input int) bool { return r.found[input].end > 0 }

// Seen tells whether any object that was built held an input.
func (r *ObjectReader) Seen(input int) bool { return r.ever[input] }

// Fields names the members that the objects so far have had at their top.
func (r *ObjectReader) Fields() []string {
	var names []string
	for _, m := range r.root.met {
		names = append(names, m.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Build sets the inputs that the scanned object holds.
func (r *ObjectReader) Build() {
	found, converted, row := r.found, r.converted, r.builder.row
	for input := range found {
		switch f := &found[input]; {
		case f.to > 0:
			r.ever[input], row[input] = true, converted[f.from:f.to]
		case f.end > 0:
			r.ever[input] = true
			r.builder.JSON(input, r.text[f.start:f.end])
		}
	}
}

// Declared spells the scanned object with only the inputs, and without the values of hashed ones.
func (r *ObjectReader) Declared() []byte {
	text := []byte{'{'}
	for input, f := range r.found {
		if f.end == 0 {
			continue
		}
		value := r.text[f.start:f.end]
		if r.builder.rules.Hashed(input) {
			value = []byte(strconv.Quote(Hidden))
		}
		text = append(jsonscan.AppendString(text, []byte(r.builder.rules.Inputs[input].Source())), ':')
		text = append(append(text, value...), ',')
	}
	return jsonscan.Close(text, '}')
}

// Hidden stands in a reject for a value that must not be stored.
const Hidden = "[hidden]"

func (r *ObjectReader) container(text []byte, at int, l *level, depth int) (_ int, err error) {
	if depth >= jsonscan.MaxDepth {
		return at, jsonscan.ErrDepth
	}
	at, closer, more := jsonscan.Open(text, at)
	for n, m := 0, &l.top; more; n++ {
		if next := m.next; closer == ']' {
			m = l.item(n)
		} else if next != nil && len(text)-at >= len(next.spelling) && string(text[at:at+len(next.spelling)]) == next.spelling {
			m, at = next, at+len(next.spelling)
		} else if m, at, err = l.member(text, at, m); err != nil {
			return at, err
		}
		start, from := jsonscan.Space(text, at), len(r.converted)
		if at = 0; m.only >= 0 && r.found[m.only].end == 0 {
			r.converted, at = r.builder.usual(m.only, r.converted, text, start)
		}
		if at > 0 {
			f := &r.found[m.only] // copying a whole struct here would stall the processor
			f.start, f.end, f.from, f.to, f.loose = start, at, from, len(r.converted), m.inputs[0].loose
		} else if at, err = r.value(m, text, start, depth); err != nil {
			return at, err
		}
		if at+1 < len(text) && text[at] == ',' && text[at+1] > ' ' {
			at++
		} else {
			at, more, err = jsonscan.Next(text, at, closer)
		}
	}
	return at, err
}

// value reads a member's value, and finds the inputs in it.
func (r *ObjectReader) value(m *member, text []byte, start, depth int) (int, error) {
	end, err := jsonscan.Value(text, start, depth+1)
	if err != nil {
		return end, err
	}
	for _, match := range m.inputs {
		switch f := &r.found[match.input]; {
		case f.end == 0 || f.loose && !match.loose:
			*f = finding{start: start, end: end, loose: match.loose}
		case f.loose == match.loose:
			r.builder.Fail(r.builder.rules.Inputs[match.input].Name, "the object has this field twice")
		default:
			r.Undeclared = true
		}
	}
	if len(m.below) > 0 && text[start]|0x20 == '{' { // an object or an array
		for _, below := range m.below {
			_, _ = r.container(text, start, below, depth+1) // Value has validated it
		}
	} else if len(m.inputs) == 0 {
		r.Undeclared = true
	}
	return end, nil
}

// member reads the name of the member that comes after another.
func (l *level) member(text []byte, at int, before *member) (*member, int, error) {
	escaped, end, err := jsonscan.Name(text, at)
	if err != nil {
		return nil, end, err
	}
	m := l.met[string(text[at:end])]
	if m == nil {
		name, _ := jsonscan.Unescape(nil, escaped) // a name with half a surrogate pair matches no input
		if m = l.resolve(string(name)); len(l.met) == maxMet || end-at > maxSpelling {
			return m, end, nil
		}
		m.name, m.spelling = string(name), string(text[at:end])
		l.met[m.spelling] = m
	}
	before.next = m
	return m, end, nil
}

func (l *level) item(n int) *member {
	if n < len(l.items) {
		return l.items[n]
	}
	m := l.resolve(strconv.Itoa(n))
	if n < maxMet {
		l.items = append(l.items, m)
	}
	return m
}

func (l *level) resolve(name string) *member {
	var exact, loose member
	for _, w := range l.wants[Fold(name)] {
		switch {
		case w.below != nil:
			exact.below = append(exact.below, w.below)
		case w.name == name:
			exact.inputs = append(exact.inputs, match{input: w.input})
		default:
			loose.inputs = append(loose.inputs, match{input: w.input, loose: true})
		}
	}
	if exact.inputs == nil { // a name that one input asks for exactly is not also another's
		exact.inputs = loose.inputs
	}
	if exact.only = -1; len(exact.inputs) == 1 && exact.below == nil {
		exact.only = exact.inputs[0].input
	}
	return &exact
}
