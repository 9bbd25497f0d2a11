//go:build linux && long

package faults

import (
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestBrokenBuildsAreCaught(t *testing.T) {
	var binaries []string
	for _, b := range breakages {
		binaries = append(binaries, build(t, overlay(t, b.edits)))
	}
	s := startServers(t)
	var runs sync.WaitGroup
	defer runs.Wait()
	for i, b := range breakages {
		p := startPipeline(t, s, binaries[i], b.on, *seed, underFaults)
		started(t, p)
		finding := func() int { return slices.IndexFunc(p.found(), regexp.MustCompile(b.finds).MatchString) }
		runs.Go(func() {
			count := newTally()
			schedule{tally: count, faults: named(b.faults...), until: time.Now().Add(4 * time.Minute), over: func(*pipeline) bool { return finding() >= 0 }}.run([]*pipeline{p})
			if p.stopWriting(); finding() < 0 {
				t.Errorf("without %s, %d faults led only to %q", b.name, count.total(), p.found())
			} else {
				t.Logf("without %s, after %d faults: %s", b.name, count.total(), p.found()[finding()])
			}
		})
	}
}
