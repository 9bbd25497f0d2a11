package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

func (w *world) expect(t *testing.T, now time.Time, codes ...connector.Code) []ledger.Incident {
	t.Helper()
	incidents := w.judge(now)
	if !slices.Equal(w.open, codes) {
		t.Fatalf("at %s, want %s and got %+v", now, codes, incidents)
	}
	return incidents
}

// mornings gives a world whose file for each of 30 days came the next morning.
func mornings(name func(int64) string) *world {
	w := newWorld()
	for day := int64(monday); day < monday+30; day++ {
		w.file(at(day+1, 6), name(day), day, 100)
	}
	return w
}

func TestTheSameDay47Times(t *testing.T) {
	for kind, name := range map[string]func(int64) string{"dated": nameOf, "numbered": func(day int64) string { return fmt.Sprint(day, ".csv") }} {
		t.Run(kind, func(t *testing.T) {
			const bad = monday + 30
			w := mornings(name)
			w.expect(t, at(bad, 7))
			for day := int64(bad); day < bad+47; day++ {
				w.file(at(day+1, 6), name(day), bad-1, 100)
				want := "--from " + schema.DayText(bad) + " --to " + schema.DayText(day)
				if found := w.judge(at(day+1, 6.01)); len(found) < 2 || found[0].Code != RepeatedData || found[1].Code != DateGap || !strings.Contains(found[1].Next, want) {
					t.Fatalf("on bad day %d: %+v", day-bad+1, found)
				}
			}
			// Good days that follow mend nothing, and a long gap is not learnt as usual.
			w.file(at(bad+48, 6), name(bad+47), bad+47, 100)
			if found := w.expect(t, at(bad+48, 8), RepeatedData, DateGap); len(found[1].Days) != 47 {
				t.Fatalf("the gap is %s", found[1].Days)
			}
			for day := int64(bad); day < bad+47; day++ {
				w.publish(at(bad+48, 9), day, 100)
			}
			w.expect(t, at(bad+48, 10))
		})
	}
}

func TestAFileSentTwiceIsNoIncident(t *testing.T) {
	w := mornings(nameOf)
	w.file(at(monday+30, 9), "copy of "+nameOf(monday+29), monday+29, 100)
	w.file(at(monday+30, 10), "latest.csv", monday+29, 100)
	w.expect(t, at(monday+30, 11))
}

func TestWindowsThatBringAnotherDay(t *testing.T) {
	w := mornings(nameOf)
	ask := func(when time.Time, day int64) {
		asked, got := schema.DayText(day), schema.DayText(monday+29)
		w.Activity.Arrived(ledger.Arrival{Time: when, Unit: asked, Asked: connector.Days{First: asked, Last: asked}, Days: connector.Days{First: got, Last: got}, Rows: 100, Held: 100})
	}
	ask(at(monday+30, 9), monday+30)
	w.expect(t, at(monday+30, 9)) // today's rows are not there yet
	ask(at(monday+31, 19), monday+30)
	w.expect(t, at(monday+31, 19), RepeatedData, DateGap)
}

func TestRepeatsWithoutADate(t *testing.T) {
	w := newWorld()
	w.Activity.Arrived(ledger.Arrival{Time: at(monday, 1), Unit: "a", Rows: 5})
	w.Activity.News(at(monday, 1))
	for n := range 3 {
		w.expect(t, at(monday, 2))
		w.Activity.Arrived(ledger.Arrival{Time: at(monday, 1.001), Unit: fmt.Sprint(n), Copy: true})
	}
	w.expect(t, at(monday, 2), RepeatedData)
	w.Whole = true
	w.expect(t, at(monday, 2))
	w.Whole = false
	w.Activity.News(at(monday, 1.002))
	w.expect(t, at(monday, 2))
}

func TestHolidaysPausesMutesAndLoads(t *testing.T) {
	w := mornings(nameOf)
	w.file(at(monday+32, 6), nameOf(monday+31), monday+31, 100)
	now := at(monday+32, 6)
	w.expect(t, now, DateGap)
	w.Reading = true
	w.expect(t, now)
	w.Reading, w.Settings.Mute = false, []connector.Code{DateGap}
	w.expect(t, now)
	w.Settings.Mute = nil
	w.Settings.calendar, _ = readCalendar([]string{"02-04"}, "")
	w.expect(t, now)
	w.expect(t, at(monday+40, 0), DateGap, Stale)
	w.Paused = true
	w.expect(t, at(monday+40, 0))
}

func TestAnOldLoadIsNotLate(t *testing.T) {
	w := newWorld()
	for day := range int64(60) {
		w.file(at(monday+400, 0), nameOf(monday+day), monday+day, 100)
	}
	w.publish(at(monday+400, 0), monday+9000, 1) // a mistyped year
	w.expect(t, at(monday+410, 0))
	w.Settings.StaleAfter = 48 * time.Hour
	w.expect(t, at(monday+401, 0))
	w.expect(t, at(monday+403, 0), Stale)
}

func TestCalendarFiles(t *testing.T) {
	christmas, _ := schema.ParseDay("2026-12-25")
	for content, mistake := range map[string]string{
		"2026-12-25\n": "",
		"\ufeffHolidays 2026\r\n\r\nname;date\r\n\"Christmas Day\";\"25.12.2026\"\r\n;\r\n": "",
		"# closed\n12-25 Christmas\n":    "",
		"date\n01/02/2026\n":             "days.csv:2:",
		"2026-12-25\nEaster\n":           "days.csv:2:",
		"date\n":                         "has no day",
		strings.Repeat("12-25\n", 1<<18): "is larger than",
	} {
		folder := t.TempDir()
		if err := os.WriteFile(filepath.Join(folder, "days.csv"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := readCalendar([]string{"days.csv"}, folder)
		if mistake == "" && (err != nil || !c.has(christmas) || c.has(christmas+1)) || mistake != "" && !strings.Contains(fmt.Sprint(err), mistake) {
			t.Errorf("%.60q: %v", content, err)
		}
	}
}
