package files

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/offsets"
)

// follower keeps one stream up with its files.
type follower struct {
	*stream
	*catalog
	ctx    context.Context
	store  store
	settle time.Duration
	out    connector.Output

	firstSeen map[string]timedStamp // of files that are dated in the future
	refused   map[string]stamp      // so that they are left alone until they change
	unmarked  map[string]bool       // those that the user knows to be waiting for their marker
	bookmarks map[uint32]*bookmark  // by rank
	warned    bool                  // of fields that no row has
}

type timedStamp struct {
	stamp
	at time.Time
}

// pass is one look at the folder. Each new file is a read of its own. But once a file is read
// that others may outrank, all the rest join its read, so that only each key's winner is published.
type pass struct {
	*follower
	listed   []sighting      // by path
	vanished map[string]bool // since then
	top      uint32          // the highest rank that had rows before the pass

	joint    uint32             // the lowest rank in the joint read, or 0 if there is none
	keysLeft bool               // a rewritten file may have lost keys, which any other file may hold
	covered  map[uint32]bool    // the files that the pass has read from their start, or must not read
	deferred []offsets.Position // those of rewritten and of complete files, which stand only once the read has settled

	rereading bool

	waiting map[string]bool
	settled time.Time // when all that are waiting will have
}

func (f *follower) newPass(listed []sighting) *pass {
	return &pass{follower: f, listed: listed, vanished: map[string]bool{}, covered: map[uint32]bool{}, waiting: map[string]bool{}}
}

func (p *pass) find(path string) (now stamp, present bool) {
	at, found := slices.BinarySearchFunc(p.listed, path, func(seen sighting, path string) int { return strings.Compare(seen.path, path) })
	if !found || p.vanished[path] {
		return stamp{}, false
	}
	return p.listed[at].stamp, true
}

func (p *pass) has(known *file) bool {
	_, present := p.find(known.path)
	return present
}

func (f *follower) list() ([]sighting, error) {
	listed, err := f.glob.list(f.ctx, f.store)
	return slices.DeleteFunc(listed, func(seen sighting) bool { return f.marker.is(seen.path) }), err
}

// reread reads all files again, as one read.
func (f *follower) reread() error {
	listed, err := f.list()
	if err != nil {
		return err
	}
	p := f.newPass(listed)
	p.joint, p.rereading = 1, true
	return p.finishJoint()
}

// scan reads what has changed among the listed files, or only among the chosen ones if that is not nil.
// It returns those that have to settle first, and when they will have.
func (f *follower) scan(listed []sighting, chosen map[string]bool) (map[string]bool, time.Time, error) {
	p := f.newPass(listed)
	if err := p.promoteCopies(); err != nil {
		return nil, time.Time{}, err
	}
	listed = slices.DeleteFunc(slices.Clone(listed), func(seen sighting) bool { return chosen != nil && !chosen[seen.path] || !p.due(seen) })
	if err := p.followRenames(listed); err != nil {
		return nil, time.Time{}, err
	}
	rank := func(seen sighting) uint32 {
		if known := p.byPath[seen.path]; known != nil {
			return known.rank
		}
		return math.MaxUint32
	}
	slices.SortStableFunc(listed, func(a, b sighting) int { return cmp.Compare(rank(a), rank(b)) })
	for _, known := range p.files {
		if known.hasRows() {
			p.top = known.rank
		}
	}
	for _, seen := range listed {
		p.out.Expect(p.Name, seen.stamp.Size)
	}
	for _, seen := range listed {
		if err := p.visit(seen); err != nil {
			return nil, time.Time{}, err
		}
	}
	if err := p.finishJoint(); err != nil {
		return nil, time.Time{}, err
	}
	return p.waiting, p.settled, p.forgiveMissing()
}

// due tells whether a file needs to be opened.
func (p *pass) due(seen sighting) bool {
	known := p.byPath[seen.path]
	switch {
	case seen.stamp.Size == 0 || p.refused[seen.path] == seen.stamp:
		return false
	case known == nil:
		return true
	}
	return !known.Done || known.Refused || !known.Reliable && !p.trusts(known) || known.Stamp != seen.stamp || p.rulesChanged(known) ||
		known.Growing && time.Now().After(p.settlesAt(seen))
}

