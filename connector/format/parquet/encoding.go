package parquet

import (
	"encoding/binary"
)

// remainder is what is left of some encoded data. Once it has run short, it gives zeros.
type remainder struct {
	data  []byte
	short bool
}

func (r *remainder) take(size uint64) []byte {
	if size > uint64(len(r.data)) {
		r.data, r.short = nil, true
		return nil
	}
	taken := r.data[:size]
	r.data = r.data[size:]
	return taken
}

func (r *remainder) uvarint() uint64 {
	n, size := binary.Uvarint(r.data)
	if size <= 0 {
		r.data, r.short = nil, true
		return 0
	}
	r.data = r.data[size:]
	return n
}

func (r *remainder) varint() int64 {
	n := r.uvarint()
	return int64(n>>1) ^ -int64(n&1)
}

// prefixed takes bytes that follow their length.
func (r *remainder) prefixed() []byte {
	if size := r.take(4); size != nil {
		return r.take(uint64(binary.LittleEndian.Uint32(size)))
	}
	return nil
}

// packed is numbers of one width, from the lowest bit up.
type packed struct {
	bits []byte
	at   uint64
}

func (p *packed) next(width uint64) (n uint64, ok bool) {
	start, shift := p.at/8, p.at%8
	if p.at += width; p.at > 8*uint64(len(p.bits)) {
		return 0, false
	}
	if start+8 <= uint64(len(p.bits)) {
		n = binary.LittleEndian.Uint64(p.bits[start:]) >> shift
	} else {
		n = littleEndian(p.bits[start:]) >> shift
	}
	if shift+width > 64 {
		n |= uint64(p.bits[start+8]) << (64 - shift)
	}
	return n & (1<<width - 1), true
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// hybrid decodes runs, each of one number or of packed ones: levels, and indexes into a dictionary.
type hybrid struct {
	remainder
	width, left, value uint64
	run                packed
}

func (h *hybrid) next() uint32 {
	for h.left == 0 {
		header := h.uvarint()
		if h.short || header >= 1<<32 || h.width > 32 {
			h.short = true
			return 0
		}
		if h.left, h.run, h.value = header>>1, (packed{}), 0; header&1 == 0 {
			h.value = littleEndian(h.take((h.width + 7) / 8))
		} else { // some writers leave out the last run's padding
			h.run.bits, h.left = h.take(min(h.left*h.width, uint64(len(h.data)))), 8*h.left
			h.short = h.short || h.width > 0 && len(h.run.bits) == 0
		}
	}
	if h.left--; len(h.run.bits) == 0 {
		return uint32(h.value)
	}
	n, ok := h.run.next(h.width)
	h.short = h.short || !ok
	return uint32(n)
}

// delta decodes DELTA_BINARY_PACKED.
type delta struct {
	remainder
	miniblocks, size uint64 // of a block, and of each miniblock in values
	total, taken     uint64
	value, least     int64
	widths           []byte // of the block's miniblocks to come
	width, left      uint64
	run              packed
}

func newDelta(data []byte) delta {
	d := delta{remainder: remainder{data: data}}
	block := d.uvarint()
	if d.miniblocks, d.total, d.value = d.uvarint(), d.uvarint(), d.varint(); d.miniblocks == 0 || block < d.miniblocks || block >= 1<<32 {
		d.total = 0
	} else {
		d.size = block / d.miniblocks
	}
	return d
}

func (d *delta) next() int64 {
	switch d.taken++; {
	case d.taken > d.total:
		d.short = true
		return 0
	case d.taken == 1:
		return d.value
	case d.left == 0:
		if len(d.widths) == 0 {
			d.least, d.widths = d.varint(), d.take(d.miniblocks)
		}
		if d.short || d.widths[0] > 64 {
			d.short = true
			return 0
		}
		d.width, d.widths, d.left = uint64(d.widths[0]), d.widths[1:], d.size
		d.run = packed{bits: d.take(min(d.size*d.width/8, uint64(len(d.data))))}
	}
	step, ok := d.run.next(d.width)
	d.left, d.value, d.short = d.left-1, d.value+d.least+int64(step), d.short || !ok
	return d.value
}

// after is the data that follows the numbers, of which there are at most so many.
func (d delta) after(most int) remainder {
	for d.short = d.short || d.total > uint64(most); d.taken < d.total && !d.short; {
		d.next()
	}
	return d.remainder
}
