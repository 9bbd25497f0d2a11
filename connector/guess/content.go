package guess

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

// Content is a file or a response, which can be opened more than once.
type Content struct {
	Name string // its ending may tell the format
	Open func() (io.ReadCloser, error)
	// Given holds, by name, the values that its path gives to its rows. Nil is NULL.
	Given map[string][]byte
}

// topSize is how much of the first content is searched for the columns' names.
const topSize = 8 << 20

// Stream proposes the settings that read a stream's contents: how they are parsed, the key and the columns.
func Stream(contents []Content, encoding string) ([]connector.Setting, error) {
	t := table{contents: contents, options: format.Options{Encoding: encoding}}
	if _, err := htmlindex.Get(cmp.Or(encoding, "utf-8")); err != nil {
		return nil, fmt.Errorf("%q is no encoding\n  Write one such as windows-1252", encoding)
	}
	var settings []connector.Setting
	if encoding != "" {
		settings = append(settings, connector.Setting{Key: "encoding", Value: encoding})
	}
	err := t.findColumns(contents[len(contents)-1]) // the last is likely the newest, with the most columns
	if t.options.Records != "" {
		settings = append(settings, connector.Setting{Key: "records", Value: connector.Plain(t.options.Records), Comment: "the largest array of objects"})
	}
	if t.options.Sheet != "" {
		settings = append(settings, connector.Setting{Key: "sheet", Value: t.options.Sheet, Comment: "the first of several with these columns"})
	}
	if t.unread != nil {
		settings = append(settings, connector.Setting{Comment: "Other sheets are not read, unless each gets a stream with its `sheet`: " + strings.Join(t.unread, ", ")})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", contents[len(contents)-1].Name, err)
	}
	described, err := t.describe()
	return append(settings, described...), err
}

// table is a stream's rows.
type table struct {
	contents []Content
	options  format.Options
	// inputs name the source's columns. The type of one that is Untyped is guessed from its text.
	inputs []schema.Input
	unread []string // a workbook's other tables
	unfit  int64    // rows that no type would take
}

func (t *table) withText(c Content, use func(*format.Input) error) error {
	stored, err := c.Open()
	if err != nil {
		return err
	}
	defer stored.Close()
	text, err := t.options.Text(stored)
	if err != nil {
		return err
	}
	in := format.NewInput(text, true)
	defer in.Close()
	if file, ok := stored.(*os.File); ok { // Parquet and workbooks are then read in place
		info, err := file.Stat()
		if err != nil {
			return err
		}
		in.Stored = io.NewSectionReader(file, 0, info.Size())
	}
	return cmp.Or(use(in), in.Err())
}

func (t *table) findColumns(c Content) error {
	err := t.withText(c, func(in *format.Input) error {
		outline, err := format.ReadOutline(in)
		switch t.inputs = outline.Columns; {
		case t.inputs != nil || err != nil:
		case outline.Sheets != nil:
			t.inputs, t.options.Sheet, t.unread, err = chooseSheet(outline.Sheets)
		default:
			err = t.findInText(c.Name, bytes.TrimLeft(in.Peek(topSize), " \r\n"))
		}
		return err
	})
	for _, name := range slices.Sorted(maps.Keys(c.Given)) {
		if !slices.ContainsFunc(t.inputs, func(input schema.Input) bool { return schema.Fold(input.Source()) == schema.Fold(name) }) {
			t.inputs = append(t.inputs, untyped(name))
		}
	}
	return err
}

func (t *table) findInText(name string, top []byte) (err error) {
	switch {
	case bytes.HasPrefix(top, []byte("<")):
		err = errors.New("it is HTML or XML, such as a login page\n  Give CSV or JSON")
	case format.IsJSON(name, top):
		t.inputs, t.options.Records, err = jsonColumns(name, top)
	default:
		t.inputs, err = csvColumns(top)
	}
	return err
}

// read puts each row in the builder and calls row with the number of its content, until that returns false.
func (t *table) read(b *schema.Builder, row func(file int) bool) error {
	target, wanted := format.Target{Builder: b, Where: func(...string) string { return "pawl.yaml" }}, true
	for file, c := range t.contents {
		target.Given = map[int][]byte{}
		for i, input := range t.inputs {
			if value, given := c.Given[input.Source()]; given {
				target.Given[i] = value
			}
		}
		err := t.withText(c, func(in *format.Input) error {
			reader, err := format.Open(c.Name, in, t.options, target)
			for more := err == nil; more && wanted; {
				if more, err = reader.Next(); more {
					wanted = row(file)
				}
			}
			return err
		})
		if refused, ok := errors.AsType[*connector.Refused](err); ok {
			return fmt.Errorf("%s %s\n  Mend it, or give `init` files that are all alike", c.Name, refused.Reason)
		} else if err != nil || !wanted {
			return err
		}
	}
	return nil
}
