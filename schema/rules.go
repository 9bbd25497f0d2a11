package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/zeebo/xxh3"
)

// ContentKey names the column that is added, as the key, under `key: content`.
const ContentKey = "_key"

// Input is a column as a source reads it, with its rules and reading hints.
type Input struct {
	Column
	Untyped  bool     // the pipeline file leaves the type to the source's catalog
	From     string   // the source's name for it, if that differs
	Format   string   // how a number, a date or bytes are spelt
	Zone     string   // of a timestamp that names none
	Nulls    []string // texts that mean NULL
	Trim     bool     // drop the white space around a string
	Truncate bool     // drop what is finer than a microsecond
	// Exact says that nobody chose the type. A number or a boolean is then taken only as JSON spells it, and not from 007 or yes.
	Exact    bool `json:",omitempty"`
	Min, Max string
	Pattern  string // must match the whole string
	OneOf    []string
}

// Source is the name under which the source holds the column.
func (in Input) Source() string { return cmp.Or(in.From, in.Name) }

// Spec is what the pipeline file, and perhaps a catalog, say of a stream's rows.
type Spec struct {
	Inputs        []Input
	Key           []string
	ByContent     bool // `key: content`
	Version, Date string
	Exclude, Hash []string
}

// Rules turn a source's values into rows of a Schema. They never change and may be shared.
type Rules struct {
	Schema *Schema
	// Inputs are the columns that a source fills, by their index. The content key is not among them.
	Inputs    []Input
	ByContent bool
	// Private is true if the source holds values that must not be stored or shown.
	Private bool

	columns []columnRules
	hashKey []byte
}

type columnRules struct {
	Type     // as it is read; a hashed column is published as a string
	parse    parseFunc
	plain    parseFunc                // of canonical text, whatever the hints
	check    func(value []byte) error // nil without rules
	nulls    []string
	trim     bool
	keepsAll bool // the empty text is a value
	isKey    bool
	hashed   bool
	unruled  bool // it is one value, which stands as it is parsed
}

// Compile checks a spec. Its errors are of type *SettingError.
func Compile(spec Spec) (*Rules, error) {
	r := &Rules{ByContent: spec.ByContent, Private: len(spec.Exclude)+len(spec.Hash) > 0}
	shape := Shape{Key: spec.Key, Version: spec.Version, Date: spec.Date}
	for _, input := range spec.Inputs {
		if excluded, err := isExcluded(input, spec.Exclude); err != nil {
			return nil, err
		} else if excluded {
			continue
		}
		rules, err := compileColumn(input)
		if mistake, ok := errors.AsType[*SettingError](err); ok {
			return nil, badSetting(mistake.Err, append([]string{"columns", input.Name}, mistake.Path...)...)
		}
		rules.isKey, rules.hashed = slices.Contains(spec.Key, input.Name), slices.Contains(spec.Hash, input.Name)
		rules.unruled = rules.unruled && !rules.hashed
		column := input.Column
		if rules.hashed {
			column = Column{Name: input.Name, Type: Type{Kind: String, Nullable: input.Type.Nullable}}
		}
		column.Type.Nullable = column.Type.Nullable && !rules.isKey
		r.Inputs, r.columns, shape.Columns = append(r.Inputs, input), append(r.columns, rules), append(shape.Columns, column)
	}
	for _, name := range spec.Hash {
		if shape.Index(name) < 0 {
			return nil, badSetting(fmt.Errorf("there is no column %q; the columns are %s", name, strings.Join(shape.Names(), ", ")), "hash")
		}
	}
	if spec.ByContent && len(shape.Columns) > 0 {
		shape.Columns, shape.Key = append(shape.Columns, Column{Name: ContentKey, Type: Type{Kind: UUID}}), []string{ContentKey}
	}
	var err error
	r.Schema, err = New(shape)
	return r, err
}

// WithHashKey returns rules that hash with this secret.
func (r *Rules) WithHashKey(key []byte) *Rules {
	keyed := *r
	keyed.hashKey = key
	return &keyed
}

// Digest changes with any setting that decides which rows are valid.
func (r *Rules) Digest() string {
	spec, _ := json.Marshal(r.Inputs) // plain data
	return fmt.Sprintf("%016x", xxh3.Hash(spec))
}

// Hashed tells whether an input is replaced by its hash.
func (r *Rules) Hashed(input int) bool { return r.columns[input].hashed }

