package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/internal/watch"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Stream is what the engine needs of one item of `streams`.
type Stream struct {
	Name             string
	Topic            string `yaml:"topic"`
	To               string `yaml:"to"`
	Format           string `yaml:"format"`
	connector.Policy `yaml:",inline"`
	HashKey          connector.Secret `yaml:"hash_key"`
	MaxRejects       ledger.Tolerance `yaml:"max_rejects"`
	From             string           `yaml:"from"`
	Purge            string           `yaml:"purge" choices:"on_start"`
	Reconcile        Reconcile        `yaml:"reconcile"`
	Watch            watch.Stream     `yaml:",inline"`
	Foreign          foreign.Settings `yaml:",inline"`
	Spec             schema.Spec
	Complete         connector.Scope
	// Config is the stream's settings, and its source's and destination's, as JSON without secrets.
	Config string

	settings *node
}

// AsForeign is the stream as one whose topic others write.
func (s Stream) AsForeign() *foreign.Stream {
	return &foreign.Stream{Name: s.Name, Topic: s.Topic, Settings: s.Foreign, Spec: s.Spec, Mode: s.Mode, HashKey: s.HashKey}
}

// Reconcile is a stream's `reconcile`.
type Reconcile struct {
	Every time.Duration `yaml:"every"` // 0: only on request
}

// Place is the topic and the table of one of the entry's streams. Table is as in connector.Stream.
func (p *Pipeline) Place(entry Stream, stream, table string) (topicName, to string) {
	if table == "" {
		return entry.Topic, entry.To
	}
	return p.Name + "." + stream, table
}

var topicPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

func (p *Pipeline) readStreams(streams, defaults *node) ([]connector.Entry, error) {
	if defaults != nil {
		if err := defaults.expect(mapping, "the settings that streams share"); err != nil {
			return nil, err
		}
	}
	var entries []connector.Entry
	for _, item := range streams.children {
		if item.kind == nothing {
			item.kind = mapping
		}
		if defaults != nil {
			item.inherit(defaults)
		}
		stream, entry, err := p.readStream(item)
		if err != nil {
			return nil, err
		}
		for _, other := range p.Streams {
			if other.Topic == stream.Topic {
				return nil, item.Blame(fmt.Errorf("stream %s has this topic too, and each needs its own", other.Name), "topic")
			}
			if other.To == stream.To {
				return nil, item.Blame(fmt.Errorf("stream %s has this table too, and a replay of one would undo the other", other.Name), "to")
			}
		}
		p.Streams, entries = append(p.Streams, stream), append(entries, entry)
	}
	return entries, nil
}

func (p *Pipeline) readStream(item *node) (Stream, connector.Entry, error) {
	settings := struct {
		Stream   `yaml:",inline"`
		Key      *node    `yaml:"key"`
		Version  string   `yaml:"version"`
		Date     string   `yaml:"date"`
		Columns  *node    `yaml:"columns"`
		Exclude  []string `yaml:"exclude"`
		Hash     []string `yaml:"hash"`
		Complete []string `yaml:"complete"`
	}{Stream: Stream{Name: item.key, MaxRejects: ledger.DefaultTolerance, Reconcile: p.reconcile, settings: item}}
	err := item.Decode(&settings)
	s := settings.Stream
	s.Topic, s.To = cmp.Or(s.Topic, p.Name+"."+s.Name), cmp.Or(s.To, s.Name)
	switch {
	case err != nil:
	case !namePattern.MatchString(s.Name):
		err = item.Blame(errors.New(nameRule + "; `to` can give the table any name"))
	case !topicPattern.MatchString(s.Topic):
		err = item.Blame(errors.New("a topic's name has up to 249 letters, digits, dots, hyphens and underscores"), "topic")
	case !slices.Contains([]string{"", "avro", "json"}, s.Format):
		err = item.Blame(errors.New("this is the format of the topic's records, avro or json; a file's own format needs no setting"), "format")
	case len(settings.Hash) > 0 && !s.HashKey.IsSet():
		err = item.Blame(errors.New("`hash` needs a secret, as in `hash_key: ${PAWL_HASH_KEY}`"), "hash_key")
	}
	spec := schema.Spec{Version: settings.Version, Date: settings.Date, Exclude: settings.Exclude, Hash: settings.Hash}
	if key := settings.Key; err == nil && key != nil {
		if spec.ByContent = key.kind == scalar && key.text == "content"; !spec.ByContent {
			err = key.Decode(&spec.Key)
		}
	}
	if err == nil && settings.Columns != nil {
		spec.Inputs, err = readColumns(settings.Columns)
	}
	if s.Spec = spec; err == nil {
		err = cmp.Or(s.readPolicy(settings.Complete), s.Watch.Check(item, item.file.folder), s.Foreign.Check(item, spec))
	}
	return s, connector.Entry{Name: s.Name, From: s.From, Spec: spec, Policy: s.Policy, Complete: s.Complete, Settings: item}, err
}

