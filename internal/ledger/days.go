package ledger

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// Day is what has been published about one value of a stream's `date`.
type Day struct {
	Day     int64 `json:"day"`     // from 1970
	Rows    int64 `json:"rows"`    // keys that were added, less those that are known to have been deleted
	Changed int64 `json:"changed"` // corrections, among them rows that have moved here from another day
}

// DaysPerPage is how many days one entry of the state topic counts.
const DaysPerPage = 32

// DayPage is the stored form of some days. It commits with the rows that it counts.
type DayPage struct {
	TopicID string             `json:"topic"`
	First   int64              `json:"first"`
	Rows    [DaysPerPage]int64 `json:"rows"`
	Changed [DaysPerPage]int64 `json:"changed"`
}

func daysFolder(stream string) string { return "days/" + stream + "/" }

// DayPageKey is the key of the page that starts with a day.
func DayPageKey(stream string, first int64) string {
	return daysFolder(stream) + strconv.FormatInt(first, 10)
}

// Days lists, in order, the days about which a stream has published something.
func Days(state *store.Store, stream string) (days []Day) {
	layout, _, _ := store.Get[topic.Layout](state, topic.LayoutFolder+stream)
	for _, key := range state.Keys(daysFolder(stream)) {
		page, _, _ := store.Get[DayPage](state, key) // a damaged one counts nothing
		for i := range page.Rows {
			if page.TopicID == layout.TopicID && (page.Rows[i] != 0 || page.Changed[i] != 0) {
				days = append(days, Day{Day: page.First + int64(i), Rows: max(0, page.Rows[i]), Changed: page.Changed[i]})
			}
		}
	}
	slices.SortFunc(days, func(a, b Day) int { return cmp.Compare(a.Day, b.Day) })
	return days
}
