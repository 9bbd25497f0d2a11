// Package format reads rows from CSV and JSON, for any source that has such text.
package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Options are the settings of a stream that say how its text is read.
type Options struct {
	Encoding  string `yaml:"encoding"`
	Delimiter string `yaml:"delimiter,literal"`
	Records   string `yaml:"records"` // the path of the array of rows in a JSON object
}

// Check finds mistakes in the options, which were decoded from the settings.
func (o *Options) Check(settings connector.Settings) error {
	if _, err := o.encoding(); err != nil {
		return settings.Blame(fmt.Errorf("%q is no encoding; write one such as windows-1252, iso-8859-2 or shift_jis", o.Encoding), "encoding")
	}
	if o.Delimiter == "tab" || o.Delimiter == `\t` {
		o.Delimiter = "\t"
	}
	if len(o.Delimiter) > 1 || strings.ContainsAny(o.Delimiter, "\"\r\n") {
		return settings.Blame(errors.New(`a delimiter is one ASCII character, such as ";", or tab`), "delimiter")
	}
	return nil
}

func (o *Options) encoding() (encoding.Encoding, error) {
	if o.Encoding == "" {
		return encoding.Nop, nil // invalid UTF-8 is found, and named, value by value
	}
	found, err := htmlindex.Get(o.Encoding)
	if found == unicode.UTF8 {
		found = encoding.Nop
	}
	return found, err
}

// Text turns stored bytes into their content: decompressed, and in UTF-8.
func (o *Options) Text(stored io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(stored, 512) // larger reads go around it
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(bufio.NewReaderSize(buffered, 64<<10))
		if err != nil {
			return nil, err
		}
		buffered = bufio.NewReaderSize(unzipped, 512)
	}
	if start, _ := buffered.Peek(1); o.Encoding == "" && (len(start) == 0 || start[0] < 0xef) {
		return buffered, nil // it can have no byte order mark
	}
	named, _ := o.encoding()
	return transform.NewReader(buffered, unicode.BOMOverride(named.NewDecoder())), nil
}

// Target is where rows go.
type Target struct {
	Builder *schema.Builder
	// Given holds, by input, the value of rows that do not have it themselves. Nil is NULL.
	Given map[int][]byte
	// Lenient takes a column that may be NULL as NULL when the header lacks it.
	Lenient bool
	// Where gives the place in the pipeline file of a setting of the stream.
	Where func(path ...string) string
}

// Reader reads the rows of some content.
type Reader interface {
	// Next puts the next row, valid or not, in the builder. It returns false when there is no
	// whole row left. Its error is a *connector.Refused, unless reading failed. Either ends the reader.
	Next() (bool, error)
	// Origin is that of the row in the builder.
	Origin() connector.Origin
	// Continue goes on in another Input of the same content, which stands at a mark after the header.
	Continue(*Input)
	// Closed tells, after the last row, whether more rows could be appended without changing it.
	Closed() bool
	// Finished tells, after the last row, whether the content has ended as a whole one does.
	Finished() bool
	// Absent lists the inputs that no row so far has had.
	Absent() []string
}

// ErrUnfinished means that the content does not have its whole header yet.
var ErrUnfinished = errors.New("it is still being written")

// Open reads the header, if the format has one. The name's ending, or else the first character, tells the format.
func Open(name string, in *Input, options Options, target Target) (Reader, error) {
	start := in.Peek(4 << 10)
	if err := in.Err(); err != nil {
		return nil, err
	}
	if refused := notText(start); refused != nil {
		return nil, refused
	}
	first := bytes.TrimLeft(start, " \t\r\n")
	switch path.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz")) {
	case ".csv", ".tsv":
	case ".json", ".jsonl", ".ndjson":
		return openJSON(in, options, target)
	default:
		if len(first) > 0 && first[0]|0x20 == '{' { // or [
			return openJSON(in, options, target)
		}
	}
	return openCSV(in, options, target)
}

func notText(start []byte) *connector.Refused {
	for magic, kind := range map[string]string{"PK\x03\x04": "a zip archive or an Excel workbook", "PAR1": "a Parquet file", "Obj\x01": "an Avro file", "\x28\xb5\x2f\xfd": "compressed with zstd"} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return &connector.Refused{Reason: "is " + kind, Next: "Save it as CSV or JSON, plain or gzipped, or narrow `from` so that it is not matched."}
		}
	}
	if bytes.IndexByte(start[:min(len(start), 4)], 0) >= 0 {
		return &connector.Refused{Reason: "is not UTF-8 text", Next: "If it is text, name its encoding on the stream, as in `encoding: utf-16le`."}
	}
	return nil
}

func (t Target) give(input int) {
	if value := t.Given[input]; value != nil {
		t.Builder.Text(input, value)
	}
}

var tooLong = fmt.Sprintf("the row is longer than the %d MiB that Pawl reads", MaxRecord>>20)

// withheld stands for the text of a row whose fields cannot be told apart, when some must not be stored.
const withheld = schema.Hidden + " (the row cannot be split, and may hold a column that is not let through)"
