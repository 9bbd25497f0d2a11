package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/connector/http/apitest"
	"github.com/pawl/pawl/internal/testkit"
)

// pricesOf spells the right table of some ids as testkit.Database.Text does.
func pricesOf(api *apitest.API, first, last string, ids ...string) string {
	var lines []string
	for _, id := range ids {
		for _, row := range api.Rows(id, first, last) {
			lines = append(lines, row.Day+"|"+*row.Close)
		}
	}
	return strings.Join(lines, "\n")
}

func daysAgo(days int) string { return time.Now().UTC().AddDate(0, 0, -days).Format(time.DateOnly) }

// TestFromHTTP gives each script an API as $API. In its YAML files, the line WEB stands for a name, the brokers and an empty destination.
func TestFromHTTP(t *testing.T) {
	api := func(ts *testscript.TestScript) *apitest.API { return ts.Value("api").(*apitest.API) }
	number := func(text string) int { n, _ := strconv.Atoi(text); return n }
	extension{
		setup: func(env *testscript.Env) {
			server := apitest.Start(apitest.Settings{})
			env.Defer(server.Close)
			env.Values["api"] = server
			env.Setenv("API", server.URL)
			env.Setenv("SECRET", apitest.Secret)
			for _, days := range []int{0, 1, 2, 9, 20} {
				env.Setenv(fmt.Sprint("AGO", days), daysAgo(days))
			}
			head := "name: ${NAME}\nkafka: {brokers: '${KAFKA}', partitions: 1}\nretry_for: 1ms\ndestination: " + env.Values["db"].(*testkit.Database).Settings()
			pipelines, _ := filepath.Glob(filepath.Join(env.WorkDir, "*.yaml"))
			for _, path := range pipelines {
				content, _ := os.ReadFile(path)
				testkit.Must(t, os.WriteFile(path, []byte(strings.Replace(string(content), "WEB", head, 1)), 0o600))
			}
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// lie ID KIND [DAY or PAGE or - [TIMES]]
			"lie": func(ts *testscript.TestScript, args []string) {
				args = append(args, "", "")
				api(ts).Tell(args[0], apitest.Lie{Kind: args[1], Day: strings.TrimPrefix(args[2], "-"), Times: number(args[3])})
			},
			// lies DAY TIMES KIND...: each is told to the id of its own name
			"lies": func(ts *testscript.TestScript, args []string) {
				for _, kind := range args[2:] {
					api(ts).Tell(kind, apitest.Lie{Kind: kind, Day: args[0], Times: number(args[1])})
				}
			},
			// told KIND...
			"told": func(ts *testscript.TestScript, args []string) {
				for _, kind := range args {
					if api(ts).Told(kind) == 0 {
						ts.Fatalf("%s was never told", kind)
					}
				}
			},
			"mend": func(ts *testscript.TestScript, _ []string) { api(ts).Mend() },
			// correct ID DAY PRICE
			"correct": func(ts *testscript.TestScript, args []string) { api(ts).Correct(args[0], args[1], args[2]) },
			// demands AUTH [USES]
			"demands": func(ts *testscript.TestScript, args []string) {
				api(ts).Set(func(s *apitest.Settings) { s.Auth, s.Uses = args[0], number(append(args, "")[1]) })
			},
			// asked ID [REQUESTS]: since the last time
			"asked": func(ts *testscript.TestScript, args []string) {
				if got := api(ts).Asked(args[0]); len(args) > 1 && got != number(args[1]) {
					ts.Fatalf("it was asked %d times", got)
				}
			},
			// load: prints what the API has seen since the last time
			"load": func(ts *testscript.TestScript, _ []string) {
				fmt.Fprintf(ts.Stdout(), "%+v Leaks:%v\n", api(ts).Load(), api(ts).Leaks())
			},
			// exact TABLE FIRST LAST ID...: the table, in the order of its key, has just the API's rows
			"exact": func(ts *testscript.TestScript, args []string) {
				order := map[bool]string{true: "symbol, day", false: "day"}[len(args) > 4]
				got, err := ts.Value("db").(*testkit.Database).Try("select day, close from " + args[0] + " order by " + order)
				if want := pricesOf(api(ts), args[1], args[2], args[3:]...); got != want {
					ts.Fatalf("%v: the table has\n%.2000s\nand the API\n%.2000s", err, got, want)
				}
			},
		},
	}.scripts(t, "sqlite", "http")
}

// polling is a pipeline over one table of prices.
type polling struct {
	t      *testing.T
	folder string
	name   string
	api    *apitest.API
	db     *testkit.Database
}

func newPolling(t *testing.T, settings apitest.Settings, source, stream string) *polling {
	p := &polling{t: t, folder: t.TempDir(), name: testkit.Name(), api: apitest.Start(settings), db: testkit.NewDatabase(t, "postgres")}
	t.Cleanup(p.api.Close)
	yaml := fmt.Sprintf(`{name: %s, kafka: {brokers: [%q]}, destination: %s, source: {type: http, url: %q, %s},
streams: {prices: {from: "/daily/{id}?start={from}&end={to}", records: data, cursor: day, key: [symbol, day],
columns: {symbol: {type: string, from: "{id}"}, day: date, close: long}, %s}}}`, p.name, testkit.Env(t, "KAFKA"), p.db.Settings(), p.api.URL, source, stream)
	testkit.Must(t, os.WriteFile(filepath.Join(p.folder, "pawl.yaml"), []byte(yaml), 0o600))
	return p
}

func (p *polling) table() string {
	text, _ := p.db.Try("select day::text, close from prices order by symbol, day")
	return text
}

