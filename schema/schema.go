package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// MaxColumns is the most columns that a stream may have.
const MaxColumns = 1590

// MaxRow is the most bytes that one row, and so one value, may take up in a source.
const MaxRow = 16 << 20

// Column is one column of a row as it is published.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type"`
	// Native is the source's own SQL type, where that says more, such as inet for a string.
	Native string `json:"native,omitempty"`
}

// Shape is what a topic's readers need to know of its rows. It is stored as JSON.
type Shape struct {
	Columns []Column `json:"columns"`
	Key     []string `json:"key"`
	Version string   `json:"version,omitempty"`
	Date    string   `json:"date,omitempty"`
}

// Schema is a checked Shape. It never changes and may be shared.
type Schema struct {
	Shape
	// KeyColumns are the indexes of the key's columns, in the key's order.
	KeyColumns []int

	version, date int      // indexes, or -1
	seeds         []uint64 // of each column's hash
}

// SettingError is a mistake in one setting of a stream.
type SettingError struct {
	Path []string // below the stream, such as {"columns", "amount", "min"}
	Err  error
}

func (e *SettingError) Error() string { return strings.Join(e.Path, ".") + ": " + e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

func badSetting(err error, path ...string) error { return &SettingError{Path: path, Err: err} }

// New checks a shape. Its errors are of type *SettingError.
func New(shape Shape) (*Schema, error) {
	s := &Schema{Shape: shape}
	if len(shape.Columns) == 0 || len(shape.Columns) > MaxColumns {
		return nil, badSetting(fmt.Errorf("list from 1 to %d columns, such as `id: long`", MaxColumns), "columns")
	}
	for i, column := range shape.Columns {
		if column.Name == "" || strings.ContainsRune(column.Name, 0) || s.Index(column.Name) != i {
			return nil, badSetting(fmt.Errorf("each column needs a name of its own, and %q is not one", column.Name), "columns")
		}
		s.seeds = append(s.seeds, xxh3.HashString(column.Name+"\x00"+column.Type.Encoding().String()))
	}
	if len(shape.Key) == 0 {
		return nil, badSetting(fmt.Errorf("name the columns that identify a row, as in `key: [%s]`, or write `key: content`", shape.Columns[0].Name), "key")
	}
	for _, name := range shape.Key {
		i, err := s.find("key", name, "cannot identify a row exactly", Type.CanBeKey)
		if err != nil {
			return nil, err
		}
		if i < 0 || slices.Contains(s.KeyColumns, i) {
			return nil, badSetting(fmt.Errorf("list each column once, by its name; found %q", name), "key")
		}
		s.KeyColumns = append(s.KeyColumns, i)
	}
	var err error
	s.version, err = s.find("version", shape.Version, "is not an integer, a date, a time or a decimal of up to 18 digits", func(t Type) bool {
		return t.Kind.Integral() || t.Kind == Decimal && t.Precision <= maxShortDigits
	})
	if err != nil {
		return nil, err
	}
	s.date, err = s.find("date", shape.Date, "is not a date, a timestamp or a datetime", func(t Type) bool {
		return t.Kind.Dated()
	})
	return s, err
}

// find resolves a setting that names a column. An empty name gives -1.
func (s *Schema) find(setting, name, unfit string, fits func(Type) bool) (int, error) {
	if name == "" {
		return -1, nil
	}
	i := s.Index(name)
	if i < 0 {
		return i, badSetting(fmt.Errorf("there is no column %q; the columns are %s", name, strings.Join(s.Names(), ", ")), setting)
	}
	if t := s.Columns[i].Type; t.Array || !fits(t) {
		return i, badSetting(fmt.Errorf("column %q is of type %s, which %s", name, t, unfit), setting)
	}
	return i, nil
}

// Index finds a column by its name, or returns -1.
func (s Shape) Index(name string) int {
	return slices.IndexFunc(s.Columns, func(c Column) bool { return c.Name == name })
}

// Names lists the columns' names.
func (s Shape) Names() []string {
	names := make([]string, len(s.Columns))
	for i, column := range s.Columns {
		names[i] = column.Name
	}
	return names
}

// Equal tells whether two shapes are the same in every part.
func (s Shape) Equal(other Shape) bool {
	return slices.Equal(s.Columns, other.Columns) && slices.Equal(s.Key, other.Key) &&
		s.Version == other.Version && s.Date == other.Date
}

// IsKey tells whether a column is part of the key.
func (s *Schema) IsKey(column int) bool { return slices.Contains(s.KeyColumns, column) }

// KeySchema describes the canonical key: the key's columns, never null, with integers as long.
func (s *Schema) KeySchema() *Schema {
	key := &Schema{Shape: Shape{Key: s.Key}, version: -1, date: -1}
	for i, index := range s.KeyColumns {
		column := s.Columns[index]
		if column.Type.Nullable = false; column.Type.Kind == Int {
			column.Type.Kind = Long
		}
		column.Native = ""
		key.Columns, key.KeyColumns = append(key.Columns, column), append(key.KeyColumns, i)
		key.seeds = append(key.seeds, s.seeds[index])
	}
	return key
}
