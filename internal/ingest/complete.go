package ingest

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// This file is `complete`. A unit that holds all rows of some scopes counts whole or not at all, and only
// where no higher rank holds the same scope. Neither is known before the read ends, so all its rows are staged.

// stage is the rows of a read's complete units.
type stage struct {
	*spool
	units   []*stagedUnit
	columns []int // whose values make a row's scope
	// live has, by scope, no fewer than the rows that the topic holds. It is nil until the topic has been scanned.
	live      *index.Table
	hash      []byte
	rewritten map[uint32]bool // the ranks of the units that have changed
}

type stagedUnit struct {
	*writer
	asked            []uint64 // the scopes that it covers even where it has no row
	present, missing int64    // of the topic's rows in its scopes
}

func (u *stagedUnit) counts() bool { return u.refusal == nil && u.outcome == connector.Complete }

// outranks tells whether what the topic has of a key came from a higher unit that still stands.
func (g *stage) outranks(known index.Entry, u *stagedUnit) bool {
	return known.Rank > u.unit.Rank && !u.force && !g.rewritten[known.Rank]
}

// stageUnit makes a writer's rows wait for the end of the read.
func (s *stream) stageUnit(w *writer) {
	if s.stage == nil {
		s.stage = &stage{spool: &spool{folder: s.folder}}
		for _, name := range append(slices.Clone(s.Complete.Columns), w.unit.Only.Column) {
			if column := s.Rules.Schema.Index(name); column >= 0 {
				s.stage.columns = append(s.stage.columns, column)
			}
		}
	}
	w.staged, w.number = &stagedUnit{writer: w}, uint32(len(s.stage.units))
	s.stage.units = append(s.stage.units, w.staged)
}

func (g *stage) scopeOf(fields schema.Fields) uint64 {
	g.hash = g.hash[:0]
	for _, column := range g.columns {
		g.hash = append(binary.AppendUvarint(g.hash, uint64(len(fields[column]))), fields[column]...)
	}
	return xxh3.Hash(g.hash) | 1
}

// askedScopes lists the scope of each day that a unit asked for, given one of its rows.
func (s *stream) askedScopes(unit connector.Unit, fields schema.Fields) (scopes []uint64) {
	rows := s.Rules.Schema
	date := rows.Index(rows.Date)
	first, last, asked := daysOf(unit.Days)
	others := slices.ContainsFunc(s.stage.columns, func(column int) bool { return column != date && column != rows.Index(unit.Only.Column) })
	if !asked || others || !slices.Contains(s.stage.columns, date) || rows.Columns[date].Type.Kind != schema.Date {
		return nil
	}
	fields = slices.Clone(fields)
	for day := first; day <= last; day++ {
		fields[date] = schema.AppendLong(nil, day)
		scopes = append(scopes, s.stage.scopeOf(fields))
	}
	return scopes
}

// put stages a row. One that the topic has needs no bytes.
func (s *stream) put(_ *commit, w *writer, r *row, record []byte) {
	known, _ := s.index.Get(r.key)
	w.arrival.see(r, known.Content == r.entry.Content)
	if r.unit = w.number; known.Content == r.entry.Content {
		r.valueSize, record = 0, record[:r.keySize]
	}
	s.stage.add(r, record, index.Entry{})
}

// unstage publishes what the staged units change, and holds a delete for each row that they lack.
func (s *stream) unstage() error {
	g := s.stage
	if g == nil || len(g.units) == 0 {
		return nil
	}
	g.rewritten = map[uint32]bool{}
	for _, u := range g.units {
		g.rewritten[u.unit.Rank] = u.counts() && u.unit.Reading == connector.Again
	}
	owners, present := index.NewScratch(s.folder), index.NewScratch(s.folder)
	defer owners.Close()
	defer present.Close()
	owner := func(scope uint64) *stagedUnit {
		if entry, found := owners.Get(index.Key{High: scope}); found {
			return g.units[entry.Version]
		}
		return nil
	}
	if !s.findOwners(owners, owner, present) {
		if err := s.stageDeletes(owner, present); err != nil {
			return err
		}
	}
	for _, u := range g.units {
		if u.counts() && u.valid > 0 && !s.allowsDeletes(u.unit, u.missing, u.present) {
			u.outcome = connector.Partial
		}
		s.read.finished = s.read.finished || u.counts() && u.valid > 0
	}
	g.rewind()
	err := s.drain(g.spool, func(c *commit, r *row, record []byte) {
		switch u := g.units[r.unit]; {
		case r.rejected || !u.counts():
		case owner(r.scope) != u:
			s.read.counts.Older++
		case r.entry.Content == index.Gone:
			s.held.lead(r.key, r.entry)
			s.held.add(r, record, index.Entry{})
		default:
			s.unstageRow(c, u, r, record)
		}
	})
	g.units = nil
	return errors.Join(err, owners.Err(), present.Err(), g.reset())
}