func TestHostileAPIEndsInTheRightTable(t *testing.T) {
	t.Parallel()
	const first, last = "2019-01-01", "2023-12-31"
	kinds := []string{"empty", "blank", "short", "loop", "error", "note", "login", "stall", "broken", "cut", "500", "503", "429"}
	p := newPolling(t, apitest.Settings{Delay: 2 * time.Millisecond, Tolerance: 6, Overload: "empty", Chaos: 0.15, Kinds: kinds, Auth: "oauth2", Uses: 60},
		fmt.Sprintf("wait: 5ms, timeout: 200ms, auth: {type: oauth2, url: /token, client_id: pawl, client_secret: %q}", apitest.Secret),
		"for_each: [a, b], window: 6d, every: 100ms, start: "+first+", end: "+last)
	rows, random := strings.Count(pricesOf(p.api, first, last, "a", "b"), "\n")+1, rand.New(rand.NewPCG(3, 4))
	killed := 0
	for range 4 {
		run, requests := start(t, p.folder, "pawl", "run"), 0
		enough := 100 + random.IntN(80)
		testkit.Await(t, "requests", func() bool { requests += p.api.Load().Requests; return requests > enough })
		if run.kill() && p.table() != pricesOf(p.api, first, last, "a", "b") {
			killed++
		}
	}
	start(t, p.folder, "pawl", "run")
	exact := func() bool { return p.table() == pricesOf(p.api, first, last, "a", "b") }
	testkit.Await(t, "every row", exact)
	p.api.Correct("a", "2023-12-28", "1")
	p.api.Correct("b", "2023-12-30", "2") // a Saturday
	testkit.Await(t, "the corrections", exact)
	if records := testkit.Count(t, p.name+".prices"); records != rows+2 || killed < 3 {
		t.Errorf("the topic has %d records for %d rows and 2 corrections, after %d kills in mid-load", records, rows, killed)
	}
	for _, kind := range kinds {
		if p.api.Told(kind) == 0 {
			t.Errorf("the lie %s was never told", kind)
		}
	}
}

func TestConcurrencyFindsTheTolerance(t *testing.T) {
	for _, overload := range []string{"429", "empty"} {
		t.Run(overload, func(t *testing.T) {
			t.Parallel()
			p := newPolling(t, apitest.Settings{Delay: 25 * time.Millisecond, Tolerance: 2, Overload: overload}, "wait: 20ms", "for_each: [always], window: 1d, start: 1900-01-01")
			start(t, p.folder, "pawl", "run", "--only", "source")
			for _, tolerance := range []int{2, 12, 4} {
				p.api.Set(func(s *apitest.Settings) { s.Tolerance = tolerance })
				var seen apitest.Load
				testkit.Await(t, fmt.Sprint("a stretch in which it keeps to ", tolerance), func() bool {
					load := p.api.Load()
					seen = apitest.Load{Requests: seen.Requests + load.Requests, TurnedAway: seen.TurnedAway + load.TurnedAway, Peak: max(seen.Peak, load.Peak)}
					if seen.Requests < 100 {
						return false
					}
					load, seen = seen, apitest.Load{}
					return load.Peak == tolerance && load.TurnedAway > 0 && load.TurnedAway*4 < load.Requests
				})
			}
		})
	}
}

func TestHTTPExamples(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	program := filepath.Join(folder, "demoapi")
	start(t, "../..", "env", "TMPDIR="+folder, "PAWL_CACHE=", "go", "build", "-o", program, "./examples/demoapi").succeed(t)
	api, address := start(t, folder, program, "-listen", "127.0.0.1:0"), ""
	testkit.Await(t, "the address", func() bool {
		address = regexp.MustCompile(`http://\S+\n`).FindString(api.String())
		return address != ""
	})
	db := testkit.NewDatabase(t, "sqlite")
	pawl := func(example string, args ...string) string {
		t.Helper()
		path := filepath.Join(folder, example+".yaml")
		if _, err := os.Stat(path); err != nil {
			content, err := os.ReadFile("../../examples/" + example + "/pawl.yaml")
			testkit.Must(t, err)
			own := strings.NewReplacer("name: "+example, "name: "+testkit.Name(), example+".db", db.Address)
			testkit.Must(t, os.WriteFile(path, []byte(own.Replace(string(content))), 0o600))
		}
		p := start(t, folder, "env", append([]string{"DEMO_API=" + strings.TrimSpace(address), "pawl", args[0], path}, args[1:]...)...)
		p.succeed(t)
		return p.String()
	}
	expect := func(query, want string) {
		t.Helper()
		if got := db.Text(query); got != want {
			t.Errorf("%s gives\n%s\nnot\n%s", query, got, want)
		}
	}

	pawl("prices", "run", "--once")
	expect("select count(*), count(distinct symbol) from prices where day < '2026-01-01'", fmt.Sprint(3*5218, "|3")) // weekdays

	const sound = "select id from documents where instr(content, cast('%%EOF' as blob)) > 0 and hex(content) like '255044462D312E340A25E2E3CFD3%' and size = length(content) order by id"
	pawl("documents", "run", "--once")
	pawl("documents", "run", "--once")
	expect(sound, "inv-1\ninv-3")
	before := db.Text("select sha256 from documents where id = 'inv-2'")
	pawl("documents", "backfill", "--stream", "documents", "--key", "inv-2")
	expect(sound, "inv-1\ninv-2\ninv-3")
	expect("select count(*) from documents where length(sha256) = 64 and sha256 <> '"+cmp.Or(before, "none")+"'", "3")
	if tried := pawl("documents", "try"); !strings.Contains(tried, "documents: 3 read") {
		t.Errorf("try printed\n%s", tried)
	}
}
