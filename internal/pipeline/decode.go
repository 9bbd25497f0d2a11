package pipeline

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
)

// Decode implements connector.Settings. A field of type connector.Secret keeps its ${…} for
// later, one tagged `yaml:"name,literal"` has none, and in any other they are resolved now.
// One tagged `yaml:"name,short"` takes a value or a list that is given in place of its struct, and
// one tagged `choices:"a b"` takes only those words, in any case.
func (n *node) Decode(into any) error {
	target := reflect.ValueOf(into).Elem()
	if n.file.outline != nil {
		n.file.outline(n.path, target)
	}
	return n.decode(target, false)
}

func (n *node) decode(into reflect.Value, literal bool) error {
	n.decoded = true
	switch target := into.Addr().Interface().(type) {
	case **node:
		*target = n
		return nil
	case *connector.Secret:
		*target, n.secret = connector.NewSecret(n.text, n.file.folder), true
		if n.kind == nothing {
			*target = connector.Secret{}
		}
		return n.expect(scalar, "one value")
	}
	switch {
	case into.Kind() == reflect.Struct:
		return n.decodeStruct(into)
	case n.kind == nothing:
		return nil
	case into.Kind() == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return n.decode(into.Elem(), literal)
	case into.Kind() == reflect.Slice:
		return n.decodeList(into, literal)
	case into.Kind() == reflect.Map:
		return n.decodeMap(into, literal)
	}
	if err := n.expect(scalar, "one value"); err != nil {
		return err
	}
	text := n.text
	var err error
	if !literal {
		text, err = connector.NewSecret(text, n.file.folder).Resolve()
	}
	if err == nil {
		err = setScalar(into, text)
	}
	if err != nil {
		return n.Blame(err)
	}
	return nil
}

func (n *node) expect(kind nodeKind, what string) error {
	if n.kind != kind && n.kind != nothing {
		return n.Blame(errors.New("this takes " + what))
	}
	return nil
}

func (n *node) decodeStruct(into reflect.Value) error {
	for field, value := range into.Fields() {
		if _, option := keyOf(field); option == "short" && (n.kind == scalar || n.kind == list && value.Kind() == reflect.Slice) {
			return n.decode(value, false)
		}
	}
	if err := n.expect(mapping, "settings, each as `name: value` and with a space after the colon"); err != nil {
		return err
	}
	for field, value := range into.Fields() {
		key, option := keyOf(field)
		var err error
		switch child := n.child(key); {
		case option == "inline":
			err = n.decodeStruct(value)
		case key == "":
			continue
		case child != nil:
			if err = child.decode(value, option == "literal"); err == nil {
				err = child.choose(value, strings.Fields(field.Tag.Get("choices")))
			}
		}
		if err != nil {
			return err
		}
		if key != "" {
			n.offered = append(n.offered, key)
		}
	}
	return nil
}

// keyOf reads a field's tag. The key is empty if the field is no setting.
func keyOf(field reflect.StructField) (key, option string) {
	key, option, _ = strings.Cut(field.Tag.Get("yaml"), ",")
	return strings.TrimPrefix(key, "-"), option
}

// choose holds a decoded word to its choices, if it has any.
func (n *node) choose(word reflect.Value, choices []string) error {
	if len(choices) == 0 || word.String() == "" {
		return nil
	}
	if word.SetString(strings.ToLower(word.String())); !slices.Contains(choices, word.String()) {
		return n.Blame(errors.New("choose from " + strings.Join(choices, ", ")))
	}
	return nil
}

// decodeList takes a single value as a list of one.
func (n *node) decodeList(into reflect.Value, literal bool) error {
	items := n.children
	if n.kind == scalar {
		items = []*node{n}
	} else if err := n.expect(list, "a list, such as [a, b]"); err != nil {
		return err
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if item.kind == nothing {
			item.kind = scalar
		}
		if err := item.decode(into.Index(i), literal); err != nil {
			return err
		}
	}
	return nil
}

// decodeMap reads a mapping whose keys are the user's own.
func (n *node) decodeMap(into reflect.Value, literal bool) error {
	if err := n.expect(mapping, "pairs, each as `name: value` and with a space after the colon"); err != nil {
		return err
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, child := range n.children {
		value := reflect.New(into.Type().Elem()).Elem()
		if err := child.decode(value, literal); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(child.key).Convert(into.Type().Key()), value)
	}
	return nil
}

func setScalar(into reflect.Value, text string) error {
	switch {
	case into.Type() == reflect.TypeFor[time.Duration]():
		duration, err := ParseDuration(text)
		into.SetInt(int64(duration))
		return err
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.Kind() == reflect.Bool:
		value, known := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(text)]
		if !known {
			return fmt.Errorf("this takes true or false, not %q", text)
		}
		into.SetBool(value)
	case into.CanInt():
		value, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, into.Type().Bits())
		if err != nil || value < 0 {
			return fmt.Errorf("this takes a whole number that is not negative, not %q", text)
		}
		into.SetInt(value)
	default:
		value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
		if err != nil || !(value >= 0) {
			return fmt.Errorf("this takes a number that is not negative, not %q", text)
		}
		into.SetFloat(value)
	}
	return nil
}

var wholeDays = regexp.MustCompile(`^(\d{1,5})d$`)

// ParseDuration reads a length of time, which may be in days.
func ParseDuration(text string) (time.Duration, error) {
	if days := wholeDays.FindStringSubmatch(text); days != nil {
		count, _ := strconv.Atoi(days[1])
		return time.Duration(count) * 24 * time.Hour, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("this takes a length of time such as 500ms, 30s, 15m, 24h or 7d, not %q", text)
	}
	return duration, nil
}
