//go:build linux

package faults

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pastTheSession is longer than a group waits for a silent member.
const pastTheSession = 13 * time.Second

// catch waits for any process to make a request of a kind, and keeps that from being forwarded until it is released.
func (a *attack) catch(kind moment) (caught, bool) {
	select {
	case c := <-a.traps[kind]:
		a.log.Printf("caught process %d at moment %d", c.owner.number, kind)
		return c, true
	case <-time.After(3 * time.Second):
		return caught{}, false
	}
}

// busy picks a process that is about to write, or failing that any. Its request waits for release.
func (a *attack) busy() (m *process, release func()) {
	var kinds []moment
	if publishes(a.workload) {
		kinds = append(kinds, producing, producing, endingTxn)
	}
	if intoPostgres(a.workload) {
		kinds = append(kinds, beginning, committing)
	}
	if kinds != nil {
		if c, ok := a.catch(kinds[a.IntN(len(kinds))]); ok {
			return c.owner, c.release
		}
	}
	return a.any(), func() {}
}

func (a *attack) any() *process { return a.processes[a.IntN(len(a.processes))] }

// restart ends a process, does something while it is down, and starts it again.
func (m *process) restart(signal os.Signal, meanwhile func()) bool {
	m.own.Lock()
	defer m.own.Unlock()
	defer m.start()
	defer meanwhile()
	return m.stop(signal)
}

// killAndRestart lets the request that it caught arrive after the process has died.
func (a *attack) killAndRestart() bool {
	m, release := a.busy()
	return m.restart(syscall.SIGKILL, release)
}

func (a *attack) killAndLeave() bool {
	m, release := a.busy()
	return m.restart(syscall.SIGKILL, func() {
		release()
		a.last(pastTheSession)
	})
}

func (a *attack) stopAndRestart() bool {
	m, release := a.busy()
	release()
	return m.restart(syscall.SIGTERM, func() { a.last(a.upTo(2 * time.Second)) })
}

// freeze stops a process in the middle of a write, until others have its work. Kafka's side of
// the network comes back last, so that the process acts before it hears that it has been replaced.
func (a *attack) freeze() (fired bool) {
	m, release := a.busy()
	m.own.Lock()
	defer m.own.Unlock()
	m.toKafka.hold.Lock()
	defer m.toKafka.hold.Unlock()
	m.signal(syscall.SIGSTOP)
	fired = within(5*time.Second, m.frozen)
	release()
	a.last(pastTheSession)
	m.signal(syscall.SIGCONT)
	a.last(time.Second)
	return fired
}

// isolate holds all that a process sends and is sent until others have its work, and then delivers it.
func (a *attack) isolate() bool {
	m, release := a.busy()
	before := m.toKafka.carried.Load()
	for _, l := range m.links() {
		l.hold.Lock()
	}
	release()
	a.last(pastTheSession)
	m.toSource.hold.Unlock()
	m.toTable.hold.Unlock()
	a.last(500 * time.Millisecond)
	m.toKafka.hold.Unlock()
	return within(5*time.Second, func() bool { return m.toKafka.carried.Load() > before })
}

// someLinks picks a busy process's connections to one system, or to all.
func (a *attack) someLinks() ([]*link, func()) {
	m, release := a.busy()
	if l := m.links()[a.IntN(3)]; a.IntN(3) > 0 && l.each(func(*connection) {}) {
		return []*link{l}, release
	}
	return m.links(), release
}

func (a *attack) eachConnection(do func(*connection)) (fired bool) {
	links, release := a.someLinks()
	defer release()
	for _, l := range links {
		fired = l.each(do) || fired
	}
	return fired
}

func (a *attack) cut() bool      { return a.eachConnection((*connection).cut) }
func (a *attack) halfOpen() bool { return a.eachConnection((*connection).silence) }

func (a *attack) delay() bool {
	links, release := a.someLinks()
	var carried int64
	for _, l := range links {
		l.delay.Store(int64(100*time.Millisecond + a.upTo(time.Second)))
		carried -= l.carried.Load()
	}
	release()
	a.last(3 * time.Second)
	for _, l := range links {
		l.delay.Store(0)
		carried += l.carried.Load()
	}
	return carried > 0
}

func loseReply(kind moment) func(*attack) bool {
	return func(a *attack) bool {
		c, ok := a.catch(kind)
		return ok && c.committed(c.loseReply())
	}
}

// commitLate cuts the process off from its commit, which arrives when the process has moved on.
func commitLate(kind moment) func(*attack) bool {
	return func(a *attack) bool {
		c, ok := a.catch(kind)
		if !ok {
			return false
		}
		_ = c.client.Close()
		a.last(a.upTo(3 * time.Second))
		c.loseReply()
		return true
	}
}

// fillDisk lets no process write any file. A PostgreSQL destination refuses writes too.
func (a *attack) fillDisk() bool {
	limit := func(bytes uint64) (failures int64) {
		for _, m := range a.processes {
			_ = unix.Prlimit(m.command.Load().Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil) // it may be down
			failures += m.diskFull.Load()
		}
		return failures
	}
	lasts := func(met func() bool) {
		within(6*time.Second, met)
		a.last(time.Second)
	}
	before := limit(0)
	if db, ok := a.table.(database); ok && db.Type == "postgres" {
		defer limit(unix.RLIM_INFINITY)
		return db.fill(lasts)
	}
	lasts(func() bool { return limit(0) > before })
	return limit(unix.RLIM_INFINITY) > before
}

// indexFiles lists what a process has saved of its indexes.
func (m *process) indexFiles() (paths []string) {
	_ = filepath.WalkDir(m.cache, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != "lock" {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// deleteCache does so under a running process.
func (a *attack) deleteCache() bool {
	for _, i := range a.Perm(len(a.processes)) {
		if m := a.processes[i]; len(m.indexFiles()) > 0 {
			return os.RemoveAll(m.cache) == nil
		}
	}
	return false
}

// damageCache stops a process, which saves its indexes, and then blanks part of each file or cuts it short.
func (a *attack) damageCache() (fired bool) {
	c, ok := a.catch(producing)
	if !ok {
		return false
	}
	c.release()
	c.owner.restart(syscall.SIGTERM, func() {
		for _, path := range c.owner.indexFiles() {
			if content, _ := os.ReadFile(path); len(content) > 0 && (filepath.Ext(path) != ".json" || a.IntN(4) == 0) {
				at := a.IntN(len(content))
				if clear(content[at:]); a.IntN(2) == 0 {
					content = content[:at]
				}
				fired = os.WriteFile(path, content, 0o600) == nil || fired
			}
		}
	})
	return fired
}
