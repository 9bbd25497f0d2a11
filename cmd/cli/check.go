package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/pipeline"
)

// checkTimeout is how long one system may take to answer.
const checkTimeout = 15 * time.Second

// checkup is what `check` prints.
type checkup struct {
	Pipeline string     `json:"pipeline"`
	Problems []problem  `json:"problems"`
	Streams  []*promise `json:"streams"`

	mu sync.Mutex
}

// problem is one thing that would stop a run.
type problem struct {
	Part    string         `json:"part"` // source, kafka, registry or destination
	Streams []string       `json:"streams,omitempty"`
	Code    connector.Code `json:"code,omitempty"`
	Cause   string         `json:"cause"`
	Fix     string         `json:"fix"`
}

func (a *app) checkCommand() *cobra.Command {
	return a.onPipeline("check", "Connect to everything, name each problem with its fix, and print each stream's guarantee", func(ctx context.Context, p *pipeline.Pipeline) error {
		return connect(p, func(v *view) error {
			e := &examination{view: v, checkup: &checkup{Pipeline: p.Name, Problems: []problem{}, Streams: []*promise{}}}
			if e.run(ctx); ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return a.printCheckup(e.checkup)
		})
	})
}

// try records the problem that some work finds, and tells whether there was none. The stream may be empty.
func (c *checkup) try(ctx context.Context, part, stream string, work func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := work(ctx)
	if errors.Is(err, context.DeadlineExceeded) && connector.AsFatal(err) == nil {
		err = fmt.Errorf("no answer came in time: %w", err)
	}
	return c.note(part, stream, err)
}

// note records an error, once however many streams have it, and tells whether it is nil.
func (c *checkup) note(part, stream string, err error) bool {
	if err == nil {
		return true
	}
	found := problem{Part: part, Cause: strings.Join(slices.Compact(strings.Split(err.Error(), "\n\t")), " "), Fix: unreachable[part]}
	if fatal := connector.AsFatal(err); fatal != nil {
		found.Code, found.Cause, found.Fix, stream = fatal.Code, fatal.Cause.Error(), fatal.Next, cmp.Or(fatal.Stream, stream)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.IndexFunc(c.Problems, func(p problem) bool { return p.Part == part && p.Cause == found.Cause })
	if at < 0 {
		at, c.Problems = len(c.Problems), append(c.Problems, found)
	}
	if stream != "" {
		c.Problems[at].Streams = append(c.Problems[at].Streams, stream)
	}
	return false
}

// unreachable is the fix for an error that brings none, which is nearly always one of the network.
var unreachable = map[string]string{
	"source":      "Check that it is up, and its address in `source`.",
	"kafka":       "Check that the brokers are up, and that `kafka.brokers`, `kafka.tls` and `kafka.sasl` fit their listener. SASL without TLS needs `tls: false`.",
	"registry":    "Check that it is up, and its address in `kafka.registry`.",
	"destination": "Check that it is up, and its address in `destination`.",
}

func (a *app) printCheckup(c *checkup) error {
	order := []string{"source", "kafka", "registry", "destination"}
	slices.SortFunc(c.Problems, func(p, q problem) int {
		return cmp.Or(slices.Index(order, p.Part)-slices.Index(order, q.Part), strings.Compare(p.Cause, q.Cause))
	})
	for _, s := range c.Streams {
		a.say("%s: %s\n  %s", s.Stream, s.path(), strings.Join(s.Guarantee, "\n  "))
	}
	for _, p := range c.Problems {
		slices.Sort(p.Streams)
		of := ""
		if p.Streams != nil {
			of = " (" + strings.Join(p.Streams, ", ") + ")"
		}
		a.say("\nPROBLEM %s%s: %s\n  %s", p.Part, of, p.Cause, strings.ReplaceAll(p.Fix, "\n", "\n  "))
	}
	code := exitDone
	if len(c.Problems) == 0 {
		a.say("\nNo problems. Nothing was changed.")
	} else {
		code = exitFailed
		a.say("\nProblems: %d. Nothing was changed, and the guarantees hold once they are mended.", len(c.Problems))
	}
	if a.json {
		return cmp.Or(printJSON(a.stdout, c), error(exitError(code)))
	}
	return exitError(code)
}

// promise is one stream's way from end to end, and what holds on it.
type promise struct {
	Stream    string   `json:"stream"`
	From      string   `json:"from,omitempty"`
	Topic     string   `json:"topic"`
	Table     string   `json:"table,omitempty"`
	Guarantee []string `json:"guarantee"`
}

func (p *promise) path() string {
	return strings.Join(slices.DeleteFunc([]string{p.From, "topic " + p.Topic, "table " + p.Table}, func(s string) bool { return s == "" || s == "table " }), " -> ")
}

// guarantee puts a stream's settings into words.
func (e *examination) guarantee(s *examined) (lines []string) {
	key, version := s.entry.Spec.Key, s.entry.Spec.Version
	if s.Rules != nil {
		key = s.Rules.Schema.Key
	} else if s.layout != nil {
		version = s.layout.Current().Shape.Version
	}
	wins := "Of two rows with one key, the later wins."
	if version != "" {
		wins = "Of two rows with one key, the higher " + version + " wins."
	}
	switch {
	case e.Source == nil:
		lines = append(lines, "Each committed record is applied once. "+wins)
	case s.entry.Spec.ByContent:
		lines = append(lines, s.catches, "Each row is published once. A row is known by its values, so a corrected row is a new one.")
	default:
		lines = append(lines, s.catches, fmt.Sprintf("Each change is published once, in order for its key (%s). %s", cmp.Or(strings.Join(key, ", "), "the source's own"), wins))
	}
	if scope := s.entry.Complete; scope.IsSet() {
		lines = append(lines, "A row that a complete read lacks is deleted"+map[bool]string{false: ", within its " + strings.Join(scope.Columns, " and ")}[scope.Table]+".")
	}
	if e.Sink != nil {
		lines = append(lines, holds[s.entry.Mode]+deleted[s.entry.Deletes])
	}
	if retention := s.info.Retention; retention > 0 && e.Sink != nil {
		lines = append(lines, fmt.Sprintf("Delivery may be down for %.3g days; after that it needs `pawl replay --exact`.", retention.Hours()/24))
	}
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

var (
	holds = map[connector.Mode]string{
		connector.Merge:     "The table holds each key's current row, and a replay repairs it.",
		connector.History:   "The table holds every version with the time in which it was valid, and a replay adds none.",
		connector.Append:    "The table holds each change once, whatever is replayed.",
		connector.Overwrite: "The table holds exactly the last complete read, and is replaced in one step.",
	}
	deleted = map[connector.Deletes]string{connector.Soft: " A deleted row stays, and is marked.", connector.Ignore: " A deleted row stays as it is."}
)
