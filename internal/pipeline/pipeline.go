// Package pipeline reads the pipeline file.
package pipeline

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/internal/watch"
)

// Pipeline is a checked pipeline file.
type Pipeline struct {
	Path    string
	Name    string
	Kafka   topic.Settings   // without brokers if the file has no `kafka`
	Source  connector.Source // or nil
	Sink    connector.Sink   // or nil
	Streams []Stream
	// Only, if not nil, names the streams or the items of `streams` that a command is for.
	Only     []string
	RetryFor time.Duration // how long `run --once` puts up with a transient error
	// Heal says that a damaged position is replaced by the one before it, unasked.
	Heal bool

	Watch watch.Pipeline

	entries   []connector.Entry
	reconcile Reconcile // for streams that have none of their own
}

// Load reads a pipeline file, and connects to nothing. Its errors are of type *Error.
func Load(path string, drivers []connector.Driver) (*Pipeline, error) {
	root, err := read(path)
	if err != nil {
		return nil, err
	}
	p, err := build(root, drivers)
	// When a setting is missing, a mistyped key that is near its name is the better clue.
	mistake, _ := errors.AsType[*Error](err)
	if meant, stray := root.unknown(); stray != nil && (err == nil || mistake != nil && meant != "" && strings.HasSuffix(mistake.Setting, meant)) {
		err = stray
	}
	if err != nil {
		return nil, err
	}
	p.Path = path
	return p, nil
}

func read(path string) (*node, error) {
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, &Error{Where: path, Err: err}
	}
	opened, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, &Error{Where: path, Err: errors.New("there is no such file\n  Give the pipeline file's path, or write one with `pawl init`")}
	} else if err != nil {
		return nil, &Error{Where: path, Err: err}
	}
	defer opened.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(opened, unicode.BOMOverride(encoding.UTF8Validator)), maxFileSize+1))
	switch {
	case errors.Is(err, encoding.ErrInvalidUTF8):
		err = errors.New("it is not UTF-8; save it as UTF-8")
	case len(content) > maxFileSize:
		err = fmt.Errorf("it is larger than the %d bytes that a pipeline file may have", maxFileSize)
	}
	if err != nil {
		return nil, &Error{Where: path, Err: err}
	}
	f := &file{name: path, folder: folder, anchors: map[string]ast.Node{}}
	return f.parse(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")))
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$`)

const nameRule = "a name has up to 100 letters, digits, hyphens and underscores, since it becomes part of a topic's"

func build(root *node, drivers []connector.Driver) (*Pipeline, error) {
	top := struct {
		Name        string         `yaml:"name"`
		Kafka       topic.Settings `yaml:"kafka"`
		Source      *node          `yaml:"source"`
		Destination *node          `yaml:"destination"`
		Defaults    *node          `yaml:"defaults"`
		Streams     *node          `yaml:"streams"`
		RetryFor    time.Duration  `yaml:"retry_for"`
		Reconcile   Reconcile      `yaml:"reconcile"`
		Heal        struct {
			Mode string `yaml:"mode" choices:"auto_safe auto off"`
		} `yaml:"heal"`
		Watch watch.Pipeline `yaml:",inline"`
	}{Kafka: topic.DefaultSettings(), RetryFor: 30 * time.Second}
	if err := root.Decode(&top); err != nil {
		return nil, err
	}
	p := &Pipeline{Name: top.Name, Kafka: top.Kafka, RetryFor: top.RetryFor, Heal: top.Heal.Mode != "off", Watch: top.Watch, reconcile: top.Reconcile}
	switch {
	case top.Name == "":
		return nil, root.Blame(errors.New("give the pipeline a name, as in `name: shop`"), "name")
	case !namePattern.MatchString(top.Name):
		return nil, root.Blame(errors.New(nameRule), "name")
	case top.Streams == nil || top.Streams.kind != mapping || len(top.Streams.children) == 0:
		return nil, root.Blame(errors.New("list at least one stream, by its name, with its settings below it"), "streams")
	case top.Source == nil && top.Destination == nil:
		return nil, root.Blame(errors.New("a pipeline needs a `source`, a `destination` or both"))
	}
	if err := cmp.Or(p.checkKafka(root), p.Kafka.Check(root)); err != nil {
		return nil, err
	}
	if err := p.Watch.Check(root); err != nil {
		return nil, err
	}
	var err error
	if p.entries, err = p.readStreams(top.Streams, top.Defaults); err != nil {
		return nil, err
	}
	if top.Source != nil {
		driver, err := choose(top.Source, drivers, func(d connector.Driver) bool { return d.NewSource != nil })
		if err == nil {
			p.Source, err = driver.NewSource(p.config(top.Source), p.entries)
		}
		if err != nil {
			return nil, err
		}
	}
	if top.Destination != nil {
		err = p.openSink(top.Destination, drivers)
	}
	for i, stream := range p.Streams {
		pinned := &node{kind: mapping, children: []*node{top.Source, top.Destination, stream.settings}}
		pinned.children = slices.DeleteFunc(pinned.children, func(n *node) bool { return n == nil })
		p.Streams[i].Config = string(pinned.appendJSON(nil))
	}
	return p, err
}

func (p *Pipeline) config(settings *node) connector.Config {
	return connector.Config{Pipeline: p.Name, Folder: settings.file.folder, Settings: settings}
}

func (p *Pipeline) checkKafka(root *node) error {
	switch {
	case root.child("kafka") != nil && len(p.Kafka.Brokers) == 0:
		return root.Blame(errors.New("list the brokers, as in `brokers: [localhost:9092]`"), "kafka", "brokers")
	case p.Kafka.Partitions < 1:
		return root.Blame(errors.New("a topic has at least 1 partition"), "kafka", "partitions")
	case p.Kafka.Retention < time.Second:
		return root.Blame(errors.New("a reader needs time to see a change; the default is 7d"), "kafka", "retention")
	}
	return nil
}

func choose(settings *node, drivers []connector.Driver, fits func(connector.Driver) bool) (connector.Driver, error) {
	var chosen struct {
		Type string `yaml:"type"`
	}
	if err := settings.Decode(&chosen); err != nil {
		return connector.Driver{}, err
	}
	var names []string
	for _, driver := range drivers {
		if !fits(driver) {
			continue
		}
		if names = append(names, driver.Name); strings.EqualFold(driver.Name, chosen.Type) {
			return driver, nil
		}
	}
	if chosen.Type == "" {
		return connector.Driver{}, settings.Blame(fmt.Errorf("choose from %s", strings.Join(names, ", ")), "type")
	}
	return connector.Driver{}, settings.Blame(fmt.Errorf("there is no %s of type %q; choose from %s", settings.key, chosen.Type, strings.Join(names, ", ")), "type")
}

// Redirect replaces the destination by one of another type that takes only a path.
func (p *Pipeline) Redirect(drivers []connector.Driver, driver, path string) error {
	f := &file{name: p.Path}
	settings := &node{file: f, key: "destination", kind: mapping, children: []*node{
		{file: f, key: "type", kind: scalar, text: driver},
		{file: f, key: "path", kind: scalar, text: strings.ReplaceAll(path, "${", "$${")},
	}}
	return p.openSink(settings, drivers)
}

func (p *Pipeline) openSink(settings *node, drivers []connector.Driver) error {
	driver, err := choose(settings, drivers, func(d connector.Driver) bool { return d.NewSink != nil })
	if err == nil {
		p.Sink, err = driver.NewSink(p.config(settings), p.entries)
	}
	return err
}
