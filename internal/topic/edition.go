package topic

import (
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
)

// Edition is one version of the pipeline file. In a group, a member is given nothing that a member with a later edition could have.
type Edition struct {
	Digest string `json:"digest"`
	// Since is when a process first ran it. Restarting one does not make its edition any later.
	Since time.Time `json:"since"`
}

// outranked tells whether another member has a later edition and a claim on a topic or task.
// One that was not told which streams to run has a claim even on those that its file has dropped.
func (o offer) outranked(name string, offers []offer) bool {
	return slices.ContainsFunc(offers, func(other offer) bool {
		later := other.Edition.Digest != o.Edition.Digest && other.Edition.Since.After(o.Edition.Since)
		return later && (other.AllStreams || other.Wants[name] != nil)
	})
}

// yield takes from each offer's wants what it is outranked on, and lists that.
func yield(offers []offer) (left []offer, yielded [][]string) {
	left, yielded = slices.Clone(offers), make([][]string, len(offers))
	for i, o := range offers {
		left[i].Wants = maps.Clone(o.Wants)
		for name := range o.Wants {
			if o.outranked(name, offers) {
				delete(left[i].Wants, name)
				yielded[i] = append(yielded[i], name)
			}
		}
	}
	return left, yielded
}

// standing is what a member remembers of its edition's claim on each topic or task.
type standing struct {
	yielded []string        // in this generation
	had     map[string]bool // in some generation, it was not yielded
	lost    map[string]bool // and in a later one, it was
}

// enter notes a generation. It fails rather than go back to work that a later edition has taken from it.
// A process that started behind a later edition is a rollback, and does get the work once that has gone.
func (s *standing) enter(o offer, share Share, yielded []string) error {
	if s.yielded = yielded; len(yielded) > 0 && o.GreedySince != 0 {
		return connector.Fatalf(connector.Superseded, "a process with a later pipeline file is running").
			Hint("Use its file. To go back to this one, stop that process first.")
	}
	for name := range o.Wants {
		if share[name] != nil && s.lost[name] {
			return connector.Fatalf(connector.Superseded, "a changed pipeline file has superseded the one that this process read, and no process runs it now").
				Hint("Start Pawl again, with the changed file or, to roll back, with this one.")
		}
		if slices.Contains(yielded, name) {
			s.lost[name] = s.had[name]
		} else {
			s.had[name] = true
		}
	}
	return nil
}

// Runs says which edition the member has, and whether it is to run all of its streams. Call it before Join.
func (m *Member) Runs(edition Edition, allStreams bool) {
	m.offer.Edition, m.offer.AllStreams = edition, allStreams
}

// Superseded tells whether, at the last Join, a member with a later edition had a claim on any of the wants.
func (m *Member) Superseded() bool { return len(m.standing.yielded) > 0 }
