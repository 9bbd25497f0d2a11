package apitest

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
)

// allows answers a request itself if it has no right to rows.
func (a *API) allows(w http.ResponseWriter, r *http.Request) bool {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	_, password, _ := r.BasicAuth()
	if cookie, err := r.Cookie("session"); err == nil {
		token = cookie.Value
	}
	shown, fixed := map[string]string{"": Secret, "bearer": token, "basic": password, "header": r.Header.Get("X-Key"), "query": r.FormValue("api_key")}[a.settings.Auth]
	switch a.passes[token]--; {
	case fixed && shown == Secret || !fixed && a.passes[token] >= 0:
		return true
	case a.settings.Auth == "login":
		http.Redirect(w, r, "/login", http.StatusFound)
	default:
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"message": %q}`, "who is "+shown+"?")
	}
	return false
}

func (a *API) pass() string {
	a.load.Logins++
	pass := fmt.Sprintf("pass-%x", a.random.Uint64())
	a.passes[pass] = cmp.Or(a.settings.Uses, math.MaxInt)
	return pass
}

// token takes the client's secret, or the refresh token "refresh-N" once, for the next.
func (a *API) token(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, secret, _ := r.BasicAuth()
	secret, _ = url.QueryUnescape(secret)
	w.Header().Set("Content-Type", "application/json")
	switch grant := r.FormValue("grant_type"); {
	case grant == "client_credentials" && secret == Secret:
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "bearer", "expires_in": 3600}`, a.pass())
	case grant == "refresh_token" && r.FormValue("refresh_token") == fmt.Sprint("refresh-", a.refresh):
		a.refresh++
		fmt.Fprintf(w, `{"access_token": %q, "refresh_token": "refresh-%d"}`, a.pass(), a.refresh)
	default:
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error": "invalid_grant"}`)
	}
}

func (a *API) login(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.PostFormValue("password") != Secret {
		fmt.Fprint(w, loginPage)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: "session", Value: a.pass()})
}
