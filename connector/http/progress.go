package http

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// silentDays is how many days after an id's newest row, at least, each poll asks for again. An API may
// publish late, and only rows prove that it has published a day.
const silentDays = 35

// closed stands, for a day that never settled, in place of when that was first seen.
const closed = 0

// progress is how far one id has been read. It is what a position holds.
type progress struct {
	// Start is where the destination had it start: a day or a number.
	Start string `json:"start,omitempty"`
	// Mark is the watermark: the highest valid cursor with no hole before it. Newest is the highest of all.
	Mark   int64 `json:"mark"`
	Newest int64 `json:"newest"`
	// Done is the days that have been answered, and Owed those before the start that a backfill has left open.
	Done stretches `json:"done,omitempty"`
	Owed stretches `json:"owed,omitempty"`
	// Unsettled has, in Unix seconds, since when a day has had a row with no values, or its window one from the future.
	Unsettled map[day]int64 `json:"unsettled,omitempty"`
	// Flawed spans the windows that had rows which broke the rules with this digest.
	Flawed *span  `json:"flawed,omitempty"`
	Rules  string `json:"rules,omitempty"`

	Witness *query `json:"witness,omitempty"`
	LiedOn  day    `json:"lied_on,omitzero"`  // as the client knows it
	Fetched bool   `json:"fetched,omitempty"` // under `once`
	Failure string `json:"failure,omitempty"`
}

func newProgress() progress { return progress{Mark: nothing, Newest: nothing} }

// findings is what the rows of one window say of its days.
type findings struct {
	newest  map[day]int64 // the highest valid cursor of each
	blank   map[day]bool
	stray   bool // some row is from the future, or has not even a date
	flawed  bool // some row breaks the rules
	outside bool // some row is of another day
	sound   int64
	highest int64 // among all valid rows
}

// reopen takes out of Done what a poll asks for again: from the lookback before the newest row to well after it, and
// from the lookback before the last poll. It returns what is done between the two, which a new row puts in doubt.
func (p *progress) reopen(all span, lookback time.Duration, window day) (silent []span) {
	first, last := all.First, all.First
	if p.Newest != nothing {
		first, last = dayOf(p.Newest-lookback.Microseconds()), dayOf(p.Newest)
	}
	head, tail := span{first, last + max(silentDays, 2*window)}, span{all.Last + 1, all.Last}
	if len(p.Done) > 0 {
		tail.First = dayOf(min(p.Done[len(p.Done)-1].Last, today(), all.Last).micros() - lookback.Microseconds())
	}
	if window == 0 { // a request has no last day
		head.Last = max(head.Last, all.Last)
	}
	p.Done = p.Done.without(head).without(tail)
	for _, done := range p.Done {
		if between := done.within(span{head.Last + 1, tail.First - 1}); !between.empty() {
			silent = append(silent, between)
		}
	}
	return silent
}

// finish records a window's answer. If it has not settled, it returns the highest cursor that lies before the first open day.
func (p *progress) finish(window span, found findings, patience time.Duration, now time.Time) (settled bool, newest int64) {
	doubtful := slices.Collect(maps.Keys(found.blank))
	if found.stray { // it is filed under the window's first day
		doubtful = append(doubtful, window.First)
	}
	for d := window.First; d <= window.Last; d++ {
		if !found.blank[d] && (d != window.First || !found.stray) {
			delete(p.Unsettled, d)
		}
	}
	settled, open := true, window.Last+1
	for _, d := range doubtful {
		if p.Unsettled == nil {
			p.Unsettled = map[day]int64{}
		}
		if since, known := p.Unsettled[d]; !known {
			p.Unsettled[d] = now.Unix()
		} else if now.Sub(time.Unix(since, 0)) >= patience {
			p.Unsettled[d] = closed
			continue
		}
		if settled = false; found.blank[d] {
			open = min(open, d)
		}
	}
	newest = nothing
	for d, cursor := range found.newest {
		if p.Newest = max(p.Newest, cursor); d < open {
			newest = max(newest, cursor)
		}
	}
	if found.flawed {
		hull := *cmp.Or(p.Flawed, &window)
		p.Flawed = &span{min(hull.First, window.First), max(hull.Last, window.Last)}
	}
	if p.Done, p.Owed = p.Done.without(window), p.Owed.without(window); settled {
		p.Done = p.Done.with(stretch{window, newest})
	}
	return settled, newest
}

// advance moves the watermark over what is done from the start without a hole. Partial has, by first day,
// the highest cursor that counts of each window that has not settled.
func (p *progress) advance(start day, partial map[day]int64) {
	hole := start
	if at := slices.IndexFunc(p.Done, func(s stretch) bool { return s.has(start) }); at >= 0 {
		p.Mark, hole = max(p.Mark, p.Done[at].Newest), p.Done[at].Last+1
	}
	if newest, found := partial[hole]; found {
		p.Mark = max(p.Mark, newest)
	}
}

// lower takes the watermark back, which only tightened rules do.
func (p *progress) lower(to int64) {
	if to >= p.Newest {
		return
	}
	p.Mark, p.Newest = min(p.Mark, to), to
	if len(p.Done) > 0 {
		p.Done = p.Done.without(span{max(dayOf(to), p.Done[0].First), p.Done[len(p.Done)-1].Last})
	}
}

// closedDays lists, in order, the days that were given up.
func (p *progress) closedDays() (days []day) {
	for d, since := range p.Unsettled {
		if since == closed {
			days = append(days, d)
		}
	}
	slices.Sort(days)
	return days
}
