package http

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/pawl/pawl/connector"
)

type authSettings struct {
	Type         string                      `yaml:"type" choices:"bearer basic header query oauth2 login"`
	Token        connector.Secret            `yaml:"token"`
	User         connector.Secret            `yaml:"user"`
	Password     connector.Secret            `yaml:"password"`
	Name         string                      `yaml:"name"`
	Key          connector.Secret            `yaml:"key"`
	URL          connector.Secret            `yaml:"url"`
	ClientID     connector.Secret            `yaml:"client_id"`
	ClientSecret connector.Secret            `yaml:"client_secret"`
	RefreshToken connector.Secret            `yaml:"refresh_token"`
	Scopes       []string                    `yaml:"scopes"`
	Form         map[string]connector.Secret `yaml:"form"`
	JSON         map[string]connector.Secret `yaml:"json"`
}

// authTypes has the settings that each type needs, and those that it may have.
var authTypes = map[string]struct{ needs, takes []string }{
	"bearer": {needs: []string{"token"}},
	"basic":  {needs: []string{"user"}, takes: []string{"password"}},
	"header": {needs: []string{"name", "key"}},
	"query":  {needs: []string{"name", "key"}},
	"oauth2": {needs: []string{"url", "client_id"}, takes: []string{"client_secret", "refresh_token", "scopes", "form"}},
	"login":  {needs: []string{"url"}, takes: []string{"form", "json"}},
}

func (a *authSettings) check(at connector.Settings) error {
	given := map[string]bool{
		"token": a.Token.IsSet(), "user": a.User.IsSet(), "password": a.Password.IsSet(), "name": a.Name != "", "key": a.Key.IsSet(),
		"url": a.URL.IsSet(), "client_id": a.ClientID.IsSet(), "client_secret": a.ClientSecret.IsSet(), "refresh_token": a.RefreshToken.IsSet(),
		"scopes": a.Scopes != nil, "form": a.Form != nil, "json": a.JSON != nil,
	}
	rule, known := authTypes[a.Type]
	if !known && slices.Contains(slices.Collect(maps.Values(given)), true) {
		return at.Blame(fmt.Errorf("choose from %s", strings.Join(slices.Sorted(maps.Keys(authTypes)), ", ")), "auth", "type")
	}
	all := slices.Concat(rule.needs, rule.takes)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] && !slices.Contains(all, name) {
			return at.Blame(fmt.Errorf("type %s has no such setting; it takes %s", a.Type, strings.Join(all, ", ")), "auth", name)
		}
	}
	for _, name := range rule.needs {
		if !given[name] {
			return at.Blame(fmt.Errorf("type %s needs `%s`", a.Type, name), "auth")
		}
	}
	if a.Type == "login" && given["form"] == given["json"] {
		return at.Blame(fmt.Errorf("type %s needs its fields in either `form` or `json`", a.Type), "auth")
	}
	if err := checkHeaderName(a.Name); a.Type == "header" && err != nil {
		return at.Blame(err, "auth", "name")
	}
	return nil
}

func checkHeaderName(name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		return fmt.Errorf("%q cannot be the name of a header; write one such as X-Api-Key", name)
	}
	return nil
}

// credential is what shows the API who asks. It lives in memory alone.
type credential struct {
	header, parameter string // the name of what carries the value
	value             string
	jar               http.CookieJar
	loginPath         string
	expires           time.Time // zero if that is not known
	secrets           []string
}

func bearer(token string) *credential {
	return &credential{header: "Authorization", value: "Bearer " + token, secrets: []string{token}}
}

func basic(user, password string) *credential {
	pair := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	return &credential{header: "Authorization", value: "Basic " + pair, secrets: []string{pair, cmp.Or(password, user)}}
}

func (c *credential) apply(r *http.Request) {
	switch {
	case c.header != "":
		r.Header.Set(c.header, c.value)
	case c.parameter != "":
		r.URL.RawQuery = withParameter(r.URL.RawQuery, c.parameter, c.value)
	case c.jar != nil:
		for _, cookie := range c.jar.Cookies(r.URL) {
			r.AddCookie(cookie)
		}
	}
}

// authenticator keeps one credential for all requests, and gets the next one once.
type authenticator struct {
	authSettings
	transport http.RoundTripper
	timeout   time.Duration

	mu   sync.Mutex
	held *credential
	// spent is a refresh token whose successor could not be kept, and lost says why. Sending it again would hide that.
	spent string
	lost  error
}

func (a *authenticator) renewable() bool { return a.Type == "oauth2" || a.Type == "login" }

func (a *authenticator) current(ctx context.Context, home *url.URL) (_ *credential, err error) {
	if !a.renewable() {
		return a.fixed(home)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.held != nil && (a.held.expires.IsZero() || time.Now().Before(a.held.expires)) {
		return a.held, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var secrets resolver
	address, err := home.Parse(secrets.resolve(a.URL))
	switch {
	case secrets.err != nil:
		return nil, secrets.err
	case err != nil || address.Scheme != "http" && address.Scheme != "https":
		return nil, connector.Fatalf(connector.BadSetting, "the `url` in `auth` is no address").Hint("Write a path such as /login, or a whole address.")
	case a.Type == "login":
		a.held, err = a.logIn(ctx, address, home)
	default:
		a.held, err = a.getToken(ctx, address)
	}
	return a.held, err
}

// expire gives up a credential, unless another request has replaced it already.
func (a *authenticator) expire(stale *credential) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.held == stale {
		a.held = nil
	}
}

// fixed resolves a credential that the settings hold. It is read anew each time, so that it can be replaced.
func (a *authenticator) fixed(home *url.URL) (*credential, error) {
	var secrets resolver
	c := &credential{}
	switch key := strings.TrimSpace(secrets.resolve(a.Key)); {
	case a.Type == "bearer":
		c = bearer(strings.TrimPrefix(strings.TrimSpace(secrets.resolve(a.Token)), "Bearer "))
	case a.Type == "basic":
		c = basic(secrets.resolve(a.User), secrets.resolve(a.Password))
	case a.Type == "header":
		c = &credential{header: a.Name, value: key, secrets: []string{key, key[strings.LastIndexByte(key, ' ')+1:]}}
	case a.Type == "query":
		c = &credential{parameter: a.Name, value: key, secrets: []string{key}}
	case home.User != nil:
		password, _ := home.User.Password()
		c = basic(home.User.Username(), password)
	}
	return c, secrets.err
}

// resolver resolves several secrets, and keeps them and the first failure.
type resolver struct {
	values []string
	err    error
}

func (r *resolver) resolve(secret connector.Secret) string {
	value, err := secret.Resolve()
	r.values, r.err = append(r.values, value), cmp.Or(r.err, err)
	return value
}

func (r *resolver) fields(secrets map[string]connector.Secret) url.Values {
	values := url.Values{}
	for name, secret := range secrets {
		values.Set(name, r.resolve(secret))
	}
	return values
}
