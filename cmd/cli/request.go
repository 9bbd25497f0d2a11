package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
)

// report is what a recovery command prints with --json.
type report struct {
	Request ledger.Request    `json:"request"`
	Plan    map[string]string `json:"plan"` // by stream
	DryRun  bool              `json:"dry_run,omitempty"`
	Runs    []ledger.Run      `json:"runs"`
	Pending []string          `json:"pending,omitempty"` // streams for which it is not done
}

// say prints a line for people.
func (a *app) say(format string, args ...any) {
	if !a.json {
		fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
	}
}

// execute says what the request will do, appends it to the log, waits for it and reports.
func (r *recovery) execute(ctx context.Context, prepare func(*recovery, context.Context) error) error {
	if err := r.choose(ctx); err != nil {
		return err
	}
	if prepare != nil {
		if err := prepare(r, ctx); err != nil {
			return err
		}
	}
	out := report{Plan: map[string]string{}, DryRun: r.dryRun}
	named := r.Request.Streams
	if named == nil {
		named = []string{r.Name}
	}
	for _, stream := range named {
		out.Plan[stream] = r.intent(stream)
		r.say("%s: will %s", stream, out.Plan[stream])
	}
	switch r.Confirmed, out.Request = r.yes, r.Request; {
	case r.dryRun:
		r.say("This was a dry run, so nothing was done.")
		return r.finish(out, exitDone)
	case r.needsYes != "" && !r.yes:
		return usage("nothing was done, since %s\n  Add --yes to go ahead.", r.needsYes)
	}
	if err := ledger.Submit(ctx, r.cluster, &r.Request); err != nil {
		return err
	}
	out.Request = r.Request
	awaited, err := r.await(ctx)
	if err != nil {
		return err
	}
	return r.conclude(out, awaited)
}

// choose finds the streams that the request is for.
func (r *recovery) choose(ctx context.Context) error {
	if r.Phases == nil && !r.dryRun { // a pipeline may be paused before it has ever run
		if _, err := r.cluster.Ensure(ctx, nil); err != nil {
			return err
		}
	}
	if err := r.refresh(ctx); err != nil && !errors.Is(err, topic.ErrNoTopic) {
		return err
	}
	r.Parents = map[string]string{}
	for _, layout := range r.layouts {
		r.Request.Streams, r.Parents[layout.Stream] = append(r.Request.Streams, layout.Stream), ledger.Latest(r.state, layout.Stream).ID
	}
	switch {
	case r.Phases != nil && len(r.layouts) == 0:
		return fmt.Errorf("there is nothing to %s, since no such stream has published yet\n  `pawl run %s` starts the pipeline", r.Kind, r.Path)
	case r.Phases == nil && r.Only == nil:
		r.Request.Streams, r.Parents = nil, nil
	case r.Phases == nil:
		for _, name := range r.Only {
			if !slices.ContainsFunc(r.layouts, func(l *topic.Layout) bool { return l.Stream == name || l.Entry == name }) {
				r.Request.Streams = append(r.Request.Streams, name)
			}
		}
	}
	return nil
}

// await waits until the request is done, or as done as it can get. For a resume, it waits for those that were
// held back. Where no process is at work, this one does the work. It returns the requests that it waited for.
func (r *recovery) await(ctx context.Context) (awaited ledger.Requests, err error) {
	if awaited = (ledger.Requests{r.Request}); r.Kind == ledger.Resume {
		awaited = slices.DeleteFunc(slices.Clone(r.requests), func(q ledger.Request) bool {
			return r.requests.Canceled(q.ID) || !slices.ContainsFunc(q.Left(r.state), r.Covers)
		})
	}
	if r.Kind == ledger.Pause {
		return nil, r.awaitPause(ctx)
	}
	for tried := map[ledger.Phase]bool{}; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if err := r.refresh(ctx); err != nil && ctx.Err() == nil {
			return awaited, err
		}
		phase, streams := r.next(awaited)
		if streams == nil || tried[phase] {
			break
		}
		if tried[phase], err = r.workIfIdle(ctx, phase, streams); err != nil && ctx.Err() == nil {
			return awaited, err
		}
	}
	return awaited, nil
}

