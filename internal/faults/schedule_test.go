//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// hand says who deals a fault. Each hand deals one at a time, and the hands overlap.
type hand int

const (
	onProcesses hand = iota // one for each pipeline
	byOperator              // likewise
	onServers               // one for all
)

type fault struct {
	name string
	hand hand
	// weight is how often it comes in a round.
	weight int
	fits   func(workload) bool // or nil
	// deal does the fault and mends it, and tells whether it saw that the fault had fired.
	deal func(*attack) bool
}

func publishes(w workload) bool    { return w.source != fromOthers }
func intoPostgres(w workload) bool { return w.destination == "postgres" }
func fromPostgres(w workload) bool { return w.source == fromCapture || w.source == fromPolling }
func hasIndex(w workload) bool     { return publishes(w) && w.source != fromCapture }

var faults = []fault{
	{"kill -9, restarted at once", onProcesses, 4, nil, (*attack).killAndRestart},
	{"kill -9, others take over", onProcesses, 1, nil, (*attack).killAndLeave},
	{"SIGTERM", onProcesses, 2, nil, (*attack).stopAndRestart},
	{"SIGSTOP past the session", onProcesses, 1, nil, (*attack).freeze},
	{"isolated past the session", onProcesses, 1, nil, (*attack).isolate},
	{"connections cut", onProcesses, 4, nil, (*attack).cut},
	{"connections delayed", onProcesses, 2, nil, (*attack).delay},
	{"connections half-open", onProcesses, 1, nil, (*attack).halfOpen},
	{"Kafka's commit reply lost", onProcesses, 4, publishes, loseReply(endingTxn)},
	{"Kafka's commit arrives late", onProcesses, 2, publishes, commitLate(endingTxn)},
	{"destination's commit reply lost", onProcesses, 4, intoPostgres, loseReply(committing)},
	{"destination's commit arrives late", onProcesses, 2, intoPostgres, commitLate(committing)},
	{"disk full", onProcesses, 2, nil, (*attack).fillDisk},
	{"cache deleted", onProcesses, 2, hasIndex, (*attack).deleteCache},
	{"cache damaged", onProcesses, 2, hasIndex, (*attack).damageCache},
	{"destination restored", onProcesses, 1, nil, (*attack).restoreBackup},
	{"partition added", byOperator, 1, nil, (*attack).addPartition},
	{"log compacted", byOperator, 1, nil, (*attack).compact},
	{"pawl replay", byOperator, 2, nil, (*attack).replay},
	{"pawl reset", byOperator, 2, publishes, reread("reset", "--yes")},
	{"pawl reconcile --repair", byOperator, 1, publishes, reread("reconcile", "--repair")},
	{"pawl pause", byOperator, 1, nil, (*attack).pause},
	{"offsets reset", byOperator, 1, nil, (*attack).resetOffsets},
	{"partition leader killed", onServers, 1, nil, killBroker((*attack).partitionLeader)},
	{"transaction coordinator killed", onServers, 1, publishes, killBroker((*attack).transactionCoordinator)},
	{"group coordinator killed", onServers, 1, nil, killBroker((*attack).groupCoordinator)},
	{"source crashed", onServers, 1, fromPostgres, crashDatabase("SOURCE")},
	{"destination crashed", onServers, 1, intoPostgres, crashDatabase("DESTINATION")},
}

// rests is the longest that each hand waits between faults, so that rows move.
var rests = map[hand]time.Duration{onProcesses: time.Second, byOperator: 8 * time.Second, onServers: 20 * time.Second}

// attack is one hand's faults on one pipeline.
type attack struct {
	*pipeline
	*rand.Rand
}

func (a *attack) last(d time.Duration)               { last(a.t.Context(), d) }
func (a *attack) upTo(d time.Duration) time.Duration { return time.Duration(a.Int64N(int64(d))) }

// tally counts faults by name.
type tally struct {
	mu                      sync.Mutex
	fired, missed, underWay map[string]int
}

func newTally() *tally {
	return &tally{fired: map[string]int{}, missed: map[string]int{}, underWay: map[string]int{}}
}

func (t *tally) total() (fired int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, times := range t.fired {
		fired += times
	}
	return fired
}

func (t *tally) String() string {
	lines := []string{"| Fault | Fired | Missed |"}
	for _, f := range faults {
		lines = append(lines, fmt.Sprintf("| %s | %d | %d |", f.name, t.fired[f.name], t.missed[f.name]))
	}
	return strings.Join(lines, "\n")
}

// schedule deals faults to some pipelines at once.
type schedule struct {
	*tally
	faults []fault
	// Until the first time, all are dealt. From then until the second, only those that have never fired.
	until, limit time.Time
	lingers      bool
	over         func(*pipeline) bool // ends it early for a pipeline
}

// claim tells whether a fault is still wanted, and whether to deal it now.
func (s schedule) claim(f fault) (wanted, now bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// While a broker is slow to come back, the processes get no rest.
	lingers := s.lingers && f.hand == onProcesses && slices.ContainsFunc(s.faults, func(f fault) bool { return f.hand == onServers && s.underWay[f.name] > 0 })
	all := time.Now().Before(s.until) || lingers
	wanted = all || s.fired[f.name] == 0 && time.Now().Before(s.limit)
	if now = wanted && (all || s.underWay[f.name] == 0); now {
		s.underWay[f.name]++
	}
	return wanted, now
}

func (s schedule) deal(f fault, a *attack) {
	a.log.Printf("fault: %s", f.name)
	fired := f.deal(a)
	a.log.Printf("fault over: %s, fired: %t", f.name, fired)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.underWay[f.name]--; fired {
		s.fired[f.name]++
	} else {
		s.missed[f.name]++
	}
}

// play deals one hand's faults in shuffled rounds.
func (s schedule) play(h hand, pipelines ...*pipeline) {
	random := rand.New(rand.NewPCG(pipelines[0].seed, uint64(100+h)))
	var round []fault
	for _, f := range s.faults {
		if f.hand == h {
			round = append(round, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for again := true; again; last(pipelines[0].t.Context(), 100*time.Millisecond) {
		again = false
		for _, i := range random.Perm(len(round)) {
			f := round[i]
			fitting := slices.DeleteFunc(slices.Clone(pipelines), func(p *pipeline) bool { return s.over(p) || f.fits != nil && !f.fits(p.workload) })
			if len(fitting) == 0 {
				continue
			}
			wanted, now := s.claim(f)
			if again = again || wanted; now {
				a := &attack{fitting[random.IntN(len(fitting))], rand.New(rand.NewPCG(random.Uint64(), 0))}
				s.deal(f, a)
				a.last(min(a.upTo(rests[h]), max(time.Until(s.until), 300*time.Millisecond)))
			}
		}
	}
}

// run returns when the last fault has been mended.
func (s schedule) run(pipelines []*pipeline) {
	var hands sync.WaitGroup
	defer hands.Wait()
	for _, p := range pipelines {
		hands.Go(func() { s.play(onProcesses, p) })
		hands.Go(func() { s.play(byOperator, p) })
	}
	s.play(onServers, pipelines...)
}
