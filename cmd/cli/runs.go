package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
)

func (a *app) runsCommand() *cobra.Command {
	var count int
	var id string
	command := a.onPipeline("runs", "List the ledger's runs, each with its parent", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			if id != "" {
				return a.printLineage(ctx, v, id)
			}
			runs, err := v.shared.Runs(ctx, "", max(0, count))
			if err != nil {
				return err
			}
			return a.printRuns(runs)
		})
	})
	command.Flags().IntVarP(&count, "lines", "n", 30, "how many of the latest runs; 0 for all")
	command.Flags().StringVar(&id, "run", "", "show one run in full, with its ancestors and its settings")
	return command
}

func (a *app) printRuns(runs []ledger.Run) (err error) {
	if a.json {
		for _, run := range runs {
			err = cmp.Or(err, printJSON(a.stdout, run))
		}
		return err
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RUN\tPARENT\tSTREAM\tKIND\tATTEMPT\tSTARTED\tOUTCOME\tCOVERS\tDATA DAYS\tROWS")
	for _, run := range runs {
		days := run.FirstDay
		if run.LastDay != days {
			days += " to " + run.LastDay
		}
		fmt.Fprintln(table, printable(strings.Join([]string{
			run.ID, cmp.Or(run.Parent, "-"), run.Stream, run.Kind, fmt.Sprint(run.Attempt), run.Started.Format(time.RFC3339), string(run.Outcome),
			cmp.Or(run.Range, strings.Join(run.Units, ", "), "-"), cmp.Or(days, "-"), figures(run),
		}, "\t")))
	}
	return table.Flush()
}

func (a *app) printLineage(ctx context.Context, v *view, id string) error {
	lineage, err := v.shared.Lineage(ctx, id)
	if err != nil {
		return err
	} else if lineage == nil {
		return usage("there is no run %s; `pawl runs` lists them", id)
	}
	run := lineage[len(lineage)-1]
	err = a.printRuns(lineage)
	a.say("\n%s", describeRun(run, ledger.Request{}))
	if run.Error != "" {
		a.say("Last failure: %s", run.Error)
	}
	a.say("Settings %s: %s", run.Config, ledger.Config(v.state, run.Config))
	return err
}

// figures puts a run's counts in a line.
func figures(run ledger.Run) string {
	r := run.Repairs
	switch {
	case run.Outcome == ledger.Compared && run.Phase == ledger.Source:
		return fmt.Sprintf("%s read, %s of them invalid; in the topic %s missing, %s different", humanize.Comma(run.Counts.Read), humanize.Comma(run.Counts.Rejected), humanize.Comma(r.Missing), humanize.Comma(r.Different))
	case run.Outcome == ledger.Compared:
		return fmt.Sprintf("%s match; in the destination %s missing, %s different, %s only downstream", humanize.Comma(r.Matched), humanize.Comma(r.Missing), humanize.Comma(r.Different), humanize.Comma(r.Extra))
	case run.Phase == ledger.Destination:
		text := fmt.Sprintf("%s restored, %s corrected, %s left alone", humanize.Comma(r.Missing), humanize.Comma(r.Different), humanize.Comma(r.Matched))
		if run.Counts.Rejected > 0 {
			text += fmt.Sprintf(", %s rejected", humanize.Comma(run.Counts.Rejected))
		}
		return text
	}
	return summary(ledger.Totals{Counts: run.Counts}, true, false)
}

// describeRun is figures with the rows that differed, and the run's notes.
func describeRun(run ledger.Run, request ledger.Request) string {
	const shown = 20
	text := fmt.Sprintf("%s %s: %s", run.Kind, run.ID, figures(run))
	switch extra := run.Repairs.Extra; {
	case extra > 0 && request.Exact:
		text += fmt.Sprintf(", %s removed", humanize.Comma(extra))
	case extra > 0 && run.Outcome != ledger.Compared:
		text += fmt.Sprintf(", %s only downstream", humanize.Comma(extra))
	}
	for _, row := range run.Repairs.Rows[:min(len(run.Repairs.Rows), shown)] {
		if text += fmt.Sprintf("\n  %s: %s", row.Key, row.Kind); row.Columns != nil {
			text += " in " + strings.Join(row.Columns, ", ")
		}
	}
	if len(run.Repairs.Rows) > shown {
		text += "\n  … --json lists more"
	}
	if run.Repairs.Extra > 0 && request.ID != "" && !request.Exact {
		text += "\n  The topic never held the rows that are only downstream. Only --exact --yes removes them."
	}
	for _, note := range run.Notes {
		text += "\n  " + note
	}
	return text
}
