// Package status reads a pipeline's state from Kafka, for the commands and the page alike,
// and keeps its incidents up to date. All that it reports is true when no process runs.
package status

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// View is a pipeline as Kafka had it at the last Refresh, which waits for no open transaction. It serves one goroutine.
type View struct {
	*pipeline.Pipeline
	Cluster *topic.Cluster
	// State may be shared. Its own Refresh does wait for open transactions.
	State     *store.Store
	Published []*topic.Layout // of the selected streams, by name
	Requests  ledger.Requests

	requestsEnd int64
}

// Connect makes a view that is empty until Refresh. Close its cluster when done.
func Connect(p *pipeline.Pipeline) (*View, error) {
	cluster, err := topic.Connect(p.Name, p.Kafka)
	if err != nil {
		return nil, err
	}
	return newView(p, cluster), nil
}

func newView(p *pipeline.Pipeline, cluster *topic.Cluster) *View {
	return &View{Pipeline: p, Cluster: cluster, State: store.New(topic.Keyed{Cluster: cluster, Topic: cluster.StateTopic()})}
}

// Log is one of the pipeline's own topics.
func (v *View) Log(name string) topic.Keyed {
	return topic.Keyed{Cluster: v.Cluster, Topic: name, Glance: true}
}

// Refresh reads what is new. It fails with topic.ErrNoTopic if the pipeline has never run.
func (v *View) Refresh(ctx context.Context) error {
	err := v.State.RefreshFrom(ctx, v.Log(v.Cluster.StateTopic()))
	if errors.Is(err, topic.ErrNoTopic) {
		return neverRun{v.Pipeline}
	} else if err != nil {
		return err
	}
	ends, err := v.Cluster.Ends(ctx, v.Cluster.RequestsTopic())
	if err != nil {
		return err
	}
	if ends[0] != v.requestsEnd {
		requests, end, err := ledger.LoadRequests(ctx, v.Cluster)
		if err != nil {
			return err
		}
		v.Requests, v.requestsEnd = requests, end
	}
	v.Published, err = v.Layouts(v.State)
	return err
}

type neverRun struct{ *pipeline.Pipeline }

func (e neverRun) Error() string {
	return fmt.Sprintf("pipeline %s has no topics on this cluster yet\n  `pawl run %s` makes them", e.Name, e.Path)
}

func (neverRun) Unwrap() error { return topic.ErrNoTopic }

// Layout finds that of a selected stream, or returns nil.
func (v *View) Layout(stream string) *topic.Layout {
	if at := slices.IndexFunc(v.Published, func(l *topic.Layout) bool { return l.Stream == stream }); at >= 0 {
		return v.Published[at]
	}
	return nil
}

// Running tells whether some process is at work on a phase.
func (v *View) Running(ctx context.Context, phase ledger.Phase) (bool, error) {
	group := v.Cluster.IngestGroup()
	if phase == ledger.Destination {
		group = v.Cluster.DeliverGroup()
	}
	members, err := v.Cluster.Members(ctx, group)
	return members > 0, err
}

// watermark is the stream's own, or else that of the log that it shares.
func (v *View) watermark(layout *topic.Layout) string {
	for _, owner := range []string{layout.Stream, ""} {
		if position, _, _ := store.Get[offsets.Position](v.State, offsets.Position{Stream: owner, Key: offsets.MainKey}.StoredAs(layout.Task)); position.Watermark != "" {
			return position.Watermark
		}
	}
	return ""
}
