//go:build linux

package faults

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

// patience is how long after the last fault everything has to be exact.
const patience = time.Minute

// workload is a source, a destination, and a stream for each of some modes.
type workload struct {
	source      *source
	destination string
	modes       []string
}

func (w workload) String() string { return w.source.name + " into " + w.destination }

// setting is how a workload is run.
type setting struct {
	processes int
	slowdown  time.Duration // by which the time between batches is multiplied
	listens   bool
}

var underFaults = setting{processes: 3, slowdown: 1}

// pipeline is a workload under way: three processes, the writer of their source, and the readers that judge them.
type pipeline struct {
	workload
	setting              setting
	t                    *testing.T
	servers              *servers
	binary, name, folder string
	seed                 uint64
	log                  *log.Logger
	urls                 map[string]string // of the source and the destination, by the variable that names each
	streams              []*stream
	table                destination
	processes            []*process
	traps                traps

	flood            atomic.Int64 // more rows for each batch
	stopWriting      context.CancelFunc
	writers, readers sync.WaitGroup
	restoring        sync.Mutex // keeps looks at the destination apart from a restore
	codecs           sync.Map   // by fingerprint

	records, looks, watermarks atomic.Int64 // that were judged

	mu       sync.Mutex
	findings []string
}

type stream struct {
	*model
	mode, name, topic string
	delivered         atomic.Int64 // the highest seq that the destination was seen with
}

func (p *pipeline) own(topic string) string { return "pawl." + p.name + "." + topic }

// report notes something that must not happen.
func (p *pipeline) report(format string, args ...any) {
	p.log.Printf("FINDING: "+format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.findings = append(p.findings, fmt.Sprintf(format, args...))
}

func (p *pipeline) found() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.findings)
}

func startPipeline(t *testing.T, s *servers, binary string, w workload, seed uint64, how setting) *pipeline {
	p := &pipeline{workload: w, setting: how, t: t, servers: s, binary: binary, name: testkit.Name(), seed: seed, urls: map[string]string{}}
	p.folder = filepath.Join(s.folder, p.name)
	testkit.Must(t, os.Mkdir(p.folder, 0o700))
	file, err := os.Create(p.folder + ".log")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	p.log = log.New(file, "", log.Ltime|log.Lmicroseconds)
	p.log.Printf("%s, seed %d", w, seed)
	for kind := producing; kind < moments; kind++ {
		p.traps[kind] = make(chan caught)
	}
	for _, mode := range w.modes {
		p.streams = append(p.streams, &stream{model: newModel(), mode: mode, name: mode + "_rows", topic: p.name + "." + mode + "_rows"})
	}
	p.table = newDestination(p)
	feed := w.source.open(p)
	p.writeFile(feed)
	p.startWriting(feed)
	p.readTopics(t.Context())
	p.readers.Go(func() { p.readTables(t.Context()) })
	t.Cleanup(p.readers.Wait)
	for number := range how.processes {
		p.processes = append(p.processes, newProcess(p, number))
	}
	return p
}

func (p *pipeline) writeFile(f feed) {
	lines := []string{"name: " + p.name, "kafka: {brokers: '${KAFKA}', partitions: 3}", f.settings, "destination: " + p.table.settings(), "streams:"}
	for _, s := range p.streams {
		settings := f.stream(s)
		if _, files := p.table.(folder); files && s.mode != "overwrite" {
			settings += ", buckets: 3"
		}
		lines = append(lines, fmt.Sprintf("  %s: {mode: %s, %s}", s.name, s.mode, settings))
	}
	testkit.Must(p.t, os.WriteFile(filepath.Join(p.folder, "pawl.yaml"), []byte(strings.Join(lines, "\n")), 0o600))
}

// startWriting fills the source, and goes on changing it. A batch is in the model before it is in the source, and is tried until it is there.
func (p *pipeline) startWriting(f feed) {
	var ctx context.Context
	ctx, p.stopWriting = context.WithCancel(p.t.Context())
	p.t.Cleanup(p.writers.Wait)
	for i, s := range p.streams {
		random, fresh, every := rand.New(rand.NewPCG(p.seed, uint64(i))), 4, 250*time.Millisecond
		if s.mode == "overwrite" { // each read has the whole table, so that stays small
			fresh, every = 1, time.Second
		}
		write := func(fresh int) {
			batch := s.next(random, fresh, p.source.deletes || s.mode == "overwrite")
			var err error
			if !within(3*patience, func() bool { err = f.write(s, batch); return err == nil || p.t.Context().Err() != nil }) {
				p.report("the source cannot be written: %v", err)
			}
		}
		excused := s.excuse()
		write(100 * fresh)
		p.writers.Go(func() {
			for ; ctx.Err() == nil; last(ctx, every*p.setting.slowdown) {
				// Until the first rows are there, a snapshot may stand in for changes.
				if excused != nil && p.source.everyChange && s.mode != "overwrite" && s.delivered.Load() > 0 {
					excused()
					excused = nil
				}
				// Each whole table is a read of its own, so they are not left to pile up.
				if s.mode != "overwrite" || s.behind(s.delivered.Load()) < 40 {
					write(fresh + int(p.flood.Load()))
				}
			}
		})
	}
}

// settle is for after the last fault. It ends the writing, and returns how long it took for all to be exact.
func (p *pipeline) settle() time.Duration {
	start := time.Now()
	last(p.t.Context(), 2*time.Second) // so that there are rows that no fault has met
	p.stopWriting()
	p.writers.Wait()
	var err error
	if !within(patience-time.Since(start), func() bool {
		if err = p.exact(); err == nil {
			err = p.mirrored()
		}
		return err == nil
	}) {
		p.report("%v, %s after the last fault", err, patience)
		p.pawl("status")
		for _, m := range p.processes {
			m.stop(syscall.SIGQUIT) // which prints its goroutines
		}
	}
	return time.Since(start)
}
