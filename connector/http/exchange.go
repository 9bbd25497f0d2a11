package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const maxRedirects = 10

// request is what to send. Its header goes to home alone.
type request struct {
	method      string
	url, home   *url.URL
	header      http.Header
	body        string
	contentType string
	secrets     []string // in any of these
	// text turns the body into what is kept of it.
	text func(body io.Reader, contentType string) (io.Reader, error)
}

// response is a success whose body has been read to its end.
type response struct {
	*http.Response
	section
	head    []byte // the start of the body
	secrets []string
}

// exchange sends a request, and once more with new credentials if the API no longer knows those.
func (c *client) exchange(ctx context.Context, r request, into *spool) (*response, error) {
	for start, renewed := into.size, false; ; renewed = true {
		if err := c.pace(ctx); err != nil {
			return nil, err
		}
		credential, err := c.auth.current(ctx, r.home)
		if err != nil {
			return nil, err
		}
		answer, err := c.send(ctx, r, credential, into)
		if err != nil {
			return nil, err
		}
		var f *failure
		login := answer.isLoginPage(credential)
		if !answer.succeeded() {
			f = statusFailure(answer.Response, answer.said())
		} else if login {
			f = failf(faulty, "the answer is a login page").hint("Check the source's `auth`.")
		} else {
			return answer, nil
		}
		unknown := f.status == http.StatusUnauthorized || credential.jar != nil && (login || f.status == http.StatusForbidden) && f.kind != throttled
		switch {
		case !sameOrigin(r.home, answer.Request.URL) && (f.kind == denied || f.status == http.StatusForbidden):
			f.kind, f.reason = refused, f.reason+", from "+answer.Request.URL.Scheme+"://"+answer.Request.URL.Host+", to which a redirect or a next link led"
			return nil, f.hint("Credentials go only to the scheme, host and port of the source's `url`. If the API has moved, change that.")
		case !unknown:
			return nil, f
		case renewed:
			if f.kind == denied && c.auth.renewable() { // it may have run out already, in use by others
				f.kind = faulty
			}
			return nil, f
		}
		c.auth.expire(credential)
		into.truncate(start)
	}
}

// send is one request with its redirects, under one timeout that covers the body.
func (c *client) send(ctx context.Context, r request, credential *credential, into *spool) (*response, error) {
	timed, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	answer := &response{secrets: slices.Concat(r.secrets, credential.secrets)}
	err := answer.receive(timed, r, &guard{c.transport, r, credential}, c.maxResponse, into)
	unverified, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch withURL, hasURL := errors.AsType[*url.Error](err); {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case into.err != nil:
		return nil, into.err
	case asFailure(err) != nil:
		return nil, asFailure(err)
	case timed.Err() != nil:
		return nil, failf(faulty, "no whole answer came within %s", c.Timeout).hint("If the API is that slow, raise the source's `timeout` or narrow the stream's `window`.")
	case untrusted:
		return nil, failf(faulty, "the API's certificate is not trusted: %v", unverified.Err).hint("If it comes from an authority of your own, give that as `ca` in the source's `tls`.")
	case hasURL:
		return nil, failf(faulty, "the API cannot be reached: %s", scrub(withURL.Err.Error(), answer.secrets)).hint("Check that it is up, and the source's `url`.")
	}
	return nil, bodyFailure(err)
}

func (a *response) receive(ctx context.Context, r request, g *guard, limit int64, into *spool) error {
	outgoing, err := http.NewRequestWithContext(ctx, r.method, r.url.String(), strings.NewReader(r.body))
	if err != nil {
		return err
	}
	outgoing.Header = http.Header{"User-Agent": {"pawl"}, "Accept-Encoding": {"gzip"}}
	if r.body != "" {
		outgoing.Header.Set("Content-Type", r.contentType)
	}
	if a.Response, err = (&http.Client{Transport: g, CheckRedirect: checkRedirect}).Do(outgoing); err != nil { //nolint:bodyclose // closed below
		return err
	}
	defer a.Body.Close()
	if a.StatusCode/100 != 2 { // its status says enough, whatever becomes of its body
		if body, err := contentOf(a.Response, nil, limit); err == nil {
			a.head, _ = io.ReadAll(io.LimitReader(body, headSize))
		}
		return nil
	}
	body, err := contentOf(a.Response, r.text, limit)
	if err != nil {
		return err
	}
	if a.section, err = into.add(body); err != nil {
		return err
	}
	if into.size > maxFetch {
		return failf(unfit, "its pages come to over %s", humanize.IBytes(maxFetch)).hint("Narrow the stream's `window`.")
	}
	a.head, err = a.section.part(0, min(a.size, headSize)).bytes()
	return err
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if next.Header.Del("Referer"); len(via) > maxRedirects { // the earlier address may hold a key
		return failf(faulty, "the API redirects more than %d times", maxRedirects)
	}
	return nil
}

