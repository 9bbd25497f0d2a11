package sqlsink

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"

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
	hasher
	rows   int64 // of the allowance
	slots  []held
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
	s := &sieve{hasher: hasher{seed: rand.Uint64()}}
	for i, c := range m.columns {
		if m.dialect.Speller(c.Binding) == nil || c.key && !c.Direct {
			return nil
		} else if c.key {
			s.keys = append(s.keys, i)
		} else {
			s.others = append(s.others, i)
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
			if unread, s.hashed = unread-1, append(s.hashed, s.hash(values, nil)); len(s.hashed) == together {
				s.store(s.hashed)
				s.hashed = s.hashed[:0]
			}
		})
	})
	// A damaged value can fail the read, and still be mended. A part of the table does not show which keys have several rows.
	if s.store(s.hashed); failure != nil || versioned && unread == 0 {
		m.closeSieve(a)
	}
	return err
}

func (s *sieve) store(rows []held) {
	s.warm(rows)
	for _, row := range rows {
		slot := s.find(row.key)
		if slot.key != 0 {
			row.row = 0
		}
		*slot = row
	}
}

// together is how many rows' slots are fetched at once, so that the cache misses overlap.
const together = 64

func (s *sieve) warm(rows []held) {
	for _, row := range rows {
		s.warmth += s.slots[s.home(row.key)].key
	}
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
	s := m.sieve
	clear(s.passed)
	s.passed, s.hashed = s.passed[:0], slices.Grow(s.hashed[:0], len(batch))[:len(batch)]
	if err := m.hashAll(batch, s.hashed); err != nil {
		return nil, err
	}
	for i, ours := range s.hashed {
		if i%together == 0 {
			s.warm(s.hashed[i:min(i+together, len(batch))])
		}
		theirs := s.find(ours.key)
		if m.Table.Collapses() {
			m.rows -= int64(theirs.key & 1) // this record counts in place of the one before
		}
		if theirs.key &^= 1; theirs.row == ours.row && batch[i].Body != nil && batch[i].Unsent == nil {
			theirs.key |= 1
		} else {
			theirs.row, s.passed = 0, append(s.passed, batch[i])
		}
	}
	return s.passed, nil
}
