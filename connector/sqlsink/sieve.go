package sqlsink

import (
	"context"
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
)

// Reading a row of the table costs far less than staging one and comparing it. So a replay reads the table first, and
// stages only the rows that it does not hold byte for byte. The sieve decides nothing: what passes it is compared as ever.

const (
	// maxSieved is how many rows a sink's sieves hold between them, in 160 MiB. A table's further rows are staged.
	maxSieved = 8 << 20
	// sieveRatio is how many of the table's rows are worth reading for each record that may match one.
	sieveRatio = 3
)

// allowance shares out maxSieved.
type allowance struct {
	mu    sync.Mutex
	taken int64
}

// take grants what it can of so many rows. A negative number gives them back.
func (a *allowance) take(rows int64) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	rows = min(rows, maxSieved-a.taken)
	a.taken += rows
	return rows
}

// sieve has the hashes of a table's rows, as this transaction read them.
type sieve struct {
	columns []column // the key's come first
	keys    int
	spell   []Speller
	seed    uint64
	rows    int64 // of the allowance
	slots   []held
	spelt   []byte
	hashed  []held
	warmth  uint64
	passed  connector.Batch
}

// held is one row of the table. Keys that share a hash share a slot, which can only cause more to be staged.
type held struct {
	key uint64 // or 0 if the slot is free; its lowest bit is set once a record has matched
	row uint64 // or 0 once a record of the key has been staged, since all later ones must follow it
}

// openSieve reads the table, if that is worth it.
func (m *merge) openSieve(ctx context.Context, a *allowance) error {
	if m.Again == 0 || m.Whole || m.entry.adopting || !m.Table.Collapses() {
		return nil
	}
	s := &sieve{columns: slices.Concat(m.keys, m.updated), keys: len(m.keys), seed: rand.Uint64()}
	for i, c := range s.columns {
		if s.spell = append(s.spell, m.dialect.Speller(c.Binding)); s.spell[i] == nil || c.key && !c.Direct {
			return nil
		}
	}
	most := sieveRatio * m.Again
	counted, err := m.tx.Query(ctx, m.sql("select count(*) from (select 1 from {table} limit {limit}) as t", "limit", itoa(most+1)))
	if err != nil || atoi(counted[0][0]) > most {
		return err
	}
	s.rows = a.take(atoi(counted[0][0]))
	m.sieve, s.slots = s, make([]held, s.rows+s.rows/4+1)
	bindings := make([]Binding, len(s.columns))
	for i, c := range s.columns {
		bindings[i] = c.Binding
	}
	defer s.store()
	return m.tx.Scan(ctx, m.table, bindings, s.rows, func(values [][]byte) {
		if s.hash(func(dst []byte, i int) ([]byte, bool) { return append(dst, values[i]...), values[i] != nil }); len(s.hashed) == together {
			s.store()
		}
	})
}

func (s *sieve) store() {
	for _, row := range s.warmed() {
		*s.find(row.key) = row
	}
}

// together is how many rows are hashed before their slots are visited, so that the cache misses overlap.
const together = 64

// warmed hands over the rows that were hashed, having started to fetch their slots.
func (s *sieve) warmed() (hashed []held) {
	for _, row := range s.hashed {
		s.warmth += s.slots[s.home(row.key)].key
	}
	hashed, s.hashed = s.hashed, s.hashed[:0]
	return hashed
}

func (s *sieve) home(key uint64) int {
	at, _ := bits.Mul64(key, uint64(len(s.slots)))
	return int(at)
}

func (m *merge) closeSieve(a *allowance) {
	if m.sieve != nil {
		a.take(-m.sieve.rows)
	}
	m.sieve = nil
}

// hash adds a row to hashed. It takes each column's value from a function that appends it, unless it is NULL.
func (s *sieve) hash(value func(dst []byte, column int) (_ []byte, present bool)) {
	spelt, present, h := s.spelt[:0], false, held{}
	for i := range s.columns {
		start := len(spelt) + 4
		if spelt, present = value(append(spelt, 0, 0, 0, 0), i); present {
			binary.LittleEndian.PutUint32(spelt[start-4:], uint32(1+len(spelt)-start))
		}
		if i+1 == s.keys {
			h.key = xxh3.Hash(spelt)&^1 | 2
		}
	}
	s.spelt = binary.LittleEndian.AppendUint64(spelt, s.seed)
	h.row = max(1, xxh3.Hash(s.spelt))
	s.hashed = append(s.hashed, h)
}

// find returns a key's slot, or the free one where it belongs. There is always a free one.
func (s *sieve) find(key uint64) *held {
	for at := s.home(key); ; at++ {
		if at == len(s.slots) {
			at = 0
		}
		if slot := &s.slots[at]; slot.key == 0 || slot.key&^1 == key {
			return slot
		}
	}
}

// sift leaves out of a batch the rows that the table holds. The result is valid until the next call.
func (m *merge) sift(batch connector.Batch) (connector.Batch, error) {
	s, fields := m.sieve, m.schema.NewFields()
	spell := func(dst []byte, i int) ([]byte, bool) {
		value := fields[s.columns[i].input]
		if value == nil {
			return dst, false
		}
		return s.spell[i](dst, value), true
	}
	clear(s.passed)
	s.passed = s.passed[:0]
	for rows := range slices.Chunk(batch, together) {
		for i := range rows {
			if err := rows[i].Open(fields); err != nil {
				return nil, err
			}
			s.hash(spell)
		}
		for i, ours := range s.warmed() {
			theirs := s.find(ours.key)
			m.rows -= int64(theirs.key & 1) // this record counts in place of the one that matched
			if theirs.key &^= 1; theirs.row == ours.row && rows[i].Body != nil && rows[i].Unsent == nil {
				theirs.key |= 1
			} else {
				theirs.row, s.passed = 0, append(s.passed, rows[i])
			}
		}
	}
	return s.passed, nil
}
