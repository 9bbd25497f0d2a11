package ingest

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// maxKeys bounds the keys of a stream that another is read for each of.
const maxKeys = 1_000_000

// keySet is the keys of a topic up to some offsets.
type keySet struct {
	topicID string
	ends    []int64
	texts   map[string]bool
}

// keys implements connector.Request.Keys.
func (o *output) keys(ctx context.Context, stream string) ([]string, error) {
	if read := o.env.Awaited[stream]; read != nil {
		select {
		case <-read:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if err := o.env.State.Refresh(ctx); err != nil {
		return nil, err
	}
	layout, found, err := store.Get[*topic.Layout](o.env.State, topic.LayoutFolder+stream)
	if err != nil || !found {
		return nil, err
	}
	if o.keySets[stream] == nil || o.keySets[stream].topicID != layout.TopicID {
		o.keySets[stream] = &keySet{topicID: layout.TopicID, texts: map[string]bool{}}
	}
	set := o.keySets[stream]
	err = set.catchUp(ctx, o.env.Cluster, layout)
	return slices.Sorted(maps.Keys(set.texts)), err
}

func (s *keySet) catchUp(ctx context.Context, cluster *topic.Cluster, layout *topic.Layout) error {
	decoder, err := layout.NewDecoder()
	if err != nil {
		return err
	}
	ends, err := cluster.Ends(ctx, layout.Topic)
	if err != nil {
		return err
	}
	err = cluster.Scan(ctx, layout.Topic, topic.Spans(s.ends, ends), func(record *kgo.Record) error {
		key, err := decoder.Key(record)
		if err != nil {
			return nil // someone else wrote it
		}
		text := string(schema.AppendText(nil, key, layout.Key.Shape.Columns[0].Type))
		if s.texts[text] = true; record.Value == nil {
			delete(s.texts, text)
		}
		if len(s.texts) > maxKeys {
			return connector.Fatalf(connector.BadSetting, "stream %s has over %d keys, which is too many to read another for each", layout.Stream, maxKeys).
				Hint("Take the ids from a smaller stream, or from a file.")
		}
		return nil
	})
	if err == nil {
		s.ends = ends
	}
	return err
}
