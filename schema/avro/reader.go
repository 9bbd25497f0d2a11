package avro

import (
	"slices"

	"github.com/pawl/pawl/schema"
)

// Reader fills a Builder from values of one Type, without allocating. An input's source is a field's name or a
// path such as customer.city or items.0.sku, matched as schema.Locate does. Values are converted to the inputs' types.
type Reader struct {
	builder *schema.Builder
	root    plan
	has     []bool
	cursor  cursor
	scalar  schema.Scalar
	json    []byte
}

// plan is what is wanted of one value.
type plan struct {
	*Type
	wants  []want
	fields []plan // of a record in which something is wanted
}

type want struct {
	input  int
	path   string // inside the value
	quoted bool   // a string is to be a JSON string, rather than the text of some JSON
}

// NewReader reads into the builder. A type that is no record is the source named [WholeValue].
func NewReader(t *Type, builder *schema.Builder) *Reader {
	inputs := builder.Rules().Inputs
	r := &Reader{builder: builder, root: plan{Type: t}, has: make([]bool, len(inputs))}
	if plain, _ := t.Plain(); !plain.IsRecord() {
		r.root.Type = &Type{wire: record, Fields: []Field{{WholeValue, t}}}
	}
	for i, input := range inputs {
		r.has[i] = r.root.want(i, input.Source(), input.Type.Kind)
	}
	return r
}

func (p *plan) want(input int, path string, kind schema.Kind) bool {
	t, _ := p.Plain()
	if path == "" || !t.IsRecord() {
		if path != "" && t.isScalar() && t.meaning.Kind != schema.JSON {
			return false
		}
		p.wants = append(p.wants, want{input, path, t.wire == union && kind == schema.JSON})
		return true
	}
	found, rest := schema.Locate(path, t.Names())
	if len(found) != 1 {
		return false
	}
	for _, field := range t.Fields[len(p.fields):] {
		p.fields = append(p.fields, plan{Type: field.Type})
	}
	return p.fields[found[0]].want(input, rest, kind)
}

// Has tells whether the type has a field for an input. Read leaves the others as they are.
func (r *Reader) Has(input int) bool { return r.has[input] }

// Read sets the inputs from the value at the front of data, and returns its size. It does not reset the builder.
// An error means that the value's end is unknown; a value that does not suit its column only makes the row invalid.
func (r *Reader) Read(data []byte) (int, error) {
	r.cursor = cursor{data: data}
	r.read(&r.root, 0)
	return r.cursor.at, r.cursor.err
}

func (r *Reader) read(p *plan, depth int) {
	c := &r.cursor
	if p.wants == nil && p.fields == nil {
		c.skip(p.Type, depth)
		return
	}
	t := c.branch(p.Type)
	if t.wire == null {
		return
	}
	if start := c.at; p.wants != nil {
		if r.set(p.wants, t, depth); p.fields == nil || c.err != nil {
			return
		}
		c.at = start
	}
	for i := range p.fields {
		r.read(&p.fields[i], depth+1)
	}
}

func (r *Reader) set(wants []want, t *Type, depth int) {
	c, inputs := &r.cursor, r.builder.Rules().Inputs
	if t.isScalar() && !slices.ContainsFunc(wants, func(w want) bool { return w.path != "" || w.quoted }) {
		if c.scalar(t, &r.scalar); c.err == nil {
			for _, w := range wants {
				r.builder.Scalar(w.input, &r.scalar)
			}
		}
		return
	}
	c.unfit = nil
	if r.json = c.appendJSON(r.json[:0], t, depth); c.err != nil {
		return
	}
	for _, w := range wants {
		if c.unfit != nil {
			r.builder.Fail(inputs[w.input].Name, "it holds a value that "+c.unfit.Error())
		}
		r.builder.JSONAt(w.input, r.json, w.path)
	}
}
