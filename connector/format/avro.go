package format

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/pawl/pawl/connector/format/unpack"
	"github.com/pawl/pawl/schema/avro"
)

const (
	avroMagic = "Obj\x01"
	syncSize  = 16
	// maxBlock is the most bytes of one block of rows, stored or unpacked.
	maxBlock = 64 << 20
)

var avroCodecs = map[string]unpack.Codec{
	"": unpack.None, "null": unpack.None, "deflate": unpack.Deflate, "snappy": unpack.Snappy, "zstandard": unpack.Zstd, "bzip2": unpack.Bzip2,
}

var (
	errAvroHeader = errors.New("its Avro header is damaged")
	errBlockSize  = fmt.Errorf("it has a block of more than the %d MiB that Pawl reads; write it with smaller blocks", maxBlock>>20)
)

// container is the header of an Avro container file.
type container struct {
	rows  *avro.Type
	codec unpack.Codec
	sync  []byte
}

func readContainer(in *Input) (c container, err error) {
	at := len(avroMagic)
	long := func() (n int64) {
		if err == nil {
			n, at, err = in.long(at)
		}
		return n
	}
	take := func(size int64) []byte {
		switch {
		case err != nil:
		case size < 0 || size > int64(MaxRecord-at):
			err = errAvroHeader
		case len(in.Peek(at+int(size))) < at+int(size):
			err = io.ErrUnexpectedEOF
		default:
			at += int(size)
			return bytes.Clone(in.rest()[at-int(size) : at])
		}
		return nil
	}
	var text, codec string
	for count := long(); count != 0 && err == nil; count = long() {
		if count < 0 {
			count, _ = -count, long()
		}
		for ; count > 0 && err == nil; count-- {
			switch name, value := string(take(long())), take(long()); name {
			case "avro.schema":
				text = string(value)
			case "avro.codec":
				codec = string(value)
			}
		}
	}
	if c.sync = take(syncSize); err != nil {
		return c, cmp.Or(in.shortfall(err), ErrUnfinished)
	}
	in.at += at
	var known bool
	if c.codec, known = avroCodecs[codec]; !known {
		return c, fmt.Errorf("it is compressed with %.20q, which Pawl does not read; use deflate, snappy, zstandard or bzip2", codec)
	}
	c.rows, err = avro.Parse(text)
	return c, err
}

// long reads an Avro long at an index of the rest, and gives the index after it.
func (in *Input) long(at int) (int64, int, error) {
	switch n, size := binary.Varint(in.Peek(at + binary.MaxVarintLen64 + 1)[at:]); {
	case size == 0:
		return 0, at, io.ErrUnexpectedEOF
	case size < 0:
		return 0, at, avro.ErrMalformed
	default:
		return n, at + size, nil
	}
}

// shortfall explains an error of content that may have ended early. It is nil if more may yet be written.
func (in *Input) shortfall(err error) error {
	switch {
	case in.Err() != nil || !errors.Is(err, io.ErrUnexpectedEOF):
		return cmp.Or(in.Err(), err)
	case in.final:
		return errors.New("it is cut off")
	}
	return nil
}

func avroOutline(in *Input) (outline Outline, err error) {
	c, err := readContainer(in)
	if err == nil {
		outline.Columns, err = c.rows.Columns(avro.Flatten)
	}
	return outline, err
}

// avroReader consumes a block with its last row, so that every mark is between two blocks.
type avroReader struct {
	typed
	container
	values      *avro.Reader
	size        int    // of the open block as it is stored
	block, room []byte // what is left of it, and where it was unpacked
	left        int64  // rows in it
	unpacked    int64
}

func openAvro(in *Input, _ Options, target Target) (Reader, error) {
	c, err := readContainer(in)
	if err != nil {
		return nil, err
	}
	r := &avroReader{typed: newTyped(in, target), container: c, values: avro.NewReader(c.rows, target.Builder)}
	names := []string{avro.WholeValue}
	if record, _ := c.rows.Plain(); record.IsRecord() {
		names = record.Names()
	}
	return r, r.bind(names, r.values.Has)
}

func (r *avroReader) Continue(in *Input) { r.in, r.line = in, in.lines }
func (r *avroReader) Closed() bool       { return true }
func (r *avroReader) Finished() bool     { return r.in.spent() }

func (r *avroReader) Next() (bool, error) {
	for r.left == 0 {
		if r.in.at, r.size = r.in.at+r.size, 0; len(r.in.Peek(1)) == 0 {
			return false, r.in.Err()
		}
		if err := r.openBlock(); err != nil {
			return false, r.in.shortfall(err)
		}
	}
	size, err := r.values.Read(r.block)
	r.block, r.left, r.line = r.block[size:], r.left-1, r.line+1
	if err == nil && r.left == 0 && len(r.block) > 0 {
		err = avro.ErrMalformed
	} else if size > MaxRecord {
		err = errTooLong
	}
	if err != nil {
		return false, fmt.Errorf("row %d: %w", r.line, err)
	}
	if r.giveAbsent(); r.left == 0 {
		r.in.at, r.in.lines, r.size = r.in.at+r.size, r.line, 0
	}
	return true, nil
}

func (r *avroReader) openBlock() error {
	damaged := func() error { return fmt.Errorf("the block after row %d is damaged", r.line) }
	count, at, err := r.in.long(0)
	if err != nil {
		return err
	}
	size, at, err := r.in.long(at)
	switch {
	case err != nil:
		return err
	case size > maxBlock:
		return errBlockSize
	case count < 0 || size < 0:
		return damaged()
	}
	end := at + int(size)
	whole := r.in.Peek(end + syncSize)
	if len(whole) < end+syncSize {
		return io.ErrUnexpectedEOF
	}
	switch r.block, err = r.unpack(whole[at:end]); {
	case errors.Is(err, unpack.ErrLarge):
		return errBlockSize
	case err != nil || !bytes.Equal(whole[end:], r.sync) || count > int64(len(r.block)):
		return damaged()
	}
	r.unpacked += int64(len(r.block))
	r.size, r.left = len(whole), count
	return unpack.Check(r.in.offset()+int64(r.size), r.unpacked)
}

func (r *avroReader) unpack(stored []byte) (_ []byte, err error) {
	var checksum []byte
	switch r.codec {
	case unpack.None:
		return stored, nil
	case unpack.Snappy:
		if len(stored) < crc32.Size {
			return nil, avro.ErrMalformed
		}
		stored, checksum = stored[:len(stored)-crc32.Size], stored[len(stored)-crc32.Size:]
	}
	if r.room, err = r.codec.Block(r.room, stored, maxBlock); err == nil && checksum != nil && binary.BigEndian.Uint32(checksum) != crc32.ChecksumIEEE(r.room) {
		err = avro.ErrMalformed
	}
	return r.room, err
}
