package http

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
)

const (
	maxIDFile = 32 << 20
	maxIDSize = 1 << 10
)

// forEach is where a stream's ids come from.
type forEach struct {
	IDs    []string `yaml:"ids,short"`
	File   string   `yaml:"file"`
	Stream string   `yaml:"stream"`
}

func (f *forEach) check(at connector.Settings, folder string) error {
	if f.IDs != nil && f.File+f.Stream != "" || f.File != "" && f.Stream != "" {
		return at.Blame(errors.New("give one of a list such as [AAPL, MSFT], {file: ids.txt} and {stream: symbols}"), "for_each")
	}
	if f.File != "" {
		f.File = connector.InFolder(folder, f.File)
	}
	return nil
}

func (f *forEach) isSet() bool { return f.IDs != nil || f.File != "" || f.Stream != "" }

// list gives each id once. A stream that is not read for each of many has one id, which is empty.
func (f *forEach) list(ctx context.Context, request connector.Request) (ids []string, err error) {
	switch {
	case f.Stream != "":
		ids, err = request.Keys(ctx, f.Stream)
	case f.File != "":
		if ids, err = readIDs(f.File); err != nil {
			err = connector.Fatalf(connector.BadSetting, "the ids of `for_each` cannot be read: %w", err).Hint("The file has one id on each line, and its path starts from the pipeline file's folder.")
		}
	case f.IDs != nil:
		ids = slices.Clone(f.IDs)
	default:
		return []string{""}, nil
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(ids, func(id string) bool {
		defer func() { seen[id] = true }()
		return seen[id]
	}), err
}

func readIDs(path string) (ids []string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := new(format.Options).Text(file)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.LimitReader(text, maxIDFile+1))
	if len(content) > maxIDFile {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxIDFile>>20)
	}
	for line := range strings.FieldsFuncSeq(string(content), func(char rune) bool { return char == '\n' || char == '\r' }) {
		if len(line) > maxIDSize || !utf8.ValidString(line) {
			return nil, fmt.Errorf("%s has a line that is not UTF-8, or is longer than %d bytes", path, maxIDSize)
		}
		if id := strings.TrimSpace(line); !strings.HasPrefix(id, "#") {
			if len(id) > 1 && id[0] == '"' && id[len(id)-1] == '"' { // as a spreadsheet saves it
				id = strings.ReplaceAll(id[1:len(id)-1], `""`, `"`)
			}
			ids = append(ids, id)
		}
	}
	return ids, err
}

// linkIDs checks the streams that take their ids from others.
func linkIDs(streams []*stream, entries []connector.Entry) error {
	for i, st := range streams {
		if st.ForEach.Stream == "" {
			continue
		}
		var err error
		parent := find(streams, st.ForEach.Stream)
		switch {
		case parent == nil:
			err = fmt.Errorf("there is no stream %q in this file", st.ForEach.Stream)
		case len(parent.Rules.Schema.Key) != 1 || parent.Rules.ByContent || parent.Rules.Hashed(parent.Rules.Schema.KeyColumns[0]):
			err = fmt.Errorf("the ids are the keys of %s, so its key has to be one column that is not hashed", parent.Name)
		}
		for range streams {
			if parent == st {
				err = errors.New("the stream would take its ids from itself")
			} else if parent != nil {
				parent = find(streams, parent.ForEach.Stream)
			}
		}
		if err != nil {
			return entries[i].Settings.Blame(err, "for_each", "stream")
		}
	}
	return nil
}
