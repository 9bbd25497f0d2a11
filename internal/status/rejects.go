package status

import (
	"context"
	"slices"
	"strings"
	"unique"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/watch"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// latestKept is how many rejects of a pile are kept to be shown.
const latestKept = 50

// rejects follows the rejects topic. It keeps a few bytes for each that is open, and decodes only the latest.
type rejects struct {
	next  int64
	open  map[uint64]unique.Handle[pileName] // by a hash of the id
	piles map[pileName]*pile
}

type pileName struct {
	stream string
	units  bool
}

type pile struct {
	count  int
	latest []sealedReject // oldest first
}

type sealedReject struct {
	hash   uint64
	sealed []byte
}

func (r *rejects) refresh(ctx context.Context, log store.Log) error {
	if r.open == nil {
		r.open, r.piles = map[uint64]unique.Handle[pileName]{}, map[pileName]*pile{}
	}
	end, err := log.ReadFrom(ctx, r.next, func(id string, sealed []byte) error {
		hash := xxh3.HashString(id)
		if name, had := r.open[hash]; had {
			p := r.piles[name.Value()]
			p.count, p.latest = p.count-1, slices.DeleteFunc(p.latest, func(kept sealedReject) bool { return kept.hash == hash })
			delete(r.open, hash)
		}
		if sealed == nil {
			return nil
		}
		stream, rest, _ := strings.Cut(id, "/")
		name := pileName{stream, strings.HasPrefix(rest, string(ledger.WholeUnit)+"/")}
		if r.open[hash] = unique.Make(name); r.piles[name] == nil {
			r.piles[name] = &pile{}
		}
		p := r.piles[name]
		p.count, p.latest = p.count+1, append(p.latest[max(0, len(p.latest)+1-latestKept):], sealedReject{hash, slices.Clone(sealed)})
		return nil
	})
	if err == nil {
		r.next = end
	}
	return err
}

// latest decodes up to so many of a pile, newest first. They may be fewer than are open.
func (r *rejects) latest(name pileName, most int) (latest []ledger.Reject) {
	if p := r.piles[name]; p != nil {
		for _, kept := range slices.Backward(p.latest[max(0, len(p.latest)-most):]) {
			if reject, err := offsets.Unseal[ledger.Reject](kept.sealed); err == nil { // `pawl rejects` reports a damaged one
				latest = append(latest, reject)
			}
		}
	}
	return latest
}

func (r *rejects) of(stream string) watch.Rejects {
	sum := func(name pileName) (sum watch.Pile) {
		if p := r.piles[name]; p != nil {
			sum = watch.Pile{Count: p.count, Newest: append(r.latest(name, 1), ledger.Reject{})[0]}
		}
		return sum
	}
	return watch.Rejects{Rows: sum(pileName{stream, false}), Units: sum(pileName{stream, true})}
}
