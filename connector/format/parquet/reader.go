package parquet

import (
	"fmt"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

var errLarge = fmt.Errorf("a row holds more than the %d MiB that Pawl reads", schema.MaxRow>>20)

// Reader fills a Builder from a file's rows. It reads only the columns that inputs name, as schema.Locate finds them.
type Reader struct {
	pager
	builder *schema.Builder
	wants   []want
	has     []bool
	groups  []rowGroup // to come
	left    int64      // rows of the open group
	size    int        // of the row so far

	scalar schema.Scalar
	room   [9]byte
	json   []byte
	unfit  error // why some scalar could not be written as JSON
}

// want is an input, and the field that holds it.
type want struct {
	input   int
	field   *node
	path    string    // inside the field
	columns []*column // the field's leaves
}

// NewReader starts at the first row.
func (f *File) NewReader(builder *schema.Builder) *Reader {
	r := &Reader{pager: pager{file: f.stored}, builder: builder, groups: f.groups}
	for i, input := range builder.Rules().Inputs {
		field, path := f.root.find(input.Source())
		if r.has = append(r.has, field != nil); field != nil {
			r.wants = append(r.wants, want{i, field, path, r.columnsOf(field, nil)})
		}
	}
	return r
}

// Fields names the file's top fields.
func (f *File) Fields() []string { return f.root.names() }

func (n *node) names() []string {
	names := make([]string, len(n.children))
	for i, child := range n.children {
		names[i] = child.name
	}
	return names
}

func (n *node) find(path string) (*node, string) {
	found, rest := schema.Locate(path, n.names())
	if len(found) != 1 {
		return nil, ""
	}
	switch child := n.children[found[0]]; {
	case rest != "" && child.isStruct():
		return child.find(rest)
	case rest != "" && child.isScalar() && child.meaning.Kind != schema.JSON:
		return nil, ""
	default:
		return child, rest
	}
}

func (r *Reader) columnsOf(n *node, columns []*column) []*column {
	if n.children == nil {
		return append(columns, &column{pager: &r.pager, values: values{leaf: n}})
	}
	for _, child := range n.children {
		columns = r.columnsOf(child, columns)
	}
	return columns
}

// Has tells whether the file has a field for an input.
func (r *Reader) Has(input int) bool { return r.has[input] }

// Skip passes the first so many rows.
func (r *Reader) Skip(rows int64) error {
	for len(r.groups) > 0 && r.groups[0].Rows <= rows {
		rows, r.groups = rows-r.groups[0].Rows, r.groups[1:]
	}
	for more := true; more && rows > 0; rows-- {
		more, _ = r.Next()
		r.builder.Reset()
	}
	return r.err
}

// Next sets the inputs from the next row, and tells whether there was one.
func (r *Reader) Next() (bool, error) {
	for r.left == 0 {
		if !r.nextGroup() {
			return false, r.err
		}
	}
	r.left, r.size = r.left-1, 0
	for i := range r.wants {
		if w := &r.wants[i]; w.field.isScalar() && w.path == "" {
			if r.take(w.columns[0]) {
				r.builder.Scalar(w.input, &r.scalar)
			}
			w.columns[0].step()
		} else {
			r.setNested(w)
		}
	}
	return r.err == nil, r.err
}

// take puts a column's value in the scalar, if it has one and the row has room for it.
func (r *Reader) take(c *column) bool {
	if !c.take(&r.scalar, &r.room) {
		return false
	}
	if r.size += len(r.scalar.Bytes); r.size > schema.MaxRow {
		r.fail(errLarge)
	}
	return r.err == nil
}

func (r *Reader) nextGroup() bool {
	for _, w := range r.wants {
		for _, c := range w.columns {
			if c.at > 0 && !c.ended { // it has more values than the group has rows
				r.fail(errDamaged)
			}
			if len(r.groups) > 0 && r.groups[0].Rows > 0 {
				c.open(r.groups[0].Chunks[c.leaf.first].Meta)
			}
		}
	}
	if len(r.groups) == 0 || r.err != nil {
		return false
	}
	r.left, r.groups = r.groups[0].Rows, r.groups[1:]
	return true
}

func (r *Reader) setNested(w *want) {
	null := w.columns[0].definition < w.field.definition-min(w.field.repetition, 1)
	r.json, r.unfit = r.json[:0], nil
	if r.appendField(w, w.field); null || r.err != nil {
		return
	}
	if r.unfit != nil {
		r.builder.Fail(r.builder.Rules().Inputs[w.input].Name, "it holds a value that "+r.unfit.Error())
	}
	r.builder.JSONAt(w.input, r.json, w.path)
}

// appendField puts a field together from its leaves, as JSON.
func (r *Reader) appendField(w *want, n *node) {
	leaves := w.columns[n.first-w.field.first : n.end-w.field.first]
	opener := byte('[')
	if n.shape == entry {
		opener = '{'
	}
	if n.repeated {
		r.json = append(r.json, opener)
	}
	switch {
	case leaves[0].definition < n.definition:
		for _, c := range leaves {
			if c.ended || c.definition >= n.definition {
				r.fail(errDamaged)
			}
			c.step()
		}
		if !n.repeated {
			r.json = append(r.json, "null"...)
		}
	case n.repeated:
		for more := true; more && r.err == nil; more = leaves[0].repetition == n.repetition {
			r.appendValue(w, n)
			r.json = append(r.json, ',')
		}
	default:
		r.appendValue(w, n)
	}
	if n.repeated {
		r.json = jsonscan.Close(r.json, opener+2)
	}
}

func (r *Reader) appendValue(w *want, n *node) {
	if len(r.json) > schema.MaxRow {
		r.fail(errLarge)
	}
	switch {
	case r.err != nil:
	case n.children == nil:
		c := w.columns[n.first-w.field.first]
		if !r.take(c) {
			r.fail(errDamaged)
			return
		}
		var err error
		if r.json, err = r.scalar.AppendJSON(r.json); err != nil {
			r.unfit = err
		}
		c.step()
	case n.shape == wrapper:
		r.appendField(w, n.children[0])
	case n.shape == entry:
		start := len(r.json)
		if r.appendField(w, n.children[0]); r.err == nil && r.json[start] != '"' {
			end := len(r.json)
			r.json = jsonscan.AppendString(r.json, r.json[start:])
			r.json = append(r.json[:start], r.json[end:]...)
		}
		r.json = append(r.json, ':')
		r.appendField(w, n.children[1])
	default:
		r.json = append(r.json, '{')
		for _, child := range n.children {
			r.json = append(jsonscan.AppendString(r.json, []byte(child.name)), ':')
			r.appendField(w, child)
			r.json = append(r.json, ',')
		}
		r.json = jsonscan.Close(r.json, '}')
	}
}
