package parquet

import (
	"encoding/binary"
	"fmt"

	"github.com/parquet-go/parquet-go/format"
)

// values decodes the values of a data page, each to its plain encoding without a length.
type values struct {
	remainder
	leaf              *node
	encoding          format.Encoding
	runs              hybrid
	numbers, prefixes delta
	taken             int
	last              []byte

	dictionary []byte
	entries    int
	ends       []byte // of entries that vary in size, in four bytes each
}

func (v *values) setDictionary(entries int) error {
	v.entries = entries
	rest := remainder{data: v.dictionary}
	if rest.take(uint64(entries) * uint64(v.leaf.width)); v.leaf.width == 0 {
		for ; entries > 0 && !rest.short; entries-- {
			rest.prefixed()
			v.ends = binary.LittleEndian.AppendUint32(v.ends, uint32(len(v.dictionary)-len(rest.data)))
		}
	}
	if rest.short {
		return errDamaged
	}
	return nil
}

// start begins a page that has at most so many values.
func (v *values) start(encoding format.Encoding, data []byte, most int) error {
	v.remainder, v.encoding, v.taken, v.last = remainder{data: data}, encoding, 0, v.last[:0]
	switch physical := v.leaf.physical; {
	case encoding == format.Plain:
	case encoding == format.PlainDictionary || encoding == format.RLEDictionary: //nolint:staticcheck // it is still written
		v.encoding, v.runs = format.RLEDictionary, hybrid{width: littleEndian(v.take(1))}
		v.runs.data = v.data
	case encoding == format.RLE && physical == format.Boolean:
		v.runs = hybrid{width: 1, remainder: remainder{data: v.prefixed()}}
	case encoding == format.DeltaBinaryPacked && (physical == format.Int32 || physical == format.Int64):
		v.numbers = newDelta(data)
	case encoding == format.DeltaByteArray && physical >= format.ByteArray:
		v.prefixes = newDelta(data)
		v.remainder = v.prefixes.after(most)
		fallthrough
	case encoding == format.DeltaLengthByteArray && physical == format.ByteArray:
		v.numbers = newDelta(v.data)
		v.remainder = v.numbers.after(most)
	case encoding != format.ByteStreamSplit || v.leaf.width == 0:
		return fmt.Errorf("its column %q has the encoding %s, which Pawl does not read", v.leaf.name, encoding)
	}
	return nil
}

var truths = [2][]byte{{0}, {1}}

// next is valid until the next call.
func (v *values) next() (value []byte, ok bool) {
	at, width := v.taken, v.leaf.width
	switch v.taken++; v.encoding {
	case format.Plain:
		switch {
		case v.leaf.physical == format.Boolean:
			bit, ok := (&packed{bits: v.data, at: uint64(at)}).next(1)
			return truths[bit], ok
		case width == 0:
			value = v.prefixed()
		default:
			value = v.take(uint64(width))
		}
		return value, !v.short
	case format.RLEDictionary:
		return v.entry(int(v.runs.next()))
	case format.RLE:
		value = truths[v.runs.next()&1]
		return value, !v.runs.short
	case format.DeltaBinaryPacked:
		v.last = binary.LittleEndian.AppendUint64(v.last[:0], uint64(v.numbers.next()))
		return v.last[:width], !v.numbers.short
	case format.ByteStreamSplit:
		count := len(v.data) / width
		for v.last = v.last[:0]; at < count && len(v.last) < width; {
			v.last = append(v.last, v.data[len(v.last)*count+at])
		}
		return v.last, at < count
	}
	value = v.take(uint64(int32(v.numbers.next())))
	if v.encoding == format.DeltaByteArray {
		shared := int(int32(v.prefixes.next()))
		if shared < 0 || shared > len(v.last) || v.prefixes.short {
			return nil, false
		}
		v.last = append(v.last[:shared], value...)
		value = v.last
	}
	return value, !v.short && !v.numbers.short && (width == 0 || len(value) == width)
}

func (v *values) entry(index int) ([]byte, bool) {
	switch width := v.leaf.width; {
	case index >= v.entries || v.runs.short:
		return nil, false
	case width > 0:
		return v.dictionary[index*width:][:width], true
	case index == 0:
		return v.dictionary[4:v.end(0)], true
	}
	return v.dictionary[v.end(index-1)+4 : v.end(index)], true
}

func (v *values) end(index int) uint32 { return binary.LittleEndian.Uint32(v.ends[4*index:]) }
