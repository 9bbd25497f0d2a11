package http

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/testkit"
)

func TestSource(t *testing.T) {
	connectortest.Source(t, Driver, func(t *testing.T) connectortest.System {
		var mu sync.Mutex
		held, ids := map[int64]connectortest.Row{}, []int64(nil)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			const pageSize = 25_000
			mu.Lock()
			defer mu.Unlock()
			offset, _ := strconv.Atoi(r.FormValue("offset"))
			var rows []connectortest.Row
			for _, id := range ids[offset:min(offset+pageSize, len(ids))] {
				rows = append(rows, held[id])
			}
			_ = json.NewEncoder(w).Encode(map[string]any{"result": map[string]any{"rows": rows}})
		}))
		t.Cleanup(server.Close)
		return connectortest.System{
			Source: fmt.Sprintf("{type: http, url: %q, timeout: 1m}", server.URL),
			Stream: "records: result.rows, paging: offset, every: 20ms, " + connectortest.Columns,
			Put: func(rows []connectortest.Row) {
				mu.Lock()
				defer mu.Unlock()
				for _, row := range rows {
					held[row.ID] = row
				}
				ids = slices.Sorted(maps.Keys(held))
			},
		}
	})
}

func TestMistakesInSettings(t *testing.T) {
	const (
		columns = "key: [day], columns: {day: date, n: long}"
		windows = `from: "/?a={from}&b={to}", start: 2020-01-01, cursor: day, `
	)
	for _, c := range [][3]string{
		{"rate: fast", columns, "such as 10/s, 300/m"},
		{"max_response: 9TB", columns, "below 2GiB"},
		{"concurrency: {max: 0}", columns, "max lies from min"},
		{"auth: {token: x}", columns, "choose from basic, bearer"},
		{"auth: {type: bearer, key: x}", columns, "type bearer has no such setting"},
		{"auth: {type: query, key: x}", columns, "needs `name`"},
		{"headers: {a b: c}", columns, "cannot be the name of a header"},
		{"", `from: "/{symbol}", ` + columns, "{symbol} stands for nothing"},
		{"", `from: "/{from:%Y}", ` + columns, "has no known format"},
		{"", `from: "https://other.test/x", ` + columns, "a path below the source's `url`"},
		{"", `from: "/{from}", ` + columns, "say where the first request starts"},
		{"", `from: /x, window: 9d, ` + columns, "needs {from}"},
		{"", `from: "/{from}", start: 2020-01-01, window: 9d, ` + columns, "needs {to}"},
		{"", windows + "window: 36h, " + columns, "whole days"},
		{"", windows + "end: 2019-01-01, " + columns, "not before `start`"},
		{"", windows + "complete: table, " + columns, "complete: [day]"},
		{"", `from: "/{id}", for_each: [a, b], ` + columns, "each id would replace the rows of the others"},
		{"", `from: "/{id}", for_each: {stream: s}, key: [n], columns: {n: long}`, "from itself"},
		{"", `from: "/{id}", ` + columns, "say which ids"},
		{"", "paging: page, " + columns, "`first: 0` or `first: 1`"},
		{"", "raw: true, " + columns, "say what each column holds"},
		{"", "method: GET, body: x, " + columns, "is a POST"},
		{"", "lookbak: 1d, " + columns, "the nearest is `lookback`"},
	} {
		path := filepath.Join(t.TempDir(), "pawl.yaml")
		testkit.Must(t, os.WriteFile(path, fmt.Appendf(nil, "name: p\nsource: {type: http, url: 'http://api.test', %s}\nstreams: {s: {%s}}", c[0], c[1]), 0o600))
		if _, err := pipeline.Load(path, []connector.Driver{Driver}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s %s: got %v, not %q", c[0], c[1], err, c[2])
		}
	}
}
