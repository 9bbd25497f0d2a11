package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/avro"
)

// listed tells whether `columns` names the columns.
func (s *Stream) listed() bool { return len(s.Spec.Inputs) > 0 }

// newWalker walks rows that have no schema. Their objects stay whole unless asked, since their members may be data, and countless.
func (s *Stream) newWalker() *walker {
	return &walker{whole: s.listed() || s.Nested != "flatten", flat: s.listed() || s.Nested == "flatten"}
}

// fieldsOf lists the fields of a row or a key, and the paths of those whose type it does not show.
func (s *Stream) fieldsOf(d datum) (fields []topic.Field, nulls []string, err error) {
	if d.avro == nil {
		w := s.newWalker()
		err = w.walk(d.data, 0, func(path, value []byte) {
			if formOf(value) == nullForm {
				nulls = append(nulls, string(path))
				return
			}
			field := topic.Field{Column: formColumns[formOf(value)], Path: string(path)}
			if field.Name = field.Path; w.flat {
				field.Name = strings.ReplaceAll(field.Path, ".", "_")
			}
			if s.reads(s.Spec.Version, field) || s.reads(s.Spec.Date, field) { // which text cannot be
				if kind, is := momentKind(value); is {
					field.Type.Kind = kind
				}
			}
			fields = append(fields, field)
		})
		return fields, nulls, err
	}
	var inputs []schema.Input
	if s.listed() {
		flat, _ := d.avro.Columns(avro.Flatten) // with too many, the listed ones need their types
		whole, _ := d.avro.Columns(avro.AsJSON)
		inputs = append(flat, whole...)
	} else if s.Nested == "json" {
		inputs, err = d.avro.Columns(avro.AsJSON)
	} else {
		inputs, err = d.avro.Columns(avro.Flatten)
	}
	for _, input := range inputs {
		fields = append(fields, topic.Field{Column: input.Column, Path: input.Source()})
	}
	return fields, nil, err
}

// reads tells whether a column is read from a field.
func (s *Stream) reads(column string, field topic.Field) bool {
	return column != "" && find([]topic.Field{field}, s.sourceOf(column)) == 0
}

// find looks for a field as a row's readers do: by its exact path, or else by any spelling of that or of its name.
func find(fields []topic.Field, source string) int {
	if at := slices.IndexFunc(fields, func(f topic.Field) bool { return f.Path == source }); at >= 0 {
		return at
	}
	folded := schema.Fold(source)
	return slices.IndexFunc(fields, func(f topic.Field) bool { return schema.Fold(f.Path) == folded || schema.Fold(f.Name) == folded })
}

// learn returns the known fields with those of one row added, or widened to hold its values.
func (s *Stream) learn(known, fields []topic.Field, nulls []string) ([]topic.Field, error) {
	known = slices.Clone(known)
	exact, loose, names, present := map[string]int{}, map[string]int{}, map[string]bool{}, map[string]bool{}
	note := func(at int) {
		exact[known[at].Path], loose[schema.Fold(known[at].Path)], names[strings.ToLower(known[at].Name)] = at, at, true
	}
	for at := range known {
		note(at)
	}
	wanted := map[string]bool{}
	for _, input := range s.Spec.Inputs {
		wanted[schema.Fold(input.Source())] = true
	}
	for _, field := range fields {
		present[field.Path] = true
	}
	for _, path := range nulls {
		present[path] = true
	}
	for _, field := range fields {
		if s.listed() && !wanted[schema.Fold(field.Path)] && !wanted[schema.Fold(field.Name)] {
			continue
		}
		field.Type.Nullable, field.Type.NullableItems = true, field.Type.Array
		at, found := exact[field.Path]
		if !found { // another spelling is the same field, unless the row has both
			at, found = loose[schema.Fold(field.Path)]
			found = found && !present[known[at].Path]
		}
		switch {
		case found:
			known[at].Column = widen(known[at].Column, field.Column)
			continue
		case len(known) == schema.MaxColumns:
			return nil, fmt.Errorf("its fields would make more than the %d columns that a stream may have; list those to keep under `columns`", schema.MaxColumns)
		case names[strings.ToLower(field.Name)]: // as a.b beside a_b, or T beside t, which SQLite and DuckDB take for one
			field.Name = strings.ReplaceAll(field.Path, ".", "__")
			for names[strings.ToLower(field.Name)] {
				field.Name += "_"
			}
		}
		known = append(known, field)
		note(len(known) - 1)
	}
	return known, nil
}

// widen gives a column that holds the values of both. Where there is none the first stays, and each value that does not convert is a reject.
func widen(old, other schema.Column) schema.Column {
	holdsNumbers := func(c schema.Column) bool {
		return !c.Type.Array && (c.Native == numeric.Native || c.Type.Kind >= schema.Int && c.Type.Kind <= schema.Decimal)
	}
	other.Name = old.Name
	switch a, b := old.Type, other.Type; {
	case old.Holds(other):
		return old
	case other.Holds(old) && holdsNumbers(old) == holdsNumbers(other):
		return other
	case !holdsNumbers(old) || !holdsNumbers(other) || old.Native != "":
		return old
	case a.Kind == schema.Decimal && b.Kind == schema.Decimal:
		old.Type.Scale = max(a.Scale, b.Scale)
		old.Type.Precision = min(old.Type.Scale+max(a.Precision-a.Scale, b.Precision-b.Scale), schema.MaxPrecision)
	case a.Kind == schema.Float || a.Kind == schema.Double:
		old.Type.Kind = schema.Double
	default:
		old.Type, old.Native = schema.Type{Kind: schema.String, Nullable: true}, numeric.Native
	}
	return old
}

