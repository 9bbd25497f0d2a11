package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
)

// unpublished lists the selected entries that the pipeline neither publishes nor has published, so that others may write their topics.
func (r *round) unpublished(layouts []*topic.Layout) (streams []stream) {
	for _, entry := range r.Streams {
		own := slices.ContainsFunc(layouts, func(l *topic.Layout) bool { return l.Entry == entry.Name && l.Foreign == nil })
		if r.Source == nil && !own && r.Selects(entry.Name, entry.Name) {
			streams = append(streams, stream{name: entry.Name, entry: entry, topic: entry.Topic, table: entry.To, selected: true, foreign: entry.AsForeign()})
		}
	}
	return streams
}

func topicsOf(streams []stream) (names []string) {
	for _, s := range streams {
		names = append(names, s.topic)
	}
	return names
}

// addForeign adds those of them whose topics exist. It creates and alters none.
func (r *round) addForeign(ctx context.Context) error {
	layouts, err := r.Layouts(r.state)
	streams := r.unpublished(layouts)
	if err != nil || len(streams) == 0 {
		return err
	}
	infos, err := r.cluster.Inspect(ctx, topicsOf(streams)...)
	if err != nil {
		return err
	}
	maps.Copy(r.topics, infos)
	for _, s := range streams {
		missing := fmt.Sprintf("topic %s does not exist", s.topic)
		switch _, exists := infos[s.topic]; {
		case exists:
			r.streams = append(r.streams, s)
		case r.Once && s.topic != r.Name+"."+s.name:
			r.Tally.Fail(s.name, connector.Fatalf(connector.TopicUnfit, "%s", missing).Hint("Check `topic`. Pawl does not create a topic that others write."))
		case r.Once:
			r.Tally.Note(s.name, missing+" yet; if others write this stream, name their topic with `topic`")
		default:
			r.Tally.Note(s.name, missing+"; waiting for it")
			r.waits.Store(true)
		}
	}
	return nil
}

// streamsChanged tells whether a stream has been published since the plan, or others' topic has been made, deleted or given more partitions.
func (r *round) streamsChanged(ctx context.Context, layouts []*topic.Layout) bool {
	unseen := func(l *topic.Layout) bool {
		return l.Foreign == nil && !slices.ContainsFunc(r.streams, func(s stream) bool { return s.name == l.Stream && s.foreign == nil })
	}
	if slices.ContainsFunc(layouts, unseen) {
		return true
	}
	names := topicsOf(r.unpublished(layouts))
	if len(names) == 0 {
		return false
	}
	infos, err := r.cluster.Describe(ctx, names...)
	return err == nil && slices.ContainsFunc(names, func(name string) bool {
		return infos[name].ID != r.topics[name].ID || infos[name].Partitions != r.topics[name].Partitions
	})
}
