package http

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

// requestSettings are those of a stream that make its requests. They are decoded twice: as text to be
// parsed, and as secrets, which keeps a key that is written into one of them out of the ledger.
type requestSettings[T any] struct {
	From    T            `yaml:"from,literal"`
	Params  map[string]T `yaml:"params,literal"`
	Headers map[string]T `yaml:"headers,literal"`
	Body    T            `yaml:"body,literal"`
	Probe   T            `yaml:"probe,literal"`
}

// endpoint makes a stream's requests.
type endpoint struct {
	method          string
	from, body      template
	params, headers map[string]template
	probe           template // or nil
	holes           map[string]bool
}

var wholeAddress = regexp.MustCompile(`^([A-Za-z]+:)?//`)

func newEndpoint(s requestSettings[string], method, folder string, at connector.Settings) (*endpoint, error) {
	e := &endpoint{params: map[string]template{}, headers: map[string]template{}, holes: map[string]bool{}}
	var failure error
	blame := func(err error, path ...string) {
		if err != nil && failure == nil {
			failure = at.Blame(err, path...)
		}
	}
	parse := func(text string, path ...string) template {
		t, err := parseTemplate(text, folder, path[0] == "body")
		blame(err, path...)
		if (path[0] == "from" || path[0] == "probe") && wholeAddress.MatchString(text) {
			blame(errors.New("this is a path below the source's `url`, such as /daily?start={from}"), path...)
		}
		for _, p := range t {
			e.holes[p.hole] = true
		}
		return t
	}
	e.from, e.body = parse(s.From, "from"), parse(s.Body, "body")
	for name, text := range s.Params {
		e.params[name] = parse(text, "params", name)
	}
	for name, text := range s.Headers {
		e.headers[name] = parse(text, "headers", name)
		blame(checkHeaderName(name), "headers", name)
	}
	if s.Probe != "" {
		e.probe = parse(s.Probe, "probe")
	}
	switch e.method = strings.ToUpper(method); {
	case e.method == "" && s.Body != "":
		e.method = http.MethodPost
	case e.method == "" || e.method == http.MethodGet && s.Body == "":
		e.method = http.MethodGet
	case e.method != http.MethodPost:
		blame(errors.New("a request with a `body` is a POST"), "method")
	}
	return e, failure
}

// home resolves the source's address.
func (s *settings) home() (*url.URL, error) {
	text, err := s.URL.Resolve()
	if err != nil {
		return nil, err
	}
	home, err := url.Parse(strings.TrimSpace(text))
	if err != nil || home.Host == "" || home.Scheme != "http" && home.Scheme != "https" {
		return nil, connector.Fatalf(connector.BadSetting, "the source's `url` is no address of an API").Hint("Write it as https://api.example.com.")
	}
	return home, nil
}

// request fills in the stream's templates. Page is what {page} stands for.
func (st *stream) request(source *settings, q query, page string) (r request, err error) {
	r = request{method: st.method, header: http.Header{}}
	if r.home, err = source.home(); err != nil {
		return r, err
	}
	secrets := &resolver{}
	f := filling{query: q, page: page, secrets: secrets}
	for name, secret := range source.Headers {
		r.header.Set(name, secrets.resolve(secret))
	}
	for name, t := range st.headers {
		r.header.Set(name, t.fill(f, asText))
	}
	from, params := st.from, st.params
	if q.probe {
		from, params, r.method = st.probe, nil, http.MethodGet
	} else {
		r.body, r.contentType = st.fillBody(f, r.header.Get("Content-Type"))
	}
	r.url, err = below(r.home, from.fill(f, asAddress))
	if err != nil || slices.Contains([]string{".", ".."}, q.id) {
		return r, cmp.Or(secrets.err, error(failf(refused, "no address can be made of `from` and the id").hint("Check both, and write a %% as %%25.")))
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		r.url.RawQuery = withParameter(r.url.RawQuery, name, params[name].fill(f, asText))
	}
	for name, values := range r.header {
		if !httpguts.ValidHeaderFieldValue(values[0]) {
			return r, failf(refused, "the header %s would hold a line break or a control character", name).hint("Mend its value, or the id.")
		}
	}
	if r.secrets = append(secrets.values, keysIn(r.home.Path+"?"+r.home.RawQuery)...); !st.Raw {
		r.text = st.text
	}
	for _, named := range []map[string][]string{r.url.Query(), r.header} { // a key may be written into the file
		for name, values := range named {
			if secretName.MatchString(name) && values[0] != q.id && values[0] != page {
				r.secrets = append(r.secrets, values[0])
			}
		}
	}
	return r, secrets.err
}

// fillBody escapes by the content type, which the body's first character gives if no header does.
func (e *endpoint) fillBody(f filling, contentType string) (_, _ string) {
	if start := strings.TrimSpace(e.body[0].text); contentType == "" && start != "" {
		contentType = map[byte]string{'{': jsonType, '[': jsonType, '<': "application/xml"}[start[0]]
	}
	escape := asText
	switch contentType = cmp.Or(contentType, formType); {
	case strings.Contains(contentType, "json"):
		escape = asJSON
	case strings.Contains(contentType, "xml"):
		escape = asXML
	case strings.Contains(contentType, formType):
		escape = asForm
	}
	return e.body.fill(f, escape), contentType
}

// below puts a path after that of home, and keeps the parameters of both.
func below(home *url.URL, from string) (*url.URL, error) {
	path, query, _ := strings.Cut(from, "?")
	if path != "" {
		path = strings.TrimSuffix(home.EscapedPath(), "/") + "/" + strings.TrimPrefix(path, "/")
	}
	address, err := url.Parse(home.Scheme + "://" + home.Host + cmp.Or(path, home.EscapedPath()))
	if err == nil {
		address.RawQuery = spaced.Replace(strings.Trim(home.RawQuery+"&"+query, "&"))
	}
	return address, err
}

// spaced mends a query as people, and some servers, write it.
var spaced = strings.NewReplacer(" ", "%20", `"`, "%22", "#", "%23")

// text gives a body in UTF-8. JSON is that whatever its label says.
func (st *stream) text(body io.Reader, contentType string) (io.Reader, error) {
	mediaType, labels, _ := mime.ParseMediaType(contentType)
	if labelled := (format.Options{Encoding: labels["charset"]}); st.Encoding == "" && !strings.Contains(mediaType, "json") && knownCharset(labelled.Encoding) {
		return labelled.Text(body)
	}
	return st.Options.Text(body)
}

func knownCharset(label string) bool {
	_, err := htmlindex.Get(label)
	return err == nil
}
