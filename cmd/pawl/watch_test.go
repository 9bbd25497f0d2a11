package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

func TestWatching(t *testing.T) { watching(t).scripts(t, "sqlite", "watch") }

// The API has a price for each day, but gives that of $FROZEN for any later one until it is asked for /thaw.
func TestWatchingAnAPI(t *testing.T) {
	day := func(ago int) string { return time.Now().UTC().AddDate(0, 0, -ago).Format(time.DateOnly) }
	var thawed atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked := r.URL.Query().Get("day")
		if thawed.CompareAndSwap(false, r.URL.Path == "/thaw"); !thawed.Load() {
			asked = min(asked, day(6))
		}
		fmt.Fprintf(w, `[{"day": %q, "close": 1}]`, asked)
	}))
	t.Cleanup(api.Close)
	e := watching(t)
	e.setup = func(env *testscript.Env) {
		env.Vars = append(env.Vars, "PAGE="+api.URL, "START="+day(30), "FROZEN="+day(6), "NEXT="+day(5), "TODAY="+day(0))
	}
	e.scripts(t, "sqlite", "watch_api")
}

func TestStuckStreams(t *testing.T) { watching(t).scripts(t, "postgres", "stuck") }

// webhook takes calls at $HOOK, and answers them with a status.
type webhook struct {
	mu      sync.Mutex
	status  int
	refused int
	events  []string
	bodies  []string
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var call struct {
		Event    string
		Incident struct{ Code string }
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.WriteHeader(h.status); h.status != http.StatusOK || json.Unmarshal(body, &call) != nil {
		h.refused++
		return
	}
	h.events, h.bodies = append(h.events, call.Event+":"+call.Incident.Code), append(h.bodies, string(body))
}

func (h *webhook) locked(check func() bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return check()
}

func watching(t *testing.T) extension {
	hook := func(ts *testscript.TestScript) *webhook { return ts.Value("hook").(*webhook) }
	return extension{
		setup: func(env *testscript.Env) {
			h := &webhook{status: http.StatusOK}
			server := httptest.NewServer(h)
			env.Defer(server.Close)
			env.Values["hook"] = h
			env.Setenv("HOOK", server.URL+"/SECRET")
			env.Setenv("PROMTOOL", testkit.Env(t, "PAWL_TEST_PROMTOOL"))
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// exports FIRST LAST ROWS [DAY]: writes each weekday's orders-DAY.csv, with its own rows or with another day's
			"exports": func(ts *testscript.TestScript, args []string) {
				rows, _ := strconv.Atoi(args[2])
				for day := parseDay(ts, args[0]); !day.After(parseDay(ts, args[1])); day = day.AddDate(0, 0, 1) {
					if of := append(args, day.Format(time.DateOnly))[3]; day.Weekday() != time.Saturday && day.Weekday() != time.Sunday {
						writeOrders(ts, day, parseDay(ts, of), rows)
					}
				}
			},
			// hook STATUS: what the webhook answers from now on
			"hook": func(ts *testscript.TestScript, args []string) {
				hook(ts).locked(func() bool { hook(ts).status, _ = strconv.Atoi(args[0]); return true })
			},
			// refuses: the webhook comes to refuse more calls than one try makes
			"refuses": func(ts *testscript.TestScript, _ []string) {
				testkit.Await(failing{t, ts}, "refusals", func() bool { return hook(ts).locked(func() bool { return hook(ts).refused > 3 }) })
			},
			// hears EVENT:CODE...: the webhook comes to have taken these since the last time, and no others; it prints their bodies
			"hears": func(ts *testscript.TestScript, args []string) {
				h := hook(ts)
				testkit.Await(failing{t, ts}, fmt.Sprint(args), func() bool { return h.locked(func() bool { return len(h.events) >= len(args) }) })
				h.mu.Lock()
				defer h.mu.Unlock()
				if fmt.Fprintln(ts.Stdout(), strings.Join(h.bodies, "\n")); fmt.Sprint(h.events) != fmt.Sprint(args) {
					ts.Fatalf("it has heard %s", h.events)
				}
				h.events, h.bodies = nil, nil
			},
			// serves LOG: sets $PAGE to the address that the log comes to name
			"serves": func(ts *testscript.TestScript, args []string) {
				testkit.Await(failing{t, ts}, "the page", func() bool {
					log, _ := os.ReadFile(ts.MkAbs(args[0]))
					ts.Setenv("PAGE", string(regexp.MustCompile(`http://127\.0\.0\.1:\d+`).Find(log)))
					return ts.Getenv("PAGE") != ""
				})
			},
			// get STATUS [METHOD:]PATH [PATTERN [HEADER VALUE]]: the page comes to answer so; it prints the body
			"get": func(ts *testscript.TestScript, args []string) {
				args = append(args, "", "", "")
				var body []byte
				defer func() { _, _ = ts.Stdout().Write(body) }()
				method, path, _ := strings.Cut(args[1], "/")
				testkit.Await(failing{t, ts}, fmt.Sprint(args), func() bool {
					request, err := http.NewRequest(strings.TrimSuffix(method, ":"), ts.Getenv("PAGE")+"/"+path, nil)
					if ts.Check(err); args[3] == "Host" {
						request.Host = args[4]
					} else if args[3] != "" {
						request.Header.Set(args[3], args[4])
					}
					response, err := http.DefaultClient.Do(request)
					ts.Check(err)
					defer response.Body.Close()
					body, _ = io.ReadAll(response.Body)
					return strconv.Itoa(response.StatusCode) == args[0] && regexp.MustCompile("(?m)"+args[2]).Match(body)
				})
			},
			// written: prints how many records the pipeline's own topics have
			"written": func(ts *testscript.TestScript, _ []string) {
				for _, name := range []string{"state", "runs", "rejects", "requests"} {
					fmt.Fprintln(ts.Stdout(), name, testkit.Count(failing{t, ts}, "pawl."+ts.Getenv("NAME")+"."+name))
				}
			},
		},
	}
}

func parseDay(ts *testscript.TestScript, text string) time.Time {
	day, err := time.Parse(time.DateOnly, text)
	ts.Check(err)
	return day
}

func writeOrders(ts *testscript.TestScript, named, of time.Time, rows int) {
	text := []byte("id,day,note\n")
	for n := range rows {
		text = fmt.Appendf(text, "%s%04d,%s,ordinary\n", of.Format("060102"), n, of.Format(time.DateOnly))
	}
	ts.Check(os.WriteFile(ts.MkAbs("orders-"+named.Format(time.DateOnly)+".csv"), text, 0o600))
}
