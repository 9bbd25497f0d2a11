// Package apitest is an API for tests. It knows the right answers, and gives wrong ones on request.
package apitest

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Secret is every password and key that the API takes.
const Secret = `s3cr&t+"pa ss`

// Lie is a wrong answer to the requests for an id.
type Lie struct {
	Kind  string // a status, or a case of refuse, daily or items
	Day   string // if set, only a window that has this day, or the page with this number, gets it
	Times int    // if above zero, it ends after so many
}

// Load is what the API has seen.
type Load struct {
	Requests, TurnedAway int
	Peak                 int // requests that it served at once
	Early                int // requests that came while it had asked for a wait
	Logins               int // tokens and sessions that it has given
}

// Settings say how the API behaves.
type Settings struct {
	Delay time.Duration
	// Tolerance, if set, is how many requests it serves at once. Others get the lie Overload.
	Tolerance int
	Overload  string
	// Chaos is the share of requests that get one of Kinds, by a seeded choice.
	Chaos float64
	Kinds []string
	// Auth is a type of `auth`. A token or a session lasts for Uses requests, if that is set.
	Auth string
	Uses int
}

// API serves /daily/ID?start=&end=, with a row for each weekday, and /items/ID, with pages.
type API struct {
	http.Handler
	*httptest.Server
	// Elsewhere is another host, to which the API can send its clients.
	Elsewhere *httptest.Server

	mu          sync.Mutex
	settings    Settings
	lies        map[string][]*Lie
	told        map[string]int // by kind
	asked       map[string]int // by id
	corrections map[string]string
	random      *rand.Rand
	load        Load
	busy        int
	quiet       [2]time.Time // from when until when it has asked for a wait
	passes      map[string]int
	refresh     int
	leaks       []string
}

// Start starts an API on two hosts. Close it after use.
func Start(settings Settings) *API {
	a := New(settings)
	a.Server, a.Elsewhere = httptest.NewServer(a), httptest.NewServer(http.HandlerFunc(a.elsewhere))
	return a
}

// New makes an API that is only a handler.
func New(settings Settings) *API {
	a := &API{
		settings: settings, lies: map[string][]*Lie{}, told: map[string]int{}, asked: map[string]int{}, corrections: map[string]string{},
		passes: map[string]int{}, random: rand.New(rand.NewPCG(1, 2)),
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/daily/{id}", a.guarded(a.daily))
	routes.HandleFunc("/items/{id}", a.guarded(a.items))
	routes.HandleFunc("/away/{id}", a.guarded(a.away))
	routes.HandleFunc("POST /token", a.token)
	routes.HandleFunc("/login", a.login)
	a.Handler = routes
	return a
}

// Close stops both hosts.
func (a *API) Close() {
	a.CloseClientConnections()
	a.Server.Close()
	a.Elsewhere.Close()
}

func (a *API) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

// Set changes the settings.
func (a *API) Set(change func(*Settings)) { a.locked(func() { change(&a.settings) }) }

// Tell adds a lie.
func (a *API) Tell(id string, lie Lie) { a.locked(func() { a.lies[id] = append(a.lies[id], &lie) }) }

// Mend ends all lies.
func (a *API) Mend() { a.locked(func() { clear(a.lies) }) }

// Correct gives a day another price, which may be a weekend's. With "none" the day has no row.
func (a *API) Correct(id, day, price string) { a.locked(func() { a.corrections[id+day] = price }) }

// Told is how often a kind of lie has been told.
func (a *API) Told(kind string) (times int) {
	a.locked(func() { times = a.told[kind] })
	return times
}

// Asked is how many requests an id has had since the last call.
func (a *API) Asked(id string) (requests int) {
	a.locked(func() { requests, a.asked[id] = a.asked[id], 0 })
	return requests
}

// Load is what it has seen since the last call.
func (a *API) Load() (load Load) {
	a.locked(func() { load, a.load = a.load, Load{} })
	return load
}

// Leaks lists the requests to Elsewhere that had a credential.
func (a *API) Leaks() (leaks []string) {
	a.locked(func() { leaks = slices.Clone(a.leaks) })
	return leaks
}

// Row is one day's price.
type Row struct {
	Day   string  `json:"day"`
	Close *string `json:"close"`
}

// Rows is the right answer for some days.
func (a *API) Rows(id, first, last string) []Row {
	a.mu.Lock()
	defer a.mu.Unlock()
	rows := []Row{}
	day, err := time.Parse(time.DateOnly, first)
	for ; err == nil && day.Format(time.DateOnly) <= last; day = day.AddDate(0, 0, 1) {
		price, corrected := a.corrections[id+day.Format(time.DateOnly)]
		if !corrected && (id == "always" || day.Weekday() != time.Saturday && day.Weekday() != time.Sunday) {
			price = fmt.Sprint(day.Unix()/86400*10 + int64(id[0])%10)
		}
		if price != "" && price != "none" {
			rows = append(rows, Row{day.Format(time.DateOnly), &price})
		}
	}
	return rows
}

// guarded counts a request, checks who asks, and keeps to the tolerance. The handler gets the lie to tell, if any.
func (a *API) guarded(handler func(w http.ResponseWriter, r *http.Request, lie string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		lie, delay, admitted, allowed := "", time.Duration(0), false, false
		a.locked(func() {
			a.load.Requests++
			a.asked[r.PathValue("id")]++
			if now := time.Now(); now.After(a.quiet[0]) && now.Before(a.quiet[1]) {
				a.load.Early++
			}
			if allowed = a.allows(w, r); !allowed {
				return
			}
			if admitted = a.settings.Tolerance == 0 || a.busy < a.settings.Tolerance; admitted {
				a.busy++
				lie, delay, a.load.Peak = a.choose(r), a.settings.Delay, max(a.load.Peak, a.busy)
			} else {
				lie = a.settings.Overload
				a.load.TurnedAway++
			}
			a.told[lie]++
		})
		if admitted {
			time.Sleep(delay)
			a.locked(func() { a.busy-- })
		}
		if allowed && !a.refuse(w, r, lie) {
			handler(w, r, lie)
		}
	}
}

func (a *API) choose(r *http.Request) string {
	for _, lie := range a.lies[r.PathValue("id")] {
		if lie.Times < 0 || lie.Day != "" && lie.Day != fmt.Sprint(pageOf(r)) && (lie.Day < r.FormValue("start") || lie.Day > r.FormValue("end")) {
			continue
		}
		if lie.Times > 0 {
			if lie.Times--; lie.Times == 0 {
				lie.Times = -1
			}
		}
		return lie.Kind
	}
	if a.random.Float64() < a.settings.Chaos {
		return a.settings.Kinds[a.random.IntN(len(a.settings.Kinds))]
	}
	return ""
}
