package cli

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ingest"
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
	catches            string
}

func (e *examination) run(ctx context.Context) {
	var all sync.WaitGroup
	all.Go(func() { e.findStreams(ctx) })
	all.Go(func() { e.reached = e.try(ctx, "kafka", "", e.ownTopics) })
	all.Wait()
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
		_, err := ingest.HashKey(s.entry.HashKey)
		e.note("source", s.Name, err)
	}
}

// findStreams asks the source, or without its answer goes by the pipeline file.
func (e *examination) findStreams(ctx context.Context) {
	var tasks []connector.Task
	if e.Source == nil || !e.try(ctx, "source", "", func(ctx context.Context) (err error) { tasks, err = e.Source.Describe(ctx); return err }) {
		for _, entry := range e.view.Streams {
			if e.Selects(entry.Name, entry.Name) {
				e.add(connector.Stream{Name: entry.Name, Entry: entry.Name}, "")
			}
		}
	}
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
		if s.info = found[s.topic].Info; err != nil || !e.note("kafka", s.Name, found[s.topic].Problem) {
			continue
		}
		pinned, _, err := store.Get[*topic.Layout](e.state, topic.LayoutFolder+s.Name)
		if pinned != nil && s.Rules != nil {
			err = pinned.Permits(topic.Layout{
				Stream: s.Name, Task: s.task, Cursor: s.Cursor, Topic: s.topic, TopicID: s.info.ID, Wire: e.Kafka.WireFor(s.entry.Format), KeyHashing: pinned.KeyHashing,
			}, s.Rules.Schema)
		}
		if e.note("kafka", s.Name, err) && pinned != nil {
			e.layouts = append(e.layouts, pinned)
		}
	}
	return err
}

func (e *examination) examineTask(ctx context.Context, task connector.Task) error {
	var positions []offsets.Position
	for _, key := range e.state.Keys(offsets.PositionFolder(task.Name)) {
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

func (e *examination) examineTable(ctx context.Context, s *examined) (err error) {
	table := connector.Table{Name: s.table, Entry: s.Entry, Policy: s.entry.Policy, Topic: s.topic, TopicID: s.info.ID, Partitions: s.info.Partitions}
	if pinned := e.layout(s.Name); pinned != nil {
		for _, framing := range pinned.Values {
			table.Earlier = append(table.Earlier, framing.Shape)
		}
		table.Schema, err = schema.New(pinned.Current().Shape)
	}
	if s.Rules != nil {
		table.Schema, err = s.Rules.Schema, nil
	}
	switch {
	case err != nil:
	case table.Schema == nil: // its columns are unknown, so this only shows that the destination answers
		_, err = e.Sink.Newest(ctx, connector.Top{Table: "_pawl_check", Entry: s.Entry})
	default:
		_, err = e.Sink.Check(ctx, table)
	}
	return err
}
