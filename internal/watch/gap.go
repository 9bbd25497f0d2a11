package watch

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
)

// markGaps marks the days that should have rows and have none: those before the newest, those
// that are overdue, and those in whose place a repeat came.
func (h *history) markGaps(owed []int64) {
	if h.newest < h.first {
		return
	}
	last := slices.Max(append([]int64{h.newest}, owed...))
	for day := min(h.today-1, h.newest+memory); day > last; day-- {
		if h.overdue(day) {
			last = day
		}
	}
	var run []int64 // the missing days since the last that has rows
	for day := h.first; day <= last; day++ {
		switch {
		case h.size(day) > 0:
			run = nil
		case slices.Contains(owed, day) || h.expects(day) && !h.overtaken(day):
			h.marks[day] = Missing
			if run = append(run, day); len(run) >= 5 {
				for _, lost := range run {
					h.lost[lost] = true
				}
			}
		}
	}
}

// expects tells whether it would be more than chance for a day to have no rows.
func (h *history) expects(day int64) bool {
	peers := h.peers(day)
	if len(peers) == 0 && workday(day) {
		for other := day - 1; other >= h.first && other > day-7; other-- {
			if workday(other) && !h.holiday(other) && h.marks[other] != Missing {
				peers = append(peers, float64(h.size(other)))
			}
		}
		if len(peers) < 2 {
			return false
		}
	}
	filled := positive(peers)
	if h.holiday(day) || len(filled) == 0 || 4*len(filled) < 3*len(peers) || len(filled) < 3 && !h.daily(day) {
		return false
	}
	// A handful of rows that come at random are sometimes none. A handful that come without fail are not.
	if quantile(filled, 0.5) >= 12 {
		return true
	}
	if len(filled) < weeks-1 {
		if len(filled) < len(peers) || !h.daily(day) {
			return false
		}
		filled = positive(h.before(day, 28))
	}
	mean, deviation := meanAndDeviation(filled)
	return mean >= 3.5*deviation && !h.haphazard(day)
}

// haphazard tells whether, before a day, one week's empty days say little of the next week's.
func (h *history) haphazard(day int64) bool {
	differ := 0
	for other := day - 1; other-7 >= h.first && other >= day-weeks*7; other-- {
		excused := h.holiday(other) || h.holiday(other-7) || h.lost[other] || h.lost[other-7]
		if !excused && (h.size(other) == 0) != (h.size(other-7) == 0) {
			differ++
		}
	}
	return differ > weeks
}

// overtaken tells whether a later day has only just come, and this one is not late yet. Days that come together have no order.
func (h *history) overtaken(day int64) bool {
	if h.live == nil || h.overdue(day) {
		return false
	}
	return !slices.ContainsFunc(h.live, func(d ledger.Day) bool { return d.Day > day && h.now.Sub(d.Began) > time.Hour }) && day < h.newest
}

// daily tells whether most of the days before one have rows.
func (h *history) daily(day int64) bool {
	sizes := h.before(day, 28)
	return len(sizes) >= 2 && 3*len(positive(sizes)) >= 2*len(sizes)
}

// before gives the sizes of so many days before one, but for holidays and gaps.
func (h *history) before(day int64, days int) (sizes []float64) {
	for other := day - 1; other >= h.first && len(sizes) < days; other-- {
		if !h.holiday(other) && h.marks[other] != Missing {
			sizes = append(sizes, float64(h.size(other)))
		}
	}
	return sizes
}

// quiet tells whether a day is known to be one that has no rows. A stream's first weekend may be.
func (h *history) quiet(day int64) bool {
	peers := h.peers(day)
	return h.holiday(day) || 2*len(positive(peers)) < len(peers) || peers == nil && h.live != nil && !workday(day)
}

func workday(day int64) bool { return weekdayOf(day) != time.Saturday && weekdayOf(day) != time.Sunday }

func (h *history) gap() ledger.Incident {
	days := h.marked(Missing)
	if days == nil {
		return ledger.Incident{}
	}
	cause := fmt.Sprintf("%s has no rows", spell(days))
	if len(days) > 1 {
		cause = fmt.Sprintf("%d days have no rows: %s", len(days), spell(days))
	} else if usual := positive(h.peers(days[0])); len(usual) > 0 {
		cause += fmt.Sprintf(", where a %s has about %s", weekdayOf(days[0]), rows(quantile(usual, 0.5)))
	}
	return ledger.Incident{
		Code: DateGap, Cause: cause, Days: texts(days), Critical: true,
		Next: fmt.Sprintf("Once the source has the rows, run %s.\nIf there are none to be had, add the days to `holidays`, or run %s.", h.backfill(days), h.ack(DateGap)),
	}
}
