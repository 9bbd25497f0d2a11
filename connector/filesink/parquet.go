package filesink

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/pawl/pawl/schema"
)

// A writer holds one row group in memory, and hands values to the library in batches.
const (
	groupBytes = 16 << 20
	batchBytes = 32 << 10
	batchRows  = 64 // that are read at once
)

type parquetFormat struct {
	*schema.Schema
	file *parquet.Schema
}

// ordered is a group whose fields keep the stream's order, where a parquet.Group sorts them by name.
type ordered struct {
	parquet.Group
	fields []parquet.Field
}

func (o ordered) Fields() []parquet.Field { return o.fields }

func newParquet(s *schema.Schema) parquetFormat {
	root := ordered{Group: parquet.Group{}}
	for _, column := range s.Columns {
		root.Group[column.Name] = nodeOf(column.Type)
		root.fields = append(root.fields, parquet.Group{column.Name: root.Group[column.Name]}.Fields()...)
	}
	return parquetFormat{s, parquet.NewSchema("pawl", root)}
}

// A value's definition level counts the optional or repeated nodes above it that are there.
// So NULL has 0, an empty array the column's own level, and an item one more if it is there at all.
func levelOf(optional bool) int {
	if optional {
		return 1
	}
	return 0
}

type parquetWriter struct {
	parquetFormat
	out            *parquet.GenericWriter[any]
	values         [][]parquet.Value // by column
	arena          []byte            // what they point into
	batch, grouped int               // bytes
}

func (f parquetFormat) newWriter(out io.Writer) rowWriter {
	options := []parquet.WriterOption{
		f.file, parquet.Compression(&parquet.Snappy), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain),
		parquet.DataPageStatistics(false), parquet.PageBufferSize(min(128<<10, groupBytes/2/len(f.Columns))),
	}
	for i, path := range f.file.Columns() {
		if isFloat(f.Columns[i].Type.Kind) { // bounds leave NaN out, and DuckDB would pass over those rows
			options = append(options, parquet.SkipPageBounds(path...))
		}
	}
	return &parquetWriter{parquetFormat: f, values: make([][]parquet.Value, len(f.Columns)), out: parquet.NewGenericWriter[any](out, options...)}
}

func isFloat(kind schema.Kind) bool { return kind == schema.Float || kind == schema.Double }

func (w *parquetWriter) write(row schema.Fields) error {
	for i, value := range row {
		t := &w.Columns[i].Type
		switch level := levelOf(t.Nullable); {
		case value == nil:
			w.add(i, nil, 0, 0)
		case !t.Array:
			w.add(i, value, 0, level)
		case schema.CountItems(value) == 0:
			w.add(i, nil, 0, level)
		default:
			repeated := 0
			for item := range schema.Items(value, *t) {
				w.add(i, item, repeated, level+1+levelOf(t.NullableItems && item != nil))
				repeated = 1
			}
		}
	}
	if w.batch < batchBytes {
		return nil
	}
	return w.flush()
}

func (w *parquetWriter) add(column int, value []byte, repetition, definition int) {
	var converted parquet.Value
	if value != nil {
		converted, w.arena = toParquet(w.arena, value, &w.Columns[column].Type)
	}
	w.values[column], w.batch = append(w.values[column], converted.Level(repetition, definition, column)), w.batch+max(8, len(value))
}

func (w *parquetWriter) flush() error {
	for i, column := range w.out.ColumnWriters() {
		if len(w.values[i]) == 0 { // the library would make a pointer that the runtime can take for a corrupt one
			continue
		}
		if _, err := column.WriteRowValues(w.values[i]); err != nil {
			return err
		}
		w.values[i] = w.values[i][:0]
	}
	if w.grouped, w.batch, w.arena = w.grouped+w.batch, 0, w.arena[:0]; w.grouped < groupBytes {
		return nil
	}
	return w.endGroup()
}

