package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
)

// destruction is what `destroy` prints with --json.
type destruction struct {
	Removes []string `json:"removes"`
	Leaves  []string `json:"leaves"`
	DryRun  bool     `json:"dry_run,omitempty"`
}

func (a *app) destroyCommand() *cobra.Command {
	var yes, dryRun bool
	command := a.onPipeline("destroy", "Remove the pipeline's slot, publication, groups and state; delivered data stays", func(ctx context.Context, p *pipeline.Pipeline) error {
		if p.Only != nil {
			return usage("destroy is for a whole pipeline; to drop one stream, take it out of the pipeline file")
		}
		return connect(p, func(v *view) error {
			d, err := v.planDestruction(ctx)
			if err != nil {
				return err
			}
			for _, what := range d.Removes {
				a.say("will remove %s", what)
			}
			for _, what := range d.Leaves {
				a.say("will leave %s", what)
			}
			switch d.DryRun = dryRun; {
			case dryRun:
				a.say("This was a dry run, so nothing was done.")
			case !yes:
				return usage("nothing was done, since positions, ledger and rejects cannot be brought back\n  Add --yes to go ahead.")
			default:
				if err := v.destroy(ctx); err != nil {
					return err
				}
				a.say("Done. To run a pipeline of this name again, first delete the streams' topics.")
			}
			if a.json {
				return printJSON(a.stdout, d)
			}
			return nil
		})
	})
	command.Flags().BoolVarP(&yes, "yes", "y", false, "confirm")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what it would do")
	return command
}

func (v *view) planDestruction(ctx context.Context) (d destruction, err error) {
	if err := v.refresh(ctx); err != nil && !errors.Is(err, topic.ErrNoTopic) && connector.AsFatal(err) == nil { // it may be half gone, or damaged
		return d, err
	}
	if keeper, keeps := v.Source.(connector.Keeper); keeps {
		if d.Removes, d.Leaves, err = keeper.Destroy(ctx, true); err != nil {
			return d, err
		}
	}
	d.Removes = append(d.Removes, "group "+v.cluster.DeliverGroup(), "group "+v.cluster.IngestGroup())
	for _, name := range v.cluster.OwnTopics() {
		d.Removes = append(d.Removes, "topic "+name)
	}
	for _, layout := range v.layouts {
		entry, _ := v.Stream(layout.Entry)
		_, table := v.Place(entry, layout.Stream, layout.Table)
		if d.Leaves = append(d.Leaves, "topic "+layout.Topic); v.Sink != nil {
			d.Leaves = append(d.Leaves, "table "+table+", and what the _pawl_ tables hold for it")
		}
	}
	return d, nil
}

// destroy first ends the pipeline's processes, which would make it all again. It can be run again if it is cut short.
func (v *view) destroy(ctx context.Context) error {
	if _, err := v.cluster.Ensure(ctx, nil); err != nil {
		return err
	}
	if err := ledger.Submit(ctx, v.cluster, &ledger.Request{Kind: ledger.Destroy}); err != nil {
		return err
	}
	time.Sleep(3 * engine.WatchEvery) // a paused process is in no group
	if err := v.awaitIdle(ctx); err != nil {
		return err
	}
	if keeper, keeps := v.Source.(connector.Keeper); keeps {
		if _, _, err := keeper.Destroy(ctx, false); err != nil {
			return err
		}
	}
	return v.cluster.Destroy(ctx)
}
