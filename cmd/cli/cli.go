// Package cli is Pawl's commands. Call Main with your own drivers to build a Pawl that has them.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/pipeline"
)

// The exit codes.
const (
	exitDone      = 0
	exitFailed    = 1
	exitUsage     = 2
	exitNeedsLook = 3
)

// exitError ends a command that has said all that there is to say.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app is what all commands share.
type app struct {
	drivers []connector.Driver
	stdout  io.Writer
	json    bool
	streams []string
	profile profile
	narrate bool // say what each burst of work did, on a terminal or not
	started bool // the command line was understood
}

// Main runs the command in os.Args, and returns its exit code.
func Main(drivers ...connector.Driver) int {
	tuneMemory()
	a := &app{drivers: drivers, stdout: os.Stdout}
	root := &cobra.Command{
		Use:           "pawl",
		Short:         "Move rows through Kafka into tables. Any rerun fills a gap, corrects a value or changes nothing.",
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			a.started = true
			return a.profile.start()
		},
	}
	defer a.profile.stop()
	root.PersistentFlags().StringVar(&a.profile.path, "cpu-profile", "", "write a profile for go tool pprof to this `file`")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Start:", []*cobra.Command{a.initCommand(), a.checkCommand()}},
		{"Run:", []*cobra.Command{a.runCommand(), a.tryCommand()}},
		{"Look:", a.lookCommands()},
		{"Recover:", append(a.recoveryCommands(), a.cancelCommand(), a.destroyCommand())},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.jsonSchemaCommand(), a.versionCommand())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once, which is as safe
	command, err := root.ExecuteContextC(ctx)
	if code, said := errors.AsType[exitError](err); said || err == nil {
		return int(code)
	}
	fmt.Fprintln(os.Stderr, "pawl:", printable(err.Error()))
	_, badFile := errors.AsType[*pipeline.Error](err)
	_, badUse := errors.AsType[usageError](err)
	if !a.started {
		fmt.Fprintf(os.Stderr, "  See `%s --help`.\n", command.CommandPath())
	}
	if badFile || badUse || !a.started {
		return exitUsage
	}
	return exitFailed
}

// onPipeline makes a command that takes the pipeline file and --stream.
func (a *app) onPipeline(name, short string, work func(context.Context, *pipeline.Pipeline) error) *cobra.Command {
	command := &cobra.Command{
		Use: name + " [pipeline.yaml]", Short: short, Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(command *cobra.Command, args []string) error {
			p, err := pipeline.Load(pipelineFile(args), a.drivers)
			if err != nil {
				return err
			}
			if err := a.narrow(p); err != nil {
				return err
			}
			err = work(command.Context(), p)
			if p.Sink != nil {
				err = cmp.Or(err, p.Sink.Close())
			}
			return err
		},
	}
	command.Flags().StringSliceVar(&a.streams, "stream", nil, "only this stream; may be repeated")
	_ = command.RegisterFlagCompletionFunc("stream", func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) { // the flag exists
		// The name may list arguments that come before the file.
		return pipeline.StreamNames(pipelineFile(args[min(len(args), strings.Count(name, " ")):])), cobra.ShellCompDirectiveNoFileComp
	})
	return command
}

func pipelineFile(args []string) string { return append(args, "pawl.yaml")[0] }

// narrow applies --stream. A stream that a wildcard stands for is only known once the source or the state is read.
func (a *app) narrow(p *pipeline.Pipeline) error {
	var names []string
	for _, stream := range p.Streams {
		if names = append(names, stream.Name); strings.HasSuffix(stream.From, ".*") {
			names = append(names, a.streams...)
		}
	}
	for _, name := range a.streams {
		if !slices.Contains(names, name) {
			return usage("%s has no stream %q; it has %s", p.Path, name, strings.Join(names, ", "))
		}
	}
	p.Only = a.streams
	return nil
}

func needKafka(p *pipeline.Pipeline) error {
	if len(p.Kafka.Brokers) > 0 {
		return nil
	}
	return usage("%s has no `kafka`, which is where Pawl keeps rows and positions\n"+
		"  Add `kafka: {brokers: [localhost:9092]}`. To see the pipeline work without a broker, run `pawl try %[1]s`.", p.Path)
}

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// version is set by the release build. Otherwise the module's version is used.
var version string

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print Pawl's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if info, ok := debug.ReadBuildInfo(); ok && version == "" {
				version = info.Main.Version
			}
			if a.json {
				return printJSON(a.stdout, map[string]string{"version": version, "go": runtime.Version()})
			}
			_, err := fmt.Fprintf(a.stdout, "pawl %s (%s)\n", version, runtime.Version())
			return err
		},
	}
}
