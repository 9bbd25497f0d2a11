package http

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/connector/http/apitest"
	"github.com/pawl/pawl/offsets"
)

// The time here is the simulation's, so it measures how requests are scheduled and not the machine.
func TestTwentyYearsKeepTheServerBusy(t *testing.T) {
	const delay, tolerance, days = 50 * time.Millisecond, 10, 7305
	for _, c := range [][2]string{{"weekdays", "429"}, {"always", "wait"}, {"always", "empty"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			api := apitest.New(apitest.Settings{Delay: delay, Tolerance: tolerance, Overload: c[1]})
			simulate(t, api, "", prices+"for_each: ["+c[0]+"], window: 1d, start: 1980-01-02", func(s *simulation) {
				started := time.Now()
				s.once()
				s.exact(api, c[0], "1980-01-02")
				ratio := float64(time.Since(started)) / float64(days*delay/tolerance)
				if t.Logf("%.2f times the least, with %+v", ratio, api.Load()); ratio > 1.3 {
					t.Fail()
				}
			})
		})
	}
}

// throttling answers with no rows whenever a rule says so.
func throttling(api http.Handler, throttles func() bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if throttles() {
			fmt.Fprint(w, `{"data": []}`)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

func TestWatermarkNeverPassesAMissingRow(t *testing.T) {
	const first = "1999-10-01"
	for seed := range 18 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		settings, window := apitest.Settings{Delay: 20 * time.Millisecond, Overload: "empty"}, []int{1, 2, 9}[seed%3]
		var requests, second atomic.Int64
		period := 2 + random.Int64N(5)
		habit, throttles := []string{"overload", "chaos", "every nth", "so many a second", "outages", "coin"}[seed/3%6], func() bool { return false }
		switch habit {
		case "overload":
			settings.Tolerance = int(period) - 1
		case "chaos":
			settings.Chaos, settings.Kinds = 0.25, []string{"empty", "empty", "blank", "short", "error", "cut", "500", "429"}
		case "every nth":
			throttles = func() bool { return requests.Add(1)%(period+4) == 0 }
		case "so many a second":
			throttles = func() bool {
				if second.Swap(time.Now().Unix()) != time.Now().Unix() {
					requests.Store(0)
				}
				return requests.Add(1) > 10*period
			}
		case "outages":
			throttles = func() bool { return time.Now().UnixMilli()/300%period == 1 }
		case "coin":
			settings.Chaos, settings.Kinds = 0.2, []string{"empty"}
		}
		t.Run(fmt.Sprint(seed, " ", habit), func(t *testing.T) {
			t.Parallel()
			api := apitest.New(settings)
			api.Correct("a", "1999-12-18", "5") // one Saturday has a row
			simulate(t, throttling(api, throttles), "", fmt.Sprintf(prices+"for_each: [a, b], window: %dd, start: %s", window, first), func(s *simulation) {
				s.stored = func(position offsets.Position) {
					if id, isID := strings.CutPrefix(position.Key, idPrefix); isID {
						if missing := s.missing(api, id, first, position.Watermark); missing != nil {
							s.t.Fatalf("the watermark of %s is %s, without %s", id, position.Watermark, missing)
						}
					}
				}
				for range 3 {
					s.follow(time.Duration(random.IntN(1500)) * time.Millisecond)
				}
				for tries := 0; tries < 20 && (s.watermark("a") != "1999-12-31" || s.watermark("b") != "1999-12-31"); tries++ {
					s.follow(10 * time.Minute)
				}
				if s.watermark("a") != "1999-12-31" || s.watermark("b") != "1999-12-31" {
					t.Errorf("the watermarks are %s and %s: %v", s.watermark("a"), s.watermark("b"), s.incidents)
				}
			})
		})
	}
}

func TestEmptyDayIsGivenUpAfterAWeek(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	api.Tell("always", apitest.Lie{Kind: "blank@1999-12-29"})
	for _, window := range []string{"1d", "90d"} {
		simulate(t, api, "", prices+"for_each: [always], every: 6h, start: 1999-12-01, window: "+window, func(s *simulation) {
			if s.follow(7*oneDay - time.Hour); s.watermark("always") != "1999-12-28" || len(s.incidents) > 0 {
				t.Fatalf("before the week is over, the watermark is %s, with %v", s.watermark("always"), s.incidents)
			}
			if s.follow(7 * time.Hour); s.watermark("always") != "2000-01-08" || !strings.Contains(s.incidents[NeverSettled], "always, 1999-12-29") {
				t.Fatalf("after it, the watermark is %s, with %v", s.watermark("always"), s.incidents)
			}
		})
	}
}

func TestLateRowsAreFound(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	silent := span{dayOf(time.Date(1999, 6, 1, 0, 0, 0, 0, time.UTC).UnixMicro()), dayOf(time.Date(2000, 1, 9, 0, 0, 0, 0, time.UTC).UnixMicro())}
	for d := silent.First; d <= silent.Last; d++ {
		api.Correct("a", d.String(), "none")
	}
	simulate(t, api, "", prices+"for_each: [a], start: 1999-05-01, window: 7d", func(s *simulation) {
		s.once()
		api.Asked("a")
		if s.once(); api.Asked("a") > 40 {
			t.Error("a poll asks for all of a long silence")
		}
		api.Correct("a", "1999-06-30", "1") // a month after the newest row, and half a year ago
		s.once()
		s.exact(api, "a", "1999-05-01")

		api.Correct("a", "1999-10-10", "2") // it catches up on what it has missed
		api.Correct("a", "1999-12-31", "3")
		s.once()
		if s.exact(api, "a", "1999-05-01"); s.watermark("a") != "1999-12-31" {
			t.Errorf("the watermark is %s", s.watermark("a"))
		}
	})
}

func TestDeadIDsStopNoOthers(t *testing.T) {
	api, ids := apitest.New(apitest.Settings{Delay: 10 * time.Millisecond}), []string{}
	for n := range 200 {
		if ids = append(ids, fmt.Sprint("t", n)); n < 40 {
			api.Tell(ids[n], apitest.Lie{Kind: []string{"500", "500", "404", "403", "402"}[n%5]})
		}
	}
	simulate(t, api, "", prices+"start: 1999-12-01, for_each: ["+strings.Join(ids, ", ")+"]", func(s *simulation) {
		s.once()
		for _, id := range ids[40:] {
			s.exact(api, id, "1999-12-01")
		}
		if !strings.Contains(s.incidents[FetchFailed], "and 35 more ids") {
			t.Errorf("the incidents are %v", s.incidents)
		}
		api.Mend()
		if s.once(); len(s.incidents) > 0 {
			t.Errorf("the incidents are still %v", s.incidents)
		}
		s.exact(api, "t0", "1999-12-01")
	})
}

func TestRateSpacesRequests(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	simulate(t, api, "rate: 300/m", prices+"for_each: [always], start: 1999-01-01, window: 1d", func(s *simulation) {
		if s.follow(time.Minute - time.Millisecond); api.Asked("always") != 300 {
			t.Error("a minute did not have 300 requests")
		}
	})
}

func TestQuotaIsWaitedOut(t *testing.T) {
	for _, lie := range []apitest.Lie{{Kind: "quota", Times: 1}, {Kind: "429", Times: maxThrottles}} {
		api := apitest.New(apitest.Settings{})
		api.Tell("a", lie)
		simulate(t, api, "", prices+"for_each: [a], start: 1999-12-20", func(s *simulation) {
			if s.follow(10 * time.Minute); s.incidents[QuotaSpent] == "" || api.Asked("a") != lie.Times {
				t.Fatalf("%s: it did not wait; the incidents are %v", lie.Kind, s.incidents)
			}
			if s.follow(time.Hour); len(s.incidents) > 0 {
				t.Errorf("%s: the incidents are still %v", lie.Kind, s.incidents)
			}
			s.exact(api, "a", "1999-12-20")
		})
	}
}

func TestNumberAsCursor(t *testing.T) {
	newest, asked := 3, ""
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked += r.FormValue("after") + " "
		for id := 1; id <= newest; id++ {
			if fmt.Sprint(id) > r.FormValue("after") {
				fmt.Fprintf(w, "{\"id\": %d}\n", id)
			}
		}
	})
	simulate(t, api, "", `from: "/?after={from}", cursor: id, start: 1, key: [id], columns: {id: long}`, func(s *simulation) {
		s.once()
		s.once()
		newest = 5
		if s.once(); asked != "1 3 1 3 " || len(s.rows) != 4 || s.positions[offsets.MainKey].Watermark != "5" {
			t.Errorf("it asked after %s, and has %v", asked, s.rows)
		}
	})
}

