//go:build linux && long

package faults

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

var soakFor = flag.Duration("soak", time.Hour, "how long the soak lasts; its destination is down for a sixth of that")

// gauges are what must not grow, and by how much each may differ between two stretches of the soak.
var gauges = []struct {
	metric, name string
	unit, slack  float64
	// quantile picks a stretch's figure. The heap's lowest is what a collection leaves; the rest of it is garbage.
	quantile float64
}{
	{"go_memstats_heap_alloc_bytes", "lowest heap (MB)", 1e6, 10, 0},
	{"go_memstats_heap_alloc_bytes", "median heap (MB)", 1e6, 10, 0.5},
	{"process_resident_memory_bytes", "resident (MB)", 1e6, 40, 0.5},
	{"go_goroutines", "goroutines", 1, 10, 0.5},
	{"process_open_fds", "descriptors", 1, 6, 0.5},
}

// gauge reads them from /metrics.
func (m *process) gauge() (values []float64) {
	response, err := (&http.Client{Timeout: patience}).Get("http://" + m.listens + "/metrics")
	testkit.Must(m.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(m.t, err)
	for _, g := range gauges {
		found := regexp.MustCompile(`(?m)^` + g.metric + ` (.*)$`).FindSubmatch(text)
		if found == nil {
			m.t.Fatalf("/metrics has no %s", g.metric)
		}
		value, _ := strconv.ParseFloat(string(found[1]), 64)
		values = append(values, value/g.unit)
	}
	return values
}

// The soak is 60 steps, a minute each in an hour's. The destination's server is down for ten of them.
const (
	steps          = 60
	goesDown, back = 25, 35
	samplesPerStep = 6
)

// TestSoak keeps one process of each of several pipelines going. Leaks show where things are made again,
// so each step cuts the connections, and every fifth has a replay.
func TestSoak(t *testing.T) {
	binary, s := build(t), &servers{t: t, folder: workFolder(t), addresses: []string{testkit.Env(t, "KAFKA")}}
	s.complete()
	var pipelines []*pipeline
	for _, w := range []workload{
		{fromCapture, "postgres", []string{"merge"}},
		{fromFiles, "sqlite", []string{"history"}},
		{fromAPI, "parquet", []string{"merge"}},
		{fromPolling, "postgres", []string{"overwrite"}},
	} {
		pipelines = append(pipelines, startPipeline(t, s, binary, w, *seed, setting{processes: 1, slowdown: 8, listens: true}))
	}
	started(t, pipelines...)
	samples, random, start := make([][][]float64, len(pipelines)), rand.New(rand.NewPCG(*seed, 0)), time.Now()
	for step := range steps {
		switch step {
		case goesDown:
			s.destination.Crash()
			pipelines[0].flood.Store(1000) // far more than it could hold without that showing
		case back:
			pipelines[0].flood.Store(0)
			s.destination.Start(postgresSettings)
		}
		for i, p := range pipelines {
			if (&attack{p, random}).cut(); step%5 == i && step < goesDown || step%5 == i && step > back {
				p.pawl("replay", "--from", "1m")
			}
		}
		for sample := 1; sample <= samplesPerStep; sample++ {
			last(t.Context(), time.Until(start.Add(*soakFor*time.Duration(step*samplesPerStep+sample)/steps/samplesPerStep)))
			for i, p := range pipelines {
				samples[i] = append(samples[i], p.processes[0].gauge())
				p.log.Printf("step %d: %.1f", step, samples[i][len(samples[i])-1])
			}
		}
	}
	for i, p := range pipelines {
		p.settle()
		t.Logf("%s: %d records\n%s", p.workload, p.records.Load(), flat(t, samples[i]))
		if found := p.found(); len(found) > 0 {
			t.Errorf("%s: %s", p.workload, strings.Join(found[:min(len(found), 5)], "\n"))
		}
	}
}

// flat compares some stretches of steps, and returns them as a table.
func flat(t *testing.T, samples [][]float64) string {
	table := "| | early | outage starts | outage ends | late |"
	for i, g := range gauges {
		of := func(from, to int) float64 {
			var values []float64
			for _, sample := range samples[from*samplesPerStep : to*samplesPerStep] {
				values = append(values, sample[i])
			}
			slices.Sort(values)
			return values[int(g.quantile*float64(len(values)))]
		}
		early, starts, ends, late := of(5, 15), of(goesDown+1, goesDown+4), of(back-3, back), of(steps-10, steps)
		if table += fmt.Sprintf("\n| %s | %.0f | %.0f | %.0f | %.0f |", g.name, early, starts, ends, late); late > early+g.slack || ends > starts+g.slack {
			t.Errorf("%s grew", g.name)
		}
	}
	return table
}
