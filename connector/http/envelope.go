package http

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// This file reads what a JSON response says around its rows.

// maxMembers is how many members of one object are looked at.
const maxMembers = 1000

// value is valid JSON, with its place in the response. A nil value is one that is absent.
type value struct {
	name    string
	text    []byte
	offset  int
	members []*value // of an object, once it is opened
}

// parseJSON takes the first value of the text.
func parseJSON(text []byte) (*value, error) {
	start := jsonscan.Space(text, 0)
	end, err := jsonscan.Value(text, start, 0)
	if err != nil {
		return nil, err
	}
	return &value{text: text[start:end], offset: start}, nil
}

func (v *value) is(first byte) bool { return v != nil && v.text[0] == first }

// each visits the members of an object or the items of an array, while visit returns true.
func (v *value) each(visit func(name []byte, start, end int) bool) {
	if !v.is('{') && !v.is('[') {
		return
	}
	for at, closer, more := jsonscan.Open(v.text, 0); more; {
		var name []byte
		if closer == '}' {
			name, at, _ = jsonscan.Name(v.text, at)
		}
		start := jsonscan.Space(v.text, at)
		end, _ := jsonscan.Value(v.text, start, 0)
		if !visit(name, start, end) {
			return
		}
		at, more, _ = jsonscan.Next(v.text, end, closer)
	}
}

func (v *value) open() []*value {
	if !v.is('{') {
		return nil
	}
	if v.members == nil {
		v.each(func(escaped []byte, start, end int) bool {
			name, _ := jsonscan.Unescape(nil, escaped) // half a surrogate pair is in no name that is looked for
			v.members = append(v.members, &value{name: string(name), text: v.text[start:end], offset: v.offset + start})
			return len(v.members) < maxMembers
		})
	}
	return v.members
}

// named finds the first member that has one of these folded names.
func (v *value) named(names ...string) *value {
	for _, member := range v.open() {
		if slices.Contains(names, schema.Fold(member.name)) {
			return member
		}
	}
	return nil
}

// item finds an array's item by its index, or its last by -1.
func (v *value) item(index int) *value {
	n, from, to := 0, 0, 0
	v.each(func(_ []byte, start, end int) bool {
		if n == index || index == -1 {
			from, to = start, end
		}
		n++
		return n <= index || index == -1
	})
	if to == 0 {
		return nil
	}
	return &value{text: v.text[from:to], offset: v.offset + from}
}

var indexed = strings.NewReplacer("[", ".", "]", "")

// at follows a path such as meta.next, data[-1].id or @odata.nextLink. The empty path is the value itself.
func (v *value) at(path string) *value {
	path = strings.TrimLeft(strings.TrimPrefix(indexed.Replace(path), "$."), ".")
	for path != "" && v != nil {
		step, rest, _ := strings.Cut(path, ".")
		members := v.open()
		exact := func(name string) int { return slices.IndexFunc(members, func(m *value) bool { return m.name == name }) }
		if index, err := strconv.Atoi(step); err == nil && v.is('[') {
			v = v.item(index)
		} else if at := exact(path); at >= 0 {
			return members[at]
		} else if at := exact(step); at >= 0 {
			v = members[at]
		} else {
			v = v.named(schema.Fold(step))
		}
		path = rest
	}
	return v
}

// scalar is the text of a string, a number, true or false, and empty for anything else.
func (v *value) scalar() string {
	switch {
	case v == nil || v.is('{') || v.is('[') || v.is('n'):
		return ""
	case v.is('"'):
		text, _ := jsonscan.Unescape(nil, v.text[1:len(v.text)-1])
		return string(text)
	}
	return string(v.text)
}

// says tells whether the value is anything but absent, null, false, zero or empty.
func (v *value) says() bool {
	if v.is('{') || v.is('[') {
		_, _, more := jsonscan.Open(v.text, 0)
		return more
	}
	return !slices.Contains([]string{"", "false", "0"}, v.scalar())
}

var messageNames = []string{"error", "errors", "errormessage", "errordescription", "message", "msg", "detail", "description", "title", "note", "information", "reason"}

// message gathers what a response says of a failure.
func (v *value) message() string {
	var texts []string
	for _, member := range v.open() {
		if !slices.Contains(messageNames, schema.Fold(member.name)) {
			continue
		}
		if member.is('[') {
			member = member.item(0)
		}
		if member.is('{') {
			member = member.named(messageNames...)
		}
		if member.is('"') {
			texts = append(texts, member.scalar())
		}
	}
	return strings.Join(texts, ": ")
}

// reportsError knows the usual ways in which a 200 says that it is none. A member that is a column says nothing.
func (v *value) reportsError(isColumn func(name string) bool) bool {
	return slices.ContainsFunc(v.open(), func(member *value) bool {
		switch name := schema.Fold(member.name); {
		case isColumn(name):
			return false
		case name == "error" || name == "errors" || name == "errormessage":
			return member.says()
		case name == "success" || name == "ok":
			return member.scalar() == "false"
		case name == "status":
			return slices.Contains([]string{"error", "fail", "failed", "failure"}, strings.ToLower(member.scalar()))
		}
		return false
	})
}

var envelopeNames = []string{"meta", "metadata", "responsemetadata", "pagination", "paging", "page", "pageinfo", "info", "links"}

// envelopes lists the objects in which a response may speak of its pages: those around the rows, and their usual members.
func envelopes(root *value, records string) (found []*value) {
	var add func(v *value, depth int)
	add = func(v *value, depth int) {
		found = append(found, v)
		for _, member := range v.open() {
			if depth < 2 && slices.Contains(envelopeNames, schema.Fold(member.name)) {
				add(member, depth+1)
			}
		}
	}
	if add(root, 0); strings.Contains(records, ".") {
		add(root.at(records[:strings.LastIndexByte(records, '.')]), 0)
	}
	return found
}

// lookUp follows a setting's path. With none it finds the members of the envelopes that have one of these names.
func lookUp(root *value, around []*value, path string, names ...string) (found []*value) {
	switch path {
	case off:
	case "":
		for _, envelope := range around {
			for _, member := range envelope.open() {
				if slices.Contains(names, schema.Fold(member.name)) {
					found = append(found, member)
				}
			}
		}
	default:
		if member := root.at(path); member != nil {
			found = append(found, member)
		}
	}
	return found
}

// listedAsNext finds the items such as {"rel": "next", "href": …} in lists of links.
func listedAsNext(lists []*value) (found []*value) {
	for _, list := range lists {
		list.each(func(_ []byte, start, end int) bool {
			if item := (&value{text: list.text[start:end], offset: list.offset + start}); item.named("rel", "relation").scalar() == "next" {
				found = append(found, item)
			}
			return len(found) == 0
		})
	}
	return found
}
