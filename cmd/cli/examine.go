package cli

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/deliver"
	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// examination is one `check`. A system that fails hides no problem of another.
type examination struct {
	*view
	*checkup
	tasks   []connector.Task
	streams []*examined
	reached bool // Kafka answers
}

// examined is one stream, as far as it could be found out.
type examined struct {
	connector.Stream
	entry              pipeline.Stream
	task, topic, table string
	info               topic.Info
	layout             *topic.Layout // nil before its first row
	catches            string
}

func (e *examination) run(ctx context.Context) {
	var all sync.WaitGroup
	var described bool
	all.Go(func() { described = e.Source != nil && e.try(ctx, "source", "", e.describe) })
	all.Go(func() { e.try(ctx, "registry", "", e.cluster.PingRegistry) })
	all.Go(func() { e.reached = e.try(ctx, "kafka", "", e.ownTopics) })
	if all.Wait(); !described {
		e.recall()
	}
	if e.reached {
		e.try(ctx, "kafka", "", e.streamTopics)
	}
	var each errgroup.Group
	each.SetLimit(8)
	later := func(part, stream string, work func(context.Context) error) {
		each.Go(func() error { e.try(ctx, part, stream, work); return nil })
	}
	for group, used := range map[string]bool{e.cluster.IngestGroup(): e.Source != nil, e.cluster.DeliverGroup(): e.Sink != nil} {
		if used && e.reached {
			later("kafka", "", func(ctx context.Context) error { return e.cluster.MayJoin(ctx, group) })
		}
	}
	for _, task := range e.tasks {
		later("source", "", func(ctx context.Context) error { return e.examineTask(ctx, task) })
		if e.reached {
			later("kafka", "", func(ctx context.Context) error { return e.cluster.MayPublish(ctx, task.Name) })
		}
	}
	if e.Sink != nil {
		e.examineTables(ctx)
	}
	_ = each.Wait() // they record their own problems
	for _, s := range e.streams {
		p := &promise{Stream: s.Name, From: s.entry.From, Topic: s.topic, Guarantee: e.guarantee(s)}
		if e.checkup.Streams = append(e.checkup.Streams, p); e.Sink != nil {
			p.Table = s.table
		}
	}
}

func (e *examination) add(stream connector.Stream, task string) {
	s := &examined{Stream: stream, task: task}
	s.entry, _ = e.Stream(stream.Entry)
	s.topic, s.table = e.Place(s.entry, s.Name, s.Table)
	e.streams = append(e.streams, s)
	e.note("source", s.Name, s.Err)
	if s.entry.HashKey.IsSet() {
		_, err := topic.HashKey(s.entry.HashKey)
		e.note("source", s.Name, err)
	}
}

// recall finds the streams without the source: those that were published, or else the items of the pipeline file.
func (e *examination) recall() {
	layouts, err := e.Layouts(e.state)
	e.note("kafka", "", err)
	for _, l := range layouts {
		e.add(connector.Stream{Name: l.Stream, Entry: l.Entry, Table: l.Table}, "")
	}
	for _, entry := range e.view.Streams {
		if e.Selects(entry.Name, entry.Name) && !strings.HasSuffix(entry.From, ".*") && !slices.ContainsFunc(e.streams, func(s *examined) bool { return s.Entry == entry.Name }) {
			e.add(connector.Stream{Name: entry.Name, Entry: entry.Name}, "")
		}
	}
}

func (e *examination) describe(ctx context.Context) error {
	tasks, err := e.Source.Describe(ctx)
	for _, task := range tasks {
		task.Streams = slices.DeleteFunc(slices.Clone(task.Streams), func(s connector.Stream) bool { return !e.Selects(s.Name, s.Entry) })
		for _, s := range task.Streams {
			e.add(s, task.Name)
		}
		if len(task.Streams) > 0 {
			task.Streams = slices.DeleteFunc(task.Streams, func(s connector.Stream) bool { return s.Err != nil })
			e.tasks = append(e.tasks, task)
		}
	}
	return err
}

// ownTopics also reads the state, if there is any.
func (e *examination) ownTopics(ctx context.Context) error {
	var needs []topic.Need
	for _, name := range e.cluster.OwnTopics() {
		needs = append(needs, topic.Need{Topic: name, Writes: true})
	}
	found, err := e.cluster.Examine(ctx, needs)
	for _, t := range found {
		e.note("kafka", "", t.Problem)
	}
	if state := found[e.cluster.StateTopic()]; err != nil || state.ID == "" {
		return err
	}
	return e.state.Refresh(ctx)
}

