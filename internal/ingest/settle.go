package ingest

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// settle does what had to wait for the end of a read.
func (s *stream) settle() error {
	if unit := s.read.whole; unit != nil && !s.partial && (!unit.Reread || s.out.Request.FirstDay == "") {
		if err := s.sweep(*unit); err != nil {
			return err
		}
	}
	if err := s.unstage(); err != nil {
		return err
	}
	if err := s.release(s.read.reread); err != nil {
		return err
	}
	if err := s.nameColumns(); err != nil || s.read.heldDeletes == nil && !s.read.mendsDeletes {
		return err
	} else if s.read.heldDeletes != nil {
		return s.out.Raise(s.Name, s.read.heldDeletes)
	}
	return s.out.Resolve(s.Name, connector.DeletesHeld)
}

// release publishes the held rows that won their key and are news.
func (s *stream) release(reread bool) error {
	if err := s.drain(&s.held.spool, func(c *commit, r *row, record []byte) { s.judge(c, reread, r, record) }); err != nil {
		return err
	}
	return s.held.reset()
}

// drain decides on each row of a spool. It may take many transactions, which is safe:
// positions follow the last, and the index keeps a second try from repeating any.
func (s *stream) drain(rows *spool, decide func(*commit, *row, []byte)) error {
	for rows.more() {
		err := s.out.queue.add(func(c *commit) error {
			for n := 0; rows.more() && !c.full() && n < batchRecords; n++ {
				if n%ahead == 0 {
					rows.peek(ahead, s.warm)
				}
				if r, record := rows.next(); rows.err == nil {
					decide(c, r, record)
				}
			}
			s.record(c)
			return errors.Join(rows.err, s.held.failure(), s.index.Err(), s.out.ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	return rows.err
}

func (s *stream) judge(c *commit, reread bool, r *row, record []byte) {
	winner, known, found := r.entry, s.held.known, true
	if !s.held.undisturbed(r) {
		winner, _ = s.held.winners.Get(r.key)
		known, found = s.index.Get(r.key)
	}
	if s.read.renewed[known.Rank] {
		known.Rank = 0 // had that unit still held the key, its row would be the winner
	}
	switch {
	case r.entry.Content == known.Content:
		s.read.counts.Unchanged++
	case r.entry != winner || found && r.entry.Before(known) && (!reread || !s.out.Request.Force):
		s.read.counts.Older++
	default:
		s.mend(c, reread, r, record, known)
	}
}

// eachLive passes on records of the topic that hold their key's current row. The index has only hashes of keys.
func (s *stream) eachLive(each func(*topic.Decoder, *kgo.Record, index.Key, index.Entry) error) error {
	if s.partial {
		s.closeIndex()
	}
	if err := errors.Join(s.out.Flush(), s.openIndex()); err != nil {
		return err
	}
	cluster := s.out.env.Cluster
	ends, err := cluster.Ends(s.out.ctx, s.Topic)
	if err != nil {
		return err
	}
	decoder, err := s.layout.NewDecoder()
	if err != nil {
		return err
	}
	return cluster.Scan(s.out.ctx, s.Topic, topic.Spans(nil, ends), func(record *kgo.Record) error {
		key := index.KeyOf(record.Key)
		if known, _ := s.index.Get(key); known.Content != index.Gone {
			return each(decoder, record, key, known)
		}
		return nil
	})
}

// sweep holds a delete for each key of the topic that a whole read has not met, and no higher rank has given.
func (s *stream) sweep(unit connector.Unit) error {
	before := s.held.rows
	err := s.eachLive(func(decoder *topic.Decoder, record *kgo.Record, key index.Key, known index.Entry) error {
		if _, met := s.held.winners.Get(key); met || known.Rank > unit.Rank {
			return nil
		}
		if _, err := decoder.Key(record); err == nil { // else someone else wrote it
			r := row{key: key, entry: index.Entry{Content: index.Gone, Version: known.Version, Rank: unit.Rank}, keySize: int32(len(record.Key)), day: noDay}
			if fields, err := decoder.Row(record); err == nil {
				r.day = dayOf(s.Rules.Schema, fields)
			}
			s.held.lead(key, r.entry)
			r.compared = true
			s.held.add(&r, record.Key, known)
		}
		return s.held.failure()
	})
	if err != nil || s.allowsDeletes(unit, int64(s.held.rows-before), s.read.present) {
		return err
	}
	s.read.finished = false
	return s.held.reset()
}

// allowsDeletes tells whether a unit may delete what it lacks. Over half of its scope needs a confirmation.
func (s *stream) allowsDeletes(unit connector.Unit, deletes, present int64) bool {
	request := s.out.Request
	if deletes <= present || unit.Certain || unit.Reread && (request.Confirmed || request.Dry) {
		s.read.mendsDeletes = !request.Dry && (unit.Reread || len(s.Complete.Columns) == 0 && unit.Only.Column == "")
		return true
	}
	s.read.counts.Refused++
	s.read.heldDeletes = connector.Fatalf(connector.DeletesHeld, "%s lacks %d of the topic's %d rows, which is over half, so none was deleted", unit.Name, deletes, deletes+present).
		Hint("If they are gone for good, run `pawl reset --stream %s --yes`.", s.Name)
	s.run.Note(s.read.heldDeletes.Error())
	return false
}

// finish gives the record of where the topic ends after a complete read, up to which `mode: overwrite` delivers.
func (s *stream) finish() ([]topic.Record, error) {
	if s.Mode != connector.Overwrite || !s.read.finished {
		return nil, nil
	}
	env, key := s.out.env, offsets.FinishedKey(s.Name)
	if s.finished == nil {
		if stored, _, _ := store.Get[offsets.Finished](env.State, key); stored.TopicID == s.layout.TopicID {
			s.finished = stored.Ends
		}
	}
	ends := func() ([]int64, error) {
		if err := s.out.Flush(); err != nil {
			return nil, err
		}
		ends, err := env.Cluster.Ends(s.out.ctx, s.Topic)
		return ends[:min(len(ends), int(s.layout.Partitions))], err
	}
	if now, err := ends(); err != nil || slices.Equal(now, s.finished) {
		return nil, err
	}
	// A transaction's markers are written after its commit, and before the next transaction can start.
	err := s.out.write(s.run.Records(env.Cluster.Names)...)
	if s.recorded = time.Now(); err == nil {
		s.finished, err = ends()
	}
	return []topic.Record{{Topic: env.Cluster.StateTopic(), Key: key, Value: offsets.Seal(offsets.Finished{TopicID: s.layout.TopicID, Ends: s.finished})}}, err
}

// Clear implements connector.Writer.
func (w *writer) Clear() error {
	s := w.stream
	if err := s.held.reset(); err != nil { // what a snapshot has met so far is gone too
		return err
	}
	if err := s.sweep(connector.Unit{Rank: w.unit.Rank, Certain: true}); err != nil {
		return err
	}
	if err := s.release(false); err != nil {
		return err
	}
	return s.out.queue.add(func(c *commit) error {
		s.rejects.clearStale(c, 0, w.unit.Rank, "")
		return nil
	})
}
