package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit"
)

// process is a program that a test has started. It is killed when the test ends.
type process struct {
	*exec.Cmd
	exited chan struct{}
	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func start(t *testing.T, folder, program string, args ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.Dir, p.Env, p.Stdout, p.Stderr = folder, append(os.Environ(), "PAWL_CACHE="+filepath.Join(folder, "cache"), "TMPDIR="+folder), p, p
	testkit.Must(t, p.Start())
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.kill(); t.Failed() && !p.ProcessState.Success() && p.String() != "" {
			t.Logf("%v printed:\n%.3000s", p.Args, p)
		}
	})
	return p
}

// kill tells whether the process was still running.
func (p *process) kill() bool {
	_ = p.Process.Kill()
	<-p.exited
	return !p.ProcessState.Exited()
}

func (p *process) succeed(t *testing.T) {
	t.Helper()
	if <-p.exited; !p.ProcessState.Success() {
		t.Fatalf("%v: %v", p.Args, p.ProcessState)
	}
}

// load is a pipeline over files of numbered rows.
type load struct {
	t            *testing.T
	name, folder string
	db           *testkit.Database
	admin        *kadm.Client
	files, rows  int
	pad          string
}

func newLoad(t *testing.T, kind string) *load {
	l := &load{t: t, name: testkit.Name(), folder: t.TempDir(), db: testkit.NewDatabase(t, kind), admin: kadm.NewClient(testkit.Kafka(t))}
	yaml := fmt.Sprintf("name: %s\nkafka: {brokers: [%q]}\nsource: {type: files, path: ., every: 20ms}\ndestination: %s\n"+
		"streams: {t: {from: '*.csv', key: [id], columns: {id: long, twice: long, pad: string}}}", l.name, testkit.Env(t, "KAFKA"), l.db.Settings())
	testkit.Must(t, os.WriteFile(filepath.Join(l.folder, "pawl.yaml"), []byte(yaml), 0o600))
	return l
}

func (l *load) add(files, rows int) {
	for range files {
		var text bytes.Buffer
		w := bufio.NewWriter(&text)
		fmt.Fprintln(w, "id,twice,pad")
		for range rows {
			l.rows++
			fmt.Fprintf(w, "%d,%d,%s\n", l.rows, 2*l.rows, l.pad)
		}
		testkit.Must(l.t, w.Flush())
		l.files++
		testkit.Must(l.t, os.WriteFile(filepath.Join(l.folder, fmt.Sprintf("%04d.csv", l.files)), text.Bytes(), 0o600))
	}
}

func (l *load) run(args ...string) *process {
	return start(l.t, l.folder, "pawl", append([]string{"run"}, args...)...)
}

// offsets counts what has been written to the topic for good or ill, short of open transactions.
func (l *load) offsets() (sum int) {
	listed, _ := l.admin.ListCommittedOffsets(l.t.Context(), l.name+".t")
	listed.Each(func(o kadm.ListedOffset) { sum += max(0, int(o.Offset)) })
	return sum
}

func (l *load) exact() bool {
	got, _ := l.db.Try("select count(*), max(id), sum(case when twice = 2 * id then 0 else 1 end) from t")
	return got == fmt.Sprintf("%d|%[1]d|0", l.rows)
}

// check fails unless the table is exact and a read_committed consumer sees every row once.
func (l *load) check() {
	l.t.Helper()
	seen := make([]int, l.rows+1)
	testkit.Consume(l.t, l.name+".t", func(record *kgo.Record) {
		id, _ := binary.Varint(record.Key[10:])
		seen[id]++
	})
	for id, times := range seen[1:] {
		if times != 1 {
			l.t.Fatalf("row %d is in the topic %d times", id+1, times)
		}
	}
	if !l.exact() {
		l.t.Fatal("the table is not exact")
	}
}

