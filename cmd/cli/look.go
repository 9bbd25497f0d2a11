package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

func (a *app) lookCommands() []*cobra.Command {
	return []*cobra.Command{a.statusCommand(), a.runsCommand(), a.traceCommand(), a.tailCommand(), a.schemaCommand(), a.rejectsCommand()}
}

// view is a pipeline as Kafka has it. Reading it waits for no open transaction.
type view struct {
	*pipeline.Pipeline
	cluster  *topic.Cluster
	state    *store.Store
	layouts  []*topic.Layout // of the selected streams that have published
	requests ledger.Requests
}

func connect(p *pipeline.Pipeline, work func(*view) error) error {
	if err := needKafka(p); err != nil {
		return err
	}
	cluster, err := topic.Connect(p.Name, p.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	v := &view{Pipeline: p, cluster: cluster}
	v.state = store.New(v.log(cluster.StateTopic()))
	return work(v)
}

// look connects to a pipeline that has run.
func look(ctx context.Context, p *pipeline.Pipeline, work func(*view) error) error {
	return connect(p, func(v *view) error {
		if err := v.refresh(ctx); errors.Is(err, topic.ErrNoTopic) {
			return fmt.Errorf("pipeline %s has no topics on this cluster yet\n  `pawl run %s` makes them", p.Name, p.Path)
		} else if err != nil {
			return err
		}
		return work(v)
	})
}

func (v *view) log(name string) topic.Keyed {
	return topic.Keyed{Cluster: v.cluster, Topic: name, Glance: true}
}

func (v *view) refresh(ctx context.Context) (err error) {
	if err := v.state.Refresh(ctx); err != nil {
		return err
	}
	if v.requests, _, err = ledger.LoadRequests(ctx, v.cluster); err != nil {
		return err
	}
	v.layouts, err = engine.Layouts(v.Pipeline, v.state)
	return err
}

func (v *view) layout(stream string) *topic.Layout {
	if at := slices.IndexFunc(v.layouts, func(l *topic.Layout) bool { return l.Stream == stream }); at >= 0 {
		return v.layouts[at]
	}
	return nil
}

// running tells whether some process is at work on a phase.
func (v *view) running(ctx context.Context, phase ledger.Phase) (bool, error) {
	members, err := v.cluster.Members(ctx, map[ledger.Phase]string{ledger.Source: v.cluster.IngestGroup(), ledger.Destination: v.cluster.DeliverGroup()}[phase])
	return members > 0, err
}

// awaitIdle waits until every process has left the groups.
func (v *view) awaitIdle(ctx context.Context) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		reading, readErr := v.running(ctx, ledger.Source)
		delivering, err := v.running(ctx, ledger.Destination)
		if err = errors.Join(readErr, err); err != nil || !reading && !delivering {
			return err
		}
	}
	return errors.New("a process is still at work after a minute\n  The request stands. Stop that process, and run this again")
}
