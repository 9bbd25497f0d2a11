package http

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

// nothing is below every cursor.
const nothing = math.MinInt64

// The names that a column's `from` can hold in braces under `raw`.
var rawParts = []string{"body", "sha256", "size", "content_type"}

// layout says what a stream's columns are to the source. Its numbers are those of inputs, or -1.
type layout struct {
	cursor, date int
	cursorKind   schema.Kind
	idColumn     int
	given        map[int]string // what fills the columns that the rows do not have themselves
	own          []int          // the others
	values       []int          // those of them that neither identify nor date a row
	datedKey     bool           // a row is known by its time, so one with no values is a placeholder
}

func (st *stream) readColumns(entry connector.Entry) (err error) {
	at, spec := entry.Settings, entry.Spec
	names := slices.Concat([]string{holeID}, dayHoles, rawParts)
	st.Cursor = st.CursorColumn
	for _, input := range spec.Inputs {
		if st.Cursor == "" && spec.Date == "" && input.Type.Kind.Dated() && (input.From == "{day}" || input.From == "{from}") {
			st.Cursor = input.Name
		}
		if spec.Date == "" && input.Name == st.Cursor && input.Type.Kind.Dated() {
			spec.Date = input.Name
		}
	}
	windowed := st.holes[holeFrom] || st.holes[holeDay]
	if windowed {
		st.Cursor = cmp.Or(st.Cursor, spec.Date)
	}
	if st.Rules, err = schema.Compile(spec); err != nil {
		return at.Blame(err)
	}
	rows := st.Rules.Schema
	st.layout = layout{cursor: rows.Index(st.Cursor), date: rows.Index(rows.Date), cursorKind: schema.Date, idColumn: -1, given: map[int]string{}}
	if st.Cursor != "" {
		if st.cursor < 0 || !rows.Columns[st.cursor].Type.Kind.Integral() || rows.Columns[st.cursor].Type.Kind == schema.Time || rows.Columns[st.cursor].Type.Array {
			return at.Blame(fmt.Errorf("name a column that is a date, a timestamp, a datetime or an integer; the columns are %s", strings.Join(rows.Names(), ", ")), "cursor")
		}
		st.cursorKind = rows.Columns[st.cursor].Type.Kind
	}
	for i, input := range st.Rules.Inputs {
		name, braced := strings.CutPrefix(input.From, "{")
		switch name = strings.TrimSuffix(name, "}"); {
		case braced && (!slices.Contains(names, name) || slices.Contains(rawParts, name) && !st.Raw || slices.Contains(dayHoles, name) && !windowed):
			return at.Blame(errors.New("a column can take {id}; a window's {from}, {to}, {until} or {day}; and under `raw: true` {body}, {sha256}, {size} or {content_type}"), "columns", input.Name, "from")
		case braced:
			if st.given[i] = name; name == holeID {
				st.idColumn = i
			}
		case st.Raw:
			return at.Blame(errors.New("under `raw`, say what each column holds, as in `from: \"{body}\"`, or {sha256}, {size}, {content_type}, {id} or {day}"), "columns", input.Name)
		case rows.IsKey(i) || i == st.cursor || i == st.date || input.Name == rows.Version:
			st.own = append(st.own, i)
		default:
			st.own, st.values = append(st.own, i), append(st.values, i)
		}
	}
	st.datedKey = st.date >= 0 && (rows.IsKey(st.date) || st.Rules.ByContent)
	return nil
}

// valueOf reads a cursor. A time of any kind is in microseconds.
func valueOf(field []byte, kind schema.Kind) int64 {
	if field == nil {
		return nothing
	}
	value := schema.ReadLong(field)
	if kind == schema.Date {
		const farthest = math.MaxInt64 / microsPerDay
		return min(max(value, -farthest), farthest) * microsPerDay
	}
	return value
}

// verdict is what a row is worth.
type verdict uint8

const (
	sound      verdict = iota
	invalid            // it breaks a type or a rule
	future             // it is dated ahead
	blank              // it has no values
	unreadable         // nothing in it is a row's
)

// judge finishes the row in a builder, and makes one that is blank or dated ahead invalid.
type judge struct {
	*stream
	builder *schema.Builder
	times   []timeLimit
}

type timeLimit struct {
	input  int
	latest int64
}

