package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/internal/watch"
)

const maxNote = 1000

func (a *app) ackCommand() *cobra.Command {
	var typed, note string
	command := a.onPipeline("ack CODE", "Acknowledge an incident, so that it raises no alarm unless it gets worse", func(ctx context.Context, p *pipeline.Pipeline) error {
		if len(note) > maxNote {
			return usage("a note has at most %d bytes", maxNote)
		}
		return connect(p, func(v *view) error { return a.acknowledge(ctx, v, watch.CodeOf(typed), note) })
	})
	takeFirst(command, &typed)
	command.Flags().StringVar(&note, "note", "", "say why, for whoever looks next")
	return command
}

// takeFirst gives a command an argument before the pipeline file.
func takeFirst(command *cobra.Command, into *string) {
	run := command.RunE
	command.Args, command.RunE = cobra.RangeArgs(1, 2), func(command *cobra.Command, args []string) error {
		if *into = args[0]; len(args) == 2 && strings.ContainsAny(*into, "./") { // the pipeline file came first
			*into, args[1] = args[1], *into
		}
		return run(command, args[1:])
	}
}

func (a *app) acknowledge(ctx context.Context, v *view, code connector.Code, note string) error {
	s, err := status.NewMonitor(v.shared).Record(ctx)
	if err != nil {
		return err
	}
	var records []topic.Record
	var chosen []ledger.Incident
	var open []string
	for _, incident := range s.Incidents {
		if open = append(open, string(incident.Code)); incident.Code == code {
			chosen, records = append(chosen, incident), append(records, incident.Acknowledge(v.cluster.Names, note))
		}
	}
	switch slices.Sort(open); {
	case open == nil:
		return usage("no incident is open")
	case chosen == nil:
		return usage("no incident %s is open; those that are: %s", code, strings.Join(slices.Compact(open), ", "))
	}
	if err := v.cluster.Write(ctx, records); err != nil {
		return err
	}
	for _, incident := range chosen {
		if a.say("Acknowledged %s on %s: %s", incident.Code, incident.Subject(), incident.Cause); a.json && err == nil {
			err = printJSON(a.stdout, incident)
		}
	}
	return err
}
