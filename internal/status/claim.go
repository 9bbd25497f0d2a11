package status

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

const (
	claimFolder = "claim/"
	// A claim is worked under for half of its life. The other half allows for clocks that differ.
	claimFor = 2 * time.Minute
	// claimWait is how long another's claim is waited for.
	claimWait = 15 * time.Second
)

var errBusy = errors.New("another process is telling the webhook of incidents; what it leaves is sent the next time")

// alone does some work while no other process does any, with the state up to date. Each writes a claim
// of its own and reads the log to its end, so of two that overlap, at least the later sees the other.
func (m *Monitor) alone(ctx context.Context, work func(context.Context) error) error {
	cluster, state, own := m.view.Cluster, m.view.State, claimFolder+ledger.NewID()
	release := []topic.Record{{Topic: cluster.StateTopic(), Key: own}}
	contested := func() bool {
		return slices.ContainsFunc(state.Keys(claimFolder), func(key string) bool {
			until, _, _ := store.Get[time.Time](state, key)
			if key != own && time.Now().After(until) {
				release = append(release, topic.Record{Topic: cluster.StateTopic(), Key: key})
			}
			return key != own && time.Now().Before(until)
		})
	}
	attempt := func() (err error) {
		if err := state.Refresh(ctx); err != nil {
			return err
		} else if contested() {
			return errBusy
		}
		claimed, cancel := context.WithTimeout(ctx, claimFor/2)
		defer cancel()
		defer func() { err = errors.Join(err, m.writeAnyway(ctx, release...)) }()
		if err := cluster.Write(claimed, []topic.Record{{Topic: cluster.StateTopic(), Key: own, Value: offsets.Seal(time.Now().Add(claimFor))}}); err != nil {
			return err
		}
		if err := state.Refresh(claimed); err != nil {
			return err
		} else if contested() {
			return errBusy
		}
		return work(claimed)
	}
	for deadline := time.Now().Add(claimWait); ; time.Sleep(rand.N(300 * time.Millisecond)) {
		if err := attempt(); !errors.Is(err, errBusy) || time.Now().After(deadline) {
			return err
		}
	}
}

// writeAnyway stores what must be stored even if the process is being stopped.
func (m *Monitor) writeAnyway(ctx context.Context, records ...topic.Record) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return m.view.Cluster.Write(ctx, records)
}
