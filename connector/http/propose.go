package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/connector/guess"
)

var (
	webAddress = regexp.MustCompile(`(?i)^https?://`)
	braces     = strings.NewReplacer("{", "%7B", "}", "%7D")
)

// propose implements connector.Proposer, from the answer to one request.
func propose(ctx context.Context, at connector.Location) (*connector.Proposal, error) {
	if !webAddress.MatchString(at.Text) {
		return nil, nil
	}
	address, err := url.Parse(at.Text)
	if err != nil || address.Host == "" {
		return nil, errors.New("that is no address\n  Write it as 'https://api.example.com/prices?symbol=AAPL', in quotes")
	}
	address.RawQuery = spaced.Replace(address.RawQuery)
	last := path.Base(address.Path)
	name := connector.Names{}.Stream(strings.TrimSuffix(last, path.Ext(last)))
	p := &connector.Proposal{Name: name, Source: []connector.Setting{{Key: "url", Value: address.Scheme + "://" + address.Host}}}
	from, secrets := withVariables(address, p)

	c := newClient(defaultSettings())
	defer c.transport.CloseIdleConnections()
	var content spool
	defer content.close()
	options := format.Options{Encoding: at.Encoding}
	st := &stream{streamSettings: streamSettings{Options: options}}
	answer, err := c.exchange(ctx, request{method: http.MethodGet, url: address, home: address, secrets: secrets, text: st.text}, &content)
	if f := asFailure(err); f != nil {
		return nil, fmt.Errorf("%w\n  Check the address. If the API needs a header or a login, save one answer to a file, give that to `init`, and set `source` as docs/http.md says", f)
	} else if err != nil {
		return nil, err
	}
	text, err := answer.bytes()
	if err != nil {
		return nil, err
	}
	root, _ := parseJSON(text) // or nil
	if root.reportsError(func(string) bool { return false }) {
		return nil, fmt.Errorf("the answer reports an error%s\n  Check the address and its key", quote(root.message(), secrets))
	}
	settings, err := guess.Stream([]guess.Content{{Name: "the answer", Open: func() (io.ReadCloser, error) { return io.NopCloser(answer.reader()), nil }}}, "")
	if err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(settings, func(s connector.Setting) bool { return s.Key == "records" }); at >= 0 {
		settings = slices.Insert(settings, at+1, proposePaging(answer, root, settings[at].Value)...)
	}
	head := []connector.Setting{{Key: "from", Value: from, Comment: "asked for every hour; with {from} and {to} in it, and a `start`, only for what is new"}}
	if at.Encoding != "" {
		head = append(head, connector.Setting{Key: "encoding", Value: at.Encoding})
	}
	p.Streams = []connector.Setting{{Key: name, Below: append(head, settings...)}}
	return p, nil
}

// withVariables gives an address's path and query with a variable in place of each secret, which it adds to the proposal.
func withVariables(address *url.URL, p *connector.Proposal) (from string, secrets []string) {
	export := func(name, holds, value string) string {
		variable := connector.Variable(p.Name, name)
		p.Exports, secrets = append(p.Exports, connector.Export{Name: variable, Holds: holds}), append(secrets, value)
		return "${" + variable + "}"
	}
	var auth []connector.Setting
	if password, set := address.User.Password(); set && password != "" {
		auth = []connector.Setting{{Key: "type", Value: "basic"}, {Key: "user", Value: connector.Plain(address.User.Username())}, {Key: "password", Value: export("password", "the password", password)}}
	} else if address.User != nil {
		auth = []connector.Setting{{Key: "type", Value: "basic"}, {Key: "user", Value: export("user", "what stands before the @ in the address", address.User.Username())}}
	}
	var pairs []string
	for pair := range strings.SplitSeq(address.RawQuery, "&") {
		spelt, value, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(spelt)
		switch value, _ = url.QueryUnescape(value); {
		case value == "" || !secretName.MatchString(name):
			pairs = append(pairs, braces.Replace(pair))
		case auth == nil:
			auth = []connector.Setting{{Key: "type", Value: "query"}, {Key: "name", Value: connector.Plain(name)}, {Key: "key", Value: export(name, "the value of "+name, value)}}
		default:
			pairs = append(pairs, braces.Replace(spelt)+"="+export(name, "the value of "+name, value))
		}
	}
	if auth != nil {
		p.Source = append(p.Source, connector.Setting{Key: "auth", Below: auth})
	}
	return strings.TrimSuffix(cmp.Or(address.EscapedPath(), "/")+"?"+strings.Join(pairs, "&"), "?"), secrets
}

// proposePaging speaks only where there are further pages and no link to them, since a link is followed unasked.
func proposePaging(answer *response, root *value, records string) []connector.Setting {
	first, around, rows := &page{total: -1}, envelopes(root, records), int64(0)
	new(stream).readEnvelope(first, root, around)
	root.at(records).each(func([]byte, int, int) bool { rows++; return true })
	settings := func(comment string, below ...connector.Setting) []connector.Setting {
		return []connector.Setting{{Key: "paging", Below: below, Comment: comment + "; check the parameter's name in the API's manual"}}
	}
	number := lookUp(root, around, "", "page", "currentpage", "pagenumber")
	switch {
	case nextLink(answer.Header.Values("Link")) != "" || isAddress(first.next) || first.total <= rows && first.more != "true" && !first.paged:
		return nil
	case len(number) > 0 && (number[0].scalar() == "0" || number[0].scalar() == "1"):
		return settings("the answer numbers its pages", connector.Setting{Key: "type", Value: byPage}, connector.Setting{Key: "first", Value: number[0].scalar()})
	case first.next != "":
		return settings("the answer has a token for its next page", connector.Setting{Key: "type", Value: byToken}, connector.Setting{Key: "param", Value: "cursor"})
	}
	return settings("the answer is not all that there is", connector.Setting{Key: "type", Value: byOffset}, connector.Setting{Key: "param", Value: "offset"})
}
