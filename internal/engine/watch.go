package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// WatchEvery is how often a process looks for new requests.
const WatchEvery = 300 * time.Millisecond

// watch returns errReplan once the plan no longer holds. What it cannot find out now, it asks again.
func (r *round) watch(ctx context.Context) error {
	ticker := time.NewTicker(WatchEvery)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		if ends, err := r.cluster.Ends(ctx, r.cluster.RequestsTopic()); err == nil && ends[0] != r.requestsEnd {
			return errReplan
		} else if errors.Is(err, topic.ErrNoTopic) && r.isDestroyed(ctx) {
			return errDestroyed
		}
		if r.Once {
			continue
		}
		scheduled := slices.ContainsFunc(r.streams, func(s stream) bool { return s.entry.Reconcile.Every > 0 })
		if (r.NoIngest || scheduled) && tick%4 == 0 && r.glance(ctx) == nil {
			layouts, err := r.Layouts(r.state)
			if submitted, _ := r.schedule(ctx); submitted || r.NoIngest && err == nil && r.streamsChanged(ctx, layouts) {
				return errReplan
			}
		}
	}
}

// isDestroyed asks twice, since a broker that has just started may not know a topic yet.
func (r *round) isDestroyed(ctx context.Context) bool {
	time.Sleep(WatchEvery)
	infos, err := r.cluster.Describe(ctx, r.cluster.OwnTopics()...)
	return err == nil && len(infos) == 0
}

// schedule submits the reconcile that `reconcile: {every: …}` calls for, and tells whether it has.
func (r *round) schedule(ctx context.Context) (bool, error) {
	request := ledger.Request{Kind: ledger.Reconcile, Phases: Phases(r.Pipeline, ledger.Source, ledger.Destination), Parents: map[string]string{}}
	for _, s := range r.streams {
		every := s.entry.Reconcile.Every
		if _, paused := r.requests.Paused(s.name); every == 0 || paused || r.NoIngest || r.Trial {
			continue
		}
		// The first is due that long after the stream was last read before this process started, or after the start.
		latest := ledger.Latest(r.state, s.name)
		since := slices.MinFunc([]time.Time{r.started, latest.Started}, time.Time.Compare)
		if earlier, found := r.reconciles[s.name]; found {
			if since = earlier.Time; slices.Contains(earlier.Left(r.state), s.name) && !r.requests.Canceled(earlier.ID) {
				since = time.Now()
			}
		}
		if latest.ID != "" && time.Since(since) >= every {
			request.Streams, request.Parents[s.name] = append(request.Streams, s.name), latest.ID
		}
	}
	if request.Streams == nil {
		return false, nil
	}
	request.ID = fmt.Sprintf("scheduled-%d", r.requestsEnd) // the same in every process that has read the log this far
	return true, ledger.Submit(ctx, r.cluster, &request)
}
