package http

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/internal/testkit"
)

const ids = "key: [id], columns: {id: long}, "

// examine makes one request, on the real clock and network, and gives what is wrong.
func examine(t *testing.T, settings, stream string) string {
	t.Helper()
	s := connectortest.NewPipeline(t, fmt.Sprintf("source: {type: http, %s}\nstreams: {rows: {%s}}", settings, ids+stream), Driver).Load().Source.(*source)
	tasks, err := s.Describe(t.Context())
	testkit.Must(t, err)
	found, err := s.Examine(t.Context(), tasks[0], nil)
	testkit.Must(t, err)
	return strings.Trim(fmt.Sprint(found.Problems), "[]")
}

func TestQuotedKeysAreHidden(t *testing.T) {
	const key = "a1b2c3d4e5"
	t.Setenv("KEY", key)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "who is "+key+"?", http.StatusNotFound) }))
	defer server.Close()
	for _, c := range [][2]string{
		{`/v6/${KEY}'`, ""},
		{`?k=${KEY}'`, ""},
		{`', headers: {Authorization: "Token ${KEY}"}`, ""},
		{`', headers: {Cookie: "a=b; session=${KEY}; c=d"}`, ""},
		{`'`, "headers: {X-Api-Key: " + key + "}"},
	} {
		if got := examine(t, "url: '"+server.URL+c[0], c[1]); !strings.Contains(got, "who is [secret]?") {
			t.Errorf("%s: %s", c, got)
		}
	}
}

func TestOwnAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(answering(`[{"id": 1}]`))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	t.Setenv("CA", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	for settings, want := range map[string]string{
		"":                   "`ca` in the source's `tls`",
		`tls: {ca: "${CA}"}`: "",
		`tls: {ca: "${CA}", server_name: other.test}`: "not other.test",
	} {
		if got := examine(t, "url: '"+server.URL+"', "+settings, ""); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: %s", settings, got)
		}
	}
}

func TestTokenIsRenewedBeforeItExpires(t *testing.T) {
	var given []time.Time
	api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", jsonType)
		if r.URL.Path == "/token" {
			given = append(given, time.Now())
			fmt.Fprintf(w, `{"access_token": "t%d", "expires_in": 3600}`, len(given))
			return
		}
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer t", len(given)) || time.Since(given[len(given)-1]) >= time.Hour {
			t.Errorf("at %s it sent %s", time.Now(), r.Header.Get("Authorization"))
		}
		fmt.Fprint(w, `[{"id": 1}]`)
	})
	simulate(t, api, "auth: {type: oauth2, url: /token, client_id: me, client_secret: word}", ids+"every: 7m", func(s *simulation) {
		if s.follow(150 * time.Minute); len(given) != 3 {
			t.Errorf("it got tokens at %v", given)
		}
	})
}

// Several fetches ask for a token at once, and the stream stops with whichever error comes first.
func TestALostRefreshTokenIsNotSentAgain(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Content-Type", jsonType); asked.Add(1) > 1 {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"access_token": "access", "refresh_token": "second"}`)
	}))
	defer server.Close()
	t.Setenv("REFRESH", "first")
	settings := fmt.Sprintf(`source: {type: http, url: %q, auth: {type: oauth2, url: /token, client_id: pawl, refresh_token: "${REFRESH}"}}`, server.URL)
	s := connectortest.NewPipeline(t, settings+"\nstreams: {rows: {"+ids+"}}", Driver).Load().Source.(*source)
	tasks, err := s.Describe(t.Context())
	testkit.Must(t, err)
	for range 2 {
		if found, err := s.Examine(t.Context(), tasks[0], nil); !strings.Contains(fmt.Sprint(found, err), "has replaced the refresh token") {
			t.Errorf("it found %v, %v", found, err)
		}
	}
}