// rulesChanged tells whether a file's rejects were made under other settings, and so may be valid now.
func (p *pass) rulesChanged(known *file) bool {
	return known.RejectedUnder != "" && known.RejectedUnder != p.reading
}

// visit decides what a file's change is, and reads what that calls for.
func (p *pass) visit(seen sighting) error {
	settles := p.settlesAt(seen)
	v := &visit{pass: p, sighting: seen, file: p.byPath[seen.path], started: time.Now()}
	v.final = !v.started.Before(settles)
	if v.file == nil {
		v.file = p.add(seen.path)
		if err := p.out.Advance(p.change(v.file, *v.file)...); err != nil {
			return err
		}
	}
	if ready, err := v.consultMarker(); !ready {
		p.out.Expect(p.Name, -seen.stamp.Size)
		return err
	}
	// The listing may be old by now, and only the bytes that it found are read.
	v.final = v.final && !slices.ContainsFunc(p.store.glance([]string{seen.path}), func(now stamp) bool { return now != seen.stamp })
	known, err := v.file, v.examine()
	switch {
	case errors.Is(err, format.ErrUnfinished):
		p.waiting[seen.path], p.covered[known.rank] = true, p.covered[known.rank] || !v.sound
		p.settled = slices.MaxFunc([]time.Time{p.settled, settles}, time.Time.Compare)
	case errors.Is(err, fs.ErrNotExist):
		p.vanished[seen.path] = true
	case err != nil:
		return err
	}
	if p.out.Expect(p.Name, v.reported-seen.stamp.Size); p.joint != 0 {
		return nil
	}
	return p.settleRead()
}

func (p *pass) settleRead() error {
	positions := p.deferred
	p.deferred = nil
	return p.out.Settle(p.Name, positions...)
}

// settlesAt is when a file will count as finished if it does not change again.
func (p *pass) settlesAt(seen sighting) time.Time {
	modified := time.Unix(0, seen.stamp.Modified)
	if first := p.firstSeen[seen.path]; first.stamp == seen.stamp {
		modified = first.at
	} else if now := time.Now(); modified.After(now) { // another machine's clock wrote it
		modified = now
		p.firstSeen[seen.path] = timedStamp{seen.stamp, now}
	}
	return modified.Add(p.settle)
}

// finishJoint reads the unchanged files that could have a say in the joint read, and settles it.
func (p *pass) finishJoint() error {
	if p.joint == 0 {
		return nil
	}
	contested := p.out.Holding(p.Name)
	for _, known := range p.files {
		now, present := p.find(known.path)
		needed := !p.Rules.ByContent && (p.keysLeft || contested && known.rank > p.joint)
		if p.complete.IsSet() { // where each file is the whole table, only the highest is ever read
			needed = !p.complete.Table && (p.keysLeft || known.rank > p.joint)
		}
		if !needed && !p.rereading || !present || now != known.Stamp || !known.hasRows() || known.Refused || p.covered[known.rank] {
			continue
		}
		p.out.Expect(p.Name, now.Size)
		v := &visit{pass: p, sighting: sighting{known.path, now}, file: known, final: true}
		if err := v.read(connector.Witness, nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return p.settleRead()
}

// forgiveMissing clears the refusal of files that have been taken away.
func (p *pass) forgiveMissing() error {
	for _, known := range p.files {
		if !known.Refused || p.has(known) {
			continue
		}
		w, err := p.out.Begin(connector.Unit{Stream: p.Name, Name: known.path, Rank: known.rank, Reading: connector.Onward})
		if err != nil {
			return err
		}
		w.End(connector.Partial)
		next := *known
		next.Refused = false
		delete(p.refused, known.path)
		if err := p.out.Settle(p.Name, p.change(known, next)...); err != nil {
			return err
		}
	}
	return nil
}
