package pipeline

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// Limits, far above any real pipeline file.
const (
	maxFileSize = 1 << 20
	maxNodes    = 200_000 // after aliases are expanded
	maxNesting  = 50
)

// Error is a mistake in the pipeline file.
type Error struct {
	Where   string // file and line
	Setting string
	Err     error
}

func (e *Error) Error() string {
	if e.Setting == "" {
		return e.Where + ": " + e.Err.Error()
	}
	return e.Where + ": " + e.Setting + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

type nodeKind uint8

const (
	nothing nodeKind = iota
	scalar
	list
	mapping
)

// node is a value of the file, with its place. A scalar keeps its spelling, so that 0.10 and 007 stay what they are.
type node struct {
	file     *file
	line     int
	path     string
	key      string // in its parent
	kind     nodeKind
	text     string
	children []*node

	decoded bool // something has read it
	secret  bool
	offered []string // of a mapping, the keys that anything asked it for
}

type file struct {
	name, folder string
	anchors      map[string]ast.Node
	nodes        int
	// outline, if set, is shown each value that a path is about to be decoded into.
	outline func(path string, into reflect.Value)
}

func (f *file) parse(content []byte) (*node, error) {
	root := &node{file: f, line: 1}
	tree, err := parser.Parse(joinColons(lexer.Tokenize(string(content))), 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok { // its own text would quote nearby lines, passwords included
		root.line = syntax.GetToken().Position.Line
		return nil, root.Blame(fmt.Errorf("this is not valid YAML: %s\n  %s", syntax.GetMessage(), syntaxHint(content)))
	} else if err != nil {
		return nil, root.Blame(err)
	}
	documents := slices.DeleteFunc(tree.Docs, func(d *ast.DocumentNode) bool { return d.Body == nil || d.Body.Type() == ast.DirectiveType })
	if len(documents) != 1 {
		return nil, root.Blame(errors.New("a pipeline file holds one YAML document, with `name` and `streams`"))
	}
	return root, f.fill(root, documents[0].Body, 0)
}

// slips are what pasting and editors leave in a file, and can hardly be seen there.
var slips = map[string]*regexp.Regexp{
	"Line %d is indented with a tab; use spaces":                                    regexp.MustCompile(`(?m)^ *\t+ *[^\s#]`),
	"Line %d has a no-break space, as pasted from a page; type a plain one instead": regexp.MustCompile(`(?m)(^ *|:)\x{a0}`),
	"Line %d is the fence of a Markdown block; take it out":                         regexp.MustCompile("(?m)^```"),
}

func syntaxHint(content []byte) string {
	for hint, slip := range slips {
		if at := slip.FindIndex(content); at != nil {
			return fmt.Sprintf(hint, 1+bytes.Count(content[:at[0]], []byte("\n")))
		}
	}
	return "Indent with spaces, and inside { } or [ ] put quotes around a value that has a comma, a bracket or a ${…}"
}

// joinColons undoes the lexer's cut at a colon that no space follows, which it makes in {brokers: [localhost:9092]}.
func joinColons(tokens token.Tokens) (joined token.Tokens) {
	plain := func(t *token.Token) bool { return t.Indicator == token.NotIndicator }
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		if last := len(joined) - 1; t.Type == token.MappingValueType && last >= 0 && i+1 < len(tokens) && plain(joined[last]) && plain(tokens[i+1]) &&
			strings.HasPrefix(tokens[i+1].Origin, tokens[i+1].Value) && tokens[i+1].Position.Line == t.Position.Line {
			i++
			joined[last].Type, joined[last].Value = token.StringType, joined[last].Value+":"+tokens[i].Value
			continue
		}
		joined.Add(t)
	}
	return joined
}

func (f *file) fill(n *node, from ast.Node, depth int) error {
	if f.nodes++; f.nodes > maxNodes || depth > maxNesting {
		return n.Blame(fmt.Errorf("the file expands to more than %d values, or nests deeper than %d", maxNodes, maxNesting))
	}
	switch from := from.(type) {
	case *ast.AnchorNode:
		f.anchors[from.Name.GetToken().Value] = from.Value
		return f.fill(n, from.Value, depth+1)
	case *ast.AliasNode:
		if anchor := f.anchors[from.Value.GetToken().Value]; anchor != nil {
			return f.fill(n, anchor, depth+1)
		}
		return n.Blame(fmt.Errorf("no anchor is named %s; if this is a glob, put quotes around it", from.Value.GetToken().Value))
	case *ast.TagNode:
		return f.fill(n, from.Value, depth+1)
	case *ast.MappingNode:
		return f.fillMapping(n, from.Values, depth)
	case *ast.MappingValueNode:
		return f.fillMapping(n, []*ast.MappingValueNode{from}, depth)
	case *ast.SequenceNode:
		n.kind = list
		for _, item := range from.Values {
			child := &node{file: f, line: item.GetToken().Position.Line, path: n.path}
			if err := f.fill(child, item, depth+1); err != nil {
				return err
			}
			n.children = append(n.children, child)
		}
	case *ast.LiteralNode:
		n.kind, n.text = scalar, from.Value.Value
	case *ast.NullNode:
		n.text = from.GetToken().Value // in a list of texts, NULL is one of them
	case nil:
	default:
		n.kind, n.text = scalar, from.GetToken().Value
	}
	return nil
}

func (f *file) fillMapping(n *node, pairs []*ast.MappingValueNode, depth int) error {
	n.kind = mapping
	var merged []*node
	for _, pair := range pairs {
		key := pair.Key.GetToken()
		child := &node{file: f, line: key.Position.Line, key: key.Value, path: strings.TrimPrefix(n.path+"."+key.Value, ".")}
		if pair.Key.IsMergeKey() {
			child.path = n.path
		}
		if err := f.fill(child, pair.Value, depth+1); err != nil {
			return err
		}
		switch {
		case !pair.Key.IsMergeKey():
			n.children = append(n.children, child)
		case child.kind == list:
			merged = append(merged, child.children...)
		default:
			merged = append(merged, child)
		}
	}
	for _, other := range merged {
		n.inherit(other)
	}
	return nil
}

// inherit adds the keys of another mapping that this one lacks.
func (n *node) inherit(other *node) {
	for _, child := range other.children {
		if n.child(child.key) == nil {
			n.children = append(n.children, child)
		}
	}
}

func (n *node) child(key string) *node {
	if at := slices.IndexFunc(n.children, func(c *node) bool { return c.key == key }); at >= 0 && n.kind == mapping {
		return n.children[at]
	}
	return nil
}

// descend follows as much of a path as exists, and returns the rest.
func (n *node) descend(path []string) (*node, []string) {
	for len(path) > 0 && n.child(path[0]) != nil {
		n, path = n.child(path[0]), path[1:]
	}
	return n, path
}

// Where implements connector.Settings.
func (n *node) Where(path ...string) string {
	n, _ = n.descend(path)
	return fmt.Sprintf("%s:%d", n.file.name, n.line)
}

// Blame implements connector.Settings.
func (n *node) Blame(err error, path ...string) error {
	if setting, ok := errors.AsType[*schema.SettingError](err); ok {
		err, path = setting.Err, slices.Concat(path, setting.Path)
	}
	n, rest := n.descend(path)
	return &Error{Where: n.Where(), Setting: strings.TrimPrefix(strings.Join(append([]string{n.path}, rest...), "."), "."), Err: err}
}

// unknown reports the first key that nothing has read, in the mappings that something has, and what it may stand for.
func (n *node) unknown() (meant string, err error) {
	for _, child := range n.children {
		if n.offered == nil || child.decoded {
			if meant, err := child.unknown(); err != nil {
				return meant, err
			}
			continue
		}
		if meant := nearest(child.key, n.offered); meant != "" {
			return meant, child.Blame(fmt.Errorf("there is no such setting; the nearest is `%s`", meant))
		}
		return "", child.Blame(fmt.Errorf("there is no such setting; those here are %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(n.offered))), ", ")))
	}
	return "", nil
}

// appendJSON spells the value as the file has it, with ${…} unresolved and without secrets.
func (n *node) appendJSON(dst []byte) []byte {
	switch {
	case n.secret:
		return append(dst, `"[secret]"`...)
	case n.kind == scalar || n.kind == nothing:
		return jsonscan.AppendString(dst, []byte(n.text))
	}
	brackets := map[nodeKind]string{list: "[]", mapping: "{}"}[n.kind]
	dst = append(dst, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			dst = append(dst, ',')
		}
		if n.kind == mapping {
			dst = append(jsonscan.AppendString(dst, []byte(child.key)), ':')
		}
		dst = child.appendJSON(dst)
	}
	return append(dst, brackets[1])
}

// nearest finds the name that is the fewest edits away, if those are few.
func nearest(typed string, names []string) (best string) {
	least := len(typed)/3 + 2
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), name); distance < least {
			best, least = name, distance
		}
	}
	return best
}
