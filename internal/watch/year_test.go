package watch

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

var seeds = flag.Int("seeds", 1, "how many years of each habit to simulate")

// monday is 2026-01-05.
const monday = 20458

// world keeps a stream's facts as ingest does.
type world struct {
	Facts
	open   []connector.Code
	told   map[string]bool // the codes and days of the open incidents
	alarms []string        // each time that an incident opened or gained a day
}

func newWorld(holidays ...string) *world {
	w := &world{Facts: Facts{Stream: "orders"}}
	w.Settings.calendar, _ = readCalendar(holidays, "")
	return w
}

func at(day int64, hours float64) time.Time {
	return startOf(day).Add(time.Duration(hours * float64(time.Hour)))
}

// publish adds rows about a day.
func (w *world) publish(when time.Time, day, rows int64) {
	if rows == 0 {
		return
	}
	i, found := slices.BinarySearchFunc(w.Days, day, func(d ledger.Day, day int64) int { return int(d.Day - day) })
	if !found {
		w.Days = slices.Insert(w.Days, i, ledger.Day{Day: day, Began: when})
	}
	w.Days[i].Rows, w.Days[i].Grew = w.Days[i].Rows+rows, when
	w.Activity.News(when)
}

// file is the arrival of a file with one day's rows, which may be held already.
func (w *world) file(when time.Time, name string, day, rows int64) {
	arrival := ledger.Arrival{Time: when, Unit: name, Rows: rows, Days: connector.Days{First: schema.DayText(day), Last: schema.DayText(day)}}
	if slices.ContainsFunc(w.Days, func(d ledger.Day) bool { return d.Day == day }) {
		arrival.Held, rows = rows, 0
	}
	w.Activity.Arrived(arrival)
	w.publish(when, day, rows)
}

func nameOf(day int64) string { return "orders-" + schema.DayText(day) + ".csv" }

func (w *world) judge(now time.Time) []ledger.Incident {
	incidents, told := Judge(w.Facts, now).Incidents, w.told
	w.open, w.told = nil, map[string]bool{}
	for _, incident := range incidents {
		news := false
		for _, day := range append(incident.Days, "") {
			w.told[string(incident.Code)+day], news = true, news || !told[string(incident.Code)+day]
		}
		if w.open = append(w.open, incident.Code); news {
			w.alarms = append(w.alarms, fmt.Sprintf("%s %s: %s", now.Format("Mon 01-02 15h"), incident.Code, incident.Cause))
		}
	}
	return incidents
}

// poisson draws how many of some chance events happen.
func poisson(random *rand.Rand, mean float64) (n int64) {
	if mean > 50 {
		return max(0, int64(mean+random.NormFloat64()*math.Sqrt(mean)))
	}
	for left := mean - random.ExpFloat64(); left > 0; left -= random.ExpFloat64() {
		n++
	}
	return n
}

// habit is an ordinary stream.
type habit struct {
	name          string
	rows          float64    // on an average day at the start
	week          [7]float64 // from Monday
	growth, noise float64    // a factor over the year; the deviation of a day's logarithm
	exact         bool       // it has no chance in its counts
	delivery      string
	holidays      []string
}

var (
	retail = [7]float64{1, 0.9, 0.95, 1, 1.3, 1.8, 0.5}
	office = [7]float64{1.2, 1, 1, 1, 0.8, 0, 0}
	flat   = [7]float64{1, 1, 1, 1, 1, 1, 1}

	closed = []string{"2026-04-03", "2026-04-06", "05-01", "2026-05-25", "12-24", "12-25", "01-01"}
	habits = []habit{
		{name: "shop", rows: 5000, week: retail, growth: 2, noise: 0.1, delivery: "next morning"},
		{name: "noisy and tripling", rows: 800, week: retail, growth: 3, noise: 0.25, delivery: "next morning"},
		{name: "shrinking", rows: 90000, week: flat, growth: 0.4, noise: 0.05, delivery: "next morning"},
		{name: "office", rows: 300, week: office, growth: 1.5, noise: 0.15, delivery: "next working morning", holidays: closed},
		{name: "weekends on Monday", rows: 300, week: retail, growth: 1.5, noise: 0.15, delivery: "next working morning"},
		{name: "one price", rows: 1, week: [7]float64{1, 1, 1, 1, 1, 0, 0}, growth: 1, exact: true, delivery: "evening, or else the last again", holidays: closed},
		{name: "a handful", rows: 4, week: flat, growth: 1, noise: 0.2, delivery: "as it happens"},
		{name: "rare", rows: 0.4, week: flat, growth: 1, delivery: "as it happens"},
		{name: "events", rows: 20000, week: retail, growth: 2, noise: 0.12, delivery: "as it happens"},
		{name: "late events", rows: 2000, week: office, growth: 2, noise: 0.12, delivery: "over three days"},
		{name: "weekly", rows: 700, week: [7]float64{0, 0, 1}, growth: 2, noise: 0.1, delivery: "next morning"},
	}
)

