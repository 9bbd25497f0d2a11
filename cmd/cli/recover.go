package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// recovery is a command that does nothing but build a request.
type recovery struct {
	*app
	*view
	ledger.Request
	yes, dryRun, repair bool
	from, to, run       string
	// needsYes, if not empty, says what makes the request need a confirmation.
	needsYes string
}

var bothPhases = []ledger.Phase{ledger.Source, ledger.Destination}

func (a *app) recoveryCommands() (commands []*cobra.Command) {
	force := func(r *recovery, flags *pflag.FlagSet) {
		flags.BoolVar(&r.Force, "force", false, "take the source as truth, whatever the versions")
	}
	exact := func(r *recovery, flags *pflag.FlagSet) {
		flags.BoolVar(&r.Exact, "exact", false, "also remove the destination's rows that the topic lacks; needs --yes")
	}
	for _, c := range []struct {
		kind    ledger.Kind
		short   string
		phases  []ledger.Phase
		flags   func(*recovery, *pflag.FlagSet)
		prepare func(*recovery, context.Context) error
	}{
		{ledger.Pause, "Stop the pipeline or a stream until `resume`", nil, nil, nil},
		{ledger.Resume, "Go on after `pause` or an incident", nil, nil, nil},
		{ledger.Replay, "Merge the topic into the destination again, repairing what differs", bothPhases[1:], func(r *recovery, flags *pflag.FlagSet) {
			flags.StringVar(&r.from, "from", "", "start at a time (2026-01-15, 2026-01-15T09:00:00Z, or 2h for that long ago) or at an offset")
			flags.StringVar(&r.run, "run", "", "start where this run did, as its child")
			exact(r, flags)
		}, (*recovery).prepareReplay},
		{ledger.Backfill, "Read some days of the source again, then replay; the watermark stays", bothPhases, func(r *recovery, flags *pflag.FlagSet) {
			flags.StringVar(&r.from, "from", "", "the first day")
			flags.StringVar(&r.to, "to", "", "the last day")
			flags.StringArrayVar(&r.IDs, "key", nil, "only this id of a stream with for_each; may be repeated")
			force(r, flags)
		}, (*recovery).prepareBackfill},
		{ledger.Reset, "Forget positions, read everything again, then replay", bothPhases, force, (*recovery).prepareReset},
		{ledger.Reconcile, "Compare source, topic and destination, and list what differs", bothPhases, func(r *recovery, flags *pflag.FlagSet) {
			flags.BoolVar(&r.repair, "repair", false, "also mend it")
			exact(r, flags)
		}, (*recovery).prepareReconcile},
		{ledger.Redrive, "Validate rejects again under today's rules, and deliver those that pass", bothPhases[:1], nil, nil},
		{ledger.Purge, "Move published rows that fail today's rules to the rejects", bothPhases[:1], nil, confirmAs("it deletes rows")},
		{ledger.Rewind, "Go back from a damaged checkpoint to the one before it", bothPhases[:1], nil, confirmAs("it gives up a checkpoint")},
	} {
		r := &recovery{app: a, Request: ledger.Request{Kind: c.kind}}
		command := a.onPipeline(string(c.kind), c.short, func(ctx context.Context, p *pipeline.Pipeline) error {
			r.Phases = engine.Phases(p, slices.Clone(c.phases)...)
			if c.phases != nil && !slices.Contains(r.Phases, c.phases[0]) {
				return usage("%s has no `%s`, which %s needs", p.Path, c.phases[0], c.kind)
			}
			return connect(p, func(v *view) error {
				r.view = v
				return r.execute(ctx, c.prepare)
			})
		})
		flags := command.Flags()
		flags.BoolVar(&r.dryRun, "dry-run", false, "only say what it would do")
		flags.BoolVarP(&r.yes, "yes", "y", false, "confirm what deletes data or reads every stream again")
		if c.phases != nil {
			flags.BoolVar(&r.Now, "now", false, "do it even while paused")
		}
		if c.flags != nil {
			c.flags(r, flags)
		}
		commands = append(commands, command)
	}
	return commands
}

func confirmAs(why string) func(*recovery, context.Context) error {
	return func(r *recovery, _ context.Context) error {
		r.needsYes = why
		return nil
	}
}

func (r *recovery) prepareReplay(ctx context.Context) error {
	if r.from != "" && r.run != "" {
		return usage("give --from or --run, not both")
	}
	if err := r.parseStart(); err != nil {
		return err
	}
	if r.run != "" {
		if err := r.startAtRun(ctx); err != nil {
			return err
		}
	}
	if r.Exact {
		r.needsYes = "--exact deletes rows"
	}
	if r.Exact && r.Partial() {
		return usage("--exact needs the whole topic, to know which rows it lacks; leave out --from and --run")
	}
	return nil
}

func (r *recovery) parseStart() error {
	if r.from == "" {
		return nil
	}
	if offset, err := strconv.ParseUint(r.from, 10, 63); err == nil {
		r.Offsets = []int64{int64(offset)}
	} else if ago, err := pipeline.ParseDuration(r.from); err == nil {
		r.Since = time.Now().Add(-ago)
	} else if day, err := schema.ParseDay(r.from); err == nil {
		r.Since = time.Unix(day*24*3600, 0)
	} else if r.Since, err = time.Parse(time.RFC3339, r.from); err != nil {
		return usage("--from takes an offset, a day in UTC, a time such as 2026-01-15T09:00:00Z, or a length of time such as 2h; %q is none of those", r.from)
	}
	return nil
}

