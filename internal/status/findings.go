package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/watch"
)

// renewEvery is how often an incident is stored again if its figures keep moving, or if only one process can see its cause.
const renewEvery = time.Minute

// findings sets what holds now against the incidents that are stored. Those that it is not told of stay as they are.
type findings struct {
	stored map[string]ledger.Incident // by name
	found  map[string]ledger.Incident
	ended  map[string]bool
}

// change is an incident to be stored.
type change struct {
	ledger.Incident
	worse bool // it has opened, or has new evidence
	opens bool
}

func newFindings(stored []ledger.Incident) findings {
	f := findings{stored: map[string]ledger.Incident{}, found: map[string]ledger.Incident{}, ended: map[string]bool{}}
	for _, incident := range stored {
		f.stored[incident.Name()] = incident
	}
	return f
}

// decide says whether an incident's cause holds.
func (f findings) decide(incident ledger.Incident, holds bool) {
	if holds {
		f.found[incident.Name()] = incident
	} else {
		f.ended[incident.Name()] = true
	}
}

// settle gives the incidents that are to be shown, oldest first, and what has to be stored for Kafka to agree.
func (f findings) settle(now time.Time, shows func(ledger.Incident) bool) (open, resolved []ledger.Incident, changes []change) {
	open, resolved = []ledger.Incident{}, []ledger.Incident{}
	for name, found := range f.found {
		stored := f.stored[name]
		grew := found.Newest.After(stored.Newest) || slices.ContainsFunc(found.Days, func(day string) bool { return !slices.Contains(stored.Days, day) }) ||
			found.Critical && !stored.Critical
		// An acknowledgement covers what was known when it was given.
		c := change{opens: !stored.Open() || grew && stored.Acknowledged != nil}
		if found.Opened = now; !c.opens {
			found.Opened, found.Met, found.Acknowledged = stored.Opened, stored.Met, stored.Acknowledged
			found.Newest = slices.MaxFunc([]time.Time{found.Newest, stored.Newest}, time.Time.Compare)
		}
		c.Incident, c.worse = found, c.opens || grew
		reworded, aged := found.Cause != stored.Cause, now.Sub(stored.Met) > renewEvery
		if c.Met = now; c.worse || reworded && (aged || found.Phase == ledger.Data) || aged && found.Code == watch.Stuck {
			changes = append(changes, c)
		}
		open = append(open, found)
	}
	for name, stored := range f.stored {
		if _, found := f.found[name]; found || !shows(stored) {
			continue
		}
		if stored.Open() && f.ended[name] {
			stored.Resolved = now
			changes = append(changes, change{Incident: stored})
		}
		if stored.Open() {
			open = append(open, stored)
		} else {
			resolved = append(resolved, stored)
		}
	}
	order := func(a, b ledger.Incident) int {
		return cmp.Or(a.Opened.Compare(b.Opened), cmp.Compare(a.Name(), b.Name()))
	}
	slices.SortFunc(open, order)
	slices.SortFunc(resolved, order)
	slices.SortFunc(changes, func(a, b change) int { return order(a.Incident, b.Incident) })
	return open, resolved, changes
}
