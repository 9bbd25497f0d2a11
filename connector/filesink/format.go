package filesink

import (
	"io"

	"github.com/pawl/pawl/schema"
)

// format writes rows of one schema, and reads back exactly what it wrote. It reads files of
// an earlier schema too: by the columns' names, with NULL for those that a file lacks.
type format interface {
	newWriter(io.Writer) rowWriter
	newReader(*io.SectionReader) (rowReader, error)
}

type rowWriter interface {
	write(schema.Fields) error
	close() error
}

type rowReader interface {
	// read returns a row that is valid until the next call, or io.EOF.
	read() (schema.Fields, error)
}

// formats are named as their files end.
var formats = map[string]func(*schema.Schema, settings) format{
	"parquet": func(s *schema.Schema, _ settings) format { return newParquet(s) },
	"csv":     func(s *schema.Schema, with settings) format { return csvFormat{s, with.EscapeFormulas} },
	"jsonl":   func(s *schema.Schema, _ settings) format { return jsonFormat{s} },
}
