//go:build linux

package faults

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

// change is one thing that happened to one key. No two of a stream have the same seq.
type change struct {
	id, seq int64
	deleted bool
}

// note is the rest of the row, which shows whether it arrived whole.
func (c change) note() string {
	return fmt.Sprintf("%d of %d%s", c.seq, c.id, strings.Repeat("!", int(c.seq%40)))
}

// row is what a reader found. A delete has no seq.
type row struct {
	change
	text     string
	from, to string // of a history's window
}

func (r row) is(c change) bool {
	return r.deleted == c.deleted && (r.deleted || r.seq == c.seq && r.text == c.note())
}

// hotKeys are changed again and again. Every other key is written once, so that nothing can hide its loss.
const hotKeys = 60

// model is the right answer for one stream, and how far each reader has got through it.
type model struct {
	mu      sync.Mutex
	changes map[int64][]change // by key, in order
	seq     int64
	// skippable is the seq up to which the topic may lack changes that a later one has replaced.
	skippable int64
	excuses   int // faults under way that make that so for all

	published map[int64][]change // as the topic's reader found them
	topicAt   map[int64]int      // how many of a key's changes the topic has passed
	tableAt   map[int64]int      // and the destination
	kept      int                // rows that a history or an append was last seen with
}

func newModel() *model {
	return &model{changes: map[int64][]change{}, published: map[int64][]change{}, topicAt: map[int64]int{}, tableAt: map[int64]int{}}
}

// next makes up a batch in which no key comes twice. Its last change is no delete, so a table's highest seq tells which batch it has reached.
func (m *model) next(random *rand.Rand, fresh int, deletes bool) (batch []change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	add := func(id int64, deleted bool) {
		m.seq++
		batch = append(batch, change{id, m.seq, deleted})
		m.changes[id] = append(m.changes[id], batch[len(batch)-1])
	}
	for range fresh {
		add(hotKeys+m.seq, false)
	}
	for i, id := range random.Perm(hotKeys)[:6] {
		earlier := m.changes[int64(id)]
		add(int64(id), deletes && i == 0 && len(earlier) > 0 && !earlier[len(earlier)-1].deleted)
	}
	return batch
}

// table is the live rows as they were after the change with a seq.
func (m *model) table(seq int64) map[int64]change {
	live := map[int64]change{}
	for id, changes := range m.changes {
		for _, c := range slices.Backward(changes) {
			if c.seq <= seq {
				if !c.deleted {
					live[id] = c
				}
				break
			}
		}
	}
	return live
}

// now is the live rows, in order.
func (m *model) now() []change {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.table(m.seq)), func(a, b change) int { return int(a.seq - b.seq) })
}

// behind is how many changes came after a seq.
func (m *model) behind(seq int64) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seq - seq
}

// excuse lets the topic skip replaced changes that are made before the result is called.
func (m *model) excuse() func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.excuses++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.excuses, m.skippable = m.excuses-1, m.seq
	}
}

// inTopic judges the topic's next record.
func (m *model) inTopic(r row) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	changes, at, earlier := m.changes[r.id], m.topicAt[r.id], m.published[r.id]
	skipped := slices.IndexFunc(changes[at:], r.is)
	switch {
	case len(earlier) > 0 && r.is(earlier[len(earlier)-1]) && (!r.deleted || skipped < 0), skipped < 0 && slices.ContainsFunc(earlier, r.is):
		return fmt.Errorf("twice in the topic: %+v", r)
	case skipped < 0 && slices.ContainsFunc(changes, r.is):
		return fmt.Errorf("out of order in the topic: %+v after %+v", r, changes[at-1])
	case skipped < 0:
		return fmt.Errorf("made up in the topic: %+v", r)
	}
	m.topicAt[r.id], m.published[r.id] = at+skipped+1, append(earlier, changes[at+skipped])
	if skipped > 0 && m.excuses == 0 && changes[at+skipped-1].seq > m.skippable {
		return fmt.Errorf("lost from the topic: %+v", changes[at+skipped-1])
	}
	return nil
}

