package filesink

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// layout says what a table's files hold, and which file holds a row.
type layout struct {
	connector.Table
	home    string         // the table's folder, with its slash
	stored  *schema.Schema // the stream's columns, then those of its policy
	format  format
	levels  []level
	buckets int
	scope   []int // the columns of `complete`
	own     ownColumns
	ending  string // of each file's name
}

// level is one of the folders between the table's and a file.
type level struct {
	label  string // with its =
	column int
}

const (
	nullValue  = "__HIVE_DEFAULT_PARTITION__"
	maxSegment = 255 // bytes, in the name of a folder
	maxFolders = 700 // bytes, which leaves room for a prefix in the 1,024 of an object's name
)

var (
	errLongValue = errors.New("the value is too long for the name of a folder")
	dataFile     = regexp.MustCompile(`(^|/)part-\d+-of-\d+\.(parquet|csv|jsonl)$`)
)

func homeOf(table string) string { return string(appendEscaped(nil, []byte(table), ".")) + "/" }

func (s *sink) layoutOf(table connector.Table) (*layout, error) {
	p := s.streams[table.Entry]
	unfit := func(err error) error {
		return connector.Fatalf(connector.DestinationUnfit, "%w", err).Hint("Mend the stream's settings (%s).", p.settings.Where("partition_by"))
	}
	if p.settings == nil {
		return nil, fmt.Errorf("table %s is of no stream in the pipeline file", table.Name)
	}
	if table.Guarded && table.Mode != connector.Append {
		return nil, connector.Fatalf(connector.DestinationUnfit, "files cannot remember the versions of deleted keys, which `version` needs on a topic that others write").
			Hint("Use `mode: append`, or deliver to a database. If each key's records are in order, remove `version` (%s).", p.settings.Where("version"))
	}
	shape := schema.Shape{Columns: slices.Concat(table.Schema.Columns, table.Policy.Columns()), Key: table.Schema.Key, Version: table.Schema.Version}
	stored, err := schema.New(shape)
	if err != nil {
		return nil, unfit(err)
	}
	l := &layout{Table: table, home: homeOf(table.Name), stored: stored.Relaxed(), buckets: p.Buckets, ending: fmt.Sprintf("-of-%d.%s", p.Buckets, s.Format)}
	l.format = formats[s.Format](l.stored, s.settings)
	l.own = ownColumnsOf(l.stored, len(table.Schema.Columns))
	for _, name := range table.Scope {
		if column := l.stored.Index(name); column >= 0 {
			l.scope = append(l.scope, column)
		}
	}
	for _, name := range p.By {
		column := l.stored.Index(name)
		if column < 0 || !l.stored.Columns[column].Type.CanBeKey() {
			return nil, unfit(fmt.Errorf("`partition_by` names %q, which is not a column that a folder can be named for; the columns are %s", name, strings.Join(l.stored.Names(), ", ")))
		}
		l.levels = append(l.levels, level{l.labelOf(l.stored.Columns[column]), column})
	}
	if err := p.fits(table.Mode, table.Schema.Key, false); err != nil {
		return nil, unfit(fmt.Errorf("`partition_by`: %w", err))
	}
	return l, nil
}

// labelOf names the next level's folders, and never as a column is named: DuckDB would then
// guess that column's type from the path, and pyarrow would refuse to read the folder.
func (l *layout) labelOf(column schema.Column) string {
	label := func(name string) string { return string(appendEscaped(nil, []byte(name), "")) + "=" }
	taken := func(name string) bool {
		return slices.ContainsFunc(l.stored.Columns, func(c schema.Column) bool { return strings.EqualFold(c.Name, name) }) ||
			slices.ContainsFunc(l.levels, func(earlier level) bool { return earlier.label == label(name) })
	}
	name := "date"
	if !column.Type.Kind.Dated() || taken(name) {
		for name = "by_" + column.Name; taken(name); {
			name = "by_" + name
		}
	}
	return label(name)
}

// appendEscaped percent-encodes all that a file system, a glob or a reader could take for more than a name.
func appendEscaped(dst, text []byte, notFirst string) []byte {
	const digits = "0123456789ABCDEF"
	for i, char := range text {
		plain := char|0x20-'a' < 26 || char-'0' < 10 || char == '-' || char == '_' || char == '.'
		if plain && (i > 0 || strings.IndexByte(notFirst, char) < 0) {
			dst = append(dst, char)
		} else {
			dst = append(dst, '%', digits[char>>4], digits[char&15])
		}
	}
	return dst
}