func isExcluded(input Input, exclude []string) (bool, error) {
	source := Fold(dotted.Replace(input.Source()))
	for _, name := range exclude {
		switch folded := Fold(dotted.Replace(name)); {
		case folded == Fold(input.Name) || folded == source || strings.HasPrefix(source, folded+"."):
			return true, nil
		case strings.HasPrefix(folded, source+"."):
			return false, badSetting(fmt.Errorf("%s lies inside column %q, which is kept whole; list the fields to keep as columns instead", name, input.Name), "exclude")
		}
	}
	return false, nil
}

// Fold drops the differences in how people type a name: case, spaces, hyphens and underscores.
func Fold(name string) string {
	return strings.Map(func(char rune) rune {
		if unicode.IsSpace(char) || char == '_' || char == '-' || char == '\ufeff' {
			return -1
		}
		return unicode.ToLower(char)
	}, name)
}

func compileColumn(input Input) (columnRules, error) {
	if input.Untyped {
		return columnRules{}, badSetting(errors.New("give the column a type, such as long, string? or date"))
	}
	text := input.Type.Kind == String || input.Type.Kind == Bytes
	c := columnRules{Type: input.Type, nulls: input.Nulls, trim: input.Trim || !text, keepsAll: text && !input.Type.Array}
	var err error
	if c.parse, err = newParser(input); err != nil {
		return c, err
	}
	if input.Exact && input.Type.Kind <= Decimal && !input.Type.Array {
		c.parse, c.trim, c.keepsAll = exactly(c.parse, input.Type.Kind), input.Trim, true
	}
	c.plain, _ = newParser(Input{Column: input.Column})
	c.check, err = compileCheck(input)
	c.unruled = c.check == nil && c.nulls == nil && !c.Array && c.Kind != JSON
	return c, err
}

// compileCheck joins a column's rules into one function, or nil if it has none.
func compileCheck(spec Input) (func([]byte) error, error) {
	kind := spec.Type.Kind
	parse, _ := newParser(Input{Column: spec.Column, Zone: spec.Zone})
	literal := func(setting, text string) ([]byte, error) {
		value, err := parse(&input{typed: true}, nil, []byte(text))
		if err != nil {
			return nil, badSetting(fmt.Errorf("%q %w", text, err), setting)
		}
		return value, nil
	}
	type rule struct {
		holds  func([]byte) bool
		broken error
	}
	var rules []rule
	for _, bound := range []struct {
		setting, text, side string
		sign                int
	}{{"min", spec.Min, "below", 1}, {"max", spec.Max, "above", -1}} {
		if bound.text == "" {
			continue
		}
		if !kind.Integral() && (kind < Float || kind > Decimal) {
			return nil, badSetting(fmt.Errorf("only numbers, dates and times take a %s; for text use `pattern`", bound.setting), bound.setting)
		}
		broken := fmt.Errorf("is %s the column's %s of %s", bound.side, bound.setting, bound.text)
		if bound.text == "now" && bound.sign < 0 && kind.Dated() {
			rules = append(rules, rule{func(value []byte) bool { return ReadLong(value) <= Present(kind) }, broken})
			continue
		}
		limit, err := literal(bound.setting, bound.text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule{func(value []byte) bool { return bound.sign*compare(value, limit, kind) >= 0 }, broken})
	}
	if spec.Pattern != "" {
		if kind != String {
			return nil, badSetting(errors.New("only a string takes a pattern"), "pattern")
		}
		if _, err := regexp.Compile(spec.Pattern); err != nil {
			return nil, badSetting(err, "pattern")
		}
		pattern, err := regexp.Compile(`^(?:` + spec.Pattern + `)$`)
		if err != nil {
			return nil, badSetting(err, "pattern")
		}
		rules = append(rules, rule{
			func(value []byte) bool { return pattern.Match(ReadBytes(value)) },
			fmt.Errorf("does not match the column's pattern %s", spec.Pattern),
		})
	}
	if len(spec.OneOf) > 0 {
		allowed := make(map[string]bool)
		for _, text := range spec.OneOf {
			value, err := literal("one_of", text)
			if err != nil {
				return nil, err
			}
			allowed[string(value)] = true
		}
		rules = append(rules, rule{
			func(value []byte) bool { return allowed[string(value)] },
			fmt.Errorf("is not one of %s", strings.Join(spec.OneOf, ", ")),
		})
	}
	if len(rules) == 0 {
		return nil, nil
	}
	return func(value []byte) error {
		for _, rule := range rules {
			if !rule.holds(value) {
				return rule.broken
			}
		}
		return nil
	}, nil
}
