package sqlsink

import (
	"encoding/binary"
	"runtime"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
)

// hasher gives a record the hashes that a table's row has if it holds the same. It serves one goroutine.
type hasher struct {
	keys, others []int // among the columns
	seed         uint64
	spelt        []byte
}

// hash takes values as the table has them, unless there are spellers.
func (h *hasher) hash(values [][]byte, spell []Speller) held {
	spelt := h.spelt[:0]
	for _, i := range h.keys {
		spelt = appendSized(spelt, values, spell, i)
	}
	key := xxh3.Hash(spelt)&^1 | 2
	for _, i := range h.others {
		spelt = appendSized(spelt, values, spell, i)
	}
	h.spelt = binary.LittleEndian.AppendUint64(spelt, h.seed)
	return held{key, max(1, xxh3.Hash(h.spelt))}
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

// hashAll hashes a batch on several cores, which the database leaves idle while a replay sifts.
func (m *merge) hashAll(batch connector.Batch, into []held) error {
	const mostCores = 4
	var group errgroup.Group
	parts := min(runtime.GOMAXPROCS(0), mostCores)
	for part := range parts {
		group.Go(func() error {
			h, spreader := m.sieve.hasher, m.newSpreader(len(m.columns))
			h.spelt = nil // so that each copy has its own
			spell := make([]Speller, len(m.columns))
			for i, c := range m.columns {
				spell[i] = m.dialect.Speller(c.Binding)
			}
			for i := part * len(batch) / parts; i < (part+1)*len(batch)/parts; i++ {
				spreader.Row = &batch[i]
				if err := spreader.Open(spreader.fields); err != nil {
					return err
				}
				into[i] = h.hash(spreader.spread(), spell)
			}
			return nil
		})
	}
	return group.Wait()
}