// facts are what a column can hold besides the row's own fields, if the pipeline file names them.
var facts = map[string]schema.Kind{
	"kafka_partition": schema.Int, "kafka_offset": schema.Long, "kafka_timestamp": schema.Timestamp,
	"source_lsn": schema.Long, "source_ts_ms": schema.Long,
}

var errNoKey = errors.New("it has no key; name the columns that identify a row, as in `key: [id]`, or keep every record with `key: [kafka_partition, kafka_offset]`")

// specFor fills in what the pipeline file leaves to the records.
func (s *Stream) specFor(known topic.Foreign) (schema.Spec, error) {
	spec := s.Spec
	spec.Inputs = nil
	add := func(input schema.Input) {
		_, isFact := facts[input.Source()]
		switch at := find(known.Fields, input.Source()); {
		case at >= 0:
			if input.From = known.Fields[at].Path; input.Untyped {
				input.Type, input.Native, input.Exact = known.Fields[at].Type, known.Fields[at].Native, input.Format == ""
			}
		case input.Untyped && isFact:
			input.Type = schema.Type{Kind: facts[input.Source()], Nullable: true}
		case input.Untyped: // until a record has it
			return
		}
		input.Untyped = false
		spec.Inputs = append(spec.Inputs, input)
	}
	for _, input := range s.Spec.Inputs {
		add(input)
	}
	if !s.listed() {
		for _, field := range known.Fields {
			if err := s.checkWhole(field, known.Fields); err != nil {
				return spec, err
			}
			spec.Inputs = append(spec.Inputs, schema.Input{Column: field.Column, From: field.Path, Exact: true})
			if slices.ContainsFunc(s.Spec.Hash, func(name string) bool { return s.reads(name, field) }) { // in whatever spelling
				spec.Hash = append(slices.Clip(spec.Hash), field.Name)
			}
		}
	}
	for _, name := range append(slices.Clone(spec.Key), spec.Version, spec.Date) {
		if name != "" && !slices.ContainsFunc(spec.Inputs, func(in schema.Input) bool { return in.Name == name }) {
			add(schema.Input{Column: schema.Column{Name: name}, Untyped: true})
		}
	}
	if !s.keyed() {
		return spec, nil
	}
	for _, path := range known.Key {
		reads := func(in schema.Input) bool { return schema.Fold(in.Source()) == schema.Fold(path) }
		if at := find(known.Fields, path); at >= 0 && !slices.ContainsFunc(spec.Inputs, reads) {
			add(schema.Input{Column: known.Fields[at].Column, From: path, Exact: true})
		}
		if at := slices.IndexFunc(spec.Inputs, reads); at >= 0 {
			spec.Key = append(spec.Key, spec.Inputs[at].Name)
		}
	}
	if spec.Key == nil {
		return spec, errNoKey
	}
	return spec, nil
}

// checkWhole refuses to keep a field as JSON if `exclude` names what flattening would have made of it.
func (s *Stream) checkWhole(field topic.Field, known []topic.Field) error {
	if field.Type.Kind != schema.JSON || slices.ContainsFunc(s.Spec.Exclude, func(name string) bool { return s.reads(name, field) }) {
		return nil
	}
	for _, name := range s.Spec.Exclude {
		if strings.HasPrefix(strings.ToLower(name), strings.ToLower(field.Name)+"_") && find(known, name) < 0 {
			return fmt.Errorf("exclude: %s may lie inside column %q, which is kept whole; set `nested: flatten`, or list the fields to keep under `columns`", name, field.Name)
		}
	}
	return nil
}

// sourceOf is the field that a column is read from.
func (s *Stream) sourceOf(column string) string {
	for _, input := range s.Spec.Inputs {
		if input.Name == column {
			return cmp.Or(input.From, column)
		}
	}
	return column
}

// learnKey adds what only the record's key can tell: which fields are the key, and the types of those that the value lacks.
func (s *Stream) learnKey(known topic.Foreign, fields []topic.Field) topic.Foreign {
	pin := s.keyed() && known.Key == nil
	for _, field := range fields {
		named := slices.ContainsFunc(s.Spec.Key, func(column string) bool { return s.reads(column, field) })
		if field.Type.Kind == schema.JSON || pin && slices.Contains(known.Key, field.Path) || !pin && !named {
			continue
		}
		if pin {
			known.Key = append(known.Key, field.Path)
		}
		if field.Type.Nullable = true; field.Type.Kind == schema.Int {
			field.Type.Kind = schema.Long
		}
		if _, isFact := facts[field.Path]; !isFact && find(known.Fields, field.Path) < 0 {
			known.Fields = append(slices.Clip(known.Fields), field)
		}
	}
	return known
}
