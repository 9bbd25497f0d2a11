package foreign

import (
	"cmp"
	"slices"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
)

// plan builds rows with the columns that some fields make.
type plan struct {
	known       topic.Foreign
	rules       *schema.Rules // in which every column but the key's may be NULL
	row, key    *filler
	required    []int // the columns that `columns` says may not
	numerics    []int // those that hold a number of any size, as text
	facts       []int // the inputs that are no field of the row
	version     int
	placeholder string
	marks       []mark

	// The rows that it is known to have all columns for.
	all   bool // `columns` gives every type, and each has been found
	types map[*avro.Type]bool
	forms map[string]sighting // by path
	met   []bool              // by known field, whether the row that is being looked at has had it
}

// sighting is what has been learnt of a path: the forms of its values, and the index of its field or -1.
type sighting struct {
	forms form
	field int
}

func (d *Decoder) newPlan(known topic.Foreign) (*plan, error) {
	spec, err := d.stream.specFor(known)
	if err != nil {
		return nil, err
	}
	p := &plan{known: known, types: map[*avro.Type]bool{}, forms: map[string]sighting{}, met: make([]bool, len(known.Fields))}
	p.all = d.stream.listed() && !slices.ContainsFunc(d.stream.Spec.Inputs, func(in schema.Input) bool { return in.Untyped || find(known.Fields, in.Source()) < 0 })
	var required []string
	for i, input := range spec.Inputs {
		if spec.Inputs[i].Type.Nullable = true; !input.Type.Nullable {
			required = append(required, input.Name)
		}
	}
	if p.rules, err = schema.Compile(spec); err != nil {
		return nil, err
	}
	p.rules = p.rules.WithHashKey(d.hashKey)
	p.row, p.version = newFiller(p.rules), p.rules.Schema.Index(spec.Version)
	for i, input := range p.rules.Inputs {
		if _, isFact := facts[input.Source()]; isFact && find(known.Fields, input.Source()) < 0 {
			p.facts = append(p.facts, i)
		}
		if column := p.rules.Schema.Columns[i]; column.Native == numeric.Native && !column.Type.Array {
			p.numerics = append(p.numerics, i)
		}
		if slices.Contains(required, input.Name) {
			p.required = append(p.required, i)
		}
	}
	if d.stream.Envelope != "none" {
		p.placeholder = cmp.Or(d.stream.Unavailable, defaultPlaceholder)
		p.marks = findMarks(p.rules, p.placeholder)
	}
	if spec.ByContent {
		return p, nil
	}
	key := schema.Spec{Key: spec.Key}
	for _, i := range p.rules.Schema.KeyColumns {
		if key.Inputs = append(key.Inputs, p.rules.Inputs[i]); p.rules.Hashed(i) {
			key.Hash = append(key.Hash, p.rules.Inputs[i].Name)
		}
	}
	rules, err := schema.Compile(key)
	if err == nil {
		p.key = newFiller(rules.WithHashKey(d.hashKey))
	}
	return p, err
}

// check finds what the builder cannot know to be wrong with a row.
func (p *plan) check(row schema.Fields, unsent []int) *schema.Invalid {
	for _, i := range p.required {
		if row[i] == nil && !slices.Contains(unsent, i) {
			return &schema.Invalid{Column: p.rules.Inputs[i].Name, Reason: "it has no value; if that is allowed, make its type " + p.rules.Inputs[i].Type.String()}
		}
	}
	for _, i := range p.numerics {
		if row[i] != nil && !isNumber(schema.ReadBytes(row[i])) {
			return &schema.Invalid{Column: p.rules.Inputs[i].Name, Reason: "its value is not a number, as the column's others are"}
		}
	}
	return nil
}

// covers tells whether a row has only fields, and forms of values, that have been learnt.
func (p *plan) covers(row datum, w *walker) bool {
	if p.all || row.avro != nil {
		return p.all || p.types[row.avro]
	}
	covered := true
	clear(p.met)
	err := w.walk(row.data, 0, func(path, value []byte) {
		seen := p.forms[string(path)]
		if covered = covered && seen.forms&formOf(value) != 0; covered && seen.field >= 0 {
			covered, p.met[seen.field] = !p.met[seen.field], true // two spellings in one row are two fields
		}
	})
	return covered && err == nil
}

// cover notes that a row has been learnt.
func (p *plan) cover(row datum, w *walker) {
	if row.avro != nil {
		remember(p.types, row.avro, true)
		return
	}
	if len(p.forms) > 16*schema.MaxColumns {
		clear(p.forms)
	}
	_ = w.walk(row.data, 0, func(path, value []byte) { // learning has validated it
		seen, known := p.forms[string(path)]
		if seen.forms |= formOf(value); !known {
			seen.field = find(p.known.Fields, string(path))
		}
		p.forms[string(path)] = seen
	})
}

// filler fills a builder from datums.
type filler struct {
	builder *schema.Builder
	fields  schema.Fields // the builder's row, as far as it has been filled
	objects *schema.ObjectReader
	readers map[*avro.Type]*reader
	// more says that the last datum had fields that no input reads.
	more bool
}

type reader struct {
	*avro.Reader
	more bool
}

func newFiller(rules *schema.Rules) *filler {
	builder := rules.NewBuilder()
	fields, _ := builder.Finish()
	return &filler{builder: builder, fields: fields, objects: schema.NewObjectReader(builder, false), readers: map[*avro.Type]*reader{}}
}

// fill starts a row. It fails if the datum is damaged; a value that does not suit its column only makes the row invalid.
func (f *filler) fill(d datum) (err error) {
	size := 0
	switch f.more = false; {
	case d.isNull():
		f.builder.Reset()
	case d.avro == nil:
		f.objects.Undeclared = false
		if size, err = f.objects.Scan(d.data); err == nil {
			f.objects.Build()
		}
		f.more = f.objects.Undeclared
	default:
		r := f.readers[d.avro]
		if r == nil {
			columns, _ := d.avro.Columns(avro.Flatten) // only a key's count, and it has few
			r = &reader{avro.NewReader(d.avro, f.builder), len(columns) > len(f.builder.Rules().Inputs)}
			remember(f.readers, d.avro, r)
		}
		f.builder.Reset()
		size, err = r.Read(d.data)
		f.more = r.more
	}
	switch {
	case err != nil:
		return unreadable("%v", err)
	case size < len(d.data):
		return unreadable("it goes on for %d bytes after its end", len(d.data)-size)
	}
	return nil
}
