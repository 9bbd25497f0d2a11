package guess

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

func untyped(name string) schema.Input {
	return schema.Input{Column: schema.Column{Name: name}, Untyped: true}
}

// members calls each for the members of the JSON object, or the items of the array, at the start of text. The
// text may be cut off: a value that is, is given with all that is left.
func members(text []byte, each func(name string, value []byte)) {
	at, closer, more := jsonscan.Open(text, 0)
	for more {
		var name []byte
		var err error
		if closer == '}' {
			if name, at, err = jsonscan.Name(text, at); err != nil {
				return
			}
			name, _ = jsonscan.Unescape(nil, name) // a name that is none matches nothing
		}
		if at = jsonscan.Space(text, at); at == len(text) {
			return
		}
		end, err := jsonscan.Value(text, at, 0)
		if errors.Is(err, jsonscan.ErrShort) {
			each(string(name), text[at:])
		}
		if err != nil {
			return
		}
		each(string(name), text[at:end])
		at, more, _ = jsonscan.Next(text, end, closer) // there is no more after an error
	}
}

// maxDepth is how deep objects are opened into columns, or searched for the rows.
const maxDepth = 4

// findRecords finds the largest array of objects inside an object.
func findRecords(object []byte, depth int) (path string, array []byte) {
	members(object, func(name string, value []byte) {
		if value[0] == '{' && depth < maxDepth {
			var below string
			below, value = findRecords(value, depth+1)
			name += "." + below
		}
		if len(value) > len(array) && value[0] == '[' && bytes.HasPrefix(value[jsonscan.Space(value, 1):], []byte("{")) {
			path, array = name, value
		}
	})
	return path, array
}

// jsonColumns finds the fields of the objects in the top of a file, and the path of their array if they lie in one.
func jsonColumns(name string, top []byte) (inputs []schema.Input, records string, err error) {
	if top = bytes.TrimSpace(top); len(top) == 0 {
		return nil, "", errEmpty
	}
	byLine := slices.Contains([]string{".jsonl", ".ndjson"}, format.Ending(name))
	if end, err := jsonscan.Value(top, 0, 0); top[0] == '{' && !byLine && (err != nil || end == len(top)) {
		if path, array := findRecords(top, 0); array != nil {
			top, records = array, path
		}
	}
	fields := &fieldSet{shapes: map[string]map[byte]bool{}}
	if top[0] == '[' {
		members(top, func(_ string, item []byte) { fields.add("", item, 0) })
	} else {
		for at := 0; at < len(top); at = jsonscan.Space(top, at) {
			fields.add("", top[at:], 0)
			if end, err := jsonscan.Value(top, at, 0); err == nil {
				at = end
			} else if line := bytes.IndexByte(top[at:], '\n'); line >= 0 {
				at += line
			} else {
				break
			}
		}
	}
	if inputs = fields.inputs(); inputs == nil {
		return nil, "", errors.New("it has no JSON objects with fields\n  Give an array of objects, or one object on each line")
	}
	return inputs, records, nil
}

// fieldSet is the paths that objects have, in the order first seen, with the first character of what each has held.
type fieldSet struct {
	paths  []string
	shapes map[string]map[byte]bool
}

func (f *fieldSet) add(prefix string, object []byte, depth int) {
	if object[0] != '{' {
		return
	}
	members(object, func(name string, value []byte) {
		path := prefix + name
		if f.shapes[path] == nil && len(f.paths) < 10*schema.MaxColumns {
			f.paths, f.shapes[path] = append(f.paths, path), map[byte]bool{}
		}
		if f.shapes[path] != nil && value[0] != 'n' {
			f.shapes[path][value[0]] = true
		}
		if depth < maxDepth {
			f.add(path+".", value, depth+1)
		}
	})
}

// inputs opens an object of a few fields into a column for each. Any other object, and an array, is kept as JSON.
func (f *fieldSet) inputs() (inputs []schema.Input) {
	const few = 50
	below := map[string]int{}
	for _, path := range f.paths {
		below[path[:max(0, strings.LastIndex(path, "."))]]++
	}
	var whole []string
	for _, path := range f.paths {
		switch shapes := f.shapes[path]; {
		case path == "" || len(inputs) > schema.MaxColumns || slices.ContainsFunc(whole, func(outer string) bool { return strings.HasPrefix(path, outer) }):
		case shapes['{'] && len(shapes) == 1 && below[path] > 0 && below[path] <= few:
		case shapes['{'] || shapes['[']:
			inputs, whole = append(inputs, schema.Input{Column: schema.Column{Name: path, Type: schema.Type{Kind: schema.JSON}}}), append(whole, path+".")
		default:
			inputs = append(inputs, untyped(path))
		}
	}
	return inputs
}
