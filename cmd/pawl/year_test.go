package main

import (
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
)

var yearOfRuns = flag.Int("runs", 3000, "how many runs make a year; with -v the commands' times are shown")

func TestAYearOfRuns(t *testing.T) {
	extension{commands: map[string]func(*testscript.TestScript, []string){
		// year: fills the ledger of a pipeline that has not run, and sets $MIDDLE and $LAST to two of its runs
		"year": func(ts *testscript.TestScript, _ []string) {
			ts.Check(ts.Exec("pawl", "resume")) // makes the topics
			client, own := testkit.Kafka(failing{t, ts}), "pawl."+ts.Getenv("NAME")
			const year = 365 * 24 * time.Hour
			run, first := ledger.Run{Kind: "read", Phase: ledger.Source, Attempt: 1}, time.Now().Add(-year)
			for n := range *yearOfRuns {
				run.Started = first.Add(year / time.Duration(*yearOfRuns) * time.Duration(n))
				run.Parent, run.ID, run.Updated = run.ID, strconv.FormatUint(uint64(run.Started.UnixMilli())<<20, 36), run.Started
				if run.Stream, run.Units = "busy", []string{fmt.Sprintf("minute-%d.csv", n)}; n == 0 {
					run.Stream, run.Units = "quiet", []string{"first.csv"}
				} else if n == *yearOfRuns/2 {
					ts.Setenv("MIDDLE", run.ID)
				}
				for i, outcome := range []ledger.Outcome{ledger.Running, ledger.Published} {
					run.Outcome, run.Counts.Read = outcome, int64(5*i)
					client.Produce(t.Context(), &kgo.Record{Topic: own + ".runs", Key: []byte(run.ID), Value: offsets.Seal(run), Timestamp: run.Started}, nil)
					client.Produce(t.Context(), &kgo.Record{Topic: own + ".state", Key: []byte("run/" + run.Stream + ":source"), Value: offsets.Seal(run)}, nil)
				}
			}
			ts.Check(client.Flush(t.Context()))
			ts.Setenv("LAST", run.ID)
		},
		// timed ARGUMENT...: runs pawl
		"timed": func(ts *testscript.TestScript, args []string) {
			started := time.Now()
			ts.Check(ts.Exec("pawl", args...))
			t.Logf("pawl %s took %s", args, time.Since(started).Round(time.Millisecond))
		},
	}}.scripts(t, "sqlite", "year")
}
