package ingest

import (
	"math"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// noDay is the day of a row that has none.
const noDay = math.MinInt32

// Days from 1900 to 2199 are counted, which bounds what a commit holds of them.
const firstCounted, lastCounted = -25567, 84005

func dayOf(rows *schema.Schema, fields schema.Fields) int32 {
	day, dated := rows.DayOf(fields)
	if !dated {
		return noDay
	}
	return int32(min(max(day, noDay+1), math.MaxInt32))
}

func daysOf(days connector.Days) (first, last int64, set bool) {
	first, firstErr := schema.ParseDay(days.First)
	last, lastErr := schema.ParseDay(days.Last)
	return first, last, firstErr == nil && lastErr == nil
}

// dayPage is a stored page with what this attempt has added.
type dayPage struct {
	ledger.DayPage
	queued bool // to be stored by the commit that is filling
}

// countDay counts a row that is being published under its day.
func (s *stream) countDay(c *commit, day int32, change topic.Change) {
	if day < firstCounted || day > lastCounted {
		return
	}
	first := int64(day) &^ (ledger.DaysPerPage - 1)
	page := s.days[first]
	if page == nil {
		page = &dayPage{}
		if page.DayPage, _, _ = store.Get[ledger.DayPage](s.out.env.State, ledger.DayPageKey(s.Name, first)); page.TopicID != s.layout.TopicID {
			page.DayPage = ledger.DayPage{TopicID: s.layout.TopicID, First: first}
		}
		s.days[first] = page
	}
	if page.Count(int64(day), change); !page.queued {
		page.queued = true
		c.last = append(c.last, func() topic.Record {
			page.queued = false
			return topic.Record{Topic: s.out.env.Cluster.StateTopic(), Key: ledger.DayPageKey(s.Name, first), Value: page.Seal(time.Now())}
		})
	}
}
