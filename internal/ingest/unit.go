package ingest

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
)

// This file records what a unit held besides news: rejects, conflicts, differences, and how it ended.

// named is how many of a unit's rejects, and of its conflicts, the log names.
const named = 3

func (s *stream) takeReject(c *commit, w *writer, reject ledger.Reject) {
	// A rejected row counts as present: it is not deleted, and no lower unit's row takes its place.
	if w.keyless = w.keyless || reject.Key == nil; reject.Key != nil && w.unit.Reading != connector.Log {
		key := index.KeyOf(reject.Key)
		rival, contested := s.held.winners.Get(key)
		if known, found := s.index.Get(key); w.staged != nil {
			s.stage.add(&row{key: key, unit: w.number, rejected: true}, nil, index.Entry{})
		} else if w.unit.Whole {
			s.markPresent(key, known)
		} else if found && known.Rank == reject.Rank && (!contested || rival.Before(known)) {
			s.held.lead(key, known)
		}
	}
	if w.dry {
		s.read.counts.Rejected++
	}
	if !w.keepsRejects() {
		return
	}
	// A poll meets the same bad row again and again, and that is no news.
	if isNew := s.rejects.add(c, reject, s.run.ID); !isNew && (w.unit.Reading == connector.Fetch || w.unit.Reading == connector.Window) && !w.unit.Reread {
		return
	}
	s.read.counts.Rejected++
	if w.toldRejects++; w.toldRejects <= named || w.unit.Reading == connector.Log && w.toldRejects%1000 == 0 {
		c.after = append(c.after, func() { s.out.Warn(s.Name, "rejected "+reject.String()) })
	}
}

// keepsRejects is false for a unit whose rejects were stored when it was first read, or that only compares.
func (w *writer) keepsRejects() bool {
	return !w.dry && (w.unit.Reading != connector.Witness || w.unit.Reread)
}

// conflict counts, and names the first few of, the rows that differ from an earlier one
// of their key in the same unit. With no version to order them, the key may be wrong.
func (s *stream) conflict(c *commit, w *writer, r *row, key []byte) {
	if s.Rules.Schema.Version != "" || w.unit.Reading == connector.Witness || r.entry.Content == index.Gone {
		return
	}
	s.read.counts.Conflicts++
	if w.toldConflicts++; w.toldConflicts <= named {
		message := fmt.Sprintf("%s:%d: %s is on an earlier line too, with other values; the later line wins\n"+
			"  If these are different rows, add a column to `key`. If one is newer, name its column in `version`.",
			w.unit.Name, r.line, s.keyText(key))
		c.after = append(c.after, func() { s.out.Warn(s.Name, message) })
	}
}

func (s *stream) keyText(key []byte) string {
	if decoder, err := s.layout.NewDecoder(); err == nil {
		key, _ = decoder.Key(&kgo.Record{Key: key}) // the stream's own encoder made it
	}
	return s.Rules.Schema.KeyText(key)
}

// closeUnit records how a unit ended.
func (s *stream) closeUnit(c *commit, w *writer) {
	refusal := ledger.Reject{Stream: s.Name, Stage: ledger.WholeUnit, File: w.unit.Name, Rank: w.unit.Rank, Run: s.run.ID}
	s.noteArrival(c, w)
	sound := w.refusal == nil && w.outcome != connector.Repeat
	whole := sound && (w.unit.Reading == connector.Again || w.unit.Reading == connector.Witness)
	// A reject without a key could be any key's row, so nothing is known to have left the unit.
	s.read.renewed[w.unit.Rank], s.read.reread = whole && !w.keyless, s.read.reread || w.unit.Reread
	complete := sound && w.unit.Whole && w.outcome == connector.Complete
	if w.staged == nil {
		if s.read.finished = s.read.finished || complete || sound && !w.unit.Whole && w.unit.Reading == connector.Fetch; complete && !w.keyless {
			s.read.whole = &w.unit
		}
	}
	switch {
	case w.refusal != nil && w.unit.Reading != connector.Witness:
		refusal.Reason = w.refusal.Error()
		s.rejects.add(c, refusal, s.run.ID)
		s.read.counts.Refused++
		c.after = append(c.after, func() { s.out.Warn(s.Name, refusal.String()) })
	case w.refusal != nil || !w.keepsRejects():
	case complete && (w.staged == nil || len(s.stage.columns) == 0):
		s.rejects.clearStale(c, 0, w.unit.Rank, s.run.ID)
	case whole:
		s.rejects.clearStale(c, w.unit.Rank, w.unit.Rank, s.run.ID)
	default:
		if s.rejects.clear(c, refusal.ID()); w.outcome == connector.Repeat {
			s.read.counts.Repeats++
		}
	}
}

// differing is a row of a re-read that is not the topic's.
type differing struct {
	at         int // in the run's list
	key, value []byte
}

func (s *stream) noteDifference(r *row, record []byte, known index.Entry) {
	repairs := &s.run.Repairs
	kind, count := connector.Different, &repairs.Different
	switch {
	case known.Content == index.Gone:
		kind, count = connector.Missing, &repairs.Missing
	case r.entry.Content == index.Gone:
		kind = connector.Deleted
	}
	if *count++; len(repairs.Rows) >= connector.MaxDifferences {
		return
	}
	if record = bytes.Clone(record); kind == connector.Different && s.out.Request.Dry {
		s.read.differ = append(s.read.differ, differing{len(repairs.Rows), record[:r.keySize], record[r.keySize:]})
	}
	repairs.Rows = append(repairs.Rows, connector.Difference{Key: s.keyText(record[:r.keySize]), Kind: kind})
}

// nameColumns finds in which columns the rows that a comparison has listed differ.
func (s *stream) nameColumns() error {
	if len(s.read.differ) == 0 {
		return nil
	}
	decoder, err := s.layout.NewDecoder()
	if err != nil {
		return err
	}
	for _, d := range s.read.differ {
		ours, _, err := s.last(d.key)
		if err != nil {
			return err
		}
		theirs, err := decoder.Row(s.read.stamp.Record(d.key, d.value, 0))
		row := &s.run.Repairs.Rows[d.at]
		for i := range ours {
			if err == nil && !bytes.Equal(ours[i], theirs[i]) {
				row.Columns = append(row.Columns, s.Rules.Schema.Columns[i].Name)
			}
		}
		if row.Columns == nil && ours != nil {
			row.Columns = []string{"a column that was dropped or widened since"}
		}
	}
	return nil
}
