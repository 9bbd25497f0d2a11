package ledger

import (
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets/store"
)

// How much an Activity remembers.
const (
	newsKept       = 8 * 7 * 24 // hours
	repeatsKept    = 64
	repeatsKeptFor = 90 * 24 * time.Hour
)

// Activity is when a stream has had news, and what its latest files or windows brought. It commits with the rows.
type Activity struct {
	// LastNews is when a row was last published, to within a minute.
	LastNews time.Time `json:"last_news,omitzero"`
	// Hours are the last 1,344 in which one was, oldest first, as spans of hours from 1970 with both ends included.
	Hours [][2]int64 `json:"hours,omitempty"`
	// Fresh is the arrival that brought the latest day or, without a `date`, the last that brought news.
	Fresh Arrival `json:"fresh,omitzero"`
	// Steps is how many arrivals in a row have each brought a later day.
	Steps   int      `json:"steps,omitempty"`
	Repeats []Repeat `json:"repeats,omitempty"` // the latest, oldest first
}

// Repeat is an arrival of data that was already held, with the activity's Fresh and Steps at that time.
type Repeat struct {
	Arrival
	After Arrival `json:"after,omitzero"`
	Steps int     `json:"steps,omitempty"`
}

// Arrival is the first read of a file, or a fetch of a window that brought rows of other days than it asked for.
type Arrival struct {
	Time  time.Time      `json:"time"`
	Run   string         `json:"run"`
	Unit  string         `json:"unit"`
	Asked connector.Days `json:"asked,omitzero"`
	Days  connector.Days `json:"days,omitzero"` // that its rows span
	Rows  int64          `json:"rows"`          // that were valid
	// Held is how many of those the topic already had. Of a window, only those of other days count.
	Held int64 `json:"held,omitempty"`
	// Copy says that it was not read, since it is a copy of an earlier file.
	Copy bool `json:"copy,omitempty"`
}

// ActivityKey is the key of a stream's Activity in the state topic.
func ActivityKey(stream string) string { return "activity/" + stream }

// ActivityOf reads a stream's. It is zero if there is none, or if its entry is damaged.
func ActivityOf(state *store.Store, stream string) Activity {
	activity, _, _ := store.Get[Activity](state, ActivityKey(stream))
	return activity
}

// News notes that rows were published, and tells whether that changed anything.
func (a *Activity) News(at time.Time) bool {
	hour, last := at.Unix()/3600, len(a.Hours)-1
	switch {
	case last >= 0 && hour <= a.Hours[last][1]:
		if repeated := len(a.Repeats) > 0 && a.Repeats[len(a.Repeats)-1].Time.After(a.LastNews); !repeated && at.Sub(a.LastNews) < time.Minute {
			return false
		}
	case last >= 0 && hour == a.Hours[last][1]+1:
		a.Hours[last][1] = hour
	default:
		a.Hours = append(a.Hours, [2]int64{hour, hour})
	}
	a.LastNews = at.UTC()
	for first, kept := len(a.Hours)-1, int64(newsKept); first >= 0; first-- {
		span := &a.Hours[first]
		if kept -= span[1] - span[0] + 1; kept <= 0 {
			span[0], a.Hours = span[0]-kept, a.Hours[first:]
			break
		}
	}
	return true
}

// Arrived notes an arrival.
func (a *Activity) Arrived(arrival Arrival) {
	a.Repeats = slices.DeleteFunc(a.Repeats, func(r Repeat) bool { return r.Unit == arrival.Unit || arrival.Time.Sub(r.Time) > repeatsKeptFor })
	switch later := arrival.Days.Last > a.Fresh.Days.Last; {
	case arrival.repeats(later):
		a.Repeats = append(a.Repeats[max(0, len(a.Repeats)+1-repeatsKept):], Repeat{Arrival: arrival, After: a.Fresh, Steps: a.Steps})
	case later:
		a.Fresh, a.Steps = arrival, a.Steps+1
	case arrival.Days.Last == a.Fresh.Days.Last:
		a.Fresh, a.Steps = arrival, 0
	}
}

// repeats tells whether the arrival brought what was there already. One with a later day than any before does not.
func (a Arrival) repeats(later bool) bool {
	switch {
	case a.Copy:
		return true
	case a.Days.Last == "":
		return a.Held == a.Rows
	case a.Asked.First != "":
		later = a.Days.Last >= a.Asked.First && a.Days.First <= a.Asked.Last
	}
	return !later && 2*a.Held > a.Rows
}
