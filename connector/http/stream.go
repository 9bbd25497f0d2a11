package http

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

type streamSettings struct {
	format.Options `yaml:",inline"`
	ForEach        forEach       `yaml:"for_each"`
	Method         string        `yaml:"method" choices:"get post"`
	Paging         paging        `yaml:"paging"`
	Total          string        `yaml:"total"`
	Error          string        `yaml:"error"`
	Cap            int64         `yaml:"cap"`
	Raw            bool          `yaml:"raw"`
	ContentType    string        `yaml:"content_type"`
	NotFound       string        `yaml:"not_found" choices:"fail empty"`
	LastNewline    string        `yaml:"last_newline" choices:"required optional"`
	EmptyRows      string        `yaml:"empty_rows" choices:"reject skip allow"`
	Future         string        `yaml:"future" choices:"reject allow"`
	CursorColumn   string        `yaml:"cursor"`
	Start          []string      `yaml:"start"`
	End            string        `yaml:"end"`
	Window         time.Duration `yaml:"window"`
	Every          time.Duration `yaml:"every"`
	Lookback       time.Duration `yaml:"lookback"`
	Settle         time.Duration `yaml:"settle"`
	Once           bool          `yaml:"once"`
}

// Values of settings.
const (
	off             = "none"
	allow           = "allow"
	skip            = "skip"
	fromDestination = "destination"
)

// advance is how a stream's requests move on.
type advance uint8

const (
	whole    advance = iota // each asks for all that there is
	byDays                  // by spans of days
	byNumber                // from the highest number so far
)

type stream struct {
	connector.Stream
	streamSettings
	*endpoint
	layout
	complete bool
	where    func(path ...string) string

	advance advance
	window  day    // 0 if a request has no last day
	start   string // a day or a number, or empty if only the destination gives one
	resumes bool   // from the destination
	lastDay func() day
	// idsChanged is signalled when this process has read the stream that the ids come from.
	idsChanged chan struct{}
}

func newStream(entry connector.Entry, folder string) (*stream, error) {
	at := entry.Settings
	st := &stream{
		Stream: connector.Stream{Name: entry.Name, Entry: entry.Name}, where: at.Where, complete: entry.Complete.IsSet(), idsChanged: make(chan struct{}, 1),
		streamSettings: streamSettings{Every: time.Hour, Lookback: 3 * oneDay, Settle: 7 * oneDay},
	}
	var texts requestSettings[string]
	err := cmp.Or(at.Decode(&st.streamSettings), at.Decode(&texts), at.Decode(&requestSettings[connector.Secret]{}))
	if err != nil {
		return nil, err
	}
	if st.endpoint, err = newEndpoint(texts, st.Method, folder, at); err != nil {
		return nil, err
	}
	if err := cmp.Or(st.Options.Check(at), st.check(at), st.ForEach.check(at, folder), st.Paging.check(at, st.holes[holePage]), st.readColumns(entry)); err != nil {
		return nil, err
	}
	if err := st.readAdvance(at); err != nil {
		return nil, err
	}
	return st, cmp.Or(st.checkIDs(entry), st.checkComplete(entry))
}

func (st *stream) check(at connector.Settings) error {
	switch {
	case st.Every <= 0:
		return at.Blame(errors.New("give a time above zero, such as 1h"), "every")
	case st.Raw && (st.Records != "" || st.Paging.Type != ""):
		return at.Blame(errors.New("a raw response is one row, so it has no `records` and no `paging`"), "raw")
	}
	return nil
}

// readAdvance finds from the request's holes how the stream moves on, and checks the settings of that.
func (st *stream) readAdvance(at connector.Settings) error {
	bounded, daily := st.holes[holeTo] || st.holes[holeUntil], st.holes[holeDay]
	st.resumes = slices.Contains(st.Start, fromDestination)
	if starts := slices.DeleteFunc(slices.Clone(st.Start), func(s string) bool { return s == fromDestination }); len(starts) > 1 {
		return at.Blame(errors.New("give one start, or `[destination, 2006-01-01]` for where the table has no rows"), "start")
	} else if len(starts) == 1 {
		st.start = starts[0]
	}
	switch {
	case !st.holes[holeFrom] && !daily:
		if bounded || st.Window != 0 || st.Start != nil || st.End != "" {
			return at.Blame(errors.New("the request needs {from} to say where to start, as in /daily?start={from}&end={to}"), "from")
		}
		return nil
	case st.Once:
		return at.Blame(errors.New("this is for a request with no {from} or {day}; days that are done are not asked for again anyway"), "once")
	case st.Start == nil:
		return at.Blame(errors.New("say where the first request starts, as in `start: 2006-01-01` or `start: destination`"), "start")
	case st.resumes && st.cursor < 0:
		return at.Blame(errors.New("name the column whose highest value in the table says where to go on"), "cursor")
	case st.cursor >= 0 && !st.cursorKind.Dated():
		if st.advance = byNumber; bounded || daily || st.Window != 0 || st.End != "" {
			return at.Blame(errors.New("windows are of days, and this column is a number; name a date or a timestamp"), "cursor")
		}
		if _, err := strconv.ParseInt(cmp.Or(st.start, "0"), 10, 64); err != nil {
			return at.Blame(errors.New("the cursor is a number, so this is one too"), "start")
		}
		return nil
	case st.Window%oneDay != 0 || daily && st.Window > oneDay:
		return at.Blame(errors.New("a window is whole days, such as 90d, and 1d if the request has {day}"), "window")
	case daily:
		st.window = 1
	case bounded:
		st.window = day(cmp.Or(st.Window, 30*oneDay) / oneDay)
	case st.Window != 0:
		return at.Blame(errors.New("the request needs {to} to say where a window ends, as in /daily?start={from}&end={to}"), "from")
	}
	st.advance = byDays
	return st.readDays(at)
}