// readPolicy checks `mode`, `deletes` and `complete`, and fills in their defaults.
func (s *Stream) readPolicy(complete []string) error {
	s.Mode, s.Deletes, s.Complete = cmp.Or(s.Mode, connector.Merge), cmp.Or(s.Deletes, connector.Hard), connector.Scope{Columns: complete}
	if slices.Equal(complete, []string{"table"}) || len(complete) == 0 && s.Mode == connector.Overwrite {
		s.Complete = connector.Scope{Table: true}
	}
	if s.Deletes != connector.Hard && s.Mode != connector.Merge {
		return s.settings.Blame(fmt.Errorf("this is for `mode: merge`; %s has its own way with a delete", s.Mode), "deletes")
	}
	for _, name := range s.Complete.Columns {
		if s.Spec.Inputs != nil && !slices.ContainsFunc(s.Spec.Inputs, func(in schema.Input) bool { return in.Name == name }) {
			return s.settings.Blame(fmt.Errorf("there is no column %q; write `table`, or list columns, as in [day]", name), "complete")
		}
	}
	return nil
}

func readColumns(columns *node) ([]schema.Input, error) {
	if err := columns.expect(mapping, "each column as `name: type`, with a space after the colon"); err != nil {
		return nil, err
	}
	var inputs []schema.Input
	for _, item := range columns.children {
		var c struct {
			Type     string   `yaml:"type,short"`
			From     string   `yaml:"from,literal"`
			Format   string   `yaml:"format,literal"`
			Zone     string   `yaml:"zone"`
			Nulls    []string `yaml:"nulls,literal"`
			Trim     bool     `yaml:"trim"`
			Truncate bool     `yaml:"truncate"`
			Min      string   `yaml:"min"`
			Max      string   `yaml:"max"`
			Pattern  string   `yaml:"pattern,literal"`
			OneOf    []string `yaml:"one_of,literal"`
		}
		if err := item.Decode(&c); err != nil {
			return nil, err
		}
		t, err := schema.ParseType(c.Type)
		if err != nil && c.Type != "" {
			return nil, item.Blame(err)
		}
		inputs = append(inputs, schema.Input{
			Column: schema.Column{Name: item.key, Type: t}, Untyped: c.Type == "", From: c.From, Format: c.Format, Zone: c.Zone, Nulls: c.Nulls,
			Trim: c.Trim, Truncate: c.Truncate, Min: c.Min, Max: c.Max, Pattern: c.Pattern, OneOf: c.OneOf,
		})
	}
	return inputs, nil
}

// Stream finds an item of `streams` by its name.
func (p *Pipeline) Stream(name string) (Stream, bool) {
	at := slices.IndexFunc(p.Streams, func(s Stream) bool { return s.Name == name })
	if at < 0 {
		return Stream{}, false
	}
	return p.Streams[at], true
}

// Selects tells whether a command is for a stream, which comes from an item of `streams`.
func (p *Pipeline) Selects(stream, entry string) bool {
	_, listed := p.Stream(entry)
	return listed && (p.Only == nil || slices.Contains(p.Only, stream) || slices.Contains(p.Only, entry))
}

// Layouts lists, by name, the selected streams that have published.
func (p *Pipeline) Layouts(state *store.Store) ([]*topic.Layout, error) {
	layouts, err := store.List[*topic.Layout](state, topic.LayoutFolder)
	layouts = slices.DeleteFunc(layouts, func(l *topic.Layout) bool { return !p.Selects(l.Stream, l.Entry) })
	slices.SortFunc(layouts, func(a, b *topic.Layout) int { return strings.Compare(a.Stream, b.Stream) })
	return layouts, err
}