// endGroup writes the row group, and mends the bounds of its pages, which the library keeps until the file ends.
// Those that it skipped are zero, which readers would believe. The others are short slices that hold on to whole values.
func (w *parquetWriter) endGroup() error {
	w.grouped = 0
	err := w.out.Flush()
	for i, index := range w.out.File().ColumnIndexes() {
		for page := range index.MinValues {
			low, high := slices.Clone(index.MinValues[page]), slices.Clone(index.MaxValues[page])
			if kind := w.Columns[i].Type.Kind; isFloat(kind) && !index.NullPages[page] {
				low, high = schema.AppendFloat(nil, math.Inf(-1), kind), schema.AppendFloat(nil, math.Inf(1), kind)
			}
			index.MinValues[page], index.MaxValues[page] = low, high
		}
	}
	return err
}

func (w *parquetWriter) close() error {
	if err := cmp.Or(w.flush(), w.endGroup()); err != nil {
		return err
	}
	return w.out.Close()
}

type parquetReader struct {
	found     *schema.Schema    // the file's own
	converter *schema.Converter // nil if that is the format's
	groups    []parquet.RowGroup
	rows      parquet.Rows
	left      int64 // in their group
	batch     []parquet.Row
	waiting   []parquet.Row
	row       schema.Fields
	arena     []byte
	item      []byte
}

// survive turns into an error a panic of the library on a damaged file.
func survive(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("it is not sound Parquet: %v", cause)
	}
}

func (f parquetFormat) newReader(in *io.SectionReader) (_ rowReader, err error) {
	defer survive(&err)
	file, err := parquet.OpenFile(in, in.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	shape := schema.Shape{Key: f.Key}
	for _, field := range file.Schema().Fields() {
		t, known := typeOf(field)
		if !known {
			return nil, fmt.Errorf("column %q is of a type that Pawl does not write", field.Name())
		}
		shape.Columns = append(shape.Columns, schema.Column{Name: field.Name(), Type: t})
	}
	r := &parquetReader{groups: file.RowGroups(), batch: make([]parquet.Row, batchRows)}
	if r.found, err = schema.New(shape); err != nil {
		return nil, err
	}
	if !slices.EqualFunc(shape.Columns, f.Columns, func(a, b schema.Column) bool { return a.Name == b.Name && a.Type == b.Type }) {
		r.converter = schema.NewConverter(r.found, f.Schema)
	}
	r.row = r.found.NewFields()
	return r, nil
}

func (r *parquetReader) fill() error {
	for len(r.waiting) == 0 {
		if r.rows == nil {
			if len(r.groups) == 0 {
				return io.EOF
			}
			r.rows, r.left, r.groups = r.groups[0].Rows(), r.groups[0].NumRows(), r.groups[1:]
		}
		count, err := r.rows.ReadRows(r.batch)
		switch r.waiting, r.left = r.batch[:count], r.left-int64(count); {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case count == 0 && r.left != 0:
			return io.ErrUnexpectedEOF
		case count == 0:
			_, r.rows = r.rows.Close(), nil // it only frees buffers
		}
	}
	return nil
}

func (r *parquetReader) read() (_ schema.Fields, err error) {
	defer survive(&err)
	if err := r.fill(); err != nil {
		return nil, err
	}
	values := r.waiting[0]
	r.waiting, r.arena = r.waiting[1:], r.arena[:0]
	for i := range r.row {
		count := 1
		for count < len(values) && values[count].Column() == i {
			count++
		}
		if values[0].Column() != i {
			return nil, io.ErrUnexpectedEOF
		}
		r.row[i], values = r.value(values[:count], &r.found.Columns[i].Type), values[count:]
	}
	if r.converter != nil {
		return r.converter.Convert(r.row)
	}
	return r.row, nil
}

func (r *parquetReader) value(values []parquet.Value, t *schema.Type) []byte {
	start := len(r.arena)
	switch level := values[0].DefinitionLevel() - levelOf(t.Nullable); {
	case level < 0:
		return nil
	case !t.Array:
		r.arena = fromParquet(r.arena, values[0], t.Kind)
	case level == 0:
		r.arena = schema.EndArray(r.arena, start, 0)
	default:
		for _, value := range values {
			var item []byte
			if !value.IsNull() {
				r.item = fromParquet(r.item[:0], value, t.Kind)
				item = r.item
			}
			r.arena = schema.AppendItem(r.arena, item, *t)
		}
		r.arena = schema.EndArray(r.arena, start, len(values))
	}
	return r.arena[start:]
}