func (r *recovery) startAtRun(ctx context.Context) error {
	lineage, err := r.shared.Lineage(ctx, r.run)
	if err != nil {
		return err
	}
	if len(lineage) == 0 || r.layout(lineage[len(lineage)-1].Stream) == nil {
		return usage("there is no run %s; `pawl runs` lists them", r.run)
	}
	run := lineage[len(lineage)-1]
	r.Request.Streams, r.Parents = []string{run.Stream}, map[string]string{run.Stream: run.ID}
	if r.Offsets = run.From; run.Phase == ledger.Source {
		r.Since = run.Started
	}
	return nil
}

func (r *recovery) prepareBackfill(context.Context) error {
	if r.IDs != nil {
		source, can := r.Source.(connector.Enumerator)
		if !r.keep("`for_each`", func(l *topic.Layout) bool { return can && source.Enumerates(l.Entry) }) {
			return usage("--key names an id of a stream with `for_each`, and there is no such stream; give --from and --to")
		}
		if r.from == "" && r.to == "" {
			return nil
		}
	}
	first, firstErr := schema.ParseDay(r.from)
	last, lastErr := schema.ParseDay(r.to)
	if firstErr != nil || lastErr != nil || first > last {
		return usage("give the first and the last day, as in --from 2026-01-15 --to 2026-01-20")
	}
	r.FirstDay, r.LastDay = schema.DayText(first), schema.DayText(last)
	if !r.keep("`date`", func(l *topic.Layout) bool { return l.Current().Shape.Date != "" }) {
		return usage("backfill needs a stream with a `date` column; `pawl reset` reads a whole stream again")
	}
	return nil
}

// keep leaves out the streams that lack a setting, and tells whether any is left.
func (r *recovery) keep(setting string, has func(*topic.Layout) bool) bool {
	r.Request.Streams = slices.DeleteFunc(r.Request.Streams, func(stream string) bool {
		kept := has(r.layout(stream))
		if !kept {
			r.say("%s: left out, since it has no %s", stream, setting)
		}
		return !kept
	})
	return len(r.Request.Streams) > 0
}

func (r *recovery) prepareReset(context.Context) error {
	r.needsYes = "it reads everything again, and deletes the rows that a table no longer has"
	all := *r.Pipeline
	all.Only = nil
	layouts, err := all.Layouts(r.state)
	for _, chosen := range r.layouts {
		lost := ledger.Incident{Stream: chosen.Stream, Phase: ledger.Source, Code: connector.PositionLost}.Stored(r.state)
		shares := func(other *topic.Layout) bool {
			theirs := ledger.Incident{Stream: other.Stream, Phase: ledger.Source, Code: connector.PositionLost}.Stored(r.state)
			return other.Task == chosen.Task && r.layout(other.Stream) == nil && theirs.Open() && theirs.Cause == lost.Cause
		}
		if at := slices.IndexFunc(layouts, shares); lost.Open() && at >= 0 {
			return fmt.Errorf("%s shares its lost position with %s, so a reset of only some streams is refused\n  Run `pawl reset --yes` without --stream", chosen.Stream, layouts[at].Stream)
		}
	}
	return err
}

func (r *recovery) prepareReconcile(context.Context) error {
	if r.Dry = !r.repair && !r.Exact; r.Exact {
		r.needsYes = "--exact deletes rows"
	}
	return nil
}

// intent says what the request will do to a stream.
func (r *recovery) intent(stream string) string {
	var text string
	replay := "replay the topic into the destination from the start"
	switch r.Kind {
	case ledger.Pause:
		return "stop it until `pawl resume`"
	case ledger.Resume:
		return "go on"
	case ledger.Redrive:
		return "validate its rejects again, and publish those that pass and are not older"
	case ledger.Purge:
		return "delete the published rows that fail its rules, and keep them as rejects"
	case ledger.Rewind:
		return "go on from the checkpoint before any that is damaged"
	case ledger.Replay:
		if text = replay; r.Partial() {
			text = "replay the topic into the destination " + r.Start() + "; older rows are not checked"
		}
	case ledger.Backfill:
		var parts []string
		if r.FirstDay != "" {
			parts = append(parts, r.FirstDay+" to "+r.LastDay)
		}
		if r.IDs != nil {
			parts = append(parts, strings.Join(r.IDs, ", "))
		}
		text = "read " + strings.Join(parts, " of ") + " again and publish what differs"
	default:
		text = "read the source again and publish what differs"
	}
	switch {
	case r.Dry:
		return "compare the source with the topic, and the topic with the destination; nothing is mended"
	case r.Force:
		text += ", whatever the versions"
	}
	if len(r.Phases) == 2 {
		text += ", then " + replay
	}
	if r.Exact {
		text += ", removing rows that the topic lacks"
	}
	if _, paused := r.requests.Paused(stream); paused && !r.Now {
		text += " (after `pawl resume`)"
	}
	return text
}
