package http

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
	"github.com/pawl/pawl/schema/jsonscan"
)

// page is one response that has passed for an answer.
type page struct {
	records     section // the text of its rows, and nothing else
	single      bool    // that is one JSON object
	contentType string
	overlap     int64 // so many of its first rows were on the page before

	address *url.URL // that it came from, after any redirect
	total   int64    // that it claims for all pages, or -1
	link    string   // to the next page, from the Link header
	next    string   // the next page's address or token, from the body
	more    string   // "true" or "false", if it says whether there is a next page
	paged   bool     // it shows in some other way that it is one of several

	totalInHeader bool

	rows, filled   int64
	late           int64 // of its rows, those that are dated long after the window
	blankDays      int   // of its rows that have no values
	digest         uint64
	keys, contents []uint64 // of each row, under paging by number
}

// inspect decides whether a response is an answer, before any of its rows is published.
func (f *fetcher) inspect(q query, a *response) (*page, error) {
	p := &page{records: a.section, contentType: a.Header.Get("Content-Type"), address: a.Request.URL, total: -1, link: nextLink(a.Header.Values("Link"))}
	for _, name := range []string{"X-Total-Count", "X-Total", "X-WP-Total", "Content-Range"} {
		text := a.Header.Get(name)
		if total, err := strconv.ParseInt(text[strings.LastIndexByte(text, '/')+1:], 10, 64); err == nil && f.Total == "" && !strings.HasPrefix(text, "bytes") {
			p.total, p.totalInHeader = total, true
		}
	}
	p.paged = p.link != "" && f.Paging.More == ""
	start := bytes.TrimLeft(a.head, " \t\r\n")
	isJSON := len(start) > 0 && start[0]|0x20 == '{' // or [
	if len(start) == 0 && a.size <= headSize {
		if f.Records != "" && a.StatusCode != http.StatusNoContent {
			return nil, failf(faulty, "the answer has no body")
		}
		return p, nil
	}
	var err error
	switch {
	case f.ContentType != "" && !strings.EqualFold(a.mediaType(), f.ContentType):
		err = failf(faulty, "the answer is %s, not %s%s", cmp.Or(a.mediaType(), "of no type"), f.ContentType, a.said())
	case f.Raw:
		err = f.inspectRaw(a)
	case len(start) == 0:
		err = failf(faulty, "the answer starts with nothing but white space")
	case markup.Match(start):
		err = failf(faulty, "the answer is a web page or XML%s, not JSON or CSV", a.said()).hint("Check the stream's `from` and the source's `auth`. Some APIs need `Accept: application/json` in `headers`.")
	case isJSON:
		err = f.inspectJSON(p, a)
	case f.Records != "":
		err = failf(faulty, "the answer is not JSON").hint("`records` is for JSON; for CSV, leave it out (%s).", f.where("records"))
	}
	if err == nil && p.records.size > 0 {
		err = f.count(q, p, !isJSON, a.unframed() && f.LastNewline != "optional")
	}
	if refused, ok := errors.AsType[*connector.Refused](err); ok {
		return nil, failf(faulty, "the answer %s%s", scrub(refused.Reason, a.secrets), a.said()).hint("%s", refused.Next)
	} else if err != nil && asFailure(err) == nil && a.spool.err == nil {
		return nil, failf(faulty, "the answer cannot be read: %v", err)
	}
	return p, err
}

func (f *fetcher) inspectRaw(a *response) error {
	if a.size > schema.MaxRow {
		return failf(unfit, "the answer is larger than the %s that a row can be", humanize.IBytes(schema.MaxRow))
	}
	if root, err := parseJSON(a.head); err == nil && f.failed(root) {
		return f.errorBody(a, root)
	}
	return nil
}

func (f *fetcher) failed(root *value) bool {
	if f.Error != "" {
		return f.Error != off && root.at(f.Error).says()
	}
	return root.reportsError(func(name string) bool {
		return f.Records == "" && slices.ContainsFunc(f.Rules.Inputs, func(in schema.Input) bool { return schema.Fold(in.Source()) == name })
	})
}

func (f *fetcher) errorBody(a *response, root *value) error {
	return failf(faulty, "the answer reports an error%s", quote(cmp.Or(root.message(), root.at(f.Error).scalar()), a.secrets)).
		hint("If the API says that of good answers too, set the stream's `error` to the path of what marks a bad one, or to none.")
}

func (f *fetcher) inspectJSON(p *page, a *response) error {
	if a.size > inMemory {
		f.client.large.Lock()
		defer f.client.large.Unlock()
	}
	text, err := a.bytes()
	if err != nil {
		return err
	}
	root, err := parseJSON(text)
	lines := false
	for end := 0; err == nil; lines = true {
		if end = jsonscan.Space(text, max(end, root.offset+len(root.text))); end == len(text) {
			break
		}
		end, err = jsonscan.Value(text, end, 0)
	}
	switch {
	case errors.Is(err, jsonscan.ErrDepth):
		return failf(unfit, "the answer is refused: %v", err)
	case err != nil:
		return failf(faulty, "the answer cannot be read: %v", err)
	case lines && f.Records == "":
		return nil
	case lines:
		return failf(faulty, "the answer goes on after its JSON")
	case f.failed(root):
		return f.errorBody(a, root)
	}
	records := root.at(f.Records)
	if f.Records != "" && !records.is('{') {
		f.readEnvelope(p, root, envelopes(root, f.Records))
	} else {
		f.readEnvelope(p, root, nil)
	}
	switch p.single = records.is('{'); {
	case records == nil && (!root.says() || p.total == 0 && root.message() == ""), records.is('n'), (p.single || records.is('[')) && !records.says():
		p.records = a.part(0, 0) // many APIs leave an empty list out
	case records.is('[') || p.single:
		p.records = a.part(int64(records.offset), int64(len(records.text)))
	default:
		return failf(faulty, "the answer has no rows at %q%s", f.Records, quote(root.message(), a.secrets)).
			hint("If they are elsewhere, mend `records` (%s).", f.where("records"))
	}
	return nil
}