func TestRowThatMovesToALaterWindowEndsNew(t *testing.T) {
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("to") < "2000" { // it was read just before the row changed, and is slow to arrive
			time.Sleep(time.Second)
			fmt.Fprint(w, `[{"id": 1, "at": "1999-12-25T10:00:00Z"}]`)
		} else {
			fmt.Fprint(w, `[{"id": 1, "at": "2000-01-01T00:00:00Z"}]`)
		}
	})
	simulate(t, api, "", `from: "/?from={from}&to={to}", start: 1999-12-24, window: 7d, cursor: at, key: [id], columns: {id: long, at: timestamp}`, func(s *simulation) {
		if s.once(); !strings.Contains(s.rows["id=1"], "2000-01-01") || s.positions[offsets.MainKey].Watermark != "2000-01-01T00:00:00.000000Z" {
			t.Errorf("the rows are %v, and the watermark is %s", s.rows, s.positions[offsets.MainKey].Watermark)
		}
	})
}

func TestEarlierStartIsCheckedLikeAnyNewDay(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	var positions map[string]offsets.Position
	simulate(t, api, "", prices+"for_each: [a], window: 7d, start: 1999-12-01", func(s *simulation) {
		s.once()
		positions = s.positions
	})
	api.Tell("a", apitest.Lie{Kind: "empty", Day: "1999-11-10", Times: 1})
	simulate(t, api, "", prices+"for_each: [a], window: 7d, start: 1999-11-01", func(s *simulation) {
		s.positions = positions
		if s.once(); s.missing(api, "a", "1999-11-01", "1999-11-30") != nil || api.Told("empty") != 1 {
			t.Errorf("it lacks %s", s.missing(api, "a", "1999-11-01", "1999-11-30"))
		}
	})
}

