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
	builder *Builder
	root    *level
	values  [][]byte // of the current object, by input
	loose   []bool   // the value was found under an inexact name
	ever    []bool   // the input has been in some object
	// Undeclared is true once an object has had a field that no input reads.
	Undeclared bool
}

// level is what is wanted from one object or array.
type level struct {
	wants map[string][]want // by folded name
	// recent holds the members of the last object, in order. The next one nearly always
	// repeats them, which saves reading and looking up their names.
	recent []member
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
}

type match struct {
	input int
	loose bool
}

// dotted spells items[0].sku as items.0.sku.
var dotted = strings.NewReplacer("[", ".", "]", "")

// maxRecent bounds what an object with countless members can make the reader remember.
const maxRecent = 4096

// NewObjectReader reads into the builder. With exactNames, an input's source is one
// member's name rather than a path.
func NewObjectReader(builder *Builder, exactNames bool) *ObjectReader {
	inputs := builder.rules.Inputs
	r := &ObjectReader{
		builder: builder, root: &level{wants: map[string][]want{}},
		values: make([][]byte, len(inputs)), loose: make([]bool, len(inputs)), ever: make([]bool, len(inputs)),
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
		below = &level{wants: map[string][]want{}}
		l.want(want{name: step, input: -1, below: below})
	}
	below.want(want{name: rest, input: input})
	below.descend(rest, input)
}

// Scan reads the value that starts text, and returns its length. Nothing is converted until Build.
func (r *ObjectReader) Scan(text []byte) (int, error) {
	clear(r.values)
	r.builder.Reset()
	if len(text) > 0 && text[0] == '{' {
		return r.container(text, 0, r.root, 0)
	}
	r.builder.Fail("", "it is not a JSON object")
	r.Undeclared = true
	return jsonscan.Value(text, 0, 0)
}

// Has tells whether the object that was scanned holds an input.
func (r *ObjectReader) Has(input int) bool { return r.values[input] != nil }

// Seen tells whether any object that was built held an input.
func (r *ObjectReader) Seen(input int) bool { return r.ever[input] }

// Fields names the members that the objects so far have had at their top.
func (r *ObjectReader) Fields() []string {
	names := make([]string, len(r.root.recent))
	for i, m := range r.root.recent {
		names[i] = m.name
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Build sets the inputs that the scanned object holds.
func (r *ObjectReader) Build() {
	for input, value := range r.values {
		if value != nil {
			r.ever[input] = true
			r.builder.JSON(input, value)
		}
	}
}

// Declared spells the scanned object with only the inputs, and without the values of hashed ones.
func (r *ObjectReader) Declared() []byte {
	text := []byte{'{'}
	for input, value := range r.values {
		if value == nil {
			continue
		}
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
	for n := 0; more; n++ {
		var m *member
		if closer == ']' {
			m = l.resolve(strconv.Itoa(n))
		} else if m, at, err = l.member(text, at, n); err != nil {
			return at, err
		}
		start := jsonscan.Space(text, at)
		if at, err = jsonscan.Value(text, start, depth+1); err != nil {
			return at, err
		}
		for _, found := range m.inputs {
			r.keep(found, text[start:at])
		}
		if len(m.below) > 0 && text[start]|0x20 == '{' { // an object or an array
			for _, below := range m.below {
				_, _ = r.container(text, start, below, depth+1) // Value has validated it
			}
		} else if len(m.inputs) == 0 {
			r.Undeclared = true
		}
		at, more, err = jsonscan.Next(text, at, closer)
	}
	return at, err
}

func (r *ObjectReader) keep(m match, value []byte) {
	switch {
	case r.values[m.input] == nil || r.loose[m.input] && !m.loose:
		r.values[m.input], r.loose[m.input] = value, m.loose
	case r.loose[m.input] == m.loose:
		r.builder.Fail(r.builder.rules.Inputs[m.input].Name, "the object has this field twice")
	default:
		r.Undeclared = true
	}
}

// member reads the name of an object's nth member.
func (l *level) member(text []byte, at, n int) (*member, int, error) {
	if n < len(l.recent) {
		m := &l.recent[n]
		if end := at + len(m.spelling); end <= len(text) && string(text[at:end]) == m.spelling {
			return m, end, nil
		}
	}
	escaped, end, err := jsonscan.Name(text, at)
	if err != nil {
		return nil, end, err
	}
	for i := range l.recent[:min(len(l.recent), 64)] {
		if l.recent[i].spelling == string(text[at:end]) {
			return &l.recent[i], end, nil
		}
	}
	name, _ := jsonscan.Unescape(nil, escaped) // a name with half a surrogate pair matches no input
	m := l.resolve(string(name))
	if m.name, m.spelling = string(name), string(text[at:end]); len(l.recent) < maxRecent {
		l.recent = append(l.recent, *m)
	}
	return m, end, nil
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
	return &exact
}
