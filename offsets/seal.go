// Package offsets holds what Pawl remembers of its progress, the form in which that
// is stored, and the decisions about where to go on from.
package offsets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/pawl/pawl/schema/jsonscan"
)

// Format is the version of everything that this build stores.
const Format = 1

var (
	// ErrCorrupt means that a stored entry fails its checksum.
	ErrCorrupt = errors.New("it is damaged")
	// ErrNewer means that a later build wrote the entry.
	ErrNewer = errors.New("a newer Pawl wrote it")
)

const (
	formatField = `{"format":`
	sumField    = `,"sum":"`
	dataField   = `","data":`
)

// Seal stores a value as {"format":1,"sum":"…","data":…}, where the sum is the CRC-32 of the data's text.
func Seal[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // stored types are plain data
	}
	return fmt.Appendf(nil, "%s%d%s%08x%s%s}", formatField, Format, sumField, crc32.ChecksumIEEE(data), dataField, data)
}

// Unseal is the inverse of Seal. It fails with ErrCorrupt or ErrNewer.
func Unseal[T any](sealed []byte) (value T, err error) {
	version, rest, _ := bytes.Cut(bytes.TrimPrefix(sealed, []byte(formatField)), []byte(sumField))
	if format, err := strconv.Atoi(string(version)); err != nil {
		return value, ErrCorrupt
	} else if format > Format {
		return value, fmt.Errorf("%w (in format %d; this one reads up to %d)", ErrNewer, format, Format)
	}
	sum, data, _ := bytes.Cut(bytes.TrimSuffix(rest, []byte("}")), []byte(dataField))
	if want, err := strconv.ParseUint(string(sum), 16, 32); err != nil || uint32(want) != crc32.ChecksumIEEE(data) {
		return value, ErrCorrupt
	}
	if position, ok := any(&value).(*Position); ok { // a start may read one for each of countless files
		err = jsonscan.Members(data, position.set)
	} else {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return value, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return value, nil
}

// Intact tells whether an entry would unseal.
func Intact(sealed []byte) bool {
	_, err := Unseal[json.RawMessage](sealed)
	return err == nil
}
