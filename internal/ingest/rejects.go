package ingest

import (
	"context"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// openRejects knows a stream's open rejects, so that none is stored twice and each is cleared when it is mended.
type openRejects struct {
	names  topic.Names
	byID   map[string]*openReject
	byKey  map[index.Key][]*openReject
	byRank map[uint32]map[*openReject]bool
}

type openReject struct {
	id      string
	digest  uint64    // of what the user sees
	key     index.Key // zero if the row had none
	order   index.Entry
	line    int64
	lastMet string // by this run
}

func summarize(reject ledger.Reject) *openReject {
	if reject.Stage == ledger.AtDestination {
		return nil
	}
	open := &openReject{
		id: reject.ID(), digest: xxh3.HashString(reject.String() + reject.Raw), line: reject.Line,
		order: index.Entry{Version: schema.NoVersion, Rank: reject.Rank},
	}
	if reject.Key != nil {
		open.key = index.KeyOf(reject.Key)
	}
	if reject.Version != nil {
		open.order.Version = *reject.Version
	}
	return open
}

func loadRejects(ctx context.Context, cluster *topic.Cluster, stream string) (*openRejects, error) {
	stored, err := ledger.OpenRejects(ctx, topic.Keyed{Cluster: cluster, Topic: cluster.RejectsTopic()}, stream+"/", summarize)
	r := &openRejects{
		names: cluster.Names, byID: map[string]*openReject{},
		byKey: map[index.Key][]*openReject{}, byRank: map[uint32]map[*openReject]bool{},
	}
	for _, open := range stored {
		if open != nil {
			r.remember(open)
		}
	}
	return r, err
}

// add tells whether the reject is new.
func (r *openRejects) add(c *commit, reject ledger.Reject, run string) bool {
	open := summarize(reject)
	earlier := r.byID[open.id]
	isNew := earlier == nil || earlier.digest != open.digest || earlier.order != open.order
	if isNew {
		c.put(reject.Record(r.names))
	}
	open.lastMet = run
	r.forget(earlier)
	r.remember(open)
	return isNew
}

// supersede clears the rejects of a key for which a newer row has got through.
func (r *openRejects) supersede(c *commit, newer *row) {
	if len(r.byKey) == 0 {
		return
	}
	for _, open := range slices.Clone(r.byKey[newer.key]) {
		order := open.order
		if order.Version == schema.NoVersion || newer.entry.Content == index.Gone { // its version may be what was wrong with it
			order.Version = newer.entry.Version
		}
		if order.Before(newer.entry) || !newer.entry.Before(order) && open.line <= newer.line {
			r.clear(c, open.id)
		}
	}
}

// clearStale clears the rejects of some ranks, which a run has read whole without meeting them.
func (r *openRejects) clearStale(c *commit, lowest, highest uint32, run string) {
	ranks := []uint32{highest}
	if lowest < highest {
		ranks = slices.DeleteFunc(slices.Collect(maps.Keys(r.byRank)), func(rank uint32) bool { return rank < lowest || rank > highest })
	}
	for _, rank := range ranks {
		for open := range r.byRank[rank] {
			if open.lastMet != run || run == "" {
				r.clear(c, open.id)
			}
		}
	}
}

func (r *openRejects) clear(c *commit, id string) {
	if open := r.byID[id]; open != nil {
		r.forget(open)
		c.put(ledger.Clear(r.names, id))
	}
}

func (r *openRejects) remember(open *openReject) {
	if r.byID[open.id] = open; open.key != (index.Key{}) {
		r.byKey[open.key] = append(r.byKey[open.key], open)
	}
	if r.byRank[open.order.Rank] == nil {
		r.byRank[open.order.Rank] = map[*openReject]bool{}
	}
	r.byRank[open.order.Rank][open] = true
}

func (r *openRejects) forget(open *openReject) {
	if open == nil {
		return
	}
	delete(r.byID, open.id)
	delete(r.byRank[open.order.Rank], open)
	if r.byKey[open.key] = slices.DeleteFunc(r.byKey[open.key], func(o *openReject) bool { return o == open }); len(r.byKey[open.key]) == 0 {
		delete(r.byKey, open.key)
	}
}
