//go:build linux

package faults

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the rows, and the order and details of the faults")
	atLeast  = flag.Int("faults", 0, "go on, wave after wave, until so many have fired; 0 is one wave with each kind once")
	waveTime = flag.Duration("wave", 2*time.Minute, "how long each of those waves deals faults")
	only     = flag.String("only", "", "use only the workloads whose names contain this")
	kinds    = flag.String("kinds", "", "deal only the faults whose names contain one of these, with commas between")
)

var (
	keepingAll = []string{"history", "append"}
	replacing  = []string{"merge", "overwrite"}
)

// workloads are taken in turn, so many to a wave. The first wave has every source, kind of destination and mode.
var workloads = []workload{
	{fromCapture, "postgres", keepingAll},
	{fromFiles, "sqlite", replacing},
	{fromPolling, "parquet", []string{"merge"}},
	{fromAPI, "postgres", []string{"merge"}},
	{fromOthers, "postgres", []string{"merge"}},

	{fromCapture, "postgres", []string{"merge"}},
	{fromFiles, "jsonl", keepingAll},
	{fromPolling, "postgres", replacing},
	{fromAPI, "parquet", replacing},
	{fromOthers, "sqlite", keepingAll},

	{fromCapture, "sqlite", []string{"merge", "history"}},
	{fromFiles, "postgres", replacing},
	{fromPolling, "sqlite", keepingAll},
	{fromAPI, "sqlite", []string{"append", "overwrite"}},
	{fromOthers, "jsonl", []string{"merge", "append"}},

	{fromCapture, "parquet", []string{"merge", "history"}},
	{fromFiles, "postgres", keepingAll},
	{fromPolling, "jsonl", []string{"overwrite"}},
	{fromAPI, "postgres", []string{"history", "overwrite"}},
	{fromOthers, "postgres", keepingAll},
}

const perWave = 5

// build compiles the product. Flags can put changed files in place of its own.
func build(t *testing.T, flags ...string) string {
	binary := filepath.Join(t.TempDir(), "pawl")
	command := child(t.Context(), "go", slices.Concat([]string{"build", "-ldflags=-s -w", "-o", binary}, flags, []string{"../../cmd/pawl"})...)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("building Pawl: %v\n%s", err, output)
	}
	return binary
}

func named(names ...string) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(f.name, name) })
	})
}

// started waits for the first rows of each stream.
func started(t *testing.T, pipelines ...*pipeline) {
	for _, p := range pipelines {
		if !within(3*patience, func() bool {
			return !slices.ContainsFunc(p.streams, func(s *stream) bool { return s.delivered.Load() == 0 })
		}) {
			t.Fatalf("%s (%s) delivers nothing: %q", p.workload, p.name, p.found())
		}
	}
}

func TestUnderFaults(t *testing.T) {
	binary, s, count, start := build(t), startServers(t), newTally(), time.Now()
	chosen := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !strings.Contains(w.String(), *only) })
	dealt := named(strings.Split(*kinds, ",")...)
	var records, looks, watermarks int64
	var slowest time.Duration
	for wave := 0; wave == 0 || count.total() < *atLeast; wave++ {
		t.Run(fmt.Sprint("wave ", wave), func(t *testing.T) {
			var pipelines []*pipeline
			for i := wave * perWave; len(pipelines) < min(perWave, len(chosen)); i++ {
				pipelines = append(pipelines, startPipeline(t, s, binary, chosen[i%len(chosen)], *seed<<16+uint64(i), underFaults))
			}
			until := time.Now()
			if *atLeast > 0 {
				until = until.Add(*waveTime) // and the first faults meet the first reads
			} else {
				started(t, pipelines...)
			}
			plan := schedule{tally: count, faults: dealt, until: until, limit: until, lingers: *atLeast > 0, over: func(*pipeline) bool { return false }}
			if *atLeast == 0 {
				plan.limit = time.Now().Add(4 * time.Minute)
			}
			plan.run(pipelines)
			took := make([]time.Duration, len(pipelines))
			var settling sync.WaitGroup
			for i, p := range pipelines {
				settling.Go(func() { took[i] = p.settle() })
			}
			settling.Wait()
			for i, p := range pipelines {
				records, looks, watermarks, slowest = records+p.records.Load(), looks+p.looks.Load(), watermarks+p.watermarks.Load(), max(slowest, took[i])
				t.Logf("%s (%s): %d records, exact after %.1f s", p.workload, p.name, p.records.Load(), took[i].Seconds())
				if found := p.found(); len(found) > 0 {
					t.Errorf("%s has %d findings:\n%s", p.workload, len(found), strings.Join(found[:min(len(found), 5)], "\n"))
				}
			}
			t.Logf("%d faults have fired", count.total())
		})
	}
	t.Logf("seed %d: %d faults in %s; judged %d records, %d watermarks and %d looks at destinations; exact at most %.1f s after the last fault\n%s",
		*seed, count.total(), time.Since(start).Round(time.Second), records, watermarks, looks, slowest.Seconds(), count)
	for _, f := range dealt {
		if !t.Failed() && count.fired[f.name] == 0 && (f.fits == nil || slices.ContainsFunc(chosen, f.fits)) {
			t.Errorf("%q never fired", f.name)
		}
	}
}
