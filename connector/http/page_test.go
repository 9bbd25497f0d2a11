package http

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/pawl/pawl/internal/testkit"
)

func answering(body string, header ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		fmt.Fprint(w, body)
	})
}

func TestWhatCountsAsAnAnswer(t *testing.T) {
	const row, inData = `{"id":1,"name":"é"}`, "records: data"
	for _, c := range []struct {
		stream string
		api    http.Handler
		want   string // the row, nothing, or a part of the error
	}{
		{"", answering("[" + row + "]"), row},
		{"", answering("\ufeff{\"id\": 1,\n\"name\": \"é\"}"), row},
		{"", answering(row + "\n" + row + "\n"), row},
		{"", answering("Prices\n\nID\tName\n1\t\xe9", "Content-Type", "text/csv; charset=iso-8859-1"), row},
		{"", answering(testkit.Gzipped("id,name\n1,é\n"), "Content-Encoding", "gzip"), row},
		{"records: '1', total: 0.total", answering(`[{"total": 1}, [` + row + `]]`), row},
		{inData, answering(`{"Data": ` + row + `, "total": 99.5, "error": null, "errors": [], "status": "OK"}`), row},
		{inData + ", total: none", answering(`{"data": [` + row + `], "total": 99}`), row},
		{inData, answering(`{"data": null}`), ""},
		{inData, answering(`{"total": 0}`), ""},
		{"", answering("id,name\n"), ""},
		{inData, answering(`{"data": [`+row+`]}`, "X-Total-Count", "2"), "says that there are 2"},
		{inData, answering(`{"data": [` + row + `], "meta": {"pagination": {"totalCount": "2"}}}`), "says that there are 2"},
		{inData, answering(`{"data": [` + row + `], "has_more": true}`), "there is a next page"},
		{inData, answering(`{"data": [` + row + `], "errors": [{"message": "timed out"}]}`), `an error ("timed out")`},
		{inData + ", error: code", answering(`{"data": [], "code": 7}`), `an error ("7")`},
		{"", answering(`{"success": false, "msg": "busy"}`), `an error ("busy")`},
		{inData, answering(`{"Note": "too often"}`), `no rows at "data" ("too often")`},
		{inData, answering(`{"data": [{}, null, {"id": null, "name": ""}]}`), "all rows of the answer are empty"},
		{"", answering(`{"data": [` + row + `]}`), "`records`"},
		{inData, answering(`{"data": [` + row + `], "total": 1`), "cut off"},
		{"", answering(row + "\n" + row[:9]), "cut off"},
		{"", answering(testkit.Gzipped("id,name\n1,é\n")[:30], "Content-Encoding", "gzip"), "cut off"},
		{"", answering("["+row+"]", "Content-Range", "0-0/300"), "says that there are 300"},
		{"", answering("id,name\n1,é", "Connection", "close"), "cut off in its last line"},
		{"last_newline: optional", answering("id,name\n1,é", "Connection", "close"), row},
		{inData, answering(""), "has no body"},
		{"", answering("Too many requests"), "has no header"},
		{"", answering("<html><title>Just a moment</title>"), `a web page or XML ("Just a moment")`},
		{"", answering(strings.Repeat("[", 201)), "nested more than 200 deep"},
		{"", answering(strings.Repeat(string(zstd.EncodeTo(nil, make([]byte, 1<<20))), 80), "Content-Encoding", "zstd"), "unpacks to more than 500 times"},
	} {
		simulate(t, c.api, "attempts: 1", "key: [id], columns: {id: long, name: string}, "+c.stream, func(s *simulation) {
			got := ""
			if err := s.read(s.t.Context(), false); err != nil {
				if got = err.Error() + s.incidents[FetchFailed]; c.want != row && c.want != "" && len(s.rows) == 0 && strings.Contains(got, c.want) {
					return
				}
			}
			if got += strings.Join(slices.Collect(maps.Values(s.rows)), ""); got != c.want {
				t.Errorf("wanted %q, and got %q", c.want, got)
			}
		})
	}
}

