// Demoapi serves made-up prices and documents for the examples beside it, with the bad habits of a real API.
package main

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8099", "the address to serve on")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving http://%s\n", listener.Addr())
	http.HandleFunc("GET /daily/{symbol}", daily)
	http.HandleFunc("POST /login", logIn)
	http.HandleFunc("GET /documents", loggedIn(list))
	http.HandleFunc("GET /documents/{id}", loggedIn(document))
	log.Fatal((&http.Server{ReadHeaderTimeout: 10 * time.Second}).Serve(listener))
}

type price struct {
	Day   string `json:"day"`
	Close string `json:"close"`
}

var busy atomic.Int64

// daily answers up to 100 days. Past 8 requests at once it throttles, with a 200 that has no rows.
func daily(w http.ResponseWriter, r *http.Request) {
	first, firstErr := time.Parse(time.DateOnly, r.FormValue("start"))
	last, lastErr := time.Parse(time.DateOnly, r.FormValue("end"))
	if firstErr != nil || lastErr != nil || last.Sub(first) >= 100*24*time.Hour {
		http.Error(w, "give a start and an end, at most 100 days apart", http.StatusBadRequest)
		return
	}
	prices, seed := []price{}, float64(crc32.ChecksumIEEE([]byte(r.PathValue("symbol")))%100)
	if busy.Add(1) <= 8 {
		time.Sleep(20 * time.Millisecond)
		for day := first; !day.After(last) && day.Before(time.Now()); day = day.AddDate(0, 0, 1) {
			if n := float64(day.Unix() / 86400); day.Weekday() != time.Saturday && day.Weekday() != time.Sunday {
				prices = append(prices, price{day.Format(time.DateOnly), fmt.Sprintf("%.2f", seed+n/200+9*math.Sin(seed+n/40))})
			}
		}
	}
	busy.Add(-1)
	_ = json.NewEncoder(w).Encode(map[string][]price{"data": prices})
}

var sessions sync.Map

func logIn(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("user") != "demo" || r.FormValue("password") != "demo" {
		http.Error(w, "wrong user or password", http.StatusUnauthorized)
		return
	}
	session := rand.Text()
	sessions.Store(session, true)
	http.SetCookie(w, &http.Cookie{Name: "session", Value: session, HttpOnly: true})
}

// loggedIn answers a stranger with a login page and the status 200.
func loggedIn(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if cookie, err := r.Cookie("session"); err == nil {
			if _, known := sessions.Load(cookie.Value); known {
				handler(w, r)
				return
			}
		}
		fmt.Fprint(w, `<title>Log in</title><form method="post" action="/login"><input name="user"><input name="password" type="password"></form>`)
	}
}

type entry struct {
	ID    string `json:"id"`
	Title string `json:"title"`
}

var entries = []entry{{"inv-1", "Invoice for January"}, {"inv-2", "Invoice for February"}, {"inv-3", "Invoice for March"}}

func list(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(map[string][]entry{"documents": entries})
}

var mended atomic.Bool

// document gives inv-2 damaged the first time, in a way that no client can see.
func document(w http.ResponseWriter, r *http.Request) {
	at := slices.IndexFunc(entries, func(e entry) bool { return e.ID == r.PathValue("id") })
	if at < 0 {
		http.NotFound(w, r)
		return
	}
	content := fmt.Appendf(nil, "%%PDF-1.4\n%%\xe2\xe3\xcf\xd3\n%% %s\n%%%%EOF\n", entries[at].Title)
	if entries[at].ID == "inv-2" && !mended.Swap(true) {
		clear(content[16:])
	}
	w.Header().Set("Content-Type", "application/pdf")
	_, _ = w.Write(content)
}
