package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
)

func (a *app) traceCommand() *cobra.Command {
	var key []string
	command := a.onPipeline("trace", "Show each version of a row, the run that made it, and which is live", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			versions, err := v.shared.Trace(ctx, "", key, 0)
			if _, mistyped := errors.AsType[status.KeyError](err); mistyped {
				return usageError{err}
			} else if err != nil {
				return err
			}
			return a.printTrace(versions)
		})
	})
	command.Flags().StringArrayVar(&key, "key", nil, "the key's value; for a compound key, repeat it or separate the values with commas, each perhaps as column=value")
	_ = command.MarkFlagRequired("key") // the flag exists
	return command
}

func (a *app) printTrace(versions []status.Version) (err error) {
	if len(versions) == 0 {
		a.say("No topic has that key. `pawl rejects` lists the rows that were set aside.")
	}
	for _, v := range versions {
		if a.json {
			err = cmp.Or(err, printJSON(a.stdout, v))
			continue
		}
		facts := []string{v.Op, v.Time.Format(time.RFC3339), "run " + v.Run}
		if v.File != "" {
			facts = append(facts, fmt.Sprintf("%s:%d", v.File, v.Line))
		}
		if v.Supersedes != nil {
			facts = append(facts, fmt.Sprintf("supersedes %d@%d", v.Partition, *v.Supersedes))
		}
		if v.Live {
			facts = append(facts, "live")
		}
		a.say("%s %d@%d: %s\n  %s", v.Stream, v.Partition, v.Offset, strings.Join(facts, ", "), cmp.Or(v.Error, string(v.Row), string(v.Key)))
	}
	return err
}