const maxYears = 300

func (st *stream) readDays(at connector.Settings) error {
	var first, last day
	plausible := span{today() - 366*maxYears, today() + 366*maxYears}
	if err := first.UnmarshalText([]byte(cmp.Or(st.start, "1970-01-01"))); err != nil || !plausible.has(first) {
		return at.Blame(fmt.Errorf("this takes a day within %d years, such as 2006-01-01, or `destination`", maxYears), "start")
	}
	ahead, err := strconv.ParseInt(strings.TrimSuffix(st.End, "d"), 10, 15)
	switch {
	case st.End == "" && st.Future == allow:
		st.lastDay = func() day { return today() + st.window }
	case st.End == "":
		st.lastDay = today
	case err == nil && strings.HasSuffix(st.End, "d"):
		if ahead > 0 && st.Future != allow {
			return at.Blame(errors.New("days ahead need `future: allow`"), "end")
		}
		st.lastDay = func() day { return today() + day(ahead) }
	case last.UnmarshalText([]byte(st.End)) != nil || !plausible.has(last) || st.start != "" && last < first:
		return at.Blame(errors.New("this takes a day that is not before `start`, or days from today such as -1d or +14d"), "end")
	case st.Future == allow:
		st.lastDay = func() day { return last }
	default:
		st.lastDay = func() day { return min(last, today()) }
	}
	return nil
}

// checkIDs refuses a stream in which the rows of one id would replace those of another, or a hidden value would be stored.
func (st *stream) checkIDs(entry connector.Entry) error {
	at, rows := entry.Settings, st.Rules.Schema
	onlyTimes := !slices.ContainsFunc(rows.KeyColumns, func(column int) bool { return !rows.Columns[column].Type.Kind.Dated() })
	switch listed := st.ForEach.isSet(); {
	case listed && !st.holes[holeID]:
		return at.Blame(errors.New("the request needs {id} to say where each id goes, as in /prices/{id}"), "from")
	case !listed && (st.holes[holeID] || st.idColumn >= 0):
		return at.Blame(errors.New("say which ids {id} stands for, as in `for_each: [AAPL, MSFT]`"), "for_each")
	case listed && onlyTimes:
		return at.Blame(errors.New("each id would replace the rows of the others; add a column such as `symbol: {type: string, from: \"{id}\"}`, and put it in the key"), "key")
	case st.idColumn >= 0 && st.Rules.Hashed(st.idColumn):
		return at.Blame(errors.New("the id cannot be hashed, since positions and incidents name it"), "hash")
	case listed && st.idColumn < 0 && (st.resumes || st.complete):
		return at.Blame(errors.New("to tell one id's rows from another's, add a column such as `symbol: {type: string, from: \"{id}\"}`"), "columns")
	}
	return nil
}

// checkComplete refuses a scope that no single fetch can hold all of.
func (st *stream) checkComplete(entry connector.Entry) error {
	switch scope := entry.Complete; {
	case !scope.IsSet():
	case st.advance == byNumber:
		return entry.Settings.Blame(errors.New("a request for what is new never holds all rows; leave this out, or ask by days"), "complete")
	case st.advance == byDays && !slices.ContainsFunc(scope.Columns, st.isWindowed):
		return entry.Settings.Blame(fmt.Errorf("a fetch holds only its own days, so list the column of those, as in `complete: [%s]`", cmp.Or(st.Cursor, "day")), "complete")
	}
	return nil
}

func (st *stream) isWindowed(column string) bool {
	_, given := st.given[st.Rules.Schema.Index(column)]
	return column == st.Cursor || given && st.Rules.Schema.Index(column) != st.idColumn
}

// moves tells whether a key can leave one window for a later one, with no version to say which row is the newer.
func (st *stream) moves() bool {
	return st.advance == byDays && st.Rules.Schema.Version == "" && !st.Rules.ByContent && (st.cursor < 0 || !st.Rules.Schema.IsKey(st.cursor))
}

// watermark spells a cursor's value, which for a time is in microseconds.
func (st *stream) watermark(value int64) string {
	if value == nothing {
		return ""
	} else if st.cursorKind == schema.Date {
		return dayOf(value).String()
	}
	return string(schema.AppendText(nil, schema.AppendLong(nil, value), schema.Type{Kind: st.cursorKind}))
}

// parseWatermark reads back a cursor's canonical text.
func (st *stream) parseWatermark(text string) int64 {
	rules, err := schema.Compile(schema.Spec{Inputs: []schema.Input{{Column: schema.Column{Name: "cursor", Type: schema.Type{Kind: st.cursorKind}}}}, Key: []string{"cursor"}})
	if err != nil {
		panic(err) // any cursor can be a key
	}
	builder := rules.NewBuilder()
	builder.Canonical(0, []byte(text))
	row, _ := builder.Finish()
	return valueOf(row[0], st.cursorKind)
}
