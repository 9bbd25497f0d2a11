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
// leaves out a key's records for as long as each would load as the very row that the table has, its only one for that key.
// What remains is a key's last records, as in any replay, and is compared as ever.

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
	keys   []int // among the columns
	spell  []Speller
	seed   uint64
	rows   int64 // of the allowance
	slots  []held
	spelt  []byte
	hashed []held
	warmth uint64
	passed connector.Batch
}

// held is one key of the table. Keys that share a hash share a slot, which can only cause more to be staged.
type held struct {
	key uint64 // or 0 if the slot is free; its lowest bit is set while its last record has been left out
	row uint64 // or 0 if no record of it may be left out, or no more
}

// sifts tells whether a row that matches proves its record to need no work, and nothing else needs the record.
func (m *merge) sifts() bool {
	return m.Again > 0 && !m.Whole && !m.reactive && !m.entry.adopting && !guards(m.Table) && (m.Table.Collapses() || m.Table.Mode.KeepsChanges())
}

// openSieve reads the table, if that is worth it.
func (m *merge) openSieve(ctx context.Context, a *allowance) error {
	if !m.sifts() {
		return nil
	}
	s := &sieve{seed: rand.Uint64()}
	for i, c := range m.columns {
		if s.spell = append(s.spell, m.dialect.Speller(c.Binding)); s.spell[i] == nil || c.key && !c.Direct {
			return nil
		} else if c.key {
			s.keys = append(s.keys, i)
		}
	}
	most := sieveRatio * m.Again
	// Asking for a column keeps the count from going through the key's index, which is slower until the table is vacuumed.
	counted, err := m.tx.Query(ctx, m.sql("select count(*), count({last}) from (select {last} from {table} limit {limit}) as t",
		"last", m.columns[len(m.columns)-1].Name, "limit", itoa(most+1)))
	if err != nil || atoi(counted[0][0]) > most {
		return err
	}
	rows, versioned := atoi(counted[0][0]), m.Table.Mode.KeepsChanges()
	if versioned && rows >= maxSieved {
		return nil
	}
	s.rows = a.take(rows + 1)
	m.sieve, s.slots = s, make([]held, s.rows+s.rows/4+1)
	unread := s.rows
	failure, err := m.attempt(ctx, func() error {
		return m.tx.Scan(ctx, m.table, m.bindings[:len(m.columns)], s.rows, func(values [][]byte) {
			if unread--; s.hash(values, nil) == together {
				s.store()
			}
		})
	})
	// A damaged value can fail the read, and still be mended. A part of the table does not show which keys have several rows.
	if s.store(); failure != nil || versioned && unread == 0 {
		m.closeSieve(a)
	}
	return err
}

func (s *sieve) store() {
	for _, row := range s.warmed() {
		slot := s.find(row.key)
		if slot.key != 0 {
			row.row = 0
		}
		*slot = row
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

// hash adds a row to hashed, and tells how many that has. Values are as the table has them, unless there are spellers.
func (s *sieve) hash(values [][]byte, spell []Speller) int {
	spelt := s.spelt[:0]
	for _, i := range s.keys {
		spelt = appendSized(spelt, values, spell, i)
	}
	key := xxh3.Hash(spelt)&^1 | 2
	for i := range values {
		spelt = appendSized(spelt, values, spell, i)
	}
	s.spelt = binary.LittleEndian.AppendUint64(spelt, s.seed)
	s.hashed = append(s.hashed, held{key, max(1, xxh3.Hash(s.spelt))})
	return len(s.hashed)
}

// appendSized appends a value and then its size, which is 0 only for NULL.
func appendSized(dst []byte, values [][]byte, spell []Speller, i int) []byte {
	start := len(dst) - 1
	switch {
	case values[i] == nil:
		start++
	case spell == nil:
		dst = append(dst, values[i]...)
	default:
		dst = spell[i](dst, values[i])
	}
	return binary.LittleEndian.AppendUint32(dst, uint32(len(dst)-start))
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
	s, spreader := m.sieve, m.newSpreader(len(m.columns))
	clear(s.passed)
	s.passed = s.passed[:0]
	for rows := range slices.Chunk(batch, together) {
		for i := range rows {
			spreader.Row = &rows[i]
			if err := spreader.Open(spreader.fields); err != nil {
				return nil, err
			}
			s.hash(spreader.spread(), s.spell)
		}
		for i, ours := range s.warmed() {
			theirs := s.find(ours.key)
			if m.Table.Collapses() {
				m.rows -= int64(theirs.key & 1) // this record counts in place of the one before
			}
			if theirs.key &^= 1; theirs.row == ours.row && rows[i].Body != nil && rows[i].Unsent == nil {
				theirs.key |= 1
			} else {
				theirs.row, s.passed = 0, append(s.passed, rows[i])
			}
		}
	}
	return s.passed, nil
}
