package ingest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// redrive is the built-in source that reads a stream's rejects. Each keeps its rank
// and version, so the index lets it through once, and never over a newer row.
type redrive struct{ *output }

func (r redrive) Read(ctx context.Context, _ connector.Request, _ connector.Output) error {
	for _, s := range r.streams {
		if !s.requested {
			continue
		}
		log := topic.Keyed{Cluster: r.env.Cluster, Topic: r.env.Cluster.RejectsTopic()}
		open, err := ledger.OpenRejects(ctx, log, s.Name+"/"+string(ledger.AtSource)+"/", func(reject ledger.Reject) ledger.Reject {
			reject.Raw, reject.Bytes = "", nil
			return reject
		})
		if err != nil {
			return err
		}
		// Newest first, so that of two rejects of one key only the later is published.
		rejects := slices.SortedFunc(maps.Values(open), func(a, b ledger.Reject) int {
			return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(b.Line, a.Line))
		})
		if err := r.drive(s, rejects); err != nil {
			return err
		}
	}
	return nil
}

func (r redrive) drive(s *stream, rejects []ledger.Reject) error {
	w, err := r.begin(connector.Unit{Stream: s.Name, Name: "rejects", Reading: connector.Fetch})
	if err != nil {
		return err
	}
	var passed []string
	var failing, unread int
	seen := map[string]bool{}
	for i, reject := range rejects {
		if reject.Row == nil || s.Rules.ByContent { // its place among equal rows is unknown
			unread++
		} else if r.put(w, reject, seen) {
			passed = append(passed, reject.ID())
		} else {
			failing++
		}
		if !w.Full() && i+1 < len(rejects) {
			continue
		}
		if err := r.Advance(); err != nil {
			return err
		}
		err := r.queue.add(func(c *commit) error {
			for _, id := range passed {
				s.rejects.clear(c, id)
			}
			return nil
		})
		if passed = nil; err != nil {
			return err
		}
	}
	if s.read.counts.Rejected += int64(failing + unread); unread > 0 {
		s.run.Note(fmt.Sprintf("%d rejects can only be mended at the source, since their rows could not be split or kept", unread))
	}
	return r.Settle(s.Name)
}

// put tells whether the reject's row is valid now. One that is not stays the reject that it was.
func (r redrive) put(w *writer, reject ledger.Reject, seen map[string]bool) bool {
	w.unit.Rank = reject.Rank
	w.builder.Restore(reject.Row)
	if fields, invalid := w.builder.Finish(); invalid == nil {
		key := string(w.encoder.AppendKey(nil, fields))
		if seen[key] && w.stream.Rules.Schema.Version == "" {
			w.builder.Reset()
			return true
		}
		seen[key] = true
	}
	valid := w.Put(connector.Upsert, connector.Origin{Line: reject.Line})
	w.rejects = nil
	return valid
}
