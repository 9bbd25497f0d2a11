package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/watch"
)

// This file decides, for each kind of incident that nothing else raises, whether its cause holds.

func (s *survey) judgeData(facts watch.Facts) []watch.Day {
	if gap := s.stored[ledger.Incident{Stream: facts.Stream, Phase: ledger.Data, Code: watch.DateGap}.Name()]; gap.Open() && gap.Acknowledged == nil && gap.Days != nil {
		facts.OpenGap = gap.Days[0]
	}
	verdict := watch.Judge(facts, s.Time)
	if s.loading.Load() {
		return verdict.Days
	}
	for _, stored := range s.stored {
		if stored.Stream == facts.Stream && stored.Phase == ledger.Data && !slices.Contains(verdict.Undecided, stored.Code) {
			s.decide(stored, false)
		}
	}
	for _, incident := range verdict.Incidents {
		s.decide(incident, true)
	}
	return verdict.Days
}

func (s *survey) judgeBacklog(facts watch.Facts, b backlog) {
	age := b.age(s.Time)
	s.decide(ledger.Incident{
		Stream: facts.Stream, Phase: ledger.Destination, Code: watch.Lagging,
		Cause: "records have waited for the destination since " + b.oldest.UTC().Format(time.RFC3339),
		Next: fmt.Sprintf("If no process delivers, start %s. If one does, look for a lock or a slow query at the destination.\nIf such a wait is ordinary, raise `max_lag`.",
			facts.Command("run")),
	}, age > facts.Settings.MaxLag && !facts.Paused)

	var used float64
	if b.retention > 0 {
		used = float64(age) / float64(b.retention)
	}
	s.judgeRetention(ledger.Incident{
		Stream: facts.Stream, Phase: ledger.Destination, Cause: fmt.Sprintf("records have waited for %.0f %% of the topic's retention", 100*used), Next: startIt,
	}, used)
}

// The shares of a retention at which its incident stays open, opens, and is critical.
const riskStays, riskOpens, riskCritical = 0.4, 0.5, 0.8

const startIt = "Start the pipeline, or `pawl resume` it."

func (s *survey) judgeRetention(incident ledger.Incident, used float64) {
	incident.Code, incident.Critical = connector.RetentionAtRisk, used >= riskCritical
	s.decide(incident, used >= riskOpens || used >= riskStays && s.stored[incident.Name()].Open())
}

const (
	askSourceEvery = 15 * time.Minute
	askSourceFor   = 5 * time.Second
)

// sourceRetention is the source's last answer.
type sourceRetention struct {
	asked time.Time
	used  float64
	what  string
	err   error
}

func (s *survey) judgeSourceRetention(ctx context.Context) error {
	keeper, keeps := s.view.Source.(connector.Keeper)
	// A single run has only just freed what the source kept, so it asks only to end the incident.
	incident := ledger.Incident{Phase: ledger.Source, Code: connector.RetentionAtRisk}
	if !keeps || s.once && !s.stored[incident.Name()].Open() {
		return nil
	}
	r := &s.retention
	if time.Since(r.asked) > askSourceEvery || s.stored[incident.Name()].Open() && time.Since(r.asked) > renewEvery {
		ctx, cancel := context.WithTimeout(ctx, askSourceFor)
		defer cancel()
		r.used, r.what, r.err = keeper.Retention(ctx)
		r.asked = time.Now()
	}
	if stored := s.stored[incident.Name()]; r.err == nil && !stored.Met.After(r.asked.Add(askSourceFor)) && !stored.Resolved.After(r.asked.Add(askSourceFor)) {
		incident.Cause, incident.Next = r.what, startIt+" If it is not needed any more, run `pawl destroy --yes`."
		s.judgeRetention(incident, r.used)
	}
	return r.err
}

// stuckAfter is the longest that work may fail before it is stuck.
const stuckAfter = 10 * time.Second

// judgeEfforts can only speak of the work that this process does.
func (s *survey) judgeEfforts() {
	if s.tally == nil {
		return
	}
	for work, health := range s.tally.Health(min(s.view.RetryFor, stuckAfter)) {
		incident := ledger.Incident{Stream: work.Stream, Phase: work.Phase, Code: watch.Stuck, Critical: true}
		name := incident.Name()
		if health.Stuck != nil {
			cause, next, hinted := strings.Cut(health.Stuck.Error(), "\n  ")
			if !hinted {
				next = "Check that it is up and that its address is right. Nothing is lost, and Pawl goes on from where it was."
			}
			incident.Cause, incident.Next = fmt.Sprintf("work at the %s keeps failing: %s", work.Phase, cause), strings.ReplaceAll(next, "\n  ", "\n")
			s.decide(incident, true)
			s.raised[name] = true
			continue
		}
		// Another process may have other partitions of the stream, and renews the incident while it is stuck.
		if met := s.stored[name].Met; health.Sound && (s.raised[name] || s.once || met.Before(health.Began) || s.Time.Sub(met) > 3*renewEvery) {
			s.decide(incident, false)
		}
		if !s.stored[name].Open() {
			delete(s.raised, name)
		}
	}
}

// newColumnFor is how long a column is new.
const newColumnFor = 7 * 24 * time.Hour

func (s *survey) judgeNewColumns() {
	for _, stored := range s.stored {
		if stored.Code == connector.NewColumn && s.Time.Sub(stored.Met) > newColumnFor {
			s.decide(stored, false)
		}
	}
}