func TestKilledFiftyTimesDuringOneLoad(t *testing.T) {
	const kills = 50
	for seed, c := range []struct {
		kind        string
		deleteCache bool
	}{{"postgres", false}, {"postgres", true}, {"sqlite", false}, {"sqlite", true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			l, random := newLoad(t, c.kind), rand.New(rand.NewPCG(uint64(seed), 1))
			l.pad = strings.Repeat("wide rows make many batches ", 30)
			l.add(20, 1_000)
			l.add(1, 150_000)
			l.add(80, 1_000)
			// The moments are random, within a reach that keeps the load spread over all the kills.
			reach, progress := 200*time.Millisecond, map[int]bool{}
			for kill := range kills {
				p, moment := l.run("--once"), time.Now().Add(time.Duration(random.Int64N(int64(reach))))
				due := max(l.offsets()+1, l.rows*kill/kills*2/3)
				for time.Now().Before(moment) && l.offsets() < due {
					<-time.After(5 * time.Millisecond)
				}
				if !p.kill() {
					t.Fatalf("the load ended after %d kills", kill)
				}
				if c.deleteCache {
					testkit.Must(t, os.RemoveAll(filepath.Join(l.folder, "cache")))
				}
				done := l.offsets()
				if progress[done] = true; done < l.rows*kill/kills*2/3 {
					reach = min(reach+reach/3, 2*time.Second)
				} else {
					reach = max(reach/2, 60*time.Millisecond)
				}
			}
			if len(progress) < 4 {
				t.Errorf("the kills met only %d states of the topic", len(progress))
			}
			t.Logf("the kills met %d states of the topic", len(progress))
			l.run("--once").succeed(t)
			l.check()
		})
	}
}

func TestAFrozenProcessThatWakesWritesNothing(t *testing.T) {
	for _, kind := range []string{"postgres", "sqlite"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := newLoad(t, kind)
			l.add(3, 150_000)
			frozen := l.run()
			testkit.Await(t, "the first rows", func() bool { got, _ := l.db.Try("select min(id) from t"); return got != "" && got != "NULL" })
			testkit.Must(t, frozen.Process.Signal(syscall.SIGSTOP))
			if l.exact() {
				t.Fatal("it was frozen too late")
			}
			l.add(1, 10)
			l.run("--once", "--only", "source").succeed(t)
			successor := l.run()
			if kind == "postgres" { // a frozen SQLite writer keeps the file's lock, so that its successor can only wait
				testkit.Await(t, "the successor to finish", l.exact)
			}
			testkit.Must(t, frozen.Process.Signal(syscall.SIGCONT))
			testkit.Await(t, "the table", l.exact)

			// Once it has taken its turn again, all that it had in hand is behind it.
			testkit.Must(t, successor.Process.Signal(syscall.SIGTERM))
			successor.succeed(t)
			l.add(1, 10)
			testkit.Await(t, "the woken process to work again", l.exact)
			l.check()
		})
	}
}

func TestTheExampleConsumerHandlesEachEventOnce(t *testing.T) {
	t.Parallel()
	l, events := newLoad(t, "sqlite"), testkit.NewDatabase(t, "sqlite")
	program := filepath.Join(l.folder, "consumer")
	start(t, "../..", "env", "TMPDIR="+l.folder, "go", "build", "-o", program, "./examples/consumer").succeed(t)
	handled := func() string { got, _ := events.Try("select count(*), count(distinct key) from events"); return got }
	var consumer *process
	for range 3 {
		l.add(1, 5000)
		l.run("--once", "--only", "source").succeed(t)
		if consumer != nil {
			consumer.kill()
		}
		consumer = start(t, l.folder, program, "-brokers", testkit.Env(t, "KAFKA"), "-pipeline", l.name, "-stream", "t", "-db", events.Address)
		testkit.Await(t, "an event", func() bool { return consumer.String() != "" || handled() == fmt.Sprintf("%d|%[1]d", l.rows) })
	}
	testkit.Await(t, "every event, once", func() bool { return handled() == "15000|15000" })
}
