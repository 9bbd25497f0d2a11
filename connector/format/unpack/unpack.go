// Package unpack decompresses within limits.
package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Content may be MaxRatio times its stored size, and Grace more.
const (
	MaxRatio = 500
	Grace    = 64 << 20
)

// maxWindow is that of `zstd --long`.
const maxWindow = 128 << 20

var errWindow = fmt.Errorf("its zstd window is past Pawl's limit of %d MiB; compress it without --long, or with at most --long=27", maxWindow>>20)

// ErrRatio means that content is past MaxRatio.
var ErrRatio = fmt.Errorf("it unpacks to more than %d times its size, which is Pawl's limit; store it uncompressed", MaxRatio)

// ErrLarge means that a block unpacks to more than it may.
var ErrLarge = errors.New("a block is larger than it may be")

// Check returns ErrRatio if so many stored bytes may not give so much.
func Check(stored, unpacked int64) error {
	if (unpacked-Grace)/MaxRatio > stored {
		return ErrRatio
	}
	return nil
}

// Codec is a way to compress.
type Codec uint8

// The codecs. Snappy and LZ4 are their raw blocks.
const (
	None Codec = iota
	Gzip
	Deflate
	Zstd
	Brotli
	Bzip2
	Snappy
	LZ4
)

func (c Codec) reader(stored io.Reader) (io.Reader, error) {
	switch c {
	case Gzip:
		return gzip.NewReader(stored)
	case Deflate:
		return flate.NewReader(stored), nil
	case Zstd: // with a concurrency of 1 it starts no goroutine, and so needs no closing
		return zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case Brotli:
		return brotli.NewReader(stored), nil
	case Bzip2:
		return bzip2.NewReader(stored), nil
	}
	return stored, nil
}

// Sniff tells by its first four bytes whether a file is gzip or zstd.
func Sniff(start []byte) Codec {
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return Gzip
	case string(start) == "\x28\xb5\x2f\xfd" || string(start) == "\x50\x2a\x4d\x18": // pzstd starts with a frame to skip
		return Zstd
	}
	return None
}

// Stream unpacks a whole file. One that is cut off ends in io.ErrUnexpectedEOF.
func (c Codec) Stream(stored io.Reader) (_ io.Reader, err error) {
	s := &stream{stored: counter{Reader: stored}}
	s.unpacked.Reader, err = c.reader(bufio.NewReaderSize(&s.stored, 64<<10))
	return s, err
}

type stream struct{ stored, unpacked counter }

func (s *stream) Read(p []byte) (int, error) {
	if err := Check(s.stored.n, s.unpacked.n); err != nil {
		return 0, err
	}
	n, err := s.unpacked.Read(p)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) {
		err = errWindow
	}
	return n, err
}

type counter struct {
	io.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}

var zstdReaders sync.Pool

// Block unpacks a block of at most limit bytes, in dst's room if that is enough. LZ4 always takes that much.
func (c Codec) Block(dst, stored []byte, limit int) ([]byte, error) {
	switch c {
	case Snappy:
		size, err := snappy.DecodedLen(stored)
		if err == nil && size > limit {
			return nil, ErrLarge
		}
		return snappy.Decode(dst[:cap(dst)], stored)
	case LZ4:
		dst = slices.Grow(dst[:0], limit)[:limit]
		size, err := lz4.UncompressBlock(stored, dst)
		return dst[:max(size, 0)], err
	}
	var reader io.Reader
	var err error
	if pooled, ok := c.pooled(); ok {
		reader, err = pooled, pooled.Reset(bytes.NewReader(stored))
	} else {
		reader, err = c.reader(bytes.NewReader(stored))
	}
	if err != nil {
		return nil, err
	}
	if c == Zstd {
		defer zstdReaders.Put(reader)
	}
	unpacked := bytes.NewBuffer(dst[:0])
	if _, err = unpacked.ReadFrom(io.LimitReader(reader, int64(limit)+1)); err == nil && unpacked.Len() > limit {
		err = ErrLarge
	}
	return unpacked.Bytes(), err
}

func (c Codec) pooled() (*zstd.Decoder, bool) {
	if c != Zstd {
		return nil, false
	}
	decoder, ok := zstdReaders.Get().(*zstd.Decoder)
	return decoder, ok
}
