package watch

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

// A file that is sent twice does no harm. A repeat is an incident when it came in place of a day
// that is now missing or, where no day can be named, when repeats are all that keeps coming.
const leastStreak = 3

// repeats finds the repeats that matter, and the empty days in whose place they came.
func (h *history) repeats() (repeats []ledger.Repeat, owed []int64) {
	// Some sources give yesterday's rows until today's are ready.
	madeGood := map[int64]bool{}
	for _, r := range h.Activity.Repeats {
		days, _ := h.standsFor(r)
		for _, day := range days {
			if wait := h.day(day).Began.Sub(r.Time); wait > time.Minute && wait < dayLength {
				madeGood[day] = true
			}
		}
	}
	var streak []ledger.Repeat
	earlier := map[int64]int{} // the lengths of the streaks that news has ended, by their start
	for _, r := range h.Activity.Repeats {
		days, known := h.standsFor(r)
		days = slices.DeleteFunc(days, func(day int64) bool {
			early := len(madeGood) >= 2 && h.live != nil && !h.overdue(day) || r.Asked.First != "" && !h.overdue(day) && day >= h.today-1
			return h.size(day) > 0 || h.quiet(day) || day > h.today || early
		})
		switch {
		case len(days) > 0:
			repeats, owed = append(repeats, r), append(owed, days...)
		case known:
		case r.Time.After(h.Activity.LastNews):
			streak = append(streak, r)
		default:
			earlier[r.After.Time.UnixNano()]++
		}
	}
	usual := 0
	for _, length := range earlier {
		if len(earlier) > 1 {
			usual = max(usual, length)
		}
	}
	if len(streak) >= max(leastStreak, 2*usual) && !h.Whole {
		repeats = append(repeats, streak...)
	}
	slices.Sort(owed)
	return repeats, slices.Compact(owed)
}

// standsFor works out which days an arrival should have brought, if that can be known.
func (h *history) standsFor(r ledger.Repeat) (days []int64, known bool) {
	if h.newest < h.first {
		return nil, false
	}
	if first, err := schema.ParseDay(r.Asked.First); err == nil {
		last, _ := schema.ParseDay(r.Asked.Last)
		for day := max(first, h.judged); day <= last; day++ {
			days = append(days, day)
		}
		return days, true
	}
	held, err := schema.ParseDay(r.After.Days.Last)
	if err != nil {
		return nil, false
	}
	named, isNamed := dayInName(r.Unit)
	namedBefore, wasNamed := dayInName(r.After.Unit)
	// A daily job may start a few hours early.
	switch passed := int64((r.Time.Sub(r.After.Time) + 4*time.Hour) / dayLength); {
	case isNamed && wasNamed:
		day := held + named - namedBefore
		if day < h.judged || day > h.newest+memory {
			return nil, true
		}
		return []int64{day}, true
	case passed > 0 && r.After.Time.Sub(startOf(held)) < 14*dayLength:
		return []int64{held + passed}, true
	case r.Steps >= 3 && h.live == nil: // each file has brought the next day
		for day := held + 1; day <= held+7 && day < dayOf(r.Time); day++ {
			if !h.quiet(day) {
				return []int64{day}, true
			}
		}
	}
	return nil, false
}

var namedDay = regexp.MustCompile(`((?:19|20|21)\d\d)\D{0,8}?([01]\d)\D{0,6}?([0-3]\d)`)

// dayInName finds a day in a path, as in orders-20260115.csv or year=2026/month=01/day=15/part.csv.
func dayInName(name string) (int64, bool) {
	for _, found := range slices.Backward(namedDay.FindAllStringSubmatch(name, -1)) {
		if day, err := schema.ParseDay(strings.Join(found[1:], "-")); err == nil {
			return day, true
		}
	}
	return 0, false
}

func (f Facts) repeated(repeats []ledger.Repeat, owed []int64) ledger.Incident {
	if repeats == nil {
		return ledger.Incident{}
	}
	first := repeats[0]
	cause := first.Unit
	if len(repeats) > 1 {
		cause += " and " + count(len(repeats)-1, "more", "more") + " after it"
	}
	if cause += " brought rows that were already held"; first.Days.Last != "" {
		cause += ", of " + first.Days.Last
	}
	next := fmt.Sprintf("%s.\nIf that is as it should be, run %s.", f.Command("run", "--once"), f.ack(RepeatedData))
	if owed != nil {
		cause, next = cause+", in place of "+spell(owed), f.backfill(owed)+"."
	}
	return ledger.Incident{
		Code: RepeatedData, Cause: cause, Days: texts(owed), Critical: owed != nil, Newest: repeats[len(repeats)-1].Time,
		Next: "Mend what makes the source send old data, then run " + next,
	}
}
