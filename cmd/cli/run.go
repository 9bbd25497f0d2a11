package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
)

func (a *app) runCommand() *cobra.Command {
	var options engine.Options
	var only string
	var page site
	command := a.onPipeline("run", "Run the pipeline until it is stopped", func(ctx context.Context, p *pipeline.Pipeline) error {
		options.NoIngest, options.NoDeliver, options.Cache = only == "destination", only == "source", cacheFolder()
		switch {
		case only != "" && only != "source" && only != "destination":
			return usage("--only takes source or destination, not %q", only)
		case only == "source" && p.Source == nil, only == "destination" && p.Sink == nil:
			return usage("%s has no `%s`, so --only %[2]s leaves nothing to do", p.Path, only)
		}
		if err := needKafka(p); err != nil {
			return err
		}
		result, err := a.runAndServe(ctx, p, options, page)
		if err != nil {
			return err
		}
		return a.conclude(result, fmt.Sprintf("`pawl rejects %s` lists what was set aside.", p.Path))
	})
	command.Flags().BoolVar(&options.Once, "once", false, "stop when what was there at the start is delivered")
	command.Flags().StringVar(&only, "only", "", "run one half: source (to Kafka) or destination (from Kafka)")
	page.addFlags(command, "")
	addLogFlags(command)
	return command
}

// cacheFolder holds nothing that cannot be read from Kafka again.
func cacheFolder() string {
	if folder := os.Getenv("PAWL_CACHE"); folder != "" {
		return folder
	}
	if folder, err := os.UserCacheDir(); err == nil {
		return filepath.Join(folder, "pawl")
	}
	return filepath.Join(os.TempDir(), fmt.Sprintf("pawl-%d", os.Getuid()))
}

// result is what a run prints.
type result struct {
	Pipeline string          `json:"pipeline"`
	Seconds  float64         `json:"seconds"`
	Streams  []ledger.Totals `json:"streams"`
	// Interrupted says that a run that was to finish was stopped first.
	Interrupted bool   `json:"interrupted,omitempty"`
	Database    string `json:"database,omitempty"` // that `try` wrote

	ingested, delivered bool
	once, signaled      bool
}

func (a *app) runEngine(ctx context.Context, p *pipeline.Pipeline, options engine.Options) (result, error) {
	return a.runAndServe(ctx, p, options, site{})
}

// runAndServe runs the engine with a monitor beside it, and the page if it has an address.
func (a *app) runAndServe(ctx context.Context, p *pipeline.Pipeline, options engine.Options, page site) (result, error) {
	started := time.Now()
	view, err := status.Connect(p)
	if err != nil {
		return result{}, err
	}
	defer view.Cluster.Close()
	display := a.newDisplay(!options.Once)
	defer display.close()
	options.Tally, options.State = display.tally, view.State
	monitor := status.Beside(view, options.Tally, options.Once)
	if page.listen != "" {
		server, err := page.serve(monitor, options.Tally, options.Tally.Log)
		if err != nil {
			return result{}, err
		}
		defer server.Close()
	}
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { monitor.Run(watching) })
	err = engine.Run(ctx, p, options)
	stop()
	if watcher.Wait(); ctx.Err() == nil {
		monitor.Conclude(ctx, err != nil)
	}
	return result{
		Pipeline: p.Name, Seconds: time.Since(started).Round(time.Millisecond).Seconds(), Streams: options.Tally.Totals(),
		Interrupted: options.Once && ctx.Err() != nil, once: options.Once, signaled: ctx.Err() != nil,
		ingested: !options.NoIngest && p.Source != nil, delivered: !options.NoDeliver && p.Sink != nil,
	}, err
}

// conclude prints a result, and gives its exit code.
func (a *app) conclude(r result, onRejects string) error {
	code := exitDone
	switch {
	case r.Interrupted || !r.signaled && slices.ContainsFunc(r.Streams, func(t ledger.Totals) bool { return t.Error != "" }):
		code = exitFailed
	case r.once && slices.ContainsFunc(r.Streams, ledger.Totals.NeedsLook):
		code = exitNeedsLook
	}
	if a.json {
		return cmp.Or(printJSON(a.stdout, r), error(exitError(code)))
	}
	for _, totals := range r.Streams {
		fmt.Fprintf(a.stdout, "%s: %s\n", totals.Stream, summary(totals, r.ingested, r.delivered))
	}
	if slices.ContainsFunc(r.Streams, func(t ledger.Totals) bool { return t.Rejected+t.Undelivered+t.Refused > 0 }) && onRejects != "" {
		fmt.Fprintln(a.stdout, onRejects)
	}
	if r.Interrupted {
		fmt.Fprintln(a.stdout, "Stopped before the end. The next run goes on from here.")
	}
	if r.Database != "" {
		fmt.Fprintf(a.stdout, "The tables are in the SQLite file %s\n", r.Database)
	}
	return exitError(code)
}
