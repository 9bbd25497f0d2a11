package ingest

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// take decides what becomes of each row that a writer holds.
func (s *stream) take(c *commit, w *writer) error {
	s.read.counts.Read += int64(len(w.rows) + len(w.rejects))
	s.takeRejects(c, w)
	const ahead = 32
	data := w.data
	for i := range w.rows {
		if i%ahead == 0 {
			for _, r := range w.rows[i:min(i+ahead, len(w.rows))] {
				s.index.Warm(r.key)
				s.held.winners.Warm(r.key)
			}
		}
		r := &w.rows[i]
		s.compare(c, w, r, data[:r.keySize+r.valueSize])
		data = data[r.keySize+r.valueSize:]
	}
	if w.firstDay <= w.lastDay {
		s.run.Cover(w.firstDay, w.lastDay)
	}
	if w.drop(); w.ended {
		s.closeUnit(c, w)
	}
	err := s.held.failure()
	if s.index != nil {
		err = errors.Join(err, s.index.Err())
	}
	if w.occurrences != nil {
		err = errors.Join(err, w.occurrences.Err())
	}
	return err
}

// compare publishes a row at once if nothing that the read could still bring would make it a
// step back: its key is new, or its version is higher. Any other change waits for the read's end.
func (s *stream) compare(c *commit, w *writer, r *row, record []byte) {
	known, found := s.index.Get(r.key)
	differs := r.entry.Content != known.Content
	switch {
	case differs && (!found || r.entry.Version > known.Version):
		if s.publish(c, r, record, known); w.unit.Reading == connector.Again {
			s.held.winners.Put(r.key, r.entry) // so that a second row of this key is seen as a conflict
		}
		return
	case differs && r.entry.Version < known.Version:
		s.read.counts.Older++
		return
	}
	rival, contested := s.held.winners.Get(r.key)
	if !contested && (w.unit.Reading == connector.First || w.unit.Reading == connector.Onward) {
		rival = known // it is an earlier line of this unit if it has the same rank
	}
	if rival.Rank == r.entry.Rank && rival.Content != r.entry.Content && rival.Content != index.Gone {
		s.conflict(c, w, r, record[:r.keySize])
	}
	wins := !contested || !r.entry.Before(rival)
	if wins {
		s.held.winners.Put(r.key, r.entry)
	}
	switch {
	case !differs:
		s.read.counts.Unchanged++
		s.rejects.supersede(c, r)
	case wins:
		s.held.add(r, record)
	default:
		s.read.counts.Older++
	}
}

func (s *stream) publish(c *commit, r *row, record []byte, known index.Entry) {
	change := topic.Updated
	if r.entry.Content == index.Gone {
		change = topic.Deleted
	} else if known.Content == index.Gone {
		change = topic.Created
	}
	c.Add(s.read.stamp, change, record[:r.keySize], record[r.keySize:], r.entry.Rank, r.line)
	s.index.Put(r.key, r.entry)
	s.rejects.supersede(c, r)
	s.read.counts.Published++
}

// release publishes the held rows that won their key and are news. It may take many transactions,
// which is safe: positions follow the last, and the index keeps a second try from repeating any.
func (s *stream) release() error {
	for s.held.rows > 0 {
		err := s.out.queue.add(func(c *commit) error {
			for s.held.rows > 0 && !c.full() && s.held.failure() == nil {
				s.judge(c)
			}
			s.record(c)
			return errors.Join(s.held.failure(), s.index.Err(), s.out.ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	return s.held.reset()
}

func (s *stream) judge(c *commit) {
	r, record := s.held.next()
	winner, _ := s.held.winners.Get(r.key)
	known, _ := s.index.Get(r.key)
	if s.read.renewed[known.Rank] {
		known.Rank = 0 // had that unit still held the key, its row would be the winner
	}
	switch {
	case r.entry.Content == known.Content:
		s.read.counts.Unchanged++
	case r.entry != winner || r.entry.Before(known):
		s.read.counts.Older++
	default:
		s.publish(c, r, record, known)
	}
}

// conflict counts, and names the first few of, the rows that differ from an earlier one
// of their key in the same unit. With no version to order them, the key may be wrong.
func (s *stream) conflict(c *commit, w *writer, r *row, key []byte) {
	if s.Rules.Schema.Version != "" || w.unit.Reading == connector.Witness || r.entry.Content == index.Gone {
		return
	}
	s.read.counts.Conflicts++
	const named = 3
	if w.noted++; w.noted > named {
		return
	}
	decoder, err := s.layout.NewDecoder()
	if err == nil {
		key, _ = decoder.Key(&kgo.Record{Key: key}) // the stream's own encoder made it
	}
	message := fmt.Sprintf("%s:%d: %s is on an earlier line too, with other values; the later line wins\n"+
		"  If these are different rows, add a column to `key`. If one is newer, name its column in `version`.",
		w.unit.Name, r.line, s.Rules.Schema.KeyText(key))
	c.after = append(c.after, func() { s.out.env.Tally.Note(s.Name, message) })
}

// closeUnit records how a unit ended.
func (s *stream) closeUnit(c *commit, w *writer) {
	refusal := ledger.Reject{Stream: s.Name, Stage: ledger.WholeUnit, File: w.unit.Name, Rank: w.unit.Rank, Run: s.run.ID}
	whole := w.refusal == nil && w.outcome != connector.Repeat && (w.unit.Reading == connector.Again || w.unit.Reading == connector.Witness)
	s.read.renewed[w.unit.Rank] = whole
	switch {
	case w.unit.Reading == connector.Witness:
	case w.refusal != nil:
		refusal.Reason = w.refusal.Error()
		s.rejects.add(c, refusal, s.run.ID)
		s.read.counts.Refused++
		c.after = append(c.after, func() { s.out.env.Tally.Note(s.Name, refusal.String()) })
	default:
		if s.rejects.clear(c, refusal.ID()); whole {
			s.rejects.clearStale(c, w.unit.Rank, s.run.ID)
		}
		if w.outcome == connector.Repeat {
			s.read.counts.Repeats++
		}
	}
}

func (s *stream) takeRejects(c *commit, w *writer) {
	for _, reject := range w.rejects {
		if reject.Key == nil {
			continue
		}
		// A rejected row counts as present: no lower unit's row takes the place of the one that this unit gave.
		key := index.KeyOf(reject.Key)
		rival, contested := s.held.winners.Get(key)
		if known, found := s.index.Get(key); found && known.Rank == reject.Rank && (!contested || rival.Before(known)) {
			s.held.winners.Put(key, known)
		}
	}
	if rejects := w.rejects; len(rejects) > 0 && w.unit.Reading != connector.Witness {
		for _, reject := range rejects {
			s.rejects.add(c, reject, s.run.ID)
		}
		s.read.counts.Rejected += int64(len(rejects))
		c.after = append(c.after, func() { s.out.env.Tally.NoteRejects(s.Name, rejects) })
	}
}
