package http

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// numbering serves 25 rows in pages of 10. Around gives the rest of an answer, and may change its rows.
func numbering(around func(w http.ResponseWriter, page, asked int, rows []int) (map[string]any, []int)) http.Handler {
	asked := map[int]int{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.FormValue("page"))
		offset, _ := strconv.Atoi(r.FormValue("offset"))
		offset = max(offset, page*10-10)
		page = (offset+5)/10 + 1
		var ids []int
		for id := offset + 1; id <= min(offset+10, 25); id++ {
			ids = append(ids, id)
		}
		asked[page]++
		answer, ids := around(w, page, asked[page], ids)
		rows := []map[string]int{}
		for _, id := range ids {
			rows = append(rows, map[string]int{"id": id})
		}
		answer["data"] = rows
		_ = json.NewEncoder(w).Encode(answer)
	})
}

func TestPagesEndOnlyOnProof(t *testing.T) {
	const numbered = "paging: {type: page, first: 1}"
	type members = map[string]any
	// cutting leaves so many rows of a page, the first time that it is asked for.
	cutting := func(at, left int, with func(page int, rows []int) members) http.Handler {
		return numbering(func(_ http.ResponseWriter, page, asked int, rows []int) (members, []int) {
			if page == at && asked == 1 {
				rows = rows[:left]
			}
			return with(page, rows), rows
		})
	}
	saying := func(name string, value any) func(int, []int) members {
		return func(int, []int) members { return members{name: value} }
	}
	counting := func(_ int, rows []int) members { return members{"count": len(rows)} }
	linking := func(page int, _ []int) members { return members{"next": fmt.Sprint("/?page=", min(page+1, 4))} }
	const untold = "says that there is a next page"
	for name, c := range map[string]struct {
		stream string
		api    http.Handler
		rows   int
		fault  string
	}{
		"count is the page's, and one is empty": {numbered, cutting(2, 0, counting), 25, ""},
		"count is the page's, and one is short": {numbered, cutting(1, 3, counting), 25, ""},
		"count is what a page can hold":         {numbered, cutting(1, 3, saying("count", 10)), 25, ""},
		"count repeats the request's":           {numbered + ", params: {count: 100}", cutting(0, 0, saying("count", 100)), 25, ""},
		"a page is short, and the last shorter": {numbered, cutting(2, 7, saying("ok", true)), 25, ""},
		"the last link leads to itself":         {"", cutting(0, 0, linking), 25, ""},
		"only the pages are counted":            {"", cutting(0, 0, saying("total_pages", 3)), 0, untold},
		"the first page is all that is wanted":  {"paging: none", cutting(0, 0, saying("total_pages", 3)), 10, ""},
		"the token's path is misspelt":          {"paging: {type: token, next: nxt, param: page}", cutting(0, 0, saying("next_cursor", "2")), 0, untold},
		"the link is not in the header":         {"paging: link", cutting(0, 0, linking), 0, untold},
		"the token is in an object":             {"", cutting(0, 0, saying("paging", members{"next": members{"after": "x"}})), 0, untold},
		"the link is in a list": {"", cutting(0, 0, func(page int, _ []int) members {
			return members{"links": []members{{"rel": "self", "href": "/"}, {"rel": map[bool]string{true: "next"}[page < 3], "href": fmt.Sprint("/?page=", page+1)}}}
		}), 25, ""},
		"a page has only the row of the one before": {"paging: offset", cutting(2, 1, saying("ok", true)), 25, ""},
		"an empty page says that more follow": {numbered, numbering(func(_ http.ResponseWriter, page, _ int, rows []int) (members, []int) {
			return members{"has_more": page < 3}, map[bool][]int{true: rows}[page != 2]
		}), 0, "page 2 is empty"},
		"a page past the header's total is refused": {numbered, numbering(func(w http.ResponseWriter, page, _ int, rows []int) (members, []int) {
			if w.Header().Set("X-WP-Total", "10"); page > 1 {
				w.WriteHeader(http.StatusBadRequest)
			}
			return members{}, rows
		}), 10, ""},
	} {
		simulate(t, c.api, "", "records: data, key: [id], columns: {id: long}, "+c.stream, func(s *simulation) {
			err := s.read(s.t.Context(), false)
			if len(s.rows) != c.rows || (err == nil) != (c.fault == "") || !strings.Contains(fmt.Sprint(err), c.fault) {
				t.Errorf("%s: got %d rows and %v", name, len(s.rows), err)
			}
		})
	}
}
