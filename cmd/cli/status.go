package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
)

func (a *app) statusCommand() *cobra.Command {
	var notify bool
	command := a.onPipeline("status", "Show each stream's state, open incidents and pending requests", func(ctx context.Context, p *pipeline.Pipeline) error {
		if address, err := p.Watch.Address(); notify && err == nil && address == "" {
			return usage("%s has no `webhook`, so --notify has nobody to tell\n  Add `webhook: ${PAWL_WEBHOOK}`, and set that variable to the URL.", p.Path)
		}
		return connect(p, func(v *view) error {
			monitor := status.NewMonitor(v.shared)
			find := monitor.Status
			if notify {
				find = monitor.Record
			}
			s, err := find(ctx)
			if err != nil {
				return err
			}
			if s.Unchecked != "" {
				fmt.Fprintln(os.Stderr, "pawl:", printable(s.Unchecked))
			}
			if err = a.printStatus(s); err == nil && notify {
				err = monitor.Notify(ctx)
			}
			return cmp.Or(err, error(exitError(exitOf(s))))
		})
	})
	command.Flags().BoolVar(&notify, "notify", false, "also store the incidents, and send the webhook what it has not been told")
	return command
}

func exitOf(s status.Status) int {
	switch {
	case slices.ContainsFunc(s.Streams, func(one status.Stream) bool { return one.State.Halted() }):
		return exitFailed
	case slices.ContainsFunc(s.Streams, func(one status.Stream) bool { return !one.Healthy }),
		slices.ContainsFunc(s.Incidents, func(incident ledger.Incident) bool { return incident.Acknowledged == nil }):
		return exitNeedsLook
	}
	return exitDone
}

func (a *app) printStatus(s status.Status) error {
	if a.json {
		return printJSON(a.stdout, s)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STREAM\tSTATE\tWATERMARK\tLAG\tREJECTS\tINCIDENTS\tLAST RUN")
	for _, one := range s.Streams {
		last, lag := "-", humanize.Comma(one.Lag)
		if run := one.LastRun; run.ID != "" {
			last = fmt.Sprintf("%s %s, %s, %s", run.Kind, run.ID, run.Outcome, humanize.Time(run.Updated))
		}
		if one.Lag > 0 {
			lag += fmt.Sprintf(" (%s)", time.Duration(one.LagSeconds)*time.Second)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%s\n", one.Stream, one.State, printable(cmp.Or(one.Watermark, "-")), lag, one.Rejects, one.Incidents, last)
	}
	err := table.Flush()
	for _, incident := range s.Incidents {
		a.say("\n%s", describeIncident(incident))
	}
	for _, request := range s.Pending {
		a.say("\nPending: %s %s of %s, asked %s\n  `pawl cancel %[2]s` withdraws it.", request.Kind, request.ID, strings.Join(request.Streams, ", "), humanize.Time(request.Time))
	}
	return err
}

func describeIncident(incident ledger.Incident) string {
	facts := []string{"a warning"}
	if incident.Critical {
		facts[0] = "critical"
	}
	if !incident.Met.IsZero() {
		facts = append(facts, "since "+incident.Opened.Format(time.RFC3339))
	}
	if seen := incident.Acknowledged; seen != nil && seen.Note != "" {
		facts = append(facts, fmt.Sprintf("acknowledged (%s)", seen.Note))
	} else if seen != nil {
		facts = append(facts, "acknowledged")
	}
	return fmt.Sprintf("%s on %s, %s: %s\n  %s", incident.Code, incident.Subject(), strings.Join(facts, ", "), incident.Cause, strings.ReplaceAll(incident.Next, "\n", "\n  "))
}
