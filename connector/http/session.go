package http

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/pawl/pawl/connector"
)

// This file gets the credentials that run out: a session's cookie, and an OAuth2 access token.

// confined makes a client whose requests follow no redirect to another host.
func (a *authenticator) confined(address *url.URL) *http.Client {
	return &http.Client{Transport: a.transport, Timeout: a.timeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if !sameOrigin(address, next.URL) {
			return http.ErrUseLastResponse
		}
		return checkRedirect(next, via)
	}}
}

func (a *authenticator) logIn(ctx context.Context, address, home *url.URL) (*credential, error) {
	var secrets resolver
	content, contentType := secrets.fields(a.Form).Encode(), formType
	if a.JSON != nil {
		fields := map[string]string{}
		for name, secret := range a.JSON {
			fields[name] = secrets.resolve(secret)
		}
		encoded, _ := json.Marshal(fields) // strings alone
		content, contentType = string(encoded), jsonType
	}
	if secrets.err != nil {
		return nil, secrets.err
	}
	client := a.confined(address)
	client.Jar, _ = cookiejar.New(nil) // it has no error
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), strings.NewReader(content))
	if err != nil {
		return nil, unreachable("the login", err, secrets.values)
	}
	outgoing.Header = http.Header{"User-Agent": {"pawl"}, "Content-Type": {contentType}}
	incoming, err := client.Do(outgoing)
	if err != nil {
		return nil, unreachable("the login", err, secrets.values)
	}
	defer incoming.Body.Close()
	answer := &response{Response: incoming, secrets: secrets.values}
	answer.head, _ = io.ReadAll(io.LimitReader(incoming.Body, headSize)) // the cookie is what counts
	cookies := append(client.Jar.Cookies(home), incoming.Cookies()...)
	switch {
	case incoming.StatusCode >= 400:
		return nil, turnedDown("the login", incoming, answer.said())
	case len(cookies) == 0 || isLoginForm(answer.head):
		return nil, failf(denied, "the login gave no session%s", answer.said()).hint("Check the `url` and the fields in the source's `auth`.")
	}
	for _, cookie := range cookies {
		secrets.values = append(secrets.values, cookie.Value)
	}
	return &credential{jar: client.Jar, loginPath: address.Path, secrets: secrets.values}, nil
}

func unreachable(what string, err error, secrets []string) *failure {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return failf(faulty, "%s failed: %s", what, scrub(err.Error(), secrets)).hint("Check the `url` in the source's `auth`.")
}

func turnedDown(what string, answer *http.Response, said string) *failure {
	f := statusFailure(answer, said)
	if f.reason = what + " failed: " + f.reason; f.kind >= refused || answer.StatusCode < 400 {
		f.kind, f.next = denied, "Mend the source's `auth`, or the account that it names."
	}
	return f
}

func (a *authenticator) getToken(ctx context.Context, address *url.URL) (*credential, error) {
	// It is not cut short, since the answer may hold the only copy of the next refresh token.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, a.confined(address))
	path, inFile := a.RefreshToken.File()
	if inFile { // two processes must not spend the same one
		folder := flock.New(filepath.Dir(path), flock.SetFlag(0))
		if err := folder.Lock(); err == nil {
			defer folder.Close()
		}
	}
	var secrets resolver
	id, secret, refresh, form := secrets.resolve(a.ClientID), secrets.resolve(a.ClientSecret), secrets.resolve(a.RefreshToken), secrets.fields(a.Form)
	if secrets.err != nil {
		return nil, secrets.err
	} else if a.lost != nil && refresh == a.spent {
		return nil, a.lost
	}
	tokens := (&clientcredentials.Config{ClientID: id, ClientSecret: secret, TokenURL: address.String(), Scopes: a.Scopes, EndpointParams: form}).TokenSource(ctx)
	if a.RefreshToken.IsSet() {
		config := oauth2.Config{ClientID: id, ClientSecret: secret, Endpoint: oauth2.Endpoint{TokenURL: address.String()}}
		tokens = config.TokenSource(ctx, &oauth2.Token{RefreshToken: refresh})
	}
	token, err := tokens.Token()
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, turnedDown("getting a token", answer.Response, quote(answer.ErrorCode+" "+answer.ErrorDescription, secrets.values))
	} else if err != nil {
		return nil, unreachable("getting a token", err, secrets.values)
	}
	if a.RefreshToken.IsSet() && token.RefreshToken != refresh {
		if err := keepRefreshToken(path, inFile, token.RefreshToken); err != nil {
			a.spent, a.lost = refresh, err
			return nil, err
		}
	}
	c := bearer(token.AccessToken)
	if !token.Expiry.IsZero() {
		c.expires = token.Expiry.Add(-min(time.Until(token.Expiry)/10, time.Minute))
	}
	return c, nil
}

func keepRefreshToken(path string, inFile bool, token string) error {
	err := errors.New("Pawl stores no secret of its own accord") //nolint:staticcheck // a name
	if inFile {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			err = renameio.WriteFile(path, []byte(token+"\n"), 0o600, renameio.WithTempDir(filepath.Dir(path)))
		}
	}
	if err == nil {
		return nil
	}
	return connector.Fatalf(connector.BadSetting, "the API has replaced the refresh token, and the new one cannot be kept: %w", err).
		Hint("Get a new refresh token, put it in a file in a folder that Pawl can write, and set `refresh_token: ${file:PATH}`.")
}
