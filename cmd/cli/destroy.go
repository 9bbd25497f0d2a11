package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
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
			d.Leaves = append(d.Leaves, "table "+table+", and its rows in _pawl_checkpoints")
		}
	}
	return d, nil
}

// destroy can be run again if it is cut short.
func (v *view) destroy(ctx context.Context) error {
	for _, phase := range bothPhases {
		if running, err := v.running(ctx, phase); err != nil {
			return err
		} else if running {
			return errors.New("the pipeline is running, and would make it all again\n  Stop it first")
		}
	}
	if keeper, keeps := v.Source.(connector.Keeper); keeps {
		if _, _, err := keeper.Destroy(ctx, false); err != nil {
			return err
		}
	}
	return v.cluster.Destroy(ctx)
}
