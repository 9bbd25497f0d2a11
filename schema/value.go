package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"math/big"
	"math/bits"
	"slices"
)

// The functions of this file read and write one value of [Fields].

// A date or an instant can be infinite, as in PostgreSQL.
const (
	InfiniteDate         = math.MaxInt32
	NegativeInfiniteDate = math.MinInt32
	InfiniteTime         = math.MaxInt64
	NegativeInfiniteTime = math.MinInt64
)

// maxShortDigits is how many decimal digits always fit an int64.
const maxShortDigits = 18

// ReadLong reads an int or a long; a date, in days from 1970-01-01; or a time,
// timestamp or datetime, in microseconds from midnight or from 1970-01-01.
func ReadLong(value []byte) int64 {
	n, _ := binary.Varint(value)
	return n
}

// AppendLong is the inverse of ReadLong.
func AppendLong(dst []byte, n int64) []byte { return binary.AppendVarint(dst, n) }

// ReadBool reads a boolean.
func ReadBool(value []byte) bool { return value[0] != 0 }

// AppendBool is the inverse of ReadBool.
func AppendBool(dst []byte, b bool) []byte {
	if b {
		return append(dst, 1)
	}
	return append(dst, 0)
}

// ReadFloat reads a float or a double.
func ReadFloat(value []byte) float64 {
	if len(value) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(value))
}

// AppendFloat is the inverse of ReadFloat. Every NaN gets the same bytes.
func AppendFloat(dst []byte, f float64, kind Kind) []byte {
	if math.IsNaN(f) {
		f = math.NaN()
	}
	if kind == Float {
		return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(f)))
	}
	return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f))
}

// ReadBytes reads bytes, or the text of a string, a uuid or json.
func ReadBytes(value []byte) []byte {
	_, n := binary.Uvarint(value)
	return value[n:]
}

// AppendBytes is the inverse of ReadBytes.
func AppendBytes(dst, content []byte) []byte {
	return append(AppendLong(dst, int64(len(content))), content...)
}

// prefixLength turns dst[start:] into a value that ReadBytes reads.
func prefixLength(dst []byte, start int) []byte { return insertLong(dst, start, len(dst)-start) }

func insertLong(dst []byte, at, n int) []byte {
	var room [binary.MaxVarintLen64]byte
	return slices.Insert(dst, at, AppendLong(room[:0], int64(n))...)
}

// ReadUnscaled reads a decimal's digits as an integer, if an int64 holds them.
func ReadUnscaled(value []byte) (n int64, fits bool) {
	content := ReadBytes(value)
	if len(content) > 0 && content[0] >= 0x80 {
		n = -1
	}
	for _, b := range content {
		n = n<<8 | int64(b)
	}
	return n, len(content) <= 8
}

// AppendUnscaled is the inverse of ReadUnscaled: the shortest two's complement, big end first.
func AppendUnscaled(dst []byte, n int64) []byte {
	size := bits.Len64(uint64(n^n>>63))/8 + 1
	dst = append(dst, byte(2*size))
	return binary.BigEndian.AppendUint64(dst, uint64(n)<<(64-8*size))[:len(dst)+size]
}

func readBig(value []byte) *big.Int {
	content := ReadBytes(value)
	n := new(big.Int).SetBytes(content)
	if len(content) > 0 && content[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(content))))
	}
	return n
}

func appendBig(dst []byte, n *big.Int) []byte {
	negative := n.Sign() < 0
	if negative {
		n = new(big.Int).Not(n)
	}
	content := n.FillBytes(make([]byte, n.BitLen()/8+1))
	if negative {
		for i := range content {
			content[i] ^= 0xff
		}
	}
	return AppendBytes(dst, content)
}

// CountItems is the length of an array.
func CountItems(array []byte) int { return int(ReadLong(array)) }

// Items yields the items of an array of type t, with nil for NULL.
func Items(array []byte, t Type) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		itemType, rest := t.Item(), ReadBytes(array)
		for range CountItems(array) {
			var item []byte
			if item, rest, _ = cut(rest, &itemType); !yield(item) {
				return
			}
		}
	}
}

// AppendItem appends one item, or NULL, of an array of type t. [EndArray] follows the last.
func AppendItem(dst, item []byte, t Type) []byte { return appendTagged(dst, item, t.NullableItems) }

// EndArray turns the items in dst[start:] into an array.
func EndArray(dst []byte, start, count int) []byte {
	if count > 0 {
		dst = insertLong(dst, start, count)
	}
	return append(dst, 0)
}

// compare orders two values of one type.
func compare(a, b []byte, kind Kind) int {
	switch {
	case kind.Integral():
		return cmp.Compare(ReadLong(a), ReadLong(b))
	case kind == Float || kind == Double:
		return cmp.Compare(ReadFloat(a), ReadFloat(b))
	case kind == Decimal:
		x, xFits := ReadUnscaled(a)
		if y, yFits := ReadUnscaled(b); xFits && yFits {
			return cmp.Compare(x, y)
		}
		return readBig(a).Cmp(readBig(b))
	}
	return bytes.Compare(ReadBytes(a), ReadBytes(b))
}
