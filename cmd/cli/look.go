package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

func (a *app) lookCommands() []*cobra.Command {
	return []*cobra.Command{a.statusCommand(), a.ackCommand(), a.uiCommand(), a.runsCommand(), a.traceCommand(), a.tailCommand(), a.schemaCommand(), a.rejectsCommand()}
}

// view is a status.View, with its parts at hand.
type view struct {
	*pipeline.Pipeline
	shared   *status.View
	cluster  *topic.Cluster
	state    *store.Store
	layouts  []*topic.Layout // of the selected streams that have published
	requests ledger.Requests
}

func connect(p *pipeline.Pipeline, work func(*view) error) error {
	if err := needKafka(p); err != nil {
		return err
	}
	shared, err := status.Connect(p)
	if err != nil {
		return err
	}
	defer shared.Cluster.Close()
	return work(&view{Pipeline: p, shared: shared, cluster: shared.Cluster, state: shared.State})
}

// look connects to a pipeline that has run.
func look(ctx context.Context, p *pipeline.Pipeline, work func(*view) error) error {
	return connect(p, func(v *view) error {
		if err := v.refresh(ctx); err != nil {
			return err
		}
		return work(v)
	})
}

func (v *view) log(name string) topic.Keyed { return v.shared.Log(name) }

func (v *view) refresh(ctx context.Context) error {
	err := v.shared.Refresh(ctx)
	v.layouts, v.requests = v.shared.Published, v.shared.Requests
	return err
}

func (v *view) layout(stream string) *topic.Layout { return v.shared.Layout(stream) }

func (v *view) running(ctx context.Context, phase ledger.Phase) (bool, error) {
	return v.shared.Running(ctx, phase)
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
