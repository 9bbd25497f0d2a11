package ledger

import (
	"slices"
	"time"
)

const (
	// calm is how long work has to go without a failure, when it has no rows to show, to count as sound.
	// It outlasts the longest wait between attempts, plus an attempt that times out.
	calm = time.Minute
	// lull is that time where the rows may be those of other work. It outlasts only the wait.
	lull = 15 * time.Second
)

// Work names one phase of a stream or, without a stream, of them all.
type Work struct {
	Stream string
	Phase  Phase
}

// Effort is one piece of work that is tried until it succeeds.
type Effort struct {
	tally *Tally
	work  Work
	ended bool
	moved int64 // the work's rows, when it began or last failed

	began, firstFailure, lastFailure time.Time
	cause                            error
}

// Begin records that some work is being tried. Follow it with End or Drop.
func (t *Tally) Begin(work Work) *Effort {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := &Effort{tally: t, work: work, began: time.Now(), moved: t.rowsOf(work)}
	if t.efforts == nil {
		t.efforts = map[Work][]*Effort{}
	}
	t.efforts[work] = append(slices.DeleteFunc(t.efforts[work], func(earlier *Effort) bool { return earlier.ended && earlier.cause == nil }), e)
	return e
}

// Failed records an attempt that failed, and that another will follow.
func (e *Effort) Failed(cause error) {
	e.tally.mu.Lock()
	defer e.tally.mu.Unlock()
	if e.cause == nil || e.sound() {
		e.firstFailure = time.Now()
	}
	e.cause, e.lastFailure, e.moved = cause, time.Now(), e.tally.rowsOf(e.work)
}

// End records that the work has succeeded or, with a cause, that it was given up.
func (e *Effort) End(cause error) {
	e.tally.mu.Lock()
	defer e.tally.mu.Unlock()
	e.ended, e.cause = true, cause
}

// Drop records that the work was cut short, which says nothing of its health.
func (e *Effort) Drop() {
	e.tally.mu.Lock()
	defer e.tally.mu.Unlock()
	e.tally.efforts[e.work] = slices.DeleteFunc(e.tally.efforts[e.work], func(other *Effort) bool { return other == e })
}

func (e *Effort) sound() bool {
	if e.ended {
		return e.cause == nil
	}
	moved := e.tally.rowsOf(e.work) != e.moved && (e.work.Stream != "" || time.Since(e.lastFailure) > lull)
	return moved || min(time.Since(e.began), time.Since(e.lastFailure)) > calm
}

// MovedBy counts the rows that some work has committed, to Kafka or to the destination.
func (t *Tally) MovedBy(work Work) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rowsOf(work)
}

// rowsOf counts what the work has committed. Rows that are only read again are no progress.
func (t *Tally) rowsOf(work Work) (rows int64) {
	streams := t.streams
	if totals := t.byName[work.Stream]; totals != nil {
		streams = []*Totals{totals}
	} else if work.Stream != "" {
		return 0
	}
	for _, totals := range streams {
		if work.Phase == Source {
			rows += totals.Published
		} else {
			rows += totals.Merged + totals.Matched
		}
	}
	return rows
}

// Health is how this process's efforts at some work are going. Work that has only just begun is neither stuck nor sound.
type Health struct {
	Stuck error // why it keeps failing, or was given up
	Sound bool
	Began time.Time
}

// Health judges each piece of work. It is stuck once it has failed, with no progress, for as long as the patience.
func (t *Tally) Health(patience time.Duration) map[Work]Health {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := map[Work]Health{}
	for work, efforts := range t.efforts {
		for i, e := range efforts {
			health, sound := all[work], e.sound()
			if !sound && e.cause != nil && (e.ended || time.Since(e.firstFailure) >= patience && e.lastFailure.After(e.firstFailure)) {
				health.Stuck = e.cause
			}
			health.Sound, health.Began = sound && (i == 0 || health.Sound), e.began
			all[work] = health
		}
	}
	return all
}
