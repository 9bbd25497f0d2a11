package foreign

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// eachPart validates an object or an array, and passes on its members or items. An item has no name; a member's is still escaped.
func eachPart(text []byte, each func(name, value []byte) error) (err error) {
	at, closer, more := jsonscan.Open(text, 0)
	for more {
		var name []byte
		if closer == '}' {
			if name, at, err = jsonscan.Name(text, at); err != nil {
				return err
			}
		}
		start := jsonscan.Space(text, at)
		if at, err = jsonscan.Value(text, start, 1); err != nil {
			return err
		}
		if err = each(name, text[start:at]); err != nil {
			return err
		}
		if at, more, err = jsonscan.Next(text, at, closer); err != nil {
			return err
		}
	}
	if at < len(text) {
		return jsonscan.ErrSyntax
	}
	return nil
}

func isObject(text []byte) bool { return len(text) > 0 && text[0] == '{' }

func isNumber(text []byte) bool {
	if value, err := jsonscan.Whole(text); err == nil {
		return formOf(value)&(integerForm|numberForm) != 0
	}
	return string(text) == "NaN" || string(bytes.TrimPrefix(text, []byte{'-'})) == "Infinity"
}

// form is what a JSON value looks like.
type form uint8

const (
	booleanForm form = 1 << iota
	integerForm
	numberForm
	stringForm
	jsonForm
	nullForm
)

// numeric holds any number exactly.
var numeric = schema.Column{Type: schema.Type{Kind: schema.String}, Native: "numeric"}

var formColumns = map[form]schema.Column{
	booleanForm: {Type: schema.Type{Kind: schema.Boolean}},
	integerForm: {Type: schema.Type{Kind: schema.Long}},
	numberForm:  numeric,
	stringForm:  {Type: schema.Type{Kind: schema.String}},
	jsonForm:    {Type: schema.Type{Kind: schema.JSON}},
}

func formOf(value []byte) form {
	switch value[0] {
	case 't', 'f':
		return booleanForm
	case 'n':
		return nullForm
	case '"':
		return stringForm
	case '{', '[':
		return jsonForm
	}
	for _, char := range value {
		if char == '.' || char > '9' {
			return numberForm
		}
	}
	if len(value) > 18 {
		if _, err := strconv.ParseInt(string(value), 10, 64); err != nil {
			return numberForm
		}
	}
	return integerForm
}

var moment = regexp.MustCompile(`^"\d{4}-\d\d-\d\d(?:([T ][\d:.]+)([Z+-].*)?)?"$`)

// momentKind tells which kind of moment a JSON value spells in ISO 8601, if any.
func momentKind(value []byte) (kind schema.Kind, is bool) {
	switch parts := moment.FindSubmatch(value); {
	case parts == nil:
		return kind, false
	case parts[1] == nil:
		return schema.Date, true
	case parts[2] == nil:
		return schema.Datetime, true
	}
	return schema.Timestamp, true
}

// walker finds the fields of JSON objects that have no schema.
type walker struct {
	whole, flat bool // a nested object is a field; its members are
	path        []byte
}

// walk passes on each field's path and value.
func (w *walker) walk(object []byte, prefix int, each func(path, value []byte)) error {
	return eachPart(object, func(name, value []byte) (err error) {
		if bytes.IndexByte(name, '\\') < 0 {
			w.path = append(w.path[:prefix], name...)
		} else if w.path, err = jsonscan.Unescape(w.path[:prefix], name); err != nil {
			return err
		}
		if len(name) == 0 {
			return nil
		}
		if value[0] != '{' || w.whole {
			each(w.path, value)
		}
		if value[0] != '{' || !w.flat {
			return nil
		}
		w.path = append(w.path, '.')
		return w.walk(value, len(w.path), each)
	})
}
