// Package format reads rows from CSV, JSON, Parquet, Avro and Excel, for any source that has such content.
package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format/parquet"
	"github.com/pawl/pawl/connector/format/unpack"
	"github.com/pawl/pawl/connector/format/xlsx"
	"github.com/pawl/pawl/schema"
)

// Options are the settings of a stream that say how its content is read.
type Options struct {
	Encoding  string `yaml:"encoding"`
	Delimiter string `yaml:"delimiter,literal"`
	Records   string `yaml:"records"` // the path of the array of rows in a JSON object
	Sheet     string `yaml:"-"`       // of a workbook; a source that may meet one sets it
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

// Text turns stored bytes into their content: decompressed, and in UTF-8 if it is text.
func (o *Options) Text(stored io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(stored, 512) // larger reads go around it
	start, err := buffered.Peek(magicSize)
	if codec := unpack.Sniff(start); codec != unpack.None {
		unpacked, err := codec.Stream(buffered)
		if err != nil {
			return nil, err
		}
		buffered = bufio.NewReaderSize(unpacked, 512)
	}
	if err == nil || errors.Is(err, io.EOF) {
		start, err = buffered.Peek(magicSize + 1)
	}
	if err != nil && !errors.Is(err, io.EOF) { // Peek reports it only once
		return nil, err
	}
	if _, isBinary := binaries[magicOf(start)]; isBinary || o.Encoding == "" && (len(start) == 0 || start[0] < 0xef) {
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
	// whole row left. An error, which ends the reader, is a *connector.Refused or says what is wrong with the content.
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
	// Fields lists the names that the content has given its columns so far, whether or not they are read.
	Fields() []string
}

// ErrUnfinished means that the content does not have its whole header yet.
var ErrUnfinished = errors.New("it is still being written")

const magicSize = 4

// binaries are the formats that are known by their first bytes.
var binaries = map[string]struct {
	open    func(*Input, Options, Target) (Reader, error)
	outline func(*Input) (Outline, error)
}{
	parquet.Magic: {openParquet, parquetOutline}, avroMagic: {openAvro, avroOutline}, xlsx.Magic: {openSheet, bookOutline},
}

// magicOf is the first bytes of content, unless they start a line such as PAR1,PAR2. Parquet goes on with 0x15.
func magicOf(start []byte) string {
	if len(start) > magicSize && string(start[:magicSize]) == parquet.Magic && (start[magicSize] >= ' ' || start[magicSize] == '\t') {
		return ""
	}
	return string(start[:min(len(start), magicSize)])
}

// Open reads the header, if the format has one. The first bytes tell a binary format.
func Open(name string, in *Input, options Options, target Target) (Reader, error) {
	start := in.Peek(4 << 10)
	if err := in.Err(); err != nil {
		return nil, err
	}
	if b, found := binaries[magicOf(start)]; found {
		return b.open(in, options, target)
	}
	if refused := notText(start); refused != nil {
		return nil, refused
	}
	if IsJSON(name, start) {
		return openJSON(in, options, target)
	}
	return openCSV(in, options, target)
}

// Ending is that of a file's name, in lower case and before any of compression.
func Ending(name string) string {
	return path.Ext(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".zst"))
}

// IsJSON tells JSON from CSV, by the name's ending or else by the first character.
func IsJSON(name string, start []byte) bool {
	switch Ending(name) {
	case ".csv", ".tsv":
		return false
	case ".json", ".jsonl", ".ndjson":
		return true
	}
	first := bytes.TrimLeft(start, " \t\r\n")
	return len(first) > 0 && first[0]|0x20 == '{' // or [
}

// others are formats that Pawl does not read, by their first bytes.
var others = [][2]string{
	{"\xd0\xcf\x11\xe0", "an .xls workbook, or one with a password"}, {"ARROW1\x00", "an Arrow file"}, {"%PDF-", "a PDF"},
	{"\xfd7zXZ", "compressed with xz"}, {"BZh91AY", "compressed with bzip2"},
}

func notText(start []byte) *connector.Refused {
	for _, other := range others {
		if bytes.HasPrefix(start, []byte(other[0])) {
			return &connector.Refused{
				Reason: "is " + other[1], Next: "Save it as CSV, JSON, Parquet, Avro or .xlsx, plain or with gzip or zstd, or narrow `from` so that it is not matched.",
			}
		}
	}
	if bytes.HasPrefix(start, []byte(parquet.EncryptedMagic)) && bytes.IndexByte(start[:min(len(start), 8)], 0) >= 0 {
		return &connector.Refused{Reason: "is encrypted Parquet", Next: "Write it without encryption."}
	}
	if bytes.IndexByte(start[:min(len(start), 4)], 0) >= 0 {
		return &connector.Refused{Reason: "is not UTF-8 text", Next: "If it is text, name its encoding on the stream, as in `encoding: utf-16le`."}
	}
	return nil
}

// needs tells whether content that lacks an input is refused.
func (t Target) needs(input int) bool {
	_, given := t.Given[input]
	return !given && (!t.Lenient || !t.Builder.Rules().Inputs[input].Type.Nullable)
}

func (t Target) give(input int) {
	if value := t.Given[input]; value != nil {
		t.Builder.Text(input, value)
	}
}

var tooLong = fmt.Sprintf("the row is longer than the %d MiB that Pawl reads", MaxRecord>>20)

// withheld stands for the text of a row whose fields cannot be told apart, when some must not be stored.
const withheld = schema.Hidden + " (the row cannot be split, and may hold a column that is not let through)"
