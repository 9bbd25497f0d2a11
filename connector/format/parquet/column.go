package parquet

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"

	"github.com/pawl/pawl/connector/format/unpack"
	"github.com/pawl/pawl/schema"
)

var codecs = map[format.CompressionCodec]unpack.Codec{
	format.Uncompressed: unpack.None, format.Snappy: unpack.Snappy, format.Gzip: unpack.Gzip,
	format.Brotli: unpack.Brotli, format.Zstd: unpack.Zstd, format.Lz4Raw: unpack.LZ4,
}

// pager reads pages for all columns, within the limits that they share.
type pager struct {
	file     *io.SectionReader
	stored   []byte // the page that was read last
	held     int
	unpacked int64
	err      error // the first of any column
}

func (p *pager) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// room makes a buffer large enough for so many bytes.
func (p *pager) room(buffer []byte, size int) ([]byte, error) {
	if size += bytes.MinRead; size <= cap(buffer) { // unpack needs that much more
		return buffer[:0], nil
	}
	if size += size / 16; p.held+size-cap(buffer) > maxPages {
		return buffer[:0], errPages
	}
	p.held += size - cap(buffer)
	return make([]byte, 0, size), nil
}

func (p *pager) read(at int64, size int) (err error) {
	if at < 0 || size < 0 || int64(size) > p.file.Size()-at {
		return errDamaged
	}
	if p.stored, err = p.room(p.stored, size); err != nil {
		return err
	}
	p.stored = p.stored[:size]
	_, err = p.file.ReadAt(p.stored, at)
	return err
}

// column moves over the values of one leaf. It stands at one, whose levels it has read.
type column struct {
	*pager
	values
	definition, repetition uint32
	ended                  bool

	codec                    format.CompressionCodec
	at                       int64 // of the next page
	inChunk, inPage          int64 // values to come
	definitions, repetitions hybrid
	page                     []byte
}

func (c *column) open(meta chunk) {
	c.codec, c.at, c.inChunk, c.inPage, c.entries = meta.Codec, meta.Data, meta.Values, 0, 0
	if meta.Dictionary > 0 && meta.Dictionary < meta.Data {
		c.at = meta.Dictionary
	}
	c.step()
}

// step moves on. The value that was taken is no longer valid.
func (c *column) step() {
	for c.inPage == 0 {
		if c.ended = c.inChunk <= 0 || c.err != nil; c.ended {
			c.definition, c.repetition = 0, 0
			return
		}
		if err := c.turnPage(); err != nil {
			c.fail(err)
			c.inPage = 0
		}
	}
	if c.inPage--; c.leaf.definition > 0 {
		c.definition = c.definitions.next()
	}
	if c.leaf.repetition > 0 {
		c.repetition = c.repetitions.next()
	}
	if c.definitions.short || c.repetitions.short || c.definition > c.leaf.definition {
		c.fail(errDamaged)
	}
}

// take gives the value at which the column stands, and tells whether there is one. Step comes next.
func (c *column) take(s *schema.Scalar, room *[9]byte) bool {
	if c.ended {
		c.fail(errDamaged)
	}
	if c.definition < c.leaf.definition || c.err != nil {
		return false
	}
	value, ok := c.next()
	if !ok {
		c.fail(errDamaged)
		return false
	}
	c.leaf.scalar(s, value, room)
	return true
}

// header reads a page's header, whose size is not known before.
func (c *column) header() (header format.PageHeader, err error) {
	for size := int64(256); ; size *= 16 {
		if err := c.read(c.at, int(min(size, c.file.Size()-c.at))); err != nil {
			return header, err
		}
		used, err := decode(c.stored, &header)
		if err == nil || size >= schema.MaxRow {
			c.at += int64(used)
			return header, err
		}
	}
}

