package ledger

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// Day is what has been published about one value of a stream's `date`.
type Day struct {
	Day     int64 `json:"day"`     // from 1970
	Rows    int64 `json:"rows"`    // keys that were added, less those that are known to have been deleted
	Changed int64 `json:"changed"` // corrections, among them rows that have moved here from another day
	// Began and Grew are when its first row was published, and when its last new one was.
	Began time.Time `json:"began"`
	Grew  time.Time `json:"grew"`
}

// DaysPerPage is how many days one entry of the state topic counts.
const DaysPerPage = 32

// DayPage is the stored form of some days. It commits with the rows that it counts.
type DayPage struct {
	TopicID string             `json:"topic"`
	First   int64              `json:"first"`
	Rows    [DaysPerPage]int64 `json:"rows"`
	Changed [DaysPerPage]int64 `json:"changed"`
	Began   [DaysPerPage]int64 `json:"began"` // in seconds from 1970
	Grew    [DaysPerPage]int64 `json:"grew"`

	counted, grown uint32 // a bit for each day, since the last Seal
}

// Count counts a row that is being published about one of the page's days.
func (p *DayPage) Count(day int64, change topic.Change) {
	at := day - p.First
	switch p.counted |= 1 << at; change {
	case topic.Created:
		p.Rows[at]++
		p.grown |= 1 << at
	case topic.Deleted:
		p.Rows[at]--
	default:
		p.Changed[at]++
	}
}

// Seal dates what has been counted since the last call, and gives the page as it is stored.
func (p *DayPage) Seal(at time.Time) []byte {
	for i := range DaysPerPage {
		if p.counted&(1<<i) != 0 && p.Began[i] == 0 {
			p.Began[i], p.Grew[i] = at.Unix(), at.Unix()
		} else if p.grown&(1<<i) != 0 {
			p.Grew[i] = at.Unix()
		}
	}
	p.counted, p.grown = 0, 0
	return offsets.Seal(p)
}

func daysFolder(stream string) string { return "days/" + stream + "/" }

// DayPageKey is the key of the page that starts with a day.
func DayPageKey(stream string, first int64) string {
	return daysFolder(stream) + strconv.FormatInt(first, 10)
}

// Days lists, in order, the days about which a stream has published something. It stops once it has
// so many from before a time, since a long history is slow to read and says little of today.
func Days(state *store.Store, layout *topic.Layout, before time.Time, enough int) (days []Day) {
	var firsts []int64
	for _, key := range state.Keys(daysFolder(layout.Stream)) {
		if first, err := strconv.ParseInt(path.Base(key), 10, 64); err == nil {
			firsts = append(firsts, first)
		}
	}
	slices.Sort(firsts)
	for _, first := range slices.Backward(firsts) {
		if enough <= 0 {
			break
		}
		key, had := DayPageKey(layout.Stream, first), len(days)
		page, _, _ := store.Get[DayPage](state, key) // a damaged one counts nothing
		for i := range page.Rows {
			if page.TopicID == layout.TopicID && (page.Rows[i] != 0 || page.Changed[i] != 0) {
				days = append(days, Day{
					Day: page.First + int64(i), Rows: max(0, page.Rows[i]), Changed: page.Changed[i], Began: time.Unix(page.Began[i], 0), Grew: time.Unix(page.Grew[i], 0),
				})
			}
		}
		if first*24*3600 <= before.Unix() {
			enough -= len(days) - had
		}
	}
	slices.SortFunc(days, func(a, b Day) int { return cmp.Compare(a.Day, b.Day) })
	return days
}
