package ledger

import (
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets/store"
)

// How much an Activity remembers.
const (
	newsKept     = 8 * 7 * 24 // hours
	arrivalsKept = 32
)

// Activity is when a stream has had news, and what its latest files or windows brought. It commits with the rows.
type Activity struct {
	// LastNews is when a row was last published, to within a minute.
	LastNews time.Time `json:"last_news,omitzero"`
	// Hours are the last 1,344 in which one was, oldest first, as spans of hours from 1970 with both ends included.
	Hours    [][2]int64 `json:"hours,omitempty"`
	Arrivals []Arrival  `json:"arrivals,omitempty"` // oldest first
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
		if at.Sub(a.LastNews) < time.Minute {
			return false
		}
	case last >= 0 && hour == a.Hours[last][1]+1:
		a.Hours[last][1] = hour
	default:
		a.Hours = append(a.Hours, [2]int64{hour, hour})
	}
	a.LastNews = at.UTC().Truncate(time.Second)
	for first, kept := len(a.Hours)-1, int64(newsKept); first >= 0; first-- {
		span := &a.Hours[first]
		if kept -= span[1] - span[0] + 1; kept <= 0 {
			span[0], a.Hours = span[0]-kept, a.Hours[first:]
			break
		}
	}
	return true
}

// Arrived adds an arrival.
func (a *Activity) Arrived(arrival Arrival) {
	arrival.Time = now()
	a.Arrivals = append(a.Arrivals[max(0, len(a.Arrivals)+1-arrivalsKept):], arrival)
}