func (c *column) turnPage() error {
	header, err := c.header()
	if err == nil {
		err = c.read(c.at, int(header.CompressedPageSize))
	}
	if err != nil {
		return err
	}
	if c.at += int64(len(c.stored)); header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(c.stored) {
		return fmt.Errorf("%w: a page of column %q does not match its checksum", errDamaged, c.leaf.name)
	}
	size := int(header.UncompressedPageSize)
	switch v1, v2 := &header.DataPageHeader.V, &header.DataPageHeaderV2.V; header.Type {
	case format.DictionaryPage:
		entries := int(header.DictionaryPageHeader.V.NumValues)
		if c.dictionary, err = c.unpack(c.dictionary, size, 0); err == nil && c.leaf.width == 0 {
			c.ends, err = c.room(c.ends, min(4*entries, size))
		}
		if err != nil {
			return err
		}
		return c.setDictionary(entries)
	case format.DataPage:
		if c.page, err = c.unpack(c.page, size, 0); err != nil {
			return err
		}
		rest := remainder{data: c.page}
		levels := func(highest uint32, encoding format.Encoding) []byte {
			if highest == 0 {
				return nil
			}
			rest.short = rest.short || encoding != format.RLE
			return rest.prefixed()
		}
		repetitions := levels(c.leaf.repetition, v1.RepetitionLevelEncoding)
		definitions := levels(c.leaf.definition, v1.DefinitionLevelEncoding)
		return c.begin(repetitions, definitions, rest, v1.Encoding, v1.NumValues)
	case format.DataPageV2:
		raw := int(v2.RepetitionLevelsByteLength) + int(v2.DefinitionLevelsByteLength)
		if v2.IsCompressed.Valid && !v2.IsCompressed.V {
			raw = len(c.stored)
		}
		if c.page, err = c.unpack(c.page, size, raw); err != nil {
			return err
		}
		rest := remainder{data: c.page}
		repetitions := rest.take(uint64(v2.RepetitionLevelsByteLength))
		definitions := rest.take(uint64(v2.DefinitionLevelsByteLength))
		return c.begin(repetitions, definitions, rest, v2.Encoding, v2.NumValues)
	}
	return nil
}

// unpack gives the stored page, whose first so many bytes are not compressed.
func (c *column) unpack(buffer []byte, size, raw int) (_ []byte, err error) {
	codec, known := codecs[c.codec]
	switch c.unpacked += int64(size); {
	case !known:
		return buffer, fmt.Errorf("it is compressed with %s, which Pawl does not read; use snappy, zstd, gzip, brotli or LZ4_RAW", c.codec)
	case raw < 0 || raw > min(size, len(c.stored)):
		return buffer, errDamaged
	}
	if err := unpack.Check(c.file.Size(), c.unpacked); err != nil {
		return buffer, err
	}
	if buffer, err = c.room(buffer, size); err != nil {
		return buffer, err
	}
	if buffer = append(buffer, c.stored[:raw]...); raw == size {
		return buffer, nil
	}
	rest, err := codec.Block(buffer[raw:], c.stored[raw:], size-raw)
	if err != nil || len(rest) != size-raw {
		return buffer, fmt.Errorf("%w: a page of column %q does not unpack", errDamaged, c.leaf.name)
	}
	return append(buffer, rest...), nil // where it already is
}

func (c *column) begin(repetitions, definitions []byte, rest remainder, encoding format.Encoding, count int32) error {
	if c.unpacked += int64(count); rest.short || count < 0 || int64(count) > c.inChunk {
		return errDamaged
	}
	if err := unpack.Check(c.file.Size(), c.unpacked); err != nil { // a run of any length takes a few bytes
		return err
	}
	c.inPage, c.inChunk = int64(count), c.inChunk-int64(count)
	c.repetitions = hybrid{remainder: remainder{data: repetitions}, width: uint64(bits.Len32(c.leaf.repetition))}
	c.definitions = hybrid{remainder: remainder{data: definitions}, width: uint64(bits.Len32(c.leaf.definition))}
	return c.start(encoding, rest.data, int(count))
}
