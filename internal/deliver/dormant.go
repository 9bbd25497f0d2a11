package deliver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// Most streams of a single run have nothing new, and claiming a table costs a dozen requests.
// So a few requests for all streams find those that are up to date, which are only started if records come.

// manyStreams is the number above which streams lie dormant. Fewer start at once, and check their tables meanwhile.
const manyStreams = 8

// dormant is a stream whose table has all that its topic holds.
type dormant struct {
	Stream
	table       connector.Table
	checkpoints []offsets.Checkpoint
}

// behind tells whether its partitions end elsewhere than at its checkpoints.
func (s *dormant) behind(ends []int64) bool {
	return len(ends) != len(s.checkpoints) || slices.ContainsFunc(s.checkpoints, func(c offsets.Checkpoint) bool {
		return int(c.Partition) >= len(ends) || c.Next != ends[c.Partition]
	})
}

// findDormant gives them by their topics. What it cannot find out, the streams' own lanes will, so its error can be dropped.
func (d *delivery) findDormant(ctx context.Context, streams []Stream) (map[string]*dormant, error) {
	peeker, peeks := d.Sink.(connector.Peeker)
	if !d.Once || !peeks || len(streams) <= manyStreams {
		return nil, nil
	}
	candidates, err := d.untroubled(ctx, streams)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	var tables []connector.Table
	var names []string
	for _, s := range candidates {
		tables, names = append(tables, s.table), append(names, s.table.Topic)
	}
	checkpoints, err := peeker.Peek(ctx, tables)
	if err != nil {
		return nil, err
	}
	infos, err := d.Cluster.Describe(ctx, names...)
	if err != nil {
		return nil, err
	}
	mirrored, err := d.Cluster.Delivered(ctx)
	if err != nil {
		return nil, err
	}
	found := map[string]*dormant{}
	for i, s := range candidates {
		unsettled := func(c offsets.Checkpoint) bool {
			group, committed := mirrored[s.table.Topic][c.Partition]
			return c.TopicID != infos[s.table.Topic].ID || !committed || group.At != c.Next || group.Metadata != offsets.Mark
		}
		if s.checkpoints = checkpoints[i]; s.checkpoints != nil && !slices.ContainsFunc(s.checkpoints, unsettled) {
			found[s.table.Topic] = s
		}
	}
	return found, nil
}

// untroubled lists the pipeline's own streams that have no request, refused row or incident to attend to.
func (d *delivery) untroubled(ctx context.Context, streams []Stream) (candidates []*dormant, err error) {
	rejects, err := ledger.OpenRejects(ctx, topic.Keyed{Cluster: d.Cluster, Topic: d.Cluster.RejectsTopic(), Glance: true}, "", func(r ledger.Reject) string {
		return r.Stream + "/" + string(r.Stage)
	})
	if err != nil {
		return nil, err
	}
	troubled := map[string]bool{}
	for _, where := range rejects {
		troubled[where] = true
	}
	for _, incident := range ledger.Incidents(d.State) {
		if incident.Open() && incident.Stops {
			troubled[incident.Stream+"/"+string(ledger.AtDestination)] = true
		}
	}
	for _, stream := range streams {
		layout, _, err := store.Get[*topic.Layout](d.State, topic.LayoutFolder+stream.Name)
		if err != nil || layout == nil || layout.Foreign != nil || stream.Paused || len(stream.Requests) > 0 || troubled[stream.Name+"/"+string(ledger.AtDestination)] {
			continue
		}
		if rows, err := schema.New(layout.Current().Shape); err == nil {
			candidates = append(candidates, &dormant{Stream: stream, table: stream.Destination(layout, rows)})
		}
	}
	return candidates, nil
}

// wake starts each dormant stream once its topic has records for it, until delivery is to stop.
func (d *delivery) wake(ctx context.Context, asleep map[string]*dormant, start func(Stream)) error {
	const lookEvery = 200 * time.Millisecond
	for last := false; len(asleep) > 0; {
		select {
		case <-d.Until:
			last = true
		default:
		}
		ends, _ := d.Cluster.EndsOf(ctx, slices.Collect(maps.Keys(asleep))) // after an error all are behind, and ask for themselves
		for name, s := range asleep {
			if s.behind(ends[name]) {
				delete(asleep, name)
				start(s.Stream)
			}
		}
		if last {
			break
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-d.Until:
		case <-time.After(lookEvery):
		}
	}
	return nil
}
