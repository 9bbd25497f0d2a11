package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

// working lists how many members each of the pipeline's two groups has, and how many of those have work.
func (l *load) working() string {
	var counts []string
	for _, name := range []string{"pawl." + l.name + ".ingest", "pawl." + l.name} {
		groups, _ := l.admin.DescribeGroups(l.t.Context(), name)
		busy := 0
		for _, member := range groups[name].Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 && groups[name].State == "Stable" {
				busy++
			}
		}
		counts = append(counts, fmt.Sprint(busy, " of ", len(groups[name].Members)))
	}
	return strings.Join(counts, ", ")
}

func (l *load) awaitWorking(want string) {
	l.t.Helper()
	testkit.Await(l.t, "the groups to have "+want+" at work", func() bool { return l.working() == want })
}

// flow adds a file and waits for its rows.
func (l *load) flow() {
	l.t.Helper()
	l.add(1, 100)
	testkit.Await(l.t, "the rows", l.exact)
}

// edit writes a changed copy of the pipeline file.
func (l *load) edit(to, old, changed string) string {
	content, err := os.ReadFile(filepath.Join(l.folder, "pawl.yaml"))
	testkit.Must(l.t, err)
	testkit.Must(l.t, os.WriteFile(filepath.Join(l.folder, to), []byte(strings.Replace(string(content), old, changed, 1)), 0o600))
	return to
}

func (p *process) stop(t *testing.T) {
	t.Helper()
	testkit.Must(t, p.Process.Signal(syscall.SIGTERM))
	p.succeed(t)
}

func (p *process) awaitFailure(t *testing.T, says string) {
	t.Helper()
	testkit.Await(t, "it to say "+says, func() bool { return strings.Contains(p.String(), says) })
	if <-p.exited; p.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", p.ProcessState)
	}
}

func TestHandingOver(t *testing.T) {
	for signal, limit := range map[syscall.Signal]time.Duration{syscall.SIGTERM: 5 * time.Second, syscall.SIGKILL: 30 * time.Second} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			l := newLoad(t, "postgres")
			first := l.run()
			l.flow()
			l.run()
			l.run()
			l.awaitWorking("1 of 3, 3 of 3")
			l.flow()
			start := time.Now()
			testkit.Must(t, first.Process.Signal(signal))
			<-first.exited
			l.flow()
			took := time.Since(start)
			if t.Logf("new rows were delivered after %.1f s", took.Seconds()); took > limit {
				t.Errorf("that is over %s", limit)
			}
			l.check()
		})
	}
}

// Two containers can have the same host name and the same path for their caches.
func TestTwinsDoNotFenceEachOtherInALoop(t *testing.T) {
	t.Parallel()
	l := newLoad(t, "postgres")
	l.run()
	l.flow()
	testkit.Must(t, os.RemoveAll(filepath.Join(l.folder, "cache")))
	l.run()
	l.awaitWorking("1 of 2, 2 of 2")
	l.flow()
	fences := func() string { return l.db.Text("select fence from _pawl_checkpoints order by topic_partition") }
	before := fences()
	for start := time.Now(); time.Since(start) < 3*time.Second; { // a few heartbeats
		l.flow()
	}
	if after := fences(); after != before || l.working() != "1 of 2, 2 of 2" {
		t.Errorf("the fences went from %q to %q, with %s at work", before, after, l.working())
	}
	l.check()
}

func TestASupersededFileTakesNoTasks(t *testing.T) {
	t.Parallel()
	l := newLoad(t, "postgres")
	changed := l.edit("changed.yaml", "pad: string", "pad: string, again: {type: long, from: twice}")
	// The last row tells which file was used for it.
	usesChanged := func(want bool) {
		t.Helper()
		l.flow()
		if got := l.db.Text("select again is not null from t order by id desc limit 1"); got != fmt.Sprint(want) {
			t.Fatalf("that the last row has the changed file's column is %s", got)
		}
	}
	old := l.run()
	l.flow()
	later := l.run(changed)
	l.awaitWorking("1 of 2, 1 of 2")
	testkit.Await(t, "a warning", func() bool { return strings.Contains(old.String(), "a later pipeline file has the source's work") })
	usesChanged(true)

	// A restart does not make the old file the later one.
	restarted := l.run()
	l.awaitWorking("1 of 3, 1 of 3")
	usesChanged(true)
	l.run("--once").awaitFailure(t, "a process with a later pipeline file is running")
	restarted.stop(t)

	// The process that was superseded never goes back to work, but one that is started with its file does.
	later.stop(t)
	old.awaitFailure(t, "has superseded the one that this process read")
	later = l.run(changed)
	usesChanged(true)
	l.run()
	l.awaitWorking("1 of 2, 1 of 2")
	later.stop(t)
	usesChanged(false)
	l.check()
}

func TestHalvesWithFilesOfTheirOwnWorkTogether(t *testing.T) {
	t.Parallel()
	l := newLoad(t, "postgres")
	l.run("--only", "source")
	l.awaitWorking("1 of 1, 0 of 0")
	l.run(l.edit("changed.yaml", "every: 20ms", "every: 30ms"), "--only", "destination", "--stream", "t")
	l.flow()
	l.flow()
	l.check()
}