// live lives some days of a habit, and judges them twice a day. Size may tamper with a day.
func (h habit) live(seed uint64, days int64, size func(day, rows int64) int64) *world {
	type event struct {
		when time.Time
		do   func(time.Time)
	}
	w, random := newWorld(h.holidays...), rand.New(rand.NewPCG(seed, 1))
	var events []event
	var last, lastRows int64
	for day := int64(monday); day < monday+days; day++ {
		mean := h.rows * h.week[(day-monday)%7] * math.Pow(h.growth, float64(day-monday)/365) * math.Exp(h.noise*random.NormFloat64())
		rows := poisson(random, mean)
		if h.exact {
			rows = int64(mean)
		}
		if w.Settings.calendar.has(day) {
			rows = 0
		}
		rows = size(day-monday, rows)
		file := func(when time.Time, of, rows int64) {
			if rows > 0 {
				events = append(events, event{when, func(when time.Time) { w.file(when, nameOf(day), of, rows) }})
			}
		}
		trickle := func(when time.Time, rows int64) {
			events = append(events, event{when, func(when time.Time) { w.publish(when, day, rows) }})
		}
		switch h.delivery {
		case "next morning":
			file(at(day+1, 5+3*random.Float64()), day, rows)
		case "next working morning":
			next := day + 1
			for !workday(next) || w.Settings.calendar.has(next) {
				next++
			}
			file(at(next, 8+random.Float64()), day, rows)
		case "evening, or else the last again":
			if rows > 0 {
				last, lastRows = day, rows
			}
			file(at(day, 22), last, lastRows)
		case "as it happens":
			for parts := min(rows, 40); parts > 0; parts-- {
				trickle(at(day, 7+16*random.Float64()), rows/parts)
				rows -= rows / parts
			}
		case "over three days":
			trickle(at(day, 18), rows*3/10)
			trickle(at(day+1, 18), rows*5/10)
			trickle(at(day+2, 18), rows*2/10)
		}
		for _, hour := range []float64{10 * random.Float64(), 12 + 12*random.Float64()} {
			events = append(events, event{at(day, hour), func(when time.Time) { w.judge(when) }})
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.when.Compare(b.when) })
	for _, e := range events {
		e.do(e.when)
	}
	return w
}

func TestAnOrdinaryYearRaisesAtMostTwoAlarms(t *testing.T) {
	for _, h := range habits {
		t.Run(h.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(*seeds) {
				w := h.live(seed, 365, func(_, rows int64) int64 { return rows })
				if t.Logf("seed %d: %d alarms %q", seed, len(w.alarms), w.alarms); len(w.alarms) > 2 {
					t.Errorf("seed %d raised too many", seed)
				}
			}
		})
	}
}

// A judge that never spoke would pass the ordinary year.
func TestFaultsInAnOrdinaryStreamAreFound(t *testing.T) {
	const bad = 8*7 + 2 // a Wednesday
	for _, fault := range []struct {
		name string
		size func(day, rows int64) int64
		want connector.Code
	}{
		{"an empty day", func(day, rows int64) int64 { return rows * min(1, (day-bad)*(day-bad)) }, DateGap},
		{"a fifth of a day", func(day, rows int64) int64 { return rows / map[bool]int64{true: 5, false: 1}[day == bad] }, VolumeAnomaly},
		{"five times a day", func(day, rows int64) int64 { return rows * map[bool]int64{true: 5, false: 1}[day == bad] }, VolumeAnomaly},
		{"silence", func(day, rows int64) int64 { return rows * map[bool]int64{true: 1}[day < bad] }, Stale},
		{"silence, as a gap", func(day, rows int64) int64 { return rows * map[bool]int64{true: 1}[day < bad] }, DateGap},
	} {
		for _, h := range habits {
			if h.rows < 100 && !h.exact || h.noise > 0.2 || h.exact && fault.want != DateGap || h.name == "weekly" && fault.want == Stale {
				continue
			}
			if w := h.live(1, bad+7, fault.size); !slices.Contains(w.open, fault.want) {
				t.Errorf("%s in %q: %s is not open; the alarms were %q", fault.name, h.name, fault.want, w.alarms)
			}
		}
	}
}
