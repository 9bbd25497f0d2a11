package ingest

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/topic"
)

// settle does what had to wait for the end of a read.
func (s *stream) settle() error {
	if unit := s.read.whole; unit != nil && !s.partial && (!unit.Reread || s.out.Request.FirstDay == "") {
		if err := s.sweep(*unit); err != nil {
			return err
		}
	}
	if err := s.release(s.read.reread); err != nil {
		return err
	}
	return s.nameColumns()
}

// release publishes the held rows that won their key and are news. It may take many transactions,
// which is safe: positions follow the last, and the index keeps a second try from repeating any.
func (s *stream) release(reread bool) error {
	for s.held.rows > 0 {
		err := s.out.queue.add(func(c *commit) error {
			for s.held.rows > 0 && !c.full() && s.held.failure() == nil {
				s.judge(c, reread)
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

func (s *stream) judge(c *commit, reread bool) {
	r, record := s.held.next()
	winner, _ := s.held.winners.Get(r.key)
	known, found := s.index.Get(r.key)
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
			r := row{key: key, entry: index.Entry{Content: index.Gone, Version: known.Version, Rank: unit.Rank}, keySize: int32(len(record.Key))}
			s.held.winners.Put(key, r.entry)
			s.held.add(&r, record.Key)
		}
		return s.held.failure()
	})
	request, deletes := s.out.Request, int64(s.held.rows-before)
	if err != nil || deletes <= s.read.present || unit.Certain || unit.Reread && (request.Confirmed || request.Dry) {
		return err
	}
	s.read.counts.Refused++
	note := fmt.Sprintf("%s lacks %d of the topic's %d rows, which is over half, so none was deleted\n  If they are gone for good, run `pawl reset --stream %s --yes`.",
		unit.Name, deletes, deletes+s.read.present, s.Name)
	s.run.Note(note)
	s.out.Warn(s.Name, note)
	return s.held.reset()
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
