//go:build linux

package faults

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

// process is one machine's `pawl run`, with a cache and proxies of its own.
type process struct {
	*pipeline
	number                     int
	cache, listens             string
	env                        []string
	toKafka, toSource, toTable link

	// own is held by a fault that stops the process or starts it.
	own      sync.Mutex
	command  atomic.Pointer[exec.Cmd]
	ended    chan struct{}
	meant    atomic.Bool  // its end is a fault's doing
	diskFull atomic.Int64 // lines of its log that tell of a write that failed
}

func newProcess(p *pipeline, number int) *process {
	m := &process{pipeline: p, number: number, cache: filepath.Join(p.folder, fmt.Sprint("cache-", number))}
	m.toKafka.kafka, m.toKafka.traps, m.toTable.traps = true, &p.traps, &p.traps
	m.toKafka.owner, m.toTable.owner = m, m
	m.env = []string{"PAWL_CACHE=" + m.cache, "KAFKA=" + strings.Join(newLink(p.t, &m.toKafka, p.servers.addresses...), ",")}
	for variable, l := range map[string]*link{"SOURCE": &m.toSource, "DESTINATION": &m.toTable} {
		if direct := p.urls[variable]; direct != "" {
			address, err := url.Parse(direct)
			testkit.Must(p.t, err)
			address.Host = newLink(p.t, l, address.Host)[0]
			m.env = append(m.env, variable+"="+address.String())
		}
	}
	if p.setting.listens {
		m.listens = freeAddress(p.t)
	}
	m.start()
	p.t.Cleanup(func() { m.stop(syscall.SIGKILL) })
	return m
}

func (m *process) links() []*link { return []*link{&m.toKafka, &m.toSource, &m.toTable} }

var failedWrite = regexp.MustCompile(`file too large|disk I/O error|disk is full`)

func (m *process) start() {
	command := child(context.Background(), m.binary, "run", "--json")
	if m.listens != "" {
		command.Args = append(command.Args, "--listen", m.listens)
	}
	command.Dir, command.Env = m.folder, m.env
	output, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		m.report("process %d cannot be started: %v", m.number, err)
		return
	}
	ended := make(chan struct{})
	m.command.Store(command)
	m.meant.Store(false)
	m.ended = ended
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			m.log.Printf("process %d: %s", m.number, lines.Text())
			if failedWrite.Match(lines.Bytes()) {
				m.diskFull.Add(1)
			}
			if strings.Contains(lines.Text(), `"level":"ERROR"`) && !strings.Contains(lines.Text(), `"it is paused\n`) {
				m.report("process %d gave up on something: %s", m.number, lines.Text())
			}
		}
		if err := command.Wait(); !m.meant.Load() {
			m.report("process %d ended by itself: %v", m.number, err)
		}
	}()
}

func (m *process) signal(signal os.Signal) bool {
	return m.command.Load().Process.Signal(signal) == nil
}

// stop waits for the process to end, and tells whether the signal ended it.
func (m *process) stop(signal os.Signal) bool {
	m.meant.Store(true)
	sent := m.signal(signal)
	select {
	case <-m.ended:
	case <-time.After(patience):
		m.report("process %d was still running %s after %v", m.number, patience, signal)
		m.signal(syscall.SIGQUIT) // which prints its goroutines
		<-m.ended
	}
	return sent
}

// frozen asks the kernel.
func (m *process) frozen() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.command.Load().Process.Pid))
	return strings.Contains(string(status), "State:\tT")
}

// pawl types a command on another machine, which has no proxies, and tells whether it was done.
func (p *pipeline) pawl(args ...string) bool {
	ctx, cancel := context.WithTimeout(p.t.Context(), 20*time.Second)
	defer cancel()
	command := child(ctx, p.binary, args...)
	command.Dir, command.Env = p.folder, []string{"PAWL_CACHE=" + filepath.Join(p.folder, "cache"), "KAFKA=" + strings.Join(p.servers.addresses, ",")}
	for variable, address := range p.urls {
		command.Env = append(command.Env, variable+"="+address)
	}
	output, err := command.CombinedOutput()
	p.log.Printf("pawl %s: %v\n%s", strings.Join(args, " "), err, output)
	const needsALook = 3
	return err == nil || command.ProcessState.ExitCode() == needsALook
}

// request types a command, and tells whether its request reached the log, and whether it was also done in time.
func (a *attack) request(args ...string) (made, done bool) {
	logged := func() (int64, error) {
		ends, err := a.servers.admin.ListEndOffsets(a.asking(), a.own("requests"))
		end, _ := ends.Lookup(a.own("requests"), 0)
		return end.Offset, cmp.Or(err, ends.Error())
	}
	before, unknown := logged()
	done = a.pawl(args...)
	after, err := logged()
	return done || unknown == nil && err == nil && after > before, done
}