// guard adds what is secret to each request for home, and lets none of it go elsewhere.
type guard struct {
	transport  http.RoundTripper
	request    request
	credential *credential
}

func (g *guard) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if !sameOrigin(g.request.home, r.URL) {
		if r.ContentLength > 0 {
			return nil, failf(refused, "the API passes the request on to %s, and its body goes to no other host", r.URL.Host).hint("If the API has moved, change the source's `url`.")
		}
		r.URL.RawQuery = g.withoutSecrets(r.URL.RawQuery)
		return g.transport.RoundTrip(r)
	}
	maps.Copy(r.Header, g.request.header.Clone())
	g.credential.apply(r)
	answer, err := g.transport.RoundTrip(r)
	if err == nil && g.credential.jar != nil {
		g.credential.jar.SetCookies(r.URL, answer.Cookies())
	}
	return answer, err
}

// sameOrigin also holds for a step up from http to https on the usual ports.
func sameOrigin(home, other *url.URL) bool {
	port := func(u *url.URL) string {
		return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	}
	same := home.Scheme == other.Scheme && port(home) == port(other)
	raised := port(home) == "80" && other.Scheme == "https" && port(other) == "443"
	return strings.EqualFold(home.Hostname(), other.Hostname()) && (same || raised)
}

// withoutSecrets drops the parameters in which a server has repeated a secret, and leaves the others as they are spelt.
func (g *guard) withoutSecrets(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		value, _ = url.QueryUnescape(value)
		return value != "" && (slices.Contains(g.credential.secrets, value) || secretName.MatchString(name) && slices.Contains(g.request.secrets, value))
	}), "&")
}

var (
	markup        = regexp.MustCompile(`^\s*<`)
	passwordField = regexp.MustCompile(`(?i)<input[^>]+type\s*=\s*["']?password`)
	pageTitle     = regexp.MustCompile(`(?i)<title[^>]*>([^<]+)`)
)

func isLoginForm(head []byte) bool { return markup.Match(head) && passwordField.Match(head) }

func (a *response) isLoginPage(credential *credential) bool {
	return isLoginForm(a.head) || credential.loginPath != "" && a.Request.URL.Path == credential.loginPath
}

// succeeded takes a 206 only for a range of rows, whose total is then checked.
func (a *response) succeeded() bool {
	if part := a.Header.Get("Content-Range"); a.StatusCode == http.StatusPartialContent {
		return part != "" && !strings.HasPrefix(part, "bytes")
	}
	return a.StatusCode/100 == 2 && a.StatusCode != http.StatusAccepted
}

// unframed tells that a connection which breaks would look like the end of the body.
func (a *response) unframed() bool {
	return a.ContentLength < 0 && a.ProtoMajor == 1 && len(a.TransferEncoding) == 0 && a.Header.Get("Content-Encoding") == ""
}

func (a *response) mediaType() string {
	mediaType, _, _ := mime.ParseMediaType(a.Header.Get("Content-Type"))
	return mediaType
}

// said is the server's own account of a failure, to follow Pawl's. It is never a part of the rows.
func (a *response) said() string {
	var text string
	if root, err := parseJSON(a.head); err == nil {
		text = root.message()
	} else if title := pageTitle.FindSubmatch(a.head); title != nil {
		text = string(title[1])
	} else if a.StatusCode/100 != 2 && a.mediaType() == "text/plain" {
		text = string(a.head)
	}
	return quote(text, a.secrets)
}
