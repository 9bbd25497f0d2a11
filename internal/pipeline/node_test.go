package pipeline

import (
	"testing"

	"github.com/goccy/go-yaml/ast"
)

func TestValuesKeepTheirSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"k: {brokers: [localhost:9092, 127.0.0.1:1], url: http://u:p@x:1/a, t: 09:30:00}": `{"k":{"brokers":["localhost:9092","127.0.0.1:1"],"url":"http://u:p@x:1/a","t":"09:30:00"}}`,
		"k: {a: string?, b: [007, 0.10, NULL, yes], \"c\":1}":                             `{"k":{"a":"string?","b":["007","0.10","NULL","yes"],"c":"1"}}`,
		"a: &x {p: 1, q: 2}\nb:\n  <<: *x\n  q: 3":                                        `{"a":{"p":"1","q":"2"},"b":{"q":"3","p":"1"}}`,
	} {
		root, err := (&file{anchors: map[string]ast.Node{}}).parse([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := string(root.appendJSON(nil)); got != want {
			t.Errorf("%s gave %s", text, got)
		}
	}
}
