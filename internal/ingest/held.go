package ingest

import (
	"cmp"

	"github.com/pawl/pawl/internal/index"
)

// held is the changes that wait for the end of their read, and which row is ahead for each key.
type held struct {
	spool
	winners *index.Table // also has the rows that matched the topic, since they can outrank a change
	// touched has a bit set for each key that came up again after its row was held, and for some others.
	// Any other key need not be looked up again, which in a large table is two reads of the disk.
	touched []uint64
	warmth  uint64
}

const touchedWords = 1 << 17

func newHeld(folder string) *held {
	return &held{spool: spool{folder: folder}, winners: index.NewScratch(folder)}
}

// lead puts a row ahead for its key. A row is led before it is added.
func (h *held) lead(key index.Key, entry index.Entry) {
	h.touch(key)
	h.winners.Put(key, entry)
}

// touch is called whenever a key's winner, or its entry in the index, changes. Once rows are
// being taken back only they change anything, and a key that has two was touched by the second.
func (h *held) touch(key index.Key) {
	if h.rows == 0 || h.taken > 0 || !h.winners.MayHold(key) {
		return
	}
	if h.touched == nil {
		h.touched = make([]uint64, touchedWords)
	}
	word, bit := h.bitOf(key)
	*word |= bit
}

// undisturbed tells whether a held row is still ahead, and the index still has what it replaces.
func (h *held) undisturbed(r *row) bool {
	if !r.compared || h.touched == nil {
		return r.compared
	}
	word, bit := h.bitOf(r.key)
	return *word&bit == 0
}

// warm is index.Table.Warm for what is about to be asked of a key.
func (h *held) warm(key index.Key) {
	if h.taken == 0 {
		h.winners.Warm(key)
	} else if h.touched != nil {
		word, _ := h.bitOf(key)
		h.warmth += *word
	}
}

func (h *held) bitOf(key index.Key) (word *uint64, bit uint64) {
	return &h.touched[key.Low>>6%touchedWords], 1 << (key.Low & 63)
}

// failure is the first failure of the disk.
func (h *held) failure() error { return cmp.Or(h.err, h.winners.Err()) }

func (h *held) reset() error {
	h.winners.Clear()
	h.touched = nil
	return h.spool.reset()
}

func (h *held) close() {
	h.winners.Close()
	h.spool.close()
}
