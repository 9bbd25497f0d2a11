package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// look connects for a command that changes nothing.
func look(p *pipeline.Pipeline, work func(*topic.Cluster) error) error {
	if err := needKafka(p); err != nil {
		return err
	}
	cluster, err := topic.Connect(p.Name, p.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err = work(cluster); errors.Is(err, topic.ErrNoTopic) {
		return fmt.Errorf("pipeline %s has no topics on this cluster yet\n  `pawl run %s` makes them", p.Name, p.Path)
	}
	return err
}

// layoutsOf finds the pipeline's streams that have published.
func layoutsOf(ctx context.Context, p *pipeline.Pipeline, state *store.Store) ([]*topic.Layout, error) {
	if err := state.Refresh(ctx); err != nil {
		return nil, err
	}
	layouts, err := store.List[*topic.Layout](state, topic.LayoutFolder)
	layouts = slices.DeleteFunc(layouts, func(l *topic.Layout) bool { _, wanted := p.Stream(l.Entry); return !wanted })
	slices.SortFunc(layouts, func(a, b *topic.Layout) int { return cmp.Compare(a.Stream, b.Stream) })
	return layouts, err
}
