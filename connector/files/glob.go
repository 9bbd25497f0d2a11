package files

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// glob is a stream's `from`: which files are its own, and what their paths say of their rows.
type glob struct {
	pattern      string
	base         string         // the part of the pattern that has no wildcards
	placeholders *regexp.Regexp // or nil
	names        []string       // of the placeholders, in order
	rules        *schema.Rules
	inputs       map[string][]int // by folded source
}

var (
	placeholder = regexp.MustCompile(`\{[^{},]+\}`)
	globToken   = regexp.MustCompile(`\*\*/|\*+|\?|\{[^{}]*\}|\[[^\]]*\]|\\?.`)
)

func newGlob(from string, rules *schema.Rules) (*glob, error) {
	g := &glob{rules: rules, pattern: path.Clean(placeholder.ReplaceAllString(from, "*")), inputs: map[string][]int{}}
	if !doublestar.ValidatePattern(g.pattern) {
		return nil, errors.New("this is not a glob; it may hold *, **, ?, [a-z], {this,that} and {column}")
	}
	g.base, _ = doublestar.SplitPattern(g.pattern)
	for i, input := range rules.Inputs {
		g.inputs[schema.Fold(input.Source())] = append(g.inputs[schema.Fold(input.Source())], i)
	}
	for _, name := range placeholder.FindAllString(from, -1) {
		if g.names = append(g.names, schema.Fold(strings.Trim(name, "{}"))); g.inputs[g.names[len(g.names)-1]] == nil {
			return nil, fmt.Errorf("%s names no column; the columns are %s", name, strings.Join(rules.Schema.Names(), ", "))
		}
	}
	if g.names == nil {
		return g, nil
	}
	var err error
	g.placeholders, err = regexp.Compile("^" + globToken.ReplaceAllStringFunc(path.Clean(from), tokenPattern) + "$")
	return g, err
}

// tokenPattern is the regular expression for one token of a glob. Only a placeholder captures.
func tokenPattern(token string) string {
	switch {
	case token == "**/":
		return `(?:.*/)?`
	case token[0] == '*':
		return `[^/]*`
	case token == "?" || token[0] == '[' && len(token) > 1:
		return `[^/]`
	case placeholder.MatchString(token):
		return `([^/]*?)`
	case token[0] == '{' && len(token) > 1:
		return "(?:" + strings.ReplaceAll(globToken.ReplaceAllStringFunc(token[1:len(token)-1], tokenPattern), ",", "|") + ")"
	}
	return regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
}

// sighting is a file as one look at the folder found it.
type sighting struct {
	path  string // as the pattern spells it
	stamp stamp
}

// checkPrivacy refuses a path that holds a value which must be hashed, since paths are stored and shown.
func (g *glob) checkPrivacy(listed string) error {
	if !g.rules.Private {
		return nil
	}
	for input := range g.values(listed) {
		if g.rules.Hashed(input) {
			return connector.Fatalf(connector.BadSetting, "the files' paths hold the values of %q, which is hashed, and Pawl stores and shows paths", g.rules.Inputs[input].Name).
				Hint("Put those values inside the files.")
		}
	}
	return nil
}

// list finds the stream's files, in the order of their names.
func (g *glob) list(ctx context.Context, s store) ([]sighting, error) {
	_, pattern := doublestar.SplitPattern(g.pattern)
	listed, err := s.list(ctx, g.base, pattern)
	for _, seen := range listed {
		if err == nil {
			err = g.checkPrivacy(seen.path)
		}
	}
	slices.SortFunc(listed, func(a, b sighting) int { return strings.Compare(a.path, b.path) })
	return slices.CompactFunc(listed, func(a, b sighting) bool { return a.path == b.path }), err
}

// isScratch tells the files and folders that editors, rsync and Spark use while they work, unless the pattern names such.
func isScratch(name, pattern string) bool {
	has := func(path, mark string) bool { return strings.HasPrefix(path, mark[1:]) || strings.Contains(path, mark) }
	for _, mark := range []string{"/.", "/~$", "/_temporary/"} {
		if has(name, mark) && !has(pattern, mark) {
			return true
		}
	}
	return false
}

// partitions gives what the name=value folders of a path say. Nil is NULL.
func partitions(listed string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for folder := range strings.SplitSeq(path.Dir(listed), "/") {
			name, text, found := strings.Cut(folder, "=")
			if unescaped, err := url.PathUnescape(text); err == nil {
				text = unescaped
			}
			var value []byte
			if text != "__HIVE_DEFAULT_PARTITION__" {
				value = []byte(text)
			}
			if found && !yield(name, value) {
				return
			}
		}
	}
}

// values finds the inputs that a path gives, by name=value folders and by placeholders. Nil is NULL.
func (g *glob) values(listed string) map[int][]byte {
	var values map[int][]byte
	set := func(name string, value []byte) {
		for _, input := range g.inputs[name] {
			if values == nil {
				values = map[int][]byte{}
			}
			values[input] = value
		}
	}
	for name, value := range partitions(listed) {
		set(schema.Fold(name), value)
	}
	if g.placeholders != nil {
		if found := g.placeholders.FindStringSubmatch(listed); found != nil {
			for i, name := range g.names {
				set(name, []byte(found[1+i]))
			}
		}
	}
	return values
}

// identity spells the values of a path, which are part of what a file is.
func (g *glob) identity(listed string) string {
	named := url.Values{}
	for input, value := range g.values(listed) {
		named.Set(g.rules.Inputs[input].Name, string(value))
	}
	return named.Encode()
}