// namer names the files of rows, for one goroutine.
type namer struct {
	*layout
	name, text []byte
}

// file names a row's file, below the table's folder. The name is valid until the next call.
// If a value cannot be part of a name, it returns that column and errLongValue.
func (n *namer) file(key []byte, row schema.Fields) (name []byte, column int, err error) {
	name = n.name[:0]
	for _, level := range n.levels {
		start := len(name)
		if name = n.appendValue(append(name, level.label...), row[level.column], n.stored.Columns[level.column].Type); len(name)-start > maxSegment || len(name) > maxFolders {
			return nil, level.column, errLongValue
		}
		name = append(name, '/')
	}
	bucket := 1 + int64(xxh3.Hash(key)%uint64(n.buckets))
	name = append(name, "part-"...)
	for power := int64(10); power <= int64(n.buckets); power *= 10 {
		if bucket < power {
			name = append(name, '0')
		}
	}
	n.name = append(strconv.AppendInt(name, bucket, 10), n.ending...)
	return n.name, 0, nil
}

func (n *namer) appendValue(dst, value []byte, t schema.Type) []byte {
	if value == nil {
		return append(dst, nullValue...)
	}
	if n.text = schema.AppendText(n.text[:0], value, t); t.Kind.Dated() {
		n.text, _, _ = bytes.Cut(n.text, []byte("T"))
	}
	if bytes.EqualFold(n.text, []byte("null")) || string(n.text) == nullValue { // readers take these for NULL
		return appendEscaped(dst, n.text, "nN_")
	}
	return appendEscaped(dst, n.text, "")
}

// owns tells whether the layout could have given a file its name.
func (l *layout) owns(name string) bool {
	parts := strings.Split(name, "/")
	return strings.HasSuffix(name, l.ending) && slices.EqualFunc(parts[:len(parts)-1], l.levels, func(part string, level level) bool {
		return strings.HasPrefix(part, level.label)
	})
}

// files lists the files that Pawl has written in a table's folder, under any layout.
func files(ctx context.Context, in store, home string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for name, err := range in.list(ctx, home) {
			if (err != nil || dataFile.MatchString(name) && !strings.HasPrefix(name, ownFolder)) && !yield(name, err) {
				return
			}
		}
	}
}

// firstFile is one of those, or empty if there are none.
func firstFile(ctx context.Context, in store, home string) (string, error) {
	for name, err := range files(ctx, in, home) {
		return name, err
	}
	return "", nil
}

// appendOrder appends bytes that sort as the keys of rows do.
func (l *layout) appendOrder(dst []byte, row schema.Fields) []byte {
	for _, column := range l.stored.KeyColumns {
		dst = appendSortable(dst, row[column], l.stored.Columns[column].Type.Kind)
	}
	return dst
}

// appendSortable appends bytes that sort as values do, and of which none are the start of another's.
func appendSortable(dst, value []byte, kind schema.Kind) []byte {
	switch {
	case kind.Integral():
		return binary.BigEndian.AppendUint64(dst, uint64(schema.ReadLong(value))^1<<63)
	case isFloat(kind):
		bits := math.Float64bits(schema.ReadFloat(value))
		return binary.BigEndian.AppendUint64(dst, bits^(uint64(int64(bits)>>63)|1<<63))
	case kind == schema.Boolean:
		return append(dst, value...)
	}
	content := schema.ReadBytes(value)
	if kind == schema.Decimal {
		length := len(content)
		if length > 0 && content[0] >= 0x80 {
			length = -length
		}
		return append(binary.BigEndian.AppendUint16(dst, uint16(1<<15+length)), content...)
	}
	for _, char := range content {
		if dst = append(dst, char); char == 0 {
			dst = append(dst, 0xff)
		}
	}
	return append(dst, 0, 0)
}

// keptName is where a file that cannot be read is kept, under a name that no glob of data matches.
func keptName(name string) string {
	return fmt.Sprintf("%sdamaged/%s.%s", ownFolder, name, time.Now().UTC().Format("20060102T150405"))
}
