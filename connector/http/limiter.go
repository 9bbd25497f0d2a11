package http

import (
	"context"
	"slices"
	"sync"
	"time"
)

// limiter admits requests in the order in which they come, as many at once as the server has lately borne.
type limiter struct {
	concurrency

	mu          sync.Mutex
	limit, used int
	waiting     []*turn
	streak      int       // successes in a row
	filled      bool      // the limit has been reached since it last changed, so the streak says something of it
	resumes     time.Time // no request starts before it
	succeededAt time.Time
	// A limit that has cost a wait is not tried again for a while, or there would be little but waiting.
	costly      int
	costlyUntil time.Time
}

type turn struct {
	lanes    int
	cost     int
	level    int // the limit when it was admitted
	admitted chan struct{}
}

// anyLanes is for a request that needs no quiet.
const anyLanes = 0

func newLimiter(c concurrency) *limiter {
	return &limiter{concurrency: c, limit: min(max(c.Start, c.Min), c.Max)}
}

// acquire waits for room. A request with lanes takes so much of it that at most that many of its kind
// run at once, and at most half of the limit.
func (l *limiter) acquire(ctx context.Context, lanes int) (*turn, error) {
	t := &turn{lanes: lanes, admitted: make(chan struct{})}
	l.mu.Lock()
	l.waiting = append(l.waiting, t)
	l.admit()
	l.mu.Unlock()
	select {
	case <-t.admitted:
		return t, nil
	case <-ctx.Done():
		l.release(t)
		return nil, context.Cause(ctx)
	}
}

func (l *limiter) release(t *turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used -= t.cost; t.cost == 0 {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *turn) bool { return other == t })
	}
	l.admit()
}

func (l *limiter) admit() {
	for len(l.waiting) > 0 {
		t, cost := l.waiting[0], 1
		if t.lanes != anyLanes {
			cost = min(l.limit, max(2, (l.limit+t.lanes-1)/t.lanes))
		}
		if l.used+cost > l.limit {
			return
		}
		l.waiting, l.used, t.cost, t.level = l.waiting[1:], l.used+cost, cost, l.limit
		l.filled = l.filled || cost == 1 && l.used == l.limit && len(l.waiting) > 0
		close(t.admitted)
	}
}

func (l *limiter) succeeded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.succeededAt = time.Now()
	barred := l.limit+1 >= l.costly && l.succeededAt.Before(l.costlyUntil)
	if l.streak++; l.streak >= l.RaiseAfter && l.filled && l.limit < l.Max && !barred {
		l.limit, l.streak, l.filled = l.limit+1, 0, false
		l.admit()
	}
}

func (l *limiter) failed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limit, l.streak, l.filled = max(l.limit-1, l.Min), 0, false
}

// hold keeps every request back for a time.
func (l *limiter) hold(wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(wait); until.After(l.resumes) {
		l.resumes = until
	}
}

// blame notes that the limit under which a request started has cost a wait.
func (l *limiter) blame(t *turn, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.costly, l.costlyUntil = t.level, time.Now().Add(min(20*wait, 10*time.Minute))
}

// held is how long requests are still kept back.
func (l *limiter) held() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(time.Until(l.resumes), 0)
}

func (l *limiter) current() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.limit
}

func (l *limiter) succeededSince(then time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.succeededAt.After(then)
}

func sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(wait):
		return nil
	}
}