func (st *stream) newJudge(builder *schema.Builder) *judge {
	j := &judge{stream: st, builder: builder}
	for _, input := range []int{st.cursor, st.date} {
		if input < 0 || st.Future == allow || !st.Rules.Schema.Columns[input].Type.Kind.Dated() {
			continue
		}
		kind := st.Rules.Schema.Columns[input].Type.Kind
		limit := timeLimit{input, schema.Present(kind)}
		if kind == schema.Timestamp { // the API's clock may be ahead of this one
			limit.latest += (5 * time.Minute).Microseconds()
		}
		j.times = append(j.times, limit)
	}
	return j
}

func (j *judge) row() (schema.Fields, verdict) {
	row, fault := j.builder.Finish()
	empty := len(j.own) > 0 && (j.lacks(row, j.own) || len(j.values) > 0 && j.lacks(row, j.values) && (j.datedKey || fault != nil))
	if empty && j.EmptyRows != allow {
		// A row that holds something which could not be converted is not empty.
		if saved := j.builder.Save(); saved == nil && j.lacks(row, j.own) {
			return row, unreadable
		} else if saved != nil && len(saved.Failed) == 0 {
			j.builder.Reset()
			j.builder.Restore(saved)
			j.builder.Fail("", "the row has no values; if the API sends such rows for days that have none, set `empty_rows: skip`")
			return row, blank
		}
	}
	for _, limit := range j.times {
		if row[limit.input] != nil && schema.ReadLong(row[limit.input]) > limit.latest {
			j.builder.Fail(j.Rules.Inputs[limit.input].Name, "it is in the future; if the stream is about the future, set `future: allow`")
			return row, future
		}
	}
	if fault != nil {
		return row, invalid
	}
	return row, sound
}

func (j *judge) lacks(row schema.Fields, inputs []int) bool {
	for _, i := range inputs {
		if row[i] != nil && (j.Rules.Schema.Columns[i].Type.Kind != schema.String || len(row[i]) > 1) {
			return false
		}
	}
	return true
}

// eachRow puts each row of a page in the builder in turn. It returns the reader, which is nil under `raw`.
func (st *stream) eachRow(q query, p *page, builder *schema.Builder, visit func(rows format.Reader) error) (format.Reader, error) {
	given := map[int][]byte{}
	for input, name := range st.given {
		if !slices.Contains(rawParts, name) {
			timed := st.Rules.Inputs[input].Type.Kind == schema.Timestamp
			given[input] = []byte(filling{query: q}.value(part{hole: name, format: map[bool]string{true: "iso"}[timed]}))
		}
	}
	if st.Raw {
		return nil, cmp.Or(st.buildRaw(p, given, builder), visit(nil))
	}
	content := p.records.reader()
	if p.single {
		content = io.MultiReader(strings.NewReader("["), content, strings.NewReader("]"))
	}
	in, options := format.NewInput(content, true), st.Options
	defer in.Close()
	options.Records = "" // the page holds nothing else
	rows, err := format.Open("", in, options, format.Target{Builder: builder, Given: given, Where: st.where})
	for more := err == nil; more; {
		if more, err = rows.Next(); more && err == nil {
			err = visit(rows)
		}
		more = more && err == nil
	}
	return rows, err
}

func (st *stream) buildRaw(p *page, given map[int][]byte, builder *schema.Builder) error {
	content, err := p.records.bytes()
	sum := sha256.Sum256(content)
	parts := map[string]string{"sha256": hex.EncodeToString(sum[:]), "size": strconv.Itoa(len(content)), "content_type": p.contentType}
	for input, name := range st.given {
		switch binary := st.Rules.Inputs[input].Type.Kind == schema.Bytes; {
		case name == "body" && binary:
			builder.Value(input, schema.AppendBytes(nil, content))
		case name == "sha256" && binary:
			builder.Value(input, schema.AppendBytes(nil, sum[:]))
		case name == "body":
			builder.Text(input, content)
		case given[input] != nil:
			builder.Text(input, given[input])
		default:
			builder.Text(input, []byte(parts[name]))
		}
	}
	return err
}

// originOf leaves out the line, so that a reject is known by its key in whichever window it comes.
func originOf(rows format.Reader) connector.Origin {
	if rows == nil {
		return connector.Origin{}
	}
	return connector.Origin{Raw: rows.Origin().Raw}
}
