package index

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

// preferHugePages halves the cost of a large table, which is visited at random and so misses the TLB on every key.
func preferHugePages(slots []slot) {
	memory := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(slots))), len(slots)*slotSize)
	if len(memory) >= 2*hugePage { // and so starts on a page
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // it is only advice
		// A table is filled from its start, so another core has the time to fault in its second half.
		go func() { _ = unix.Madvise(memory[len(memory)/2&^(hugePage-1):], unix.MADV_POPULATE_WRITE) }()
	}
}
