package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/pawl/pawl/internal/testkit"
)

// validator checks YAML against what `pawl json-schema` prints.
func validator(t *testing.T) func(text string) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(inFolder(t, ".", "pawl", "json-schema")))
	testkit.Must(t, err)
	compiler := jsonschema.NewCompiler()
	testkit.Must(t, compiler.AddResource("pawl.schema.json", document))
	compiled, err := compiler.Compile("pawl.schema.json")
	testkit.Must(t, err)
	return func(text string) error {
		// This parser takes a colon inside [ ] for a mapping's.
		converted, err := yaml.YAMLToJSON(regexp.MustCompile(`([a-z]):(909\d)`).ReplaceAll([]byte(text), []byte("$1.$2")))
		if err != nil {
			return err
		}
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(converted))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

var topLevel = regexp.MustCompile(`(?m)^(name|kafka|source|destination|streams|defaults):`)

// TestPipelinesInDocs holds the examples and the docs' pipelines to the JSON Schema, and loads those that are whole.
func TestPipelinesInDocs(t *testing.T) {
	t.Parallel()
	validate, pipelines := validator(t), map[string][]string{}
	for path, page := range pages(t) {
		for _, block := range blocks(page, "yaml") {
			pipelines[path] = append(pipelines[path], alternatives(block)...)
		}
	}
	examples, _ := filepath.Glob("../../examples/*/pawl.yaml")
	for _, path := range examples {
		content, err := os.ReadFile(path)
		testkit.Must(t, err)
		pipelines[path] = []string{string(content)}
	}
	for path, texts := range pipelines {
		for _, text := range texts {
			has := strings.Join(topLevel.FindAllString(text, -1), "")
			if has == "" {
				continue
			}
			if !strings.Contains(has, "name:") {
				text += "name: part\n"
			}
			if !strings.Contains(has, "streams:") {
				text += "streams: {}\n"
			}
			if err := validate(text); err != nil {
				t.Errorf("%s: %v\n%s", path, err, text)
			}
			if strings.Contains(has, "streams:") && (strings.Contains(has, "source:") || strings.Contains(has, "destination:")) {
				loadPipeline(t, path, text)
			}
		}
	}
}

// alternatives cuts a block wherever a top-level key comes again.
func alternatives(block string) []string {
	texts := []string{""}
	for line := range strings.Lines(block) {
		if key := topLevel.FindString(line); key != "" && strings.Contains("\n"+texts[len(texts)-1], "\n"+key) {
			texts = append(texts, "")
		}
		texts[len(texts)-1] += line
	}
	return texts
}

// loadPipeline has the binary read a pipeline and connect to nothing, by a mistake that it finds next.
func loadPipeline(t *testing.T, path, text string) {
	folder := t.TempDir()
	if filepath.Ext(path) == ".yaml" {
		folder = filepath.Dir(path)
	} else {
		put(t, folder, "pawl.yaml", text)
	}
	if output, _ := exec.Command("pawl", "run", "--only", "neither", folder+"/pawl.yaml").CombinedOutput(); !bytes.Contains(output, []byte("--only takes")) {
		t.Errorf("%s: %s\n%s", path, output, text)
	}
}

func TestSchemaRefusesMistakes(t *testing.T) {
	const sound = `
name: shop
kafka: {brokers: broker, partitions: 3, retention: 7d, tls: true, sasl: {mechanism: plain}}
source: {type: files, path: exports, settle: "${SETTLE}"}
destination: {type: postgres, url: address}
streams:
  orders: {from: orders.csv, key: [id], mode: history, delimiter: ";", columns: {id: long, day: {type: date, zone: UTC}}}
`
	validate := validator(t)
	testkit.Must(t, validate(sound))
	for right, wrong := range map[string]string{
		"name:": "nam:", "partitions: 3": "partitions: many", "7d": "a week", "plain": "kerberos", "files": "ftp", "settle:": "slot:",
		"url:": "path:", "history": "upsert", "delimiter:": "delimeter:", "zone:": "zon:", "[id]": "{id: 1}",
	} {
		if validate(strings.Replace(sound, right, wrong, 1)) == nil {
			t.Errorf("the schema takes %s for %s", wrong, right)
		}
	}
}