func TestResponseSizeIsLimited(t *testing.T) {
	rows := "id\n" + strings.Repeat("1\n", 600)
	for _, api := range []http.Handler{answering(rows), answering(testkit.Gzipped(rows), "Content-Encoding", "gzip"), answering(testkit.Gzipped(rows))} {
		simulate(t, api, "max_response: 1KiB", "key: [id], columns: {id: long}", func(s *simulation) {
			if err := s.read(s.t.Context(), false); err == nil || !strings.Contains(err.Error(), "larger than 1.0 KiB") || len(s.rows) > 0 {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestIDsStayText(t *testing.T) {
	const id = `a/b?c=d&e #"\{to}%`
	t.Setenv("WORD", `x&y="z"`)
	var got string
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ ID, Word, Query, Bare string }
		err := json.NewDecoder(r.Body).Decode(&body)
		got = fmt.Sprint(r.Method, r.URL.EscapedPath(), r.URL.Query(), r.Header["X-Id"], body, err)
		fmt.Fprint(w, `[{"n": 1}]`)
	})
	stream := `from: "/{id}/{from:YYYY/MM}?q={id}&w=${WORD}", params: {to: "{to:iso}", until: "{until:unix}"}, headers: {x-id: "{id}"}, ` +
		`body: '{"id": "{id}", "word": "${WORD}", "query": "{rows}", "bare": {id}}', for_each: ['` + id + `'], start: 1999-12-31, ` +
		`key: [id, day], columns: {id: {type: string, from: "{id}"}, day: {type: date, from: "{from}"}, n: long}`
	simulate(t, api, "", stream, func(s *simulation) {
		s.once()
		query := url.Values{"q": {id}, "w": {`x&y="z"`}, "to": {"2000-01-01T23:59:59.999Z"}, "until": {"946771200"}}
		if want := fmt.Sprint("POST/"+url.PathEscape(id)+"/1999/12", query, []string{id}, struct{ A, B, C, D string }{id, `x&y="z"`, "{rows}", id}, nil); got != want {
			t.Errorf("it sent\n%s\nnot\n%s", got, want)
		}
		if s.rows["id="+id+", day=1999-12-31"] == "" {
			t.Errorf("the rows are %v", s.rows)
		}
	})
}

func TestWaitAsked(t *testing.T) {
	const sent = "Sat, 01 Jan 2000 00:00:00 GMT"
	for want, header := range map[time.Duration]http.Header{
		7 * time.Second:  {"Retry-After": {"7"}},
		90 * time.Second: {"Retry-After": {"Sat, 01 Jan 2000 00:01:30 GMT"}, "Date": {sent}},
		time.Hour:        {"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"1700003600"}},
		time.Minute:      {"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"60"}},
		maxWait:          {"Retry-After": {"9999999"}},
		0:                {"X-Ratelimit-Remaining": {"3"}, "X-Ratelimit-Reset": {"60"}, "Retry-After": {"NaN"}},
	} {
		if got, told := waitAsked(header, time.Unix(1_700_000_000, 0)); got != want || told != (want > 0) {
			t.Errorf("%v gives %s", header, got)
		}
	}
}

func FuzzNextLink(f *testing.F) {
	f.Add(`<a,b>; rel=prev; title="x\", <y>; rel=next"`, "/p?ids=1,2;3")
	f.Add(`<>;;"`, "https://a.test/")
	f.Fuzz(func(t *testing.T, other, target string) {
		nextLink([]string{other})
		if strings.Contains(target, ">") {
			return
		}
		title := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(other) + `"`
		if got := nextLink([]string{"</first>; title=" + title + "; rel=first", "<" + target + ">; title=" + title + `; REL="last Next"`}); got != strings.TrimSpace(target) {
			t.Errorf("got %q", got)
		}
	})
}

func FuzzEnvelope(f *testing.F) {
	f.Add(`{"a": {"b": [1, {"c": "\ud800"}]}, "errors": [{"message": "x"}], "meta": {"next": {"href": "/"}}}`, "a.b[-1].c")
	f.Add(` [[], {}] `, "1.x")
	f.Fuzz(func(t *testing.T, text, path string) {
		root, err := parseJSON([]byte(text))
		if err != nil {
			return
		}
		root.message()
		root.reportsError(func(string) bool { return false })
		new(stream).readEnvelope(&page{}, root, envelopes(root, path))
		if v := root.at(path); v != nil && (!json.Valid(v.text) || text[v.offset:v.offset+len(v.text)] != string(v.text)) {
			t.Errorf("found %q at %d", v.text, v.offset)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	f.Add(`/{id}/{from:YYYYMMDD}?a=$${b}&{page}`, `"\`)
	f.Add(`{{id:}}{to:unix`, "1e3")
	f.Fuzz(func(t *testing.T, text, id string) {
		id = strings.ToValidUTF8(id, "")
		fill := filling{query: query{id: id}, secrets: &resolver{}}
		if parsed, err := parseTemplate(text, "", false); err == nil && !strings.Contains(text, "file:") {
			parsed.fill(fill, asAddress)
		}
		body, _ := parseTemplate(`["\\\"{id}", {id}]`, "", true)
		var got []json.RawMessage
		var first string
		if json.Unmarshal([]byte(body.fill(fill, asJSON)), &got) != nil || len(got) != 2 || json.Unmarshal(got[0], &first) != nil || first != `\"`+id {
			t.Errorf("the body is %s", body.fill(fill, asJSON))
		}
	})
}