func TestAnswerOfOtherDaysProvesNothing(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	served := answering(`{"data": [{"day": "1999-12-30", "close": 1}]}`)
	simulate(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { served.ServeHTTP(w, r) }), "", prices+"for_each: [a], start: 1999-01-01", func(s *simulation) {
		if s.once(); s.watermark("a") != "" || !strings.Contains(s.incidents[FetchFailed], "only rows of much later days") {
			t.Errorf("the watermark is %q, with %v", s.watermark("a"), s.incidents)
		}
		served = api // nor did the answers for the days near that row
		s.once()
		s.exact(api, "a", "1999-01-01")
	})
}

func TestNotFoundAsEmpty(t *testing.T) {
	api := apitest.New(apitest.Settings{})
	api.Correct("a", "1999-12-15", "none")
	api.Tell("a", apitest.Lie{Kind: "404", Day: "1999-12-15"})
	api.Tell("a", apitest.Lie{Kind: "404", Day: "1999-12-21", Times: 2}) // it is checked like any empty answer
	simulate(t, api, "", prices+"for_each: [a], window: 1d, start: 1999-12-13, not_found: empty", func(s *simulation) {
		s.once()
		if s.exact(api, "a", "1999-12-13"); s.watermark("a") != "1999-12-31" || len(s.incidents) > 0 {
			t.Errorf("the watermark is %s, with %v", s.watermark("a"), s.incidents)
		}
	})
}

func TestProbeTellsEmptyFromRefused(t *testing.T) {
	answers := map[string]string{"/queue": `[{"id": 1}]`, "/all": `[{"id": 2}]`}
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, answers[r.URL.Path]) })
	simulate(t, api, "", ids+"from: /queue, probe: /all", func(s *simulation) {
		s.once()
		answers["/queue"] = "[]"
		s.once()
		answers["/all"] = "[]"
		if err := s.read(s.t.Context(), false); !strings.Contains(fmt.Sprint(err), "and so is that of `probe`") || len(s.rows) != 1 {
			t.Errorf("got %v, and the rows %v", err, s.rows)
		}
	})
}

func TestEmptyRowsCanBeSkippedOrTaken(t *testing.T) {
	api := answering(`[{"day": "1999-12-29", "n": 1}, {"day": "1999-12-30", "n": null}, {"day": "1999-12-31", "n": 3}]`)
	for setting, want := range map[string]string{"reject": "2 1999-12-29", "skip": "2 1999-12-31", "allow": "3 1999-12-31"} {
		simulate(t, api, "", `from: "/?a={from}&b={to}", start: 1999-12-20, cursor: day, key: [day], columns: {day: date, n: "long?"}, empty_rows: `+setting, func(s *simulation) {
			s.once()
			if got := fmt.Sprint(len(s.rows), " ", s.positions[offsets.MainKey].Watermark); got != want {
				t.Errorf("%s: the rows and the watermark are %s", setting, got)
			}
		})
	}
}

// The engine forgets a lowered watermark with the first commit, so that has to hold it for each id.
func TestLoweredWatermarkIsStoredFirst(t *testing.T) {
	api := apitest.New(apitest.Settings{Delay: time.Second})
	simulate(t, api, "", prices+"for_each: [a, b], start: 1999-10-01", func(s *simulation) {
		s.once()
		s.lower = map[string]string{"rows": "1999-11-10"}
		if s.follow(time.Millisecond); s.watermark("a") != "1999-11-10" || s.watermark("b") != "1999-11-10" {
			t.Errorf("the watermarks are %s and %s", s.watermark("a"), s.watermark("b"))
		}
		s.lower = nil
		clear(s.rows)
		s.once()
		if s.exact(api, "b", "1999-11-10"); s.watermark("b") != "1999-12-31" {
			t.Errorf("the watermark is %s", s.watermark("b"))
		}
	})
}
