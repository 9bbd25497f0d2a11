package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

type status struct {
	Pipeline  string            `json:"pipeline"`
	Streams   []streamStatus    `json:"streams"`
	Incidents []ledger.Incident `json:"incidents"` // the open ones
	Resolved  []ledger.Incident `json:"resolved"`
	Pending   []ledger.Request  `json:"pending"` // each with the streams that are left
}

type streamStatus struct {
	Stream    string     `json:"stream"`
	State     string     `json:"state"` // running, stopped, paused or failed
	Watermark string     `json:"watermark,omitempty"`
	Lag       int64      `json:"lag"` // offsets that the destination has yet to pass
	Rejects   int        `json:"rejects"`
	LastRun   ledger.Run `json:"last_run,omitzero"`
}

func (a *app) statusCommand() *cobra.Command {
	return a.onPipeline("status", "Show each stream's state, open incidents and pending requests", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			if _, err := engine.CheckRetention(ctx, p, v.cluster, v.state); err != nil {
				fmt.Fprintln(os.Stderr, "pawl: retention was not checked:", printable(err.Error()))
			}
			s, err := v.status(ctx)
			if err != nil {
				return err
			}
			return cmp.Or(a.printStatus(s), error(exitError(s.code())))
		})
	})
}

func (s status) code() int {
	switch {
	case slices.ContainsFunc(s.Streams, func(s streamStatus) bool { return s.State == "paused" || s.State == "failed" }):
		return exitFailed
	case len(s.Incidents) > 0:
		return exitNeedsLook
	}
	return exitDone
}

func (v *view) status(ctx context.Context) (status, error) {
	s := status{Pipeline: v.Name, Incidents: []ledger.Incident{}, Resolved: []ledger.Incident{}, Pending: []ledger.Request{}}
	refreshErr := v.refresh(ctx)
	reading, readingErr := v.running(ctx, ledger.Source)
	delivering, deliveringErr := v.running(ctx, ledger.Destination)
	rejects, rejectsErr := ledger.OpenRejects(ctx, v.log(v.cluster.RejectsTopic()), "", func(r ledger.Reject) string { return r.Stream })
	lags, lagErr := v.lags(ctx)
	if err := errors.Join(refreshErr, readingErr, deliveringErr, rejectsErr, lagErr); err != nil {
		return s, err
	}
	var names []string
	for _, layout := range v.layouts {
		names = append(names, layout.Stream)
	}
	for _, incident := range ledger.Incidents(v.state) {
		_, listed := v.Stream(incident.Stream)
		switch selected := incident.Stream == "" || v.layout(incident.Stream) != nil || v.Only == nil && (listed || incident.Open()); {
		case selected && incident.Open():
			s.Incidents, names = append(s.Incidents, incident), append(names, incident.Stream)
		case selected:
			s.Resolved = append(s.Resolved, incident)
		}
	}
	counts := map[string]int{}
	for _, stream := range rejects {
		counts[stream]++
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		one := streamStatus{Stream: name, State: "stopped", Watermark: v.watermark(name), Lag: lags[name], Rejects: counts[name], LastRun: ledger.Latest(v.state, name)}
		switch _, paused := v.requests.Paused(name); {
		case name == "":
			continue
		case paused:
			one.State = "paused"
		case slices.ContainsFunc(s.Incidents, func(i ledger.Incident) bool { return i.Stream == name && i.Stops }):
			one.State = "failed"
		case reading || delivering:
			one.State = "running"
		}
		s.Streams = append(s.Streams, one)
	}
	for _, request := range v.requests {
		if request.Streams = request.Left(v.state); request.Streams != nil && !v.requests.Canceled(request.ID) {
			s.Pending = append(s.Pending, request)
		}
	}
	return s, nil
}

func (v *view) lags(ctx context.Context) (map[string]int64, error) {
	lags := map[string]int64{}
	if v.Sink == nil {
		return lags, nil
	}
	delivered, err := v.cluster.Delivered(ctx)
	for _, layout := range v.layouts {
		ends, failure := v.cluster.StableEnds(ctx, layout.Topic)
		if !errors.Is(failure, topic.ErrNoTopic) { // an incident says so
			err = cmp.Or(err, failure)
		}
		for partition, end := range ends {
			lags[layout.Stream] += max(0, end-max(0, delivered[layout.Topic][int32(partition)].At))
		}
	}
	return lags, err
}

// watermark is the stream's own, or else that of the log that it shares.
func (v *view) watermark(stream string) (watermark string) {
	layout := v.layout(stream)
	for _, owner := range []string{stream, ""} {
		if layout != nil && watermark == "" {
			position, _, _ := store.Get[offsets.Position](v.state, offsets.Position{Stream: owner, Key: offsets.MainKey}.StoredAs(layout.Task))
			watermark = position.Watermark
		}
	}
	return watermark
}

func (a *app) printStatus(s status) error {
	if a.json {
		return printJSON(a.stdout, s)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STREAM\tSTATE\tWATERMARK\tLAG\tREJECTS\tLAST RUN")
	for _, one := range s.Streams {
		last := "-"
		if run := one.LastRun; run.ID != "" {
			last = fmt.Sprintf("%s %s, %s, %s", run.Kind, run.ID, run.Outcome, humanize.Time(run.Updated))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", one.Stream, one.State, printable(cmp.Or(one.Watermark, "-")), humanize.Comma(one.Lag), one.Rejects, last)
	}
	err := table.Flush()
	for _, incident := range s.Incidents {
		a.say("\n%s on %s, %s, since %s: %s\n  %s", incident.Code, cmp.Or(incident.Stream, "the source"), map[bool]string{true: "critical", false: "a warning"}[incident.Critical],
			incident.Opened.Format(time.RFC3339), incident.Cause, strings.ReplaceAll(incident.Next, "\n", "\n  "))
	}
	for _, request := range s.Pending {
		a.say("\nPending: %s %s of %s, asked %s\n  `pawl cancel %[2]s` withdraws it.", request.Kind, request.ID, strings.Join(request.Streams, ", "), humanize.Time(request.Time))
	}
	return err
}