var nextNames = []string{
	"next", "nexturl", "nexturi", "nextlink", "nextpage", "nextpageurl", "nextpageuri", "nextrecordsurl", "@odata.nextlink",
	"nextcursor", "nextpagetoken", "nexttoken", "nextmarker", "continuationtoken",
}

func (st *stream) readEnvelope(p *page, root *value, around []*value) {
	for _, v := range lookUp(root, around, st.Total, "total", "totalcount", "totalresults", "totalitems", "totalrecords", "totalrows", "totalelements", "totalsize", "count", "@odata.count") {
		echoed := st.Total == "" && p.address != nil && p.address.Query().Get(v.name) == v.scalar() // it is the size of page that was asked for
		if total, err := strconv.ParseInt(v.scalar(), 10, 64); err == nil && !echoed {
			p.total = max(p.total, total)
		}
	}
	for _, v := range lookUp(root, around, st.Paging.More, "hasmore", "hasnext", "hasnextpage", "more") {
		if text := strings.ToLower(v.scalar()); text == "true" || text == "false" {
			p.more = text
		}
	}
	usual := append(lookUp(root, around, "", nextNames...), listedAsNext(lookUp(root, around, "", "links", "link"))...)
	nexts := usual
	if st.Paging.Next != "" {
		nexts = lookUp(root, around, st.Paging.Next)
	}
	for _, v := range nexts {
		if v.is('{') {
			v = v.named("href", "link", "url", "uri")
		}
		// Of an address and a token, the one that the paging needs counts.
		if text := v.scalar(); v.says() && (p.next == "" || isAddress(text) != (st.Paging.Type == byToken)) {
			p.next = text
		}
	}
	if st.Paging.More == "" {
		several := func(v *value) bool { pages, _ := strconv.Atoi(v.scalar()); return pages > 1 }
		leads := func(v *value) bool { return v.says() && (!v.is('{') || slices.ContainsFunc(v.open(), (*value).says)) }
		p.paged = p.paged || slices.ContainsFunc(usual, leads) ||
			slices.ContainsFunc(lookUp(root, around, "", "totalpages", "lastpage", "numpages", "nbpages"), several)
	}
}

// count reads the rows, to learn how many there are and whether they hold anything.
func (f *fetcher) count(q query, p *page, isText, unframed bool) error {
	builder, rows := f.rules.NewBuilder(), f.rules.Schema
	judge, blankDays, numbered := f.newJudge(builder), map[day]bool{}, f.Paging.numbered()
	var key []byte
	cut := false
	_, err := f.eachRow(q, p, builder, func(reader format.Reader) error {
		defer builder.Reset()
		row, verdict := judge.row()
		switch p.rows++; verdict {
		case sound:
			if f.window > 0 && f.cursor >= 0 && dayOf(valueOf(row[f.cursor], f.cursorKind)) > q.Days.Last+nearDays {
				p.late++
			}
			fallthrough
		case invalid, future:
			p.filled++
		case blank:
			if d, dated := rows.DayOf(row); dated && len(blankDays) <= maxBlankDays {
				blankDays[day(d)] = true
			}
		}
		cut = isText && reader != nil && !reader.Closed() && (unframed || verdict == unreadable)
		content := rows.Content(row)
		if p.digest = p.digest*31 + content; numbered {
			p.keys, p.contents = append(p.keys, content), append(p.contents, content)
			if key = rows.AppendKey(key[:0], row); len(key) > 0 {
				p.keys[len(p.keys)-1] = xxh3.Hash(key)
			}
		}
		return nil
	})
	if p.blankDays = len(blankDays); cut && err == nil {
		return failf(faulty, "the answer is cut off in its last line").hint("If the API never ends that line, set `last_newline: optional`.")
	}
	return err
}

// nextLink finds the target with the relation "next" in Link headers (RFC 8288).
func nextLink(headers []string) string {
	rest := strings.Join(headers, ",")
	for {
		_, opened, _ := strings.Cut(rest, "<")
		target, after, closed := strings.Cut(opened, ">")
		if !closed {
			return ""
		}
		quoted, start := false, 0
		for end := 0; end <= len(after); end++ {
			char := byte(',')
			if end < len(after) {
				char = after[end]
			}
			if quoted = quoted != (char == '"'); quoted && char == '\\' && end+1 < len(after) {
				end++
			}
			if rest = after[min(end, len(after)):]; quoted && end < len(after) || char != ',' && char != ';' {
				continue
			}
			name, relations, _ := strings.Cut(strings.ToLower(after[start:end]), "=")
			if strings.TrimSpace(name) == "rel" && slices.Contains(strings.Fields(strings.ReplaceAll(relations, `"`, " ")), "next") {
				return strings.TrimSpace(target)
			}
			if start = end + 1; char == ',' {
				break
			}
		}
	}
}
