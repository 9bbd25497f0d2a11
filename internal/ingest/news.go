package ingest

import (
	"errors"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// ahead is how many keys are warmed together.
const ahead = 32

// take decides what becomes of each row that a writer holds.
func (s *stream) take(c *commit, w *writer) error {
	s.read.counts.Read += int64(len(w.rows) + len(w.rejects))
	decide := s.compare
	switch reading := w.unit.Reading; {
	case w.staged != nil:
		decide = s.put
	case reading == connector.Fetch || reading == connector.Snapshot:
		decide = s.compareFetched
	case reading == connector.Log:
		decide = s.pass
	}
	if w.staged == nil {
		s.stage.forget()
	}
	if s.index != nil && w.unit.Reading != connector.Log {
		done := s.index.Fetch(len(w.rows), func(i int) index.Key { return w.rows[i].key })
		defer done()
	}
	data, rejects := w.data, w.rejects
	for i := range w.rows {
		for ; len(rejects) > 0 && rejects[0].after == i; rejects = rejects[1:] {
			s.takeReject(c, w, rejects[0].Reject)
		}
		if i%ahead == 0 && s.index != nil {
			for _, r := range w.rows[i:min(i+ahead, len(w.rows))] {
				s.warm(r.key)
			}
		}
		r := &w.rows[i]
		record := data[:r.keySize+r.valueSize]
		data = data[len(record):]
		decide(c, w, r, record)
	}
	for _, reject := range rejects {
		s.takeReject(c, w, reject.Reject)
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

func (s *stream) warm(key index.Key) {
	s.index.Warm(key)
	s.held.warm(key)
}

// pass publishes a log's change.
func (s *stream) pass(c *commit, _ *writer, r *row, record []byte) {
	s.publish(c, r, record, r.inserted)
}

// compareFetched decides at once, since the key will not come again.
func (s *stream) compareFetched(c *commit, w *writer, r *row, record []byte) {
	known, found := s.index.Get(r.key)
	if w.unit.Whole && !s.partial {
		s.markPresent(r.key, known)
	}
	switch {
	case r.outside:
	case r.entry.Content == known.Content:
		s.read.counts.Unchanged++
		s.supersede(c, w.dry, r)
	case found && known.Rank > r.entry.Rank: // the log has said more since
		s.read.counts.Unchanged++
	case found && r.entry.Version < known.Version && !w.force:
		s.read.counts.Older++
	case s.partial:
		s.send(c, r, record, true)
	default:
		s.mend(c, w.unit.Reread, r, record, known)
	}
}

func (s *stream) markPresent(key index.Key, known index.Entry) {
	if s.held.lead(key, known); known.Content != index.Gone {
		s.read.present++
	}
}

// compare publishes a row at once if nothing that the read could still bring would make it a step back:
// its key is new, or its version is higher. Any other change, and any in a re-read, waits for the read's end.
func (s *stream) compare(c *commit, w *writer, r *row, record []byte) {
	known, found := s.index.Get(r.key)
	s.compareWith(c, w, r, record, known, found)
}

func (s *stream) compareWith(c *commit, w *writer, r *row, record []byte, known index.Entry, found bool) {
	differs, again := r.entry.Content != known.Content, w.unit.Reading >= connector.Again
	w.arrival.see(r, !differs)
	switch {
	case differs && !w.unit.Reread && (!found || !again && r.entry.Version > known.Version):
		if s.publish(c, r, record, known.Content == index.Gone); again {
			s.held.lead(r.key, r.entry) // so that a second row of this key is seen as a conflict
		}
		return
	case differs && found && r.entry.Version < known.Version && !w.force:
		s.read.counts.Older++
		return
	}
	rival, contested := s.held.winners.Get(r.key)
	if !contested && !again {
		rival = known // it is an earlier line of this unit if it has the same rank
	}
	if rival.Rank == r.entry.Rank && rival.Content != r.entry.Content && rival.Content != index.Gone {
		s.conflict(c, w, r, record[:r.keySize])
	}
	wins := !contested || !r.entry.Before(rival)
	if wins {
		s.held.lead(r.key, r.entry)
	}
	switch {
	case r.outside:
	case !differs:
		s.read.counts.Unchanged++
		s.supersede(c, w.dry, r)
	case wins:
		r.compared = found
		s.held.add(r, record, known)
	default:
		s.read.counts.Older++
	}
}

func (s *stream) supersede(c *commit, dry bool, r *row) {
	if !dry {
		s.rejects.supersede(c, r)
	}
}

// mend publishes a row that differs from the topic's. In a re-read it lists it, and if that is dry does no more.
func (s *stream) mend(c *commit, reread bool, r *row, record []byte, known index.Entry) {
	if reread {
		if s.noteDifference(r, record, known); s.out.Request.Dry {
			return
		}
	}
	s.publish(c, r, record, known.Content == index.Gone)
}

func (s *stream) publish(c *commit, r *row, record []byte, isNew bool) {
	if s.send(c, r, record, isNew); s.index == nil {
		return
	}
	entry := r.entry
	if entry.Content == index.Gone {
		entry.Version = schema.NoVersion // as the index would read it from the tombstone
	}
	s.held.touch(r.key)
	s.index.Put(r.key, entry)
}

func (s *stream) send(c *commit, r *row, record []byte, isNew bool) {
	change := topic.Updated
	if r.entry.Content == index.Gone {
		change = topic.Deleted
		s.read.counts.Deleted++
	} else if isNew {
		change = topic.Created
	}
	s.sent = true
	s.countDay(c, r.day, change)
	c.Add(s.read.stamp, change, record[:r.keySize], record[r.keySize:], r.entry.Rank, r.line)
	s.rejects.supersede(c, r)
	if s.read.counts.Published++; s.recall != nil {
		s.recall.note(r, record)
	}
}