// inTable judges the destination's current rows on the way.
func (m *model) inTable(rows []row) error {
	found := map[int64]row{}
	for _, r := range rows {
		if _, twice := found[r.id]; twice {
			return fmt.Errorf("twice in the destination: key %d", r.id)
		}
		found[r.id] = r
	}
	for id := range m.tableAt {
		if _, there := found[id]; !there {
			found[id] = row{change: change{id: id, deleted: true}}
		}
	}
	for id, r := range found {
		at := max(m.tableAt[id]-1, 0)
		skipped := slices.IndexFunc(m.changes[id][at:], r.is)
		if skipped < 0 && (r.deleted || slices.ContainsFunc(m.changes[id], r.is)) {
			return fmt.Errorf("backwards in the destination: %+v after %+v", r, m.changes[id][at])
		} else if skipped < 0 {
			return fmt.Errorf("made up in the destination: %+v", r)
		}
		m.tableAt[id] = at + skipped + 1
	}
	return nil
}

// differs compares rows with the table as it was at a seq.
func (m *model) differs(rows []row, seq int64) error {
	want := m.table(seq)
	for _, r := range rows {
		if !r.is(want[r.id]) {
			return fmt.Errorf("it has %+v, not %+v", r, want[r.id])
		}
		delete(want, r.id)
	}
	for _, c := range want {
		return fmt.Errorf("it lacks %d rows, such as %+v", len(want), c)
	}
	return nil
}

// current picks a mode's live rows. An append has none.
func current(mode string, rows []row) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.to != "" || mode == "append" })
}

// onTheWay judges one look at the destination.
func (m *model) onTheWay(mode string, rows []row) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen, highest := map[int64]bool{}, int64(0)
	for _, r := range rows {
		if highest = max(highest, r.seq); seen[r.seq] {
			return fmt.Errorf("twice in the destination: %+v", r)
		}
		seen[r.seq] = !r.deleted
	}
	switch mode {
	case "history", "append":
		if len(rows) < m.kept {
			return fmt.Errorf("backwards in the destination: %d rows after %d", len(rows), m.kept)
		}
		m.kept = len(rows)
	case "overwrite":
		if err := m.differs(rows, highest); err != nil {
			return fmt.Errorf("a mix of reads in the destination: %w", err)
		}
	}
	return m.inTable(current(mode, rows))
}

// restored forgets how far the destination had got.
func (m *model) restored() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tableAt, m.kept = map[int64]int{}, 0
}

// exact says why the topic and the destination are not yet what they have to end as.
func (m *model) exact(mode string, rows []row) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var latest []row
	for _, published := range m.published {
		if c := published[len(published)-1]; !c.deleted {
			latest = append(latest, row{change: c, text: c.note()})
		}
	}
	if err := m.differs(latest, math.MaxInt64); err != nil {
		return fmt.Errorf("lost from the topic: %w", err)
	}
	if err := m.differs(current(mode, rows), math.MaxInt64); err != nil && mode != "append" {
		return fmt.Errorf("wrong in the destination: %w", err)
	}
	if mode == "history" || mode == "append" {
		return m.keepsAll(mode, rows)
	}
	return nil
}

// keepsAll compares a history or an append with every record of the topic.
func (m *model) keepsAll(mode string, rows []row) error {
	versions, deletes := map[int64]row{}, map[int64]int{}
	for _, r := range rows {
		if r.deleted {
			deletes[r.id]++
		} else {
			versions[r.seq] = r
		}
	}
	left := len(rows)
	for id, published := range m.published {
		for i, c := range published {
			if c.deleted && mode == "history" {
				continue
			}
			if left--; c.deleted {
				deletes[id]--
			}
			if deletes[id] < 0 || !c.deleted && !versions[c.seq].is(c) {
				return fmt.Errorf("wrong in the destination: it lacks %+v", c)
			}
			if mode == "history" && i > 0 && !published[i-1].deleted && versions[published[i-1].seq].to != versions[c.seq].from {
				return fmt.Errorf("wrong in the destination: the window of %+v does not start where that of %+v ends", versions[c.seq], versions[published[i-1].seq])
			}
		}
	}
	if left != 0 {
		return fmt.Errorf("wrong in the destination: it has %d rows that the topic lacks", left)
	}
	return nil
}