// next finds the first phase that some streams can still do of the requests.
func (r *recovery) next(awaited ledger.Requests) (ledger.Phase, []string) {
	var stopped []string
	for _, incident := range ledger.Incidents(r.state) {
		if incident.Open() && incident.Stops && incident.Met.After(r.Time) {
			stopped = append(stopped, incident.Stream)
		}
	}
	for _, phase := range bothPhases {
		var streams []string
		for _, layout := range r.layouts {
			isAwaited := func(due ledger.Request) bool {
				return slices.ContainsFunc(awaited, func(q ledger.Request) bool { return q.ID == due.ID })
			}
			if slices.ContainsFunc(r.requests.Due(r.state, layout.Stream, phase), isAwaited) && !slices.Contains(stopped, layout.Stream) {
				streams = append(streams, layout.Stream)
			}
		}
		if streams != nil {
			return phase, streams
		}
	}
	return "", nil
}

// workIfIdle runs the engine unless another process is at work on the phase, and tells whether it did.
// A paused process is in no group, and may join meanwhile; the groups then keep the two apart.
func (r *recovery) workIfIdle(ctx context.Context, phase ledger.Phase, streams []string) (bool, error) {
	if running, err := r.running(ctx, phase); running || err != nil {
		return false, err
	}
	delivering, err := r.running(ctx, ledger.Destination)
	if err != nil {
		return false, err
	}
	p := *r.Pipeline
	p.Only = streams
	_, err = r.runEngine(ctx, &p, engine.Options{Once: true, Quiet: true, NoIngest: phase != ledger.Source, NoDeliver: delivering, Cache: cacheFolder()})
	return true, err
}

// awaitPause waits until the pipeline's processes have stopped the streams.
func (r *recovery) awaitPause(ctx context.Context) error {
	if r.Request.Streams == nil {
		return r.awaitIdle(ctx)
	}
	// A process that goes on with other streams looks for requests this often.
	if running, err := r.running(ctx, ledger.Destination); err != nil || !running {
		return err
	}
	time.Sleep(3 * engine.WatchEvery)
	return nil
}

// conclude reports what the requests did.
func (r *recovery) conclude(out report, awaited ledger.Requests) error {
	code, failed := exitDone, false
	for _, request := range awaited {
		for _, stream := range request.Streams {
			for _, phase := range request.Phases {
				if run, done := request.Progress(r.state, stream, phase); done && run.Outcome != ledger.Abandoned {
					out.Runs = append(out.Runs, run)
					r.say("%s: %s", stream, describeRun(run, request))
					if counts := run.Counts; counts.Refused > 0 || counts.Rejected > 0 && request.Kind != ledger.Purge || run.Repairs.Extra > 0 && !request.Exact || request.Dry && len(run.Repairs.Rows) > 0 {
						code = exitNeedsLook
					}
				}
			}
		}
		for _, stream := range request.Left(r.state) {
			out.Pending = append(out.Pending, stream)
			failed = r.sayPending(request, stream) || failed
		}
	}
	if failed {
		code = exitFailed
	} else if len(awaited) == 0 {
		r.say("Done.")
	}
	return r.finish(out, code)
}

// sayPending says why a request is not done for a stream, and tells whether that is a failure.
func (r *recovery) sayPending(request ledger.Request, stream string) bool {
	pause, paused := r.requests.Paused(stream)
	switch {
	case r.requests.Canceled(request.ID):
		r.say("%s: request %s was withdrawn", stream, request.ID)
	case paused && !request.Now && pause.Time.Before(r.Time):
		r.say("%s: it is paused, so request %s waits for `pawl resume`; --now would not wait", stream, request.ID)
		return false
	default:
		r.say("%s: request %s is not done, and the next run goes on with it; `pawl status` says why, and `pawl cancel %[2]s` withdraws it", stream, request.ID)
	}
	return true
}

func (r *recovery) finish(out report, code int) error {
	if r.json {
		if err := printJSON(r.stdout, out); err != nil {
			return err
		}
	}
	return exitError(code)
}

func (a *app) cancelCommand() *cobra.Command {
	var id string
	var dryRun bool
	command := a.onPipeline("cancel REQUEST", "Withdraw a request that is not done", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			at := slices.IndexFunc(v.requests, func(r ledger.Request) bool { return r.ID == id })
			if at < 0 || v.requests[at].Left(v.state) == nil || v.requests.Canceled(id) {
				return usage("no request %s is pending; `pawl status` lists those that are", id)
			}
			target, cancel := v.requests[at], ledger.Request{Kind: ledger.Cancel, Target: id}
			a.say("%s: will withdraw the %s; what it has done so far stays", strings.Join(target.Left(v.state), ", "), target.Kind)
			if !dryRun {
				if err := ledger.Submit(ctx, v.cluster, &cancel); err != nil {
					return err
				}
			}
			return (&recovery{app: a}).finish(report{Request: cancel, DryRun: dryRun}, exitDone)
		})
	})
	takeFirst(command, &id)
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what it would do")
	return command
}
