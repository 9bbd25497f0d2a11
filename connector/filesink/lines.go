package filesink

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/pawl/pawl/schema"
)

const lineBuffer = 64 << 10

// lineWriter writes a format that has a line for each row.
type lineWriter struct {
	out   io.Writer
	lines []byte
	spell func(dst []byte, row schema.Fields) []byte
}

func (w *lineWriter) write(row schema.Fields) error {
	if w.lines = append(w.spell(w.lines, row), '\n'); len(w.lines) < lineBuffer {
		return nil
	}
	return w.close()
}

func (w *lineWriter) close() error {
	_, err := w.out.Write(w.lines)
	w.lines = w.lines[:0]
	return err
}

// lineReader builds rows from lines.
type lineReader struct {
	in      *bufio.Reader
	line    []byte
	builder *schema.Builder
}

func newLineReader(in io.Reader, s *schema.Schema) lineReader {
	return lineReader{in: bufio.NewReaderSize(in, lineBuffer), builder: s.Plain().NewBuilder()}
}

// extend adds the next line to r.line. A last line without its end has been cut off.
func (r *lineReader) extend() error {
	for {
		part, err := r.in.ReadSlice('\n')
		if r.line = append(r.line, part...); err == io.EOF && len(r.line) > 0 {
			return io.ErrUnexpectedEOF
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// next reads a line that is not blank.
func (r *lineReader) next() (err error) {
	for r.line = r.line[:0]; err == nil && len(bytes.TrimRight(r.line, "\r\n")) == 0; err = r.extend() {
		r.line = r.line[:0]
	}
	return err
}

func (r *lineReader) finish() (schema.Fields, error) {
	row, invalid := r.builder.Finish()
	if invalid != nil {
		return nil, invalid
	}
	return row, nil
}

// jsonFormat is JSON Lines, with values as a topic in JSON has them.
type jsonFormat struct{ *schema.Schema }

func (f jsonFormat) newWriter(out io.Writer) rowWriter {
	return &lineWriter{out: out, spell: f.AppendObject}
}

type jsonReader struct {
	lineReader
	objects *schema.ObjectReader
}

func (f jsonFormat) newReader(in *io.SectionReader) (rowReader, error) {
	r := &jsonReader{lineReader: newLineReader(in, f.Schema)}
	r.objects = schema.NewObjectReader(r.builder, true)
	return r, nil
}

func (r *jsonReader) read() (schema.Fields, error) {
	if err := r.next(); err != nil {
		return nil, err
	}
	end, err := r.objects.Scan(r.line)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(r.line[end:])) > 0 {
		return nil, errors.New("a line goes on after its object")
	}
	r.objects.Build()
	return r.finish()
}
