package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
)

func (a *app) rejectsCommand() *cobra.Command {
	return a.onPipeline("rejects", "List the rows and files that were set aside, and why", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			open, err := ledger.OpenRejects(ctx, v.log(v.cluster.RejectsTopic()), "", func(r ledger.Reject) *ledger.Reject {
				if v.layout(r.Stream) == nil {
					return nil
				}
				return &r
			})
			if err != nil {
				return err
			}
			rejects := slices.DeleteFunc(slices.Collect(maps.Values(open)), func(r *ledger.Reject) bool { return r == nil })
			slices.SortFunc(rejects, func(a, b *ledger.Reject) int {
				return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Line, b.Line), cmp.Compare(a.ID(), b.ID()))
			})
			return a.printRejects(rejects)
		})
	})
}

func (a *app) printRejects(rejects []*ledger.Reject) (err error) {
	if len(rejects) == 0 && !a.json {
		_, err = fmt.Fprintln(a.stdout, "No rejects.")
	}
	for _, r := range rejects {
		if a.json {
			err = printJSON(a.stdout, r)
		} else {
			text := r.Stream + ": " + r.String()
			if r.Raw != "" {
				text += "\n    " + strings.ReplaceAll(shorten(r.Raw), "\n", "\n    ")
			}
			_, err = fmt.Fprintln(a.stdout, printable(text))
		}
		if err != nil {
			return err
		}
	}
	return err
}

func shorten(raw string) string {
	const shown = 500
	if len(raw) <= shown {
		return raw
	}
	return strings.ToValidUTF8(raw[:shown], "") + "… (--json has more)"
}
