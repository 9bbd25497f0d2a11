package watch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

const (
	horizon = 90     // days before the newest that are judged
	memory  = 26 * 7 // days before those that are learnt from
	weeks   = 8      // how many of its own weekday a day is compared with

	// loadingFor is how long a past day's first row suggests that more past days are on their way.
	loadingFor = 10 * time.Second
)

// history is a stream's days, with what can be learnt from them.
type history struct {
	Facts
	now   time.Time
	today int64
	// The days with rows span first to newest, and those from judged on are judged. Without any, newest is before first.
	first, judged, newest int64

	days  []ledger.Day // from first on; Rows is the day's size
	live  []ledger.Day // the latest that arrived one by one as time passed, rather than in a load
	marks map[int64]Mark
	// lost holds the days of gaps so long that they would otherwise be learnt as usual.
	lost map[int64]bool
}

func newHistory(f Facts, now time.Time) *history {
	h := &history{Facts: f, now: now, today: dayOf(now), first: 1, marks: map[int64]Mark{}, lost: map[int64]bool{}}
	// Rows about days that are to come say nothing of the days in between.
	days := slices.DeleteFunc(slices.Clone(f.Days), func(d ledger.Day) bool { return d.Day > h.today+1 })
	if len(days) == 0 {
		return h
	}
	h.newest = days[len(days)-1].Day
	h.judged = h.newest - horizon
	if open, err := schema.ParseDay(f.OpenGap); err == nil {
		h.judged = min(h.judged, open)
	}
	days = slices.DeleteFunc(days, func(d ledger.Day) bool { return d.Day < h.judged-memory })
	h.first, h.judged = days[0].Day, max(h.judged, days[0].Day)

	// Where the key leaves out the date, each day's rows are mostly the same keys again.
	var added, changed int64
	for _, d := range days[1:] {
		added, changed = added+d.Rows, changed+d.Changed
	}
	loaded := slices.MinFunc(days, func(a, b ledger.Day) int { return a.Began.Compare(b.Began) }).Began.Add(6 * time.Hour)
	h.days = make([]ledger.Day, h.newest-h.first+1)
	for _, d := range days {
		if d.Rows == 0 || changed > 20*added {
			d.Rows += d.Changed
		}
		if h.days[d.Day-h.first] = d; d.Day > h.newest-weeks*7 && d.Began.After(loaded) && delayOf(d) < 14*dayLength {
			h.live = append(h.live, d)
		}
	}
	arrivals := map[int64]bool{}
	for _, d := range h.live {
		arrivals[dayOf(d.Began)] = true
	}
	if len(arrivals) < 3 {
		h.live = nil
	}
	return h
}

func delayOf(d ledger.Day) time.Duration { return d.Began.Sub(startOf(d.Day)) }

func (h *history) day(day int64) ledger.Day {
	if day < h.first || day > h.newest {
		return ledger.Day{}
	}
	return h.days[day-h.first]
}

func (h *history) size(day int64) int64   { return h.day(day).Rows }
func (h *history) holiday(day int64) bool { return h.Settings.calendar.has(day) }

// loading tells whether past days are arriving now, and so perhaps out of order.
func (h *history) loading() bool {
	return h.Reading && slices.ContainsFunc(h.Days, func(d ledger.Day) bool { return d.Day < h.today && h.now.Sub(d.Began) < loadingFor })
}

// peers gives the sizes of a day's own weekday in the weeks before it, nearest first. While those are few, later weeks follow.
func (h *history) peers(day int64) (sizes []float64) {
	for _, step := range []int64{-7, 7} {
		for other := day + step; h.first <= other && other <= max(h.newest, day) && day-other <= memory && len(sizes) < weeks; other += step {
			if !h.holiday(other) && !h.lost[other] && other <= h.newest {
				sizes = append(sizes, float64(h.size(other)))
			}
		}
		if len(sizes) >= 3 {
			break
		}
	}
	return sizes
}

// due is when a day's rows usually begin to arrive. It is not known of a stream whose days all came in a load.
func (h *history) due(day int64) (at time.Time, known bool) {
	var all, same []time.Duration
	for _, d := range h.live {
		if all = append(all, delayOf(d)); (day-d.Day)%7 == 0 {
			same = append(same, delayOf(d))
		}
	}
	switch {
	case len(all) == 0:
		return at, false
	case len(same) > 0:
		at = startOf(day).Add(quantile(same, 0.5))
	default: // a weekend may yet turn out to hold it up
		at = startOf(day).Add(slices.Max(all) + 2*dayLength)
	}
	for skipped := 0; h.holiday(dayOf(at)) && skipped < horizon; skipped++ {
		if at = at.Add(dayLength); weekdayOf(dayOf(at)) == time.Saturday {
			at = at.Add(2 * dayLength)
		}
	}
	return at, true
}

// overdue tells whether a day is over, and its rows are half a day later than usual.
func (h *history) overdue(day int64) bool {
	const grace = 12 * time.Hour
	due, known := h.due(day)
	return known && !h.Paused && h.now.After(due.Add(grace)) && h.now.After(startOf(day+1).Add(grace))
}

func (h *history) marked(marks ...Mark) (days []int64) {
	for day, mark := range h.marks {
		if day >= h.judged && slices.Contains(marks, mark) {
			days = append(days, day)
		}
	}
	slices.Sort(days)
	return days
}

func (h *history) chart(repeats []ledger.Repeat) (days []Day) {
	again := map[string]int{}
	for _, r := range repeats {
		again[cmp.Or(r.Days.Last, r.After.Days.Last)]++
	}
	last := slices.Max(append(h.marked(Missing), h.newest))
	for day := max(h.first, last-horizon+1); day <= last; day++ {
		d := Day{Day: schema.DayText(day), Rows: h.size(day), Mark: h.marks[day]}
		if d.Repeats = again[d.Day]; h.holiday(day) && d.Mark == "" {
			d.Mark = Holiday
		}
		if peers := h.peers(day); len(peers) > 0 && d.Mark != Holiday {
			d.Usual = int64(quantile(peers, 0.5))
		}
		days = append(days, d)
	}
	return days
}

// quantile is the value that so large a share of the others lies below. There must be some.
func quantile[T cmp.Ordered](values []T, share float64) T {
	values = slices.Clone(values)
	slices.Sort(values)
	return values[min(len(values)-1, int(share*float64(len(values))))]
}

func meanAndDeviation(values []float64) (mean, deviation float64) {
	for _, value := range values {
		mean += value / float64(len(values))
	}
	for _, value := range values {
		deviation += (value - mean) * (value - mean) / float64(max(1, len(values)-1))
	}
	return mean, math.Sqrt(deviation)
}

func positive(sizes []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(sizes), func(size float64) bool { return size == 0 })
}
