package http

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// round is one poll, or one re-read, of some ids. It fetches from many goroutines and publishes from one.
type round struct {
	*reading
	subjects []*subject
	reread   bool
	backfill bool // it leaves the watermark where it is
	keeps    bool // it stores its positions

	queue, doubts []job
	failed        []failedJob
	daysOff       []dayOff
	answers       int
	strikes       int // fetches that have failed in a row
	lastFailure   *failure
	dirty         map[*subject]bool
	fields        map[string]bool // that the rows have had
	settleAfter   time.Duration
	settledAt     time.Time
	waiting       bool // for a quota
}

func (r *round) run(ctx context.Context) error {
	r.dirty, r.fields, r.settleAfter, r.settledAt = map[*subject]bool{}, map[string]bool{}, firstSettle, time.Now()
	var first, last []job
	// Where an id starts anew is stored before any row is.
	_, lowered := r.request.Lower[r.Name]
	anew := slices.DeleteFunc(slices.Clone(r.subjects), func(s *subject) bool { return !lowered && !r.request.Fresh && (s.stored != nil || !r.resumes) })
	if err := r.store(anew); err != nil {
		return err
	}
	for _, s := range r.subjects {
		jobs := r.plan(s)
		if len(jobs) == 0 {
			continue
		}
		// The newest window is the likeliest to give a witness, and people want it first. But where a
		// row moves to it when it changes, it comes after all others, so that no older row follows.
		newest, older := jobs[len(jobs)-1], jobs[:len(jobs)-1]
		if s.Failure != "" {
			shuffle(older) // so that the same bad windows do not use up the patience each time
		}
		if r.queue = append(r.queue, older...); r.moves() {
			last = append(last, newest)
		} else {
			first = append(first, newest)
		}
	}
	for _, jobs := range [][]job{first, last} {
		slices.SortStableFunc(jobs, func(a, b job) int { return cmp.Compare(len(r.of(a).Failure), len(r.of(b).Failure)) })
	}
	r.out.Expect(r.Name, int64(len(first)+len(r.queue)+len(last)))
	r.queue = append(first, r.queue...)
	err := r.finish(ctx, len(last) > 0)
	if err == nil && len(last) > 0 {
		r.queue = last
		err = r.finish(ctx, false)
	}
	return r.end(ctx, err)
}

func shuffle(jobs []job) {
	rand.Shuffle(len(jobs), func(i, k int) { jobs[i], jobs[k] = jobs[k], jobs[i] })
}

func (r *round) of(j job) *subject { return r.reading.subjects[j.id] }

// plan lists an id's fetches, oldest first.
func (r *round) plan(s *subject) (jobs []job) {
	s.strikes, s.failure, s.partial, s.silent = 0, nil, nil, nil
	if s.Witness != nil {
		r.known.add(query{id: s.id, Days: s.Witness.Days, After: s.Witness.After})
	}
	start := r.startOf(s)
	switch {
	case r.advance == whole:
		return []job{{query: query{id: s.id}}}
	case start == "":
		r.fail(job{query: query{id: s.id}}, failf(unfit, "the destination has no row to go on from").hint("Say where to start then, as in `start: [destination, 2006-01-01]` (%s).", r.where("start")))
		return nil
	case r.advance == byNumber && s.Mark != nothing && !r.reread:
		return []job{{query: query{id: s.id, After: strconv.FormatInt(s.Mark, 10)}, passed: true}}
	case r.advance == byNumber:
		return []job{{query: query{id: s.id, After: start}}}
	}
	_ = s.all.First.UnmarshalText([]byte(start)) // it was checked, or written by resume
	if s.all.Last = r.lastDay(); r.End == "" && s.Newest != nothing {
		s.all.Last = max(s.all.Last, dayOf(s.Newest))
	}
	if r.reread {
		return r.windows(s, r.asked(s))
	}
	if s.Rules != r.digest {
		if s.Flawed != nil {
			s.Done = s.Done.without(*s.Flawed)
		}
		s.Flawed, s.Rules = nil, r.digest
	}
	done := s.Done
	s.silent = s.reopen(s.all, r.Lookback, r.window)
	var open []span
	for _, owed := range s.Owed {
		open = append(open, owed.span)
	}
	if open = append(open, s.Done.gaps(s.all)...); r.window == 0 && len(open) > 0 {
		open = []span{{open[0].First, s.all.Last}}
	}
	jobs = r.windows(s, open...)
	for i := range jobs {
		jobs[i].again = done.gaps(jobs[i].Days) == nil
		jobs[i].passed = jobs[i].again && jobs[i].Days.Last <= dayOf(s.Mark) && !r.complete
	}
	return jobs
}

// asked is the days of a re-read. A backfill's days are those of `date`, which say nothing of another cursor's.
func (r *round) asked(s *subject) span {
	days := s.all
	if asked := r.request.Range.Days; asked.First != "" && (r.cursor == r.date || r.date < 0) {
		_, _ = days.First.UnmarshalText([]byte(asked.First)), days.Last.UnmarshalText([]byte(asked.Last)) // the command has checked them
		days.First = max(days.First, today()-366*maxYears)
		if days.Last = min(days.Last, max(s.all.Last, today())); r.window == 0 {
			days.Last = s.all.Last
		}
	}
	return days
}

func (r *round) windows(s *subject, spans ...span) (jobs []job) {
	for _, days := range spans {
		for _, window := range days.windows(r.window) {
			jobs = append(jobs, job{query: query{id: s.id, Days: window}})
		}
	}
	return jobs
}

// finish does the queued jobs, checks those that were empty, and goes back to those that failed for as long as others succeed.
func (r *round) finish(ctx context.Context, more bool) error {
	for {
		before := r.answers
		for len(r.queue) > 0 {
			if err := r.drain(ctx); err != nil {
				return err
			}
			r.queue, r.doubts = r.checkable(more)
		}
		r.failed = slices.DeleteFunc(r.failed, func(f failedJob) bool {
			again := r.answers > before && f.kind < unfit
			if again {
				r.queue, r.of(f.job).strikes, r.strikes = append(r.queue, f.job), 0, 0
			}
			return again
		})
		if shuffle(r.queue); len(r.queue) == 0 {
			return nil
		}
	}
}

// checkable gives the doubted jobs their lanes. Those that have no witness wait if more is to be fetched, and else stay open.
func (r *round) checkable(more bool) (ready, waiting []job) {
	const perLane = 16
	for _, off := range r.daysOff {
		r.doubts = append(r.doubts, off.job)
	}
	r.daysOff = nil
	for _, j := range r.doubts {
		if _, found := r.witness(j.query); found || j.blank && !more {
			if j.checks = true; !r.known.dayOff(j.query) {
				j.lanes = max(1, len(r.doubts)/perLane)
			}
			ready = append(ready, j)
		} else if more {
			waiting = append(waiting, j)
		} else {
			r.warn("the API has not given this stream a row yet, so Pawl cannot tell whether it has none or refuses; it will ask again\n" +
				"  If there should be rows, check the request. `probe` can name one that always has some.")
		}
	}
	return ready, waiting
}

// store hands over the positions of these subjects, if they have changed.
func (r *round) store(subjects []*subject) error {
	if !r.keeps {
		return nil
	}
	if positions := r.changed(subjects); positions != nil {
		return r.out.Advance(positions...)
	}
	return nil
}

func (r *round) storeDirty() error {
	subjects := slices.Collect(maps.Keys(r.dirty))
	clear(r.dirty)
	return r.store(subjects)
}