func (e *examination) streamTopics(ctx context.Context) error {
	var needs []topic.Need
	for _, s := range e.streams {
		needs = append(needs, topic.Need{Topic: s.topic, Writes: e.Source != nil, KeepAll: e.Source != nil && s.entry.Mode.KeepsChanges()})
	}
	found, err := e.cluster.Examine(ctx, needs)
	for _, s := range e.streams {
		if s.info = found[s.topic].Info; err == nil && e.note("kafka", s.Name, found[s.topic].Problem) {
			e.note("kafka", s.Name, e.findLayout(ctx, s))
		}
	}
	return err
}

// findLayout holds the stream to what was pinned. For a topic that others write, it reads a first record.
func (e *examination) findLayout(ctx context.Context, s *examined) (err error) {
	switch s.layout, _, err = store.Get[*topic.Layout](e.state, topic.LayoutFolder+s.Name); {
	case err != nil:
	case e.Source == nil && (s.layout == nil || s.layout.Foreign != nil):
		s.layout, err = foreign.Describe(ctx, e.cluster, s.entry.AsForeign(), s.layout)
	case s.layout != nil && s.Rules != nil:
		err = s.layout.Permits(topic.Layout{
			Stream: s.Name, Task: s.task, Cursor: s.Cursor, Topic: s.topic, TopicID: s.info.ID, Wire: e.Kafka.WireFor(s.entry.Format), KeyHashing: s.layout.KeyHashing,
		}, s.Rules.Schema)
	}
	return err
}

func (e *examination) examineTask(ctx context.Context, task connector.Task) error {
	var positions []offsets.Position
	keys := e.state.Keys(offsets.PositionFolder(task.Name))
	if !task.Log { // there may be one for each of many files, and a few tell whose they are
		keys = keys[:min(len(keys), 100)]
	}
	for _, key := range keys {
		position, _, err := store.Get[offsets.Position](e.state, key)
		if err != nil {
			return err
		}
		if positions = append(positions, position); position.Source != task.Identity {
			return connector.Fatalf(connector.PositionLost, "the position of %s belongs to %s, not to %s", task.Name, position.Source, task.Identity).
				Hint("Mend `source`. If it has really moved: %s", connector.ResetHint)
		}
	}
	examiner, examines := e.Source.(connector.Examiner)
	if !examines {
		return nil
	}
	found, err := examiner.Examine(ctx, task, positions)
	for _, problem := range found.Problems {
		e.note("source", "", problem)
	}
	for _, s := range e.streams {
		if s.task == task.Name {
			s.catches = found.Catches[s.Name]
		}
	}
	return err
}

// examineTables stops at an error of the network, which each further table would wait for again.
func (e *examination) examineTables(ctx context.Context) {
	for _, s := range e.streams {
		var err error
		e.try(ctx, "destination", s.Name, func(ctx context.Context) error {
			err = e.examineTable(ctx, s)
			return err
		})
		if err != nil && connector.AsFatal(err) == nil {
			return
		}
	}
}

// examineTable asks the sink about the table for the rows that the next run would bring.
func (e *examination) examineTable(ctx context.Context, s *examined) error {
	layout := topic.Layout{Topic: s.topic, TopicID: s.info.ID, Partitions: s.info.Partitions}
	if s.layout != nil {
		layout = *s.layout
	}
	if s.Rules != nil {
		layout.Values = append(slices.Clone(layout.Values), topic.Framing{Shape: s.Rules.Schema.Shape})
	}
	if layout.Values == nil { // its columns are unknown, so this only shows that the destination answers
		_, err := e.Sink.Newest(ctx, connector.Top{Table: "_pawl_check", Entry: s.Entry, Columns: []string{"id"}})
		return err
	}
	rows, err := schema.New(layout.Current().Shape)
	if err == nil {
		_, err = e.Sink.Check(ctx, deliver.Stream{Table: s.table, Entry: s.Entry, Policy: s.entry.Policy, Complete: s.entry.Complete}.Destination(&layout, rows))
	}
	return err
}
