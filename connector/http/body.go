package http

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/pawl/pawl/connector/format/unpack"
)

const (
	headSize = 64 << 10 // of a body, in which a login form or a message is looked for
	inMemory = 512 << 10
	maxFetch = 16 << 30 // all pages of one fetch
)

var codings = map[string]unpack.Codec{"gzip": unpack.Gzip, "x-gzip": unpack.Gzip, "zstd": unpack.Zstd, "br": unpack.Brotli}

// contentOf reads a response's body within the limits. Text, if set, converts it.
func contentOf(response *http.Response, text func(io.Reader, string) (io.Reader, error), limit int64) (content io.Reader, err error) {
	if response.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	content = http.MaxBytesReader(nil, response.Body, limit)
	if codec, packed := codings[strings.ToLower(response.Header.Get("Content-Encoding"))]; packed && response.ContentLength != 0 {
		content, err = codec.Stream(content)
	}
	if err == nil && text != nil {
		content, err = text(content, response.Header.Get("Content-Type"))
	}
	return http.MaxBytesReader(nil, io.NopCloser(content), limit), err
}

// bodyFailure says why a body could not be read.
func bodyFailure(err error) *failure {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failf(unfit, "the answer is larger than %s", humanize.IBytes(uint64(large.Limit))).hint("Narrow the stream's `window`, use `paging`, or raise the source's `max_response`.")
	} else if errors.Is(err, unpack.ErrRatio) {
		return failf(unfit, "the answer unpacks to more than %d times its size", unpack.MaxRatio).hint("If it is sound, set `Accept-Encoding: identity` in the source's `headers`.")
	}
	return failf(faulty, "the answer is cut off or damaged: %v", err)
}

// spool holds the pages of a fetch until all have come: the first in memory, the rest in a file that has no name.
type spool struct {
	memory []byte
	file   *os.File
	size   int64
	err    error // the first failure of the disk
}

// section is a part of a spool.
type section struct {
	spool        *spool
	offset, size int64
}

func (s *spool) add(content io.Reader) (section, error) {
	start := s.size
	if start < inMemory {
		buffer := bytes.NewBuffer(s.memory)
		n, err := buffer.ReadFrom(io.LimitReader(content, inMemory-start))
		if s.memory, s.size = buffer.Bytes(), start+n; err != nil || s.size < inMemory {
			return section{s, start, n}, err
		}
	}
	_, err := io.Copy(s, content)
	return section{s, start, s.size - start}, err
}

// Write appends to the file.
func (s *spool) Write(data []byte) (n int, err error) {
	if s.file == nil && s.err == nil {
		if s.file, s.err = os.CreateTemp("", "pawl-"); s.err == nil {
			s.err = os.Remove(s.file.Name())
		}
	}
	if s.err == nil {
		n, s.err = s.file.WriteAt(data, s.size-inMemory)
	}
	s.size += int64(n)
	return n, s.err
}

func (s *spool) ReadAt(into []byte, offset int64) (int, error) {
	n := copy(into, s.memory[min(offset, int64(len(s.memory))):])
	if n == len(into) {
		return n, nil
	}
	more, err := s.file.ReadAt(into[n:], offset+int64(n)-inMemory)
	s.err = cmp.Or(s.err, err)
	return n + more, err
}

func (s *spool) truncate(size int64) {
	s.size, s.memory = size, s.memory[:min(size, int64(len(s.memory)))]
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed
	}
	*s = spool{}
}

func (s section) part(offset, size int64) section { return section{s.spool, s.offset + offset, size} }

func (s section) reader() io.Reader { return io.NewSectionReader(s.spool, s.offset, s.size) }

// bytes is valid until the spool changes.
func (s section) bytes() ([]byte, error) {
	if end := s.offset + s.size; end <= int64(len(s.spool.memory)) {
		return s.spool.memory[s.offset:end], nil
	}
	data := make([]byte, s.size)
	_, err := io.ReadFull(s.reader(), data)
	return data, err
}
