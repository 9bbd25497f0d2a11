// Package guess proposes a stream's columns and key from its rows, for `pawl init`. It reads them with the
// readers and parsers of a run, so what it proposes is what a run accepts.
package guess

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// column is one input, and why it is as it is.
type column struct {
	schema.Input
	why  string
	gaps bool // some row has no value for it
}

// notUTF8 is in the reason for a value that is not.
const notUTF8 = "is not UTF-8"

var (
	errNotUTF8 = errors.New("it is not UTF-8\n  Name its encoding, as in --encoding windows-1252")
	errEmpty   = errors.New("it is empty\n  Give one that has rows")
)

var (
	versionName = regexp.MustCompile(`^(last_)?(updated?|modified|changed)(_(at|on|time|date|ts))?$|^(row_)?version$`)
	dayName     = regexp.MustCompile(`(^|_)(date|day)$`)
)

// describe proposes the settings that describe a table's rows, each with a comment.
func (t *table) describe() ([]connector.Setting, error) {
	columns, rows, err := t.guessTypes()
	if err != nil {
		return nil, err
	}
	version := slices.IndexFunc(columns, func(c column) bool {
		return versionName.MatchString(c.Name) && c.Type.Kind.Integral() && !c.Type.Array && !c.gaps
	})
	day := slices.IndexFunc(columns, func(c column) bool {
		return dayName.MatchString(c.Name) && !versionName.MatchString(c.Name) && c.Type.Kind.Dated() && !c.Type.Array && !c.gaps
	})
	key, err := t.guessKey(columns, version)
	if err != nil {
		return nil, err
	}
	counted := humanize.Comma(rows)
	settings := []connector.Setting{{Key: "key", Value: "content", Comment: "no likely key is unique, so a row is known by its values, and a corrected row is a new one"}}
	if key != nil {
		settings[0] = connector.Setting{Key: "key", Comment: "unique in all " + counted + " rows; make sure that it always is, since a row replaces the one with its key"}
		for _, i := range key {
			settings[0].List = append(settings[0].List, columns[i].Name)
		}
	}
	if version >= 0 && key != nil && !slices.Contains(key, version) {
		settings[0].Comment = "unique within each file, in " + counted + " rows; make sure that it always is, since a row replaces the one with its key"
		settings = append(settings, connector.Setting{Key: "version", Value: columns[version].Name, Comment: "by its name; of two rows with one key, the higher wins"})
	}
	if day >= 0 {
		settings = append(settings, connector.Setting{
			Comment: "date: " + columns[day].Name + "  # if each day has rows, this has Pawl watch for days that are missing or repeated",
		})
	}
	if t.unfit > 0 {
		settings = append(settings, connector.Setting{Comment: "Rows that cannot be read had no say in these guesses: " + humanize.Comma(t.unfit) + ". `pawl try` says why."})
	}
	declared := connector.Setting{Key: "columns", Comment: "only these are published; take the ? off one that must have a value"}
	for i, c := range columns {
		c.Type.Nullable = !slices.Contains(key, i)
		declared.Below = append(declared.Below, c.setting())
	}
	return append(settings, declared), nil
}

func (c column) setting() connector.Setting {
	hints := []connector.Setting{{Key: "type", Value: c.Type.String()}}
	if schema.Fold(c.Source()) != schema.Fold(c.Name) || c.From != c.Name && c.Name[len(c.Name)-1]-'0' <= 9 {
		hints = append(hints, connector.Setting{Key: "from", Value: c.From})
	}
	if c.Format != "" {
		hints = append(hints, connector.Setting{Key: "format", Value: c.Format})
	}
	if c.Truncate {
		hints = append(hints, connector.Setting{Key: "truncate", Value: "true"})
	}
	if c.Nulls != nil {
		hints = append(hints, connector.Setting{Key: "nulls", List: c.Nulls})
	}
	if len(hints) == 1 {
		return connector.Setting{Key: c.Name, Value: hints[0].Value, Comment: c.why}
	}
	return connector.Setting{Key: c.Name, Below: hints, Comment: c.why}
}

// scan passes on each row under some columns, all of which may be NULL, or why it is invalid.
func (t *table) scan(columns []column, each func(file int, row schema.Fields) bool, unfit func(*schema.Invalid)) error {
	spec := schema.Spec{ByContent: true}
	for _, c := range columns {
		c.Type.Nullable = true
		spec.Inputs = append(spec.Inputs, c.Input)
	}
	rules, err := schema.Compile(spec)
	if err != nil {
		return err
	}
	b := rules.NewBuilder()
	return t.read(b, func(file int) bool {
		defer b.Reset()
		row, invalid := b.Finish()
		if invalid != nil {
			unfit(invalid)
			return true
		}
		return each(file, row[:len(columns)])
	})
}

// heed takes the setting that a reject asks for, where that loses nothing that Pawl could keep. It tells whether there was one.
func (c *column) heed(invalid *schema.Invalid) bool {
	switch {
	case invalid.Column != c.Name:
		return false
	case !c.Truncate && strings.HasSuffix(invalid.Reason, "`truncate: true` on the column to drop the rest"):
		c.Truncate, c.why = true, c.why+", cut to microseconds"
	case c.Nulls == nil && strings.Contains(invalid.Reason, `nulls: ["#N/A"]`):
		c.Nulls = []string{"#N/A"}
	default:
		return false
	}
	return true
}

// guessTypes reads every row as text, and gives each column the narrowest type that takes all its values.
func (t *table) guessTypes() (columns []column, rows int64, err error) {
	names, surveys := connector.Names{}, make([]*survey, len(t.inputs))
	for i, input := range t.inputs {
		c := column{Input: input, why: "as the source has it"}
		if c.From, c.Name = input.Source(), names.Column(input.Name, "column"); c.Untyped {
			c.Type, c.Untyped, surveys[i] = schema.Type{Kind: schema.String}, false, newSurvey(c.Name)
		}
		columns = append(columns, c)
	}
	var first *schema.Invalid
	for again := true; again && err == nil; {
		again, first, rows, t.unfit = false, nil, 0, 0
		err = t.scan(columns, func(_ int, row schema.Fields) bool {
			for i, value := range row {
				if value == nil || surveys[i] != nil && !surveys[i].add(schema.ReadBytes(value)) {
					columns[i].gaps = true
				}
			}
			rows++
			return true
		}, func(invalid *schema.Invalid) {
			if t.unfit++; first == nil || strings.Contains(invalid.Reason, notUTF8) {
				first = invalid
			}
			for i := range columns {
				again = columns[i].heed(invalid) || again
			}
		})
	}
	switch {
	case err != nil:
		return nil, 0, err
	case first != nil && strings.Contains(first.Reason, notUTF8):
		return nil, 0, fmt.Errorf("%s: %w", t.contents[0].Name, errNotUTF8)
	case first != nil && rows == 0:
		return nil, 0, fmt.Errorf("the rows of %s cannot be read: %w", t.contents[0].Name, first)
	case rows == 0:
		return nil, 0, fmt.Errorf("%s has no rows to guess from\n  Give one that has some", t.contents[0].Name)
	}
	for i, s := range surveys {
		if s != nil {
			s.conclude(&columns[i])
		}
	}
	return columns, rows, nil
}
