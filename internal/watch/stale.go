package watch

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
)

// Hours count from 1970, in UTC.
const hoursPerDay = 24

// rhythm is when a stream has news. Silence is counted only on the days on which it usually has some.
type rhythm struct {
	hours    []int64
	working  [7]bool // by weekday
	holidays calendar
}

func newRhythm(f Facts) rhythm {
	r := rhythm{holidays: f.Settings.calendar}
	for _, span := range f.Activity.Hours {
		for hour := span[0]; hour <= span[1]; hour++ {
			r.hours = append(r.hours, hour)
		}
	}
	if r.hours == nil {
		return r
	}
	var seen, active [7]int
	for day := r.hours[0] / hoursPerDay; day <= r.hours[len(r.hours)-1]/hoursPerDay; day++ {
		at, _ := slices.BinarySearch(r.hours, day*hoursPerDay)
		if seen[weekdayOf(day)]++; r.hours[at] < (day+1)*hoursPerDay {
			active[weekdayOf(day)]++
		}
	}
	for weekday, times := range active {
		r.working[weekday] = times > 0 && 3*times >= min(2*seen[weekday], 2*slices.Max(active[:]))
	}
	return r
}

// counts tells whether silence on a day counts. What a holiday lacks may be missed on the next working day.
func (r rhythm) counts(day int64) bool {
	if !r.working[weekdayOf(day)] || r.holidays.has(day) {
		return false
	}
	for before := day - 1; !r.holidays.has(before); before-- {
		if r.working[weekdayOf(before)] {
			return true
		}
	}
	return false
}

// silence counts the hours from one to another.
func (r rhythm) silence(from, to int64) (hours float64) {
	for day := from / hoursPerDay; day <= to/hoursPerDay; day++ {
		if r.counts(day) {
			hours += float64(min(to, (day+1)*hoursPerDay) - max(from, day*hoursPerDay))
		}
	}
	return hours
}

// limit is the silence that is much longer than usual. It takes two days to learn.
func (r rhythm) limit() (usual, limit float64, known bool) {
	if len(r.hours) < 4 || r.hours[len(r.hours)-1]-r.hours[0] < 2*hoursPerDay {
		return 0, 0, false
	}
	silences := make([]float64, len(r.hours)-1)
	for i := range silences {
		silences[i] = r.silence(r.hours[i], r.hours[i+1])
	}
	slices.Sort(silences)
	// The longest may have been an outage.
	usual = max(1, silences[len(silences)-2])
	mean, deviation := meanAndDeviation(silences)
	return usual, max(2*usual, mean+6*deviation, 3), true
}

func (f Facts) stale(now time.Time) ledger.Incident {
	last := f.Activity.LastNews
	if last.IsZero() || f.Paused {
		return ledger.Incident{}
	}
	incident := ledger.Incident{
		Code: Stale, Cause: "nothing new has come since " + last.UTC().Format(time.RFC3339),
		Next: fmt.Sprintf("See that the source is still fed, and that Pawl runs; %s reads what is there.\nIf such a silence is ordinary, set `stale_after`.", f.Command("run", "--once")),
	}
	if after := f.Settings.StaleAfter; after > 0 {
		// LastNews may be a minute behind.
		if incident.Cause += ", which is longer than `stale_after`"; now.Sub(last) > after+time.Minute {
			return incident
		}
		return ledger.Incident{}
	}
	r := newRhythm(f)
	usual, limit, known := r.limit()
	if !known || r.silence(last.Unix()/3600, now.Unix()/3600) <= limit {
		return ledger.Incident{}
	}
	incident.Cause += fmt.Sprintf(", where %s is a long silence on a working day", count(int(usual), "hour", "hours"))
	return incident
}
