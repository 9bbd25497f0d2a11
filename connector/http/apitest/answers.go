package apitest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const loginPage = `<!doctype html><title>Sign in</title><form><input name="p" type="password"></form>`

// refuse tells the lies that need no rows.
func (a *API) refuse(w http.ResponseWriter, r *http.Request, lie string) bool {
	const grace = 900 * time.Millisecond // for the requests that were on their way
	now := time.Now()
	switch status, err := strconv.Atoi(lie); {
	case err == nil:
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"message": %q}`, "no, says the API to "+r.URL.RawQuery+r.Header.Get("Authorization"))
	case lie == "wait", lie == "wait-until":
		until := now.Truncate(time.Second).Add(3 * time.Second)
		a.locked(func() { a.quiet = [2]time.Time{now.Add(grace), now.Add(2 * time.Second)} })
		w.Header().Set("Retry-After", map[string]string{"wait": "2", "wait-until": until.UTC().Format(http.TimeFormat)}[lie])
		w.WriteHeader(http.StatusTooManyRequests)
	case lie == "quota":
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset", fmt.Sprint(now.Add(time.Hour).Unix()))
		w.WriteHeader(http.StatusForbidden)
	case lie == "error":
		fmt.Fprint(w, `{"error": {"message": "slow down"}, "data": []}`)
	case lie == "note":
		fmt.Fprint(w, `{"Note": "you have asked too often"}`)
	case lie == "login":
		fmt.Fprint(w, loginPage)
	case lie == "stall":
		fmt.Fprint(w, `{"data": [`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		return false
	}
	return true
}

type answer[T any] struct {
	Data  []T    `json:"data"`
	Total *int   `json:"total,omitempty"`
	Next  string `json:"next,omitempty"`
}

// daily gives CSV to format=csv, and at most limit rows.
func (a *API) daily(w http.ResponseWriter, r *http.Request, lie string) {
	rows := a.Rows(r.PathValue("id"), r.FormValue("start"), cmp.Or(r.FormValue("end"), time.Now().UTC().Format(time.DateOnly)))
	if limit, err := strconv.Atoi(r.FormValue("limit")); err == nil {
		rows = rows[:min(limit, len(rows))]
	}
	reply := answer[Row]{Data: rows}
	switch kind, day, _ := strings.Cut(lie, "@"); kind {
	case "empty":
		reply.Data = []Row{}
	case "blank":
		for i := range rows {
			if day == "" || day == rows[i].Day {
				rows[i].Close = nil
			}
		}
	case "future":
		reply.Data = append(rows, Row{"2199-01-01", new("1")})
	case "short":
		reply.Data, reply.Total = rows[:len(rows)/2], new(len(rows))
	case "loop":
		reply.Next = r.URL.String()
	}
	text, _ := json.Marshal(reply)
	if r.FormValue("format") == "csv" {
		text = []byte("Day;Close\r\n")
		for _, row := range reply.Data {
			text = fmt.Appendf(text, "%s;%s\r\n", row.Day, *cmp.Or(row.Close, new("")))
		}
	}
	send(w, text, lie)
}

func send(w http.ResponseWriter, text []byte, lie string) {
	switch lie {
	case "broken": // the connection breaks
		w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		text = text[:len(text)-4]
	case "cut": // and a proxy hides that
		text = text[:max(len(text)-12, 1)]
	}
	_, _ = w.Write(text)
}

const itemCount, pageSize = 25, 10

type item struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
}

// pageOf counts from 1. Under offset it is the page that the offset is nearest to.
func pageOf(r *http.Request) int { return (offsetOf(r)+pageSize/2)/pageSize + 1 }

func offsetOf(r *http.Request) int {
	if page, err := strconv.Atoi(r.FormValue("page")); err == nil {
		return (page - 1) * pageSize
	}
	offset, _ := strconv.Atoi(cmp.Or(r.FormValue("offset"), strings.TrimPrefix(r.FormValue("cursor"), "a b&")))
	return offset
}

// items pages in the style that the id starts with. An id that ends in "total" gets the count of all rows.
func (a *API) items(w http.ResponseWriter, r *http.Request, lie string) {
	id, offset := r.PathValue("id"), offsetOf(r)
	if r.Header.Get("Content-Type") == "application/json" {
		var posted struct{ Cursor string }
		body, _ := io.ReadAll(r.Body)
		if err := json.Unmarshal(body, &posted); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		offset, _ = strconv.Atoi(strings.TrimPrefix(posted.Cursor, "a b&"))
	}
	switch lie {
	case "shift": // a row before this page has gone for now
		offset++
	case "loop":
		offset = 0
	}
	reply := answer[item]{Data: []item{}}
	for n := offset; n < min(offset+pageSize, itemCount) && lie != "empty" && (lie != "short" || n < offset+3); n++ {
		reply.Data = append(reply.Data, item{n + 1, fmt.Sprint("item ", n+1)})
	}
	if strings.HasSuffix(id, "total") {
		reply.Total = new(itemCount)
	}
	next := "/items/" + url.PathEscape(id) + "?offset=" + fmt.Sprint(offset+pageSize)
	switch style, _, _ := strings.Cut(id, "-"); {
	case offset+pageSize >= itemCount || lie == "empty":
	case style == "link":
		w.Header().Set("Link", `</first>; rel="first"; title="a, rel=next", <`+next+`>; rel="next"`)
	case style == "next":
		reply.Next = a.URL + next
	case style == "token":
		reply.Next = fmt.Sprint("a b&", offset+pageSize)
	}
	text, _ := json.Marshal(reply)
	send(w, text, lie)
}

// away sends its client to the other host, with the request's own parameters: by a redirect, or by a next link.
func (a *API) away(w http.ResponseWriter, r *http.Request, _ string) {
	if there := a.Elsewhere.URL + "/?" + r.URL.RawQuery; r.PathValue("id") == "redirect" {
		http.Redirect(w, r, there, http.StatusFound)
	} else {
		_ = json.NewEncoder(w).Encode(answer[item]{Data: []item{{1, "here"}}, Next: there})
	}
}

func (a *API) elsewhere(w http.ResponseWriter, r *http.Request) {
	if r.URL.RawQuery+r.Header.Get("Authorization")+r.Header.Get("Cookie")+r.Header.Get("X-Key")+r.Header.Get("Referer") != "" {
		a.locked(func() { a.leaks = append(a.leaks, fmt.Sprint(r.URL, r.Header)) })
	}
	_ = json.NewEncoder(w).Encode(answer[item]{Data: []item{{2, "there"}}})
}
