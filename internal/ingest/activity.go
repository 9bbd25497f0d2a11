package ingest

import (
	"math"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// arrival counts what a unit brings that is not new.
type arrival struct {
	watched               bool
	firstAsked, lastAsked int64 // no day lies between them if it asked for none
	first, last           int64
	held, strays          int64
}

func newArrival(unit connector.Unit) arrival {
	a := arrival{first: math.MaxInt64, last: math.MinInt64, firstAsked: math.MaxInt64}
	first, last, asked := daysOf(unit.Days)
	if asked {
		a.firstAsked, a.lastAsked = first, last
	}
	a.watched = !unit.Reread && (asked || unit.Reading == connector.First)
	return a
}

// see counts a row, which the topic may hold already.
func (a *arrival) see(r *row, held bool) {
	day := int64(r.day)
	if r.day != noDay {
		a.first, a.last = min(a.first, day), max(a.last, day)
	}
	if a.firstAsked <= a.lastAsked && (r.day == noDay || a.firstAsked <= day && day <= a.lastAsked) {
		return
	}
	if a.strays++; held {
		a.held++
	}
}

// noteArrival records a unit that has ended.
func (s *stream) noteArrival(c *commit, w *writer) {
	a, copied := &w.arrival, w.outcome == connector.Repeat
	if !copied && (!a.watched || w.refusal != nil || w.valid == 0 || w.unit.Days.First != "" && a.strays == 0) {
		return
	}
	arrival := ledger.Arrival{Time: time.Now().UTC(), Run: s.run.ID, Unit: w.unit.Name, Asked: w.unit.Days, Rows: w.valid, Held: a.held, Copy: copied}
	if a.first <= a.last {
		arrival.Days = connector.Days{First: schema.DayText(a.first), Last: schema.DayText(a.last)}
	}
	s.activity.Arrived(arrival)
	s.storeActivity(c)
}

func (s *stream) storeActivity(c *commit) {
	if s.activityQueued {
		return
	}
	s.activityQueued = true
	c.last = append(c.last, func() topic.Record {
		s.activityQueued = false
		return topic.Record{Topic: s.out.env.Cluster.StateTopic(), Key: ledger.ActivityKey(s.Name), Value: offsets.Seal(s.activity)}
	})
}