func (s *stream) unstageRow(c *commit, u *stagedUnit, r *row, record []byte) {
	known, found := s.index.Get(r.key)
	if known.Content == index.Gone && s.stage.outranks(known, u) { // a higher rank has deleted it, whatever its version
		s.read.counts.Older++
		return
	}
	if known.Content != r.entry.Content && s.stage.live != nil {
		count(s.stage.live, r.scope)
	}
	s.compareWith(c, u.writer, r, record, known, found)
}

func count(live *index.Table, scope uint64) {
	entry, _ := live.Get(index.Key{High: scope})
	entry.Content++
	live.Put(index.Key{High: scope}, entry)
}

// findOwners gives each scope to the highest unit that holds it, and marks the keys that owners have.
// It tells whether those are known to be all of the topic's in these scopes, which saves a scan.
func (s *stream) findOwners(owners *index.Table, owner func(uint64) *stagedUnit, present *index.Table) (allPresent bool) {
	g := s.stage
	var live uint64
	claim := func(scope uint64, u *stagedUnit) {
		before := owner(scope)
		if before == nil && g.live != nil {
			entry, _ := g.live.Get(index.Key{High: scope})
			live += entry.Content
		}
		if before == nil || before.unit.Rank < u.unit.Rank || before.unit.Rank == u.unit.Rank && before.number < u.number {
			owners.Put(index.Key{High: scope}, index.Entry{Version: int64(u.number)})
		}
	}
	for _, u := range g.units {
		for _, scope := range u.asked {
			if u.counts() {
				claim(scope, u)
			}
		}
	}
	for r := range g.all {
		if u := g.units[r.unit]; u.counts() && !r.rejected {
			claim(r.scope, u)
		}
	}
	var unchanged uint64
	for r := range g.all {
		if u := g.units[r.unit]; !u.counts() || !r.rejected && owner(r.scope) != u {
			continue
		}
		if g.live != nil && !r.rejected {
			if _, again := present.Get(r.key); !again {
				if known, _ := s.index.Get(r.key); known.Content == r.entry.Content {
					unchanged++
				}
			}
		}
		present.Put(r.key, index.Entry{})
	}
	return g.live != nil && g.live.Err() == nil && unchanged == live
}

// stageDeletes reads the topic for the rows that their scope's owner lacks.
func (s *stream) stageDeletes(owner func(uint64) *stagedUnit, present *index.Table) error {
	g, seen := s.stage, index.NewScratch(s.folder)
	defer seen.Close()
	g.forget()
	g.live = index.NewScratch(s.folder)
	err := s.eachLive(func(decoder *topic.Decoder, record *kgo.Record, key index.Key, known index.Entry) error {
		if _, again := seen.Get(key); again || index.EntryOf(decoder, record) != known {
			return nil
		}
		fields, err := decoder.Row(record)
		if err != nil {
			return nil // someone else wrote it
		}
		r := row{key: key, scope: g.scopeOf(fields), keySize: int32(len(record.Key))}
		seen.Put(key, known)
		count(g.live, r.scope)
		u := owner(r.scope)
		if u == nil {
			return nil
		}
		if r.day = dayOf(s.Rules.Schema, fields); u.keyless || g.outranks(known, u) || u.isOutside(r.day) {
			return nil
		}
		if _, found := present.Get(key); found {
			u.present++
			return nil
		}
		u.missing++
		r.unit, r.entry = u.number, index.Entry{Content: index.Gone, Version: known.Version, Rank: u.unit.Rank}
		g.add(&r, record.Key, index.Entry{})
		return g.err
	})
	return errors.Join(err, seen.Err())
}

// forget is called when the topic may gain rows that live does not count.
func (g *stage) forget() {
	if g != nil && g.live != nil {
		g.live.Close()
		g.live = nil
	}
}
