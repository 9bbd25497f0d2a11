package http

import (
	"context"
	"sync"
)

// This file tells "nothing there" from "refused". A witness is a request that is known to have rows.
// An empty answer is checked by one at once, which slows Pawl down if the API is overloaded. Since a
// witness can get through where the next request does not, the empty request is then made again
// when little else runs, with a witness after it.

const (
	// waryChecks is how often that is done for an API that has lately given a false empty answer.
	waryChecks = 4
	// A weekday is a day off once it has been empty so often, never had rows, and most other days had.
	dayOffAfter = 8
)

// witnesses knows, for one stream, which requests have rows.
type witnesses struct {
	mu     sync.Mutex
	byID   map[string]query
	latest [2]*query // of two ids, so that one is not the asker's
	weeks  map[string]*week
}

// week counts an id's requests for one day, by weekday.
type week struct{ filled, empty [7]int }

func newWitnesses() *witnesses {
	return &witnesses{byID: map[string]query{}, weeks: map[string]*week{}}
}

func (w *witnesses) add(q query) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID[q.id] = q; w.latest[0] != nil && w.latest[0].id != q.id {
		w.latest[1] = w.latest[0]
	}
	w.latest[0] = &q
}

// find prefers the id's own witness, since an API may refuse one id alone. If other is set, it takes another id's where there is one.
func (w *witnesses) find(id string, other bool) (query, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	own, found := w.byID[id]
	for _, q := range w.latest {
		if q != nil && q.id != id && (other || !found) {
			return *q, true
		}
	}
	return own, found
}

func (w *witnesses) count(q query, filled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.weeks[q.id] == nil {
		w.weeks[q.id] = &week{}
	}
	if counts := w.weeks[q.id]; filled {
		counts.filled[q.Days.First.time().Weekday()]++
	} else {
		counts.empty[q.Days.First.time().Weekday()]++
	}
}

func (w *witnesses) dayOff(q query) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts, weekday, lead := w.weeks[q.id], q.Days.First.time().Weekday(), 0
	if counts == nil {
		return false
	}
	for i := range counts.filled {
		lead += counts.filled[i] - counts.empty[i]
	}
	return counts.filled[weekday] == 0 && counts.empty[weekday] >= dayOffAfter && lead > 0
}

func (f *fetcher) witness(q query) (query, bool) {
	if f.probe != nil {
		return query{id: q.id, probe: true, Days: q.Days}, true
	}
	return f.known.find(q.id, f.advance == whole)
}

// testify asks a witness for its rows.
func (f *fetcher) testify(ctx context.Context, witness query, l *lease) error {
	var scratch spool
	defer scratch.close()
	p, err := f.get(ctx, witness, f.Paging.start(), l, &scratch)
	switch failed := asFailure(err); {
	case failed != nil && failed.kind != denied:
		return failf(inconsistent, "the answer is empty, and the check of that failed: %s", failed.reason).hint("%s", failed.next)
	case err != nil || p.filled > 0:
		return err
	}
	f.client.caught()
	if witness.probe {
		return failf(inconsistent, "the answer is empty, and so is that of `probe`: the API seems to be refusing").hint("Lower the source's `rate`, and check its quota and `auth`.")
	}
	return failf(inconsistent, "the answer is empty, and so is one that had rows before: the API seems to be refusing").
		hint("Lower the source's `rate`, and check its quota and `auth`. If those rows are really gone, set the stream's `probe` to a path that always has some.")
}

// checkEmpty decides on a fetch that has brought no rows.
func (f *fetcher) checkEmpty(ctx context.Context, got *fetched) error {
	witness, found := f.witness(got.query)
	dayOff, wary := f.window == 1 && f.known.dayOff(got.query), f.client.wary()
	switch {
	case !got.checks && dayOff && !wary && !f.complete:
		got.outcome = expected
		return nil
	case !found || !got.checks && dayOff:
		got.outcome, got.blank = doubted, false
		return nil
	case !got.checks:
		if wary || !got.passed {
			got.outcome = doubted
		}
		return f.testify(ctx, witness, &got.lease)
	}
	walks := 1 // besides the one that has just been made
	for range f.rounds(dayOff) {
		for range walks {
			if err := f.walk(ctx, got); err != nil || got.filled > 0 || got.rows > 0 && f.EmptyRows != skip {
				return err
			}
		}
		if err := f.testify(ctx, witness, &got.lease); err != nil {
			return err
		}
		walks = 2
	}
	return nil
}

func (f *fetcher) rounds(expected bool) int {
	if f.client.wary() && !expected {
		return waryChecks
	}
	return 1
}

// checkBlank decides on a fetch whose rows are all empty. That is a failure, unless it lasts, is of a few
// days, and the API answers otherwise: then they are placeholders, as a day that is not over may have.
func (f *fetcher) checkBlank(ctx context.Context, got *fetched, lastAttempt bool) error {
	days := 0
	for _, p := range got.pages {
		days += p.blankDays
	}
	witness, found := f.witness(got.query)
	switch {
	case !lastAttempt || f.advance != byDays || days == 0 || days > maxBlankDays:
	case found:
		return f.testify(ctx, witness, &got.lease)
	case !got.checks:
		got.outcome, got.blank = doubted, true // a witness may yet be found
		return nil
	}
	f.client.limiter.failed()
	return f.allEmpty(inconsistent)
}

// checkEnd decides whether a page with no new rows is the end. The page before it is the witness.
func (f *fetcher) checkEnd(ctx context.Context, q query, end, before place, final, last *page) error {
	var scratch spool
	defer scratch.close()
	quiet := &lease{lanes: maxConcurrency}
	defer f.client.leave(quiet)
	for range f.rounds(false) {
		for _, at := range []place{end, end, before} {
			var p *page
			err := f.client.retry(ctx, faulty, func(bool) (err error) {
				scratch.truncate(0)
				p, err = f.get(ctx, q, at, quiet, &scratch)
				return err
			})
			if err != nil {
				return err
			}
			if at == end && p.rows > final.rows || at != end && p.rows != last.rows {
				f.client.caught()
				return failf(inconsistent, "its last pages have other rows each time that they are asked for")
			}
		}
	}
	return nil
}
