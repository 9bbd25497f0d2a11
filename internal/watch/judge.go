package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/schema"
)

// DaysNeeded is how many of a stream's latest days with rows Judge can make use of.
const DaysNeeded = horizon + memory

// Facts is what is stored of one stream.
type Facts struct {
	Stream string
	// File is the pipeline file as a command needs it, or "" for the default one.
	File     string
	Settings Stream
	Days     []ledger.Day
	Activity ledger.Activity
	Rejects  Rejects
	// Whole says that each file holds the whole table, so that an unchanged one is ordinary.
	Whole bool
	// Paused says that nothing is to be expected of the stream, and Reading that some process may be in the middle of a load.
	Paused, Reading bool
	// OpenGap is the first day of the gap that is open and not acknowledged, or "". Such a gap does not grow too old to count.
	OpenGap string
}

// Rejects sums up a stream's open rejects.
type Rejects struct{ Rows, Units Pile }

// Pile is some rejects.
type Pile struct {
	Count  int
	Newest ledger.Reject
}

// Verdict is what Judge finds.
type Verdict struct {
	// Incidents are those whose cause holds now. They have no times.
	Incidents []ledger.Incident
	// Undecided lists codes of which nothing can be said while rows are still arriving.
	Undecided []connector.Code
	// Days are the latest, in order and with none left out.
	Days []Day
}

// Day is one data day, as judged.
type Day struct {
	Day     string `json:"day"`
	Rows    int64  `json:"rows"`
	Usual   int64  `json:"usual"` // 0 if that is not known
	Mark    Mark   `json:"mark,omitempty"`
	Repeats int    `json:"repeats,omitempty"` // how often its rows came again in place of others
}

// Mark is what stands out about a day.
type Mark string

// The marks.
const (
	Missing Mark = "missing"
	Low     Mark = "low"
	High    Mark = "high"
	Holiday Mark = "holiday"
)

// Judge finds what is wrong with a stream's data at a time.
func Judge(f Facts, now time.Time) Verdict {
	h := newHistory(f, now)
	repeats, owed := h.repeats()
	h.markGaps(owed)
	h.markVolumes()
	verdict := Verdict{Days: h.chart(repeats)}
	if h.loading() {
		verdict.Undecided = []connector.Code{RepeatedData, DateGap, VolumeAnomaly}
	}
	for _, found := range []ledger.Incident{f.repeated(repeats, owed), h.gap(), h.volume(), f.stale(now), f.rejected(), f.refused()} {
		if found.Code != "" && !slices.Contains(f.Settings.Mute, found.Code) && !slices.Contains(verdict.Undecided, found.Code) {
			found.Stream, found.Phase = f.Stream, ledger.Data
			verdict.Incidents = append(verdict.Incidents, found)
		}
	}
	return verdict
}

// Command spells a command on the stream, in backquotes.
func (f Facts) Command(name string, flags ...string) string {
	return "`" + strings.Join(slices.DeleteFunc(append([]string{"pawl", name, f.File, "--stream", f.Stream}, flags...), func(word string) bool { return word == "" }), " ") + "`"
}

func (f Facts) backfill(days []int64) string {
	return f.Command("backfill", "--from", schema.DayText(days[0]), "--to", schema.DayText(days[len(days)-1]))
}

func (f Facts) ack(code connector.Code) string { return f.Command("ack " + string(code)) }

func (f Facts) rejected() ledger.Incident {
	pile := f.Rejects.Rows
	if pile.Count == 0 {
		return ledger.Incident{}
	}
	// A reason can quote a value, and a cause may go to a webhook.
	cause := fmt.Sprintf("%s set aside", count(pile.Count, "row is", "rows are"))
	if pile.Newest.Column != "" {
		cause += fmt.Sprintf(", most recently for column %q", pile.Newest.Column)
	}
	next := fmt.Sprintf("%s says why. Mend the rows at the source, or mend the rules and run %s.", f.Command("rejects"), f.Command("redrive"))
	if pile.Newest.Stage == ledger.AtDestination {
		next = fmt.Sprintf("%s says why. Mend the table or the rows, then run %s.", f.Command("rejects"), f.Command("replay"))
	}
	return ledger.Incident{Code: RowsRejected, Cause: cause, Next: next, Newest: pile.Newest.Time}
}

func (f Facts) refused() ledger.Incident {
	pile := f.Rejects.Units
	if pile.Count == 0 {
		return ledger.Incident{}
	}
	cause := pile.Newest.File + " was refused whole"
	if pile.Count > 1 {
		cause += ", and so " + count(pile.Count-1, "other was", "others were")
	}
	return ledger.Incident{
		Code: connector.SourceRefused, Cause: cause, Critical: true, Newest: pile.Newest.Time,
		Next: fmt.Sprintf("%s says why. Mend it or the stream's settings; %s then reads it again.", f.Command("rejects"), f.Command("run", "--once")),
	}
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + many
}

// spell puts ordered days in words, as in "2026-01-15 to 2026-01-17, 2026-01-20".
func spell(days []int64) string {
	const shown = 5
	var spans []string
	for first, last := 0, 0; first < len(days); first = last + 1 {
		if len(spans) == shown {
			return strings.Join(spans, ", ") + " and " + count(len(days)-first, "more day", "more days")
		}
		for last = first; last+1 < len(days) && days[last+1] == days[last]+1; {
			last++
		}
		if spans = append(spans, schema.DayText(days[first])); last > first {
			spans[len(spans)-1] += " to " + schema.DayText(days[last])
		}
	}
	return strings.Join(spans, ", ")
}

func texts(days []int64) (texts []string) {
	for _, day := range days {
		texts = append(texts, schema.DayText(day))
	}
	return texts
}
