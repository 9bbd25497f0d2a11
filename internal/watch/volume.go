package watch

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

const (
	// A day is far from its usual size when it is off by this factor, and by so many times the stream's own spread.
	leastFactor, spreads = 1.8, 5.5
	// youngFactor is for a stream whose spread is not known yet. It is measured from the smallest and the largest day.
	youngFactor = 3
	// volumeNews is for how many days an odd size is an incident.
	volumeNews = 14
)

func (h *history) markVolumes() {
	var misses []float64 // how far each ordinary day was from its usual size, as a logarithm
	filling := h.fillingTime()
	for day := max(h.first, h.judged-weeks*7); day <= h.newest; day++ {
		size := float64(h.size(day))
		if size == 0 || h.holiday(day) {
			continue
		}
		usual, known := h.usual(day)
		var least, most float64
		if known && len(misses) >= 10 {
			factor := leastFactor
			if max(size/usual, usual/size) > factor {
				// Of a normal spread, four fifths lie within 1.28 deviations.
				factor = max(factor, math.Exp(spreads*quantile(misses[max(0, len(misses)-weeks*7):], 0.8)/1.28))
			}
			least, most = usual/factor, usual*factor
		} else if earlier := positive(h.before(day, weeks*7)); len(earlier) >= 5 && (day-h.first >= 7 || workday(day)) {
			least, most = slices.Min(earlier)/youngFactor, slices.Max(earlier)*youngFactor
			usual = quantile(earlier, 0.5)
		} else {
			continue
		}
		if known {
			misses = append(misses, math.Abs(math.Log(size/usual)))
		}
		// The root of a count of chance events has a deviation of a half, however large the count.
		switch beyondChance := math.Abs(math.Sqrt(size)-math.Sqrt(usual)) > 3; {
		case beyondChance && size > most:
			h.marks[day] = High
		case beyondChance && size < least && h.finished(day, filling):
			h.marks[day] = Low
		}
	}
}

// usual is the size of a day's weekday in the last few weeks. A lasting change becomes usual after three.
func (h *history) usual(day int64) (size float64, known bool) {
	var sizes []float64
	for other := day - 7; other >= h.first && len(sizes) < 5; other -= 7 {
		if h.size(other) > 0 && !h.holiday(other) {
			sizes = append(sizes, float64(h.size(other)))
		}
	}
	if len(sizes) < 2 || len(sizes) == 2 && max(sizes[0]/sizes[1], sizes[1]/sizes[0]) > leastFactor {
		return 0, false
	}
	return quantile(sizes, 0.5), true
}

// fillingTime is how long a day's rows usually go on arriving.
func (h *history) fillingTime() time.Duration {
	times := []time.Duration{0}
	for _, d := range h.live {
		times = append(times, d.Grew.Sub(d.Began))
	}
	return min(quantile(times, 0.75), 3*dayLength)
}

// finished tells whether a day has had the time to get all its rows.
func (h *history) finished(day int64, filling time.Duration) bool {
	d := h.day(day)
	if h.now.Sub(d.Began) < filling || h.Reading && h.now.Sub(d.Grew) < loadingFor {
		return false
	}
	atOnce := h.live != nil && filling < time.Hour
	return atOnce || day < h.newest && day < h.today || !h.Paused && h.now.After(startOf(day+1).Add(12*time.Hour))
}

func (h *history) volume() ledger.Incident {
	days := slices.DeleteFunc(h.marked(Low, High), func(day int64) bool { return day <= h.newest-volumeNews })
	if days == nil {
		return ledger.Incident{}
	}
	last := days[len(days)-1]
	cause := fmt.Sprintf("%s has %s", schema.DayText(last), rows(float64(h.size(last))))
	if usual, known := h.usual(last); known {
		cause += fmt.Sprintf(", where a %s has about %s", weekdayOf(last), rows(usual))
	} else {
		cause += ", where a day has about " + rows(quantile(positive(h.before(last, weeks*7)), 0.5))
	}
	if len(days) > 1 {
		cause += "; also far from usual: " + spell(days[:len(days)-1])
	}
	next := fmt.Sprintf("If rows are missing, mend the source and run %s.", h.backfill(days))
	if h.marks[last] == High {
		next = fmt.Sprintf("If rows came twice under other keys, mend the source and run %s.", h.Command("reset", "--yes"))
	}
	return ledger.Incident{Code: VolumeAnomaly, Cause: cause, Days: texts(days), Next: next + fmt.Sprintf("\nIf the size is right, run %s.", h.ack(VolumeAnomaly))}
}

func rows(size float64) string { return count(int(size), "row", "rows") }
