package http

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
)

// The types of paging. With none set, a link in the header or the body is followed.
const (
	byLink   = "link"
	byNext   = "next"
	byToken  = "token"
	byPage   = "page"
	byOffset = "offset"
)

const (
	maxPages      = 1_000_000
	maxEmptyPages = 1000 // in a row
)

type paging struct {
	Type  string `yaml:"type,short" choices:"link next token page offset none"`
	Next  string `yaml:"next"`  // the path of the next page's address or token
	More  string `yaml:"more"`  // the path of whether there is one
	Param string `yaml:"param"` // that takes the token or the number, unless the request has {page}
	First *int64 `yaml:"first"`
}

func (p *paging) numbered() bool { return p.Type == byPage || p.Type == byOffset }

func (p *paging) check(at connector.Settings, hasHole bool) error {
	p.Type = strings.ToLower(p.Type) // its short form is not held to the choices
	counted := p.numbered() || p.Type == byToken
	switch {
	case !counted && !slices.Contains([]string{"", off, byLink, byNext}, p.Type):
		return at.Blame(errors.New("choose from link, next, token, page, offset, none"), "paging", "type")
	case !counted && (hasHole || p.Param != "" || p.First != nil):
		return at.Blame(errors.New("{page}, `param` and `first` are for the types token, page and offset"), "paging", "type")
	case p.Type == byPage && p.First == nil:
		return at.Blame(errors.New("say which number the first page has, `first: 0` or `first: 1`; a wrong guess would lose a page"), "paging")
	case p.Type == byToken && !hasHole && p.Param == "":
		return at.Blame(errors.New("name the parameter that takes the token, as in `param: cursor`, or put {page} in the request"), "paging")
	case p.numbered() && !hasHole:
		p.Param = cmp.Or(p.Param, p.Type)
	}
	return nil
}

func isAddress(text string) bool {
	return wholeAddress.MatchString(text) || strings.HasPrefix(text, "/") || strings.Contains(text, "?")
}

// place is where a page is asked for: at a link as it was given, or with a token or a number.
type place struct {
	link *url.URL
	page string
}

// pager finds each next page, and notices where pages do not add up.
type pager struct {
	*stream
	at       place
	followed string // the link or the token that led there
	number   int64
	overlaps bool  // the next page starts with the last row of the one before, which shows that no row has shifted
	last     *page // that had rows
	pages    int
	empties  int
	seen     map[uint64]bool // places and pages
	rows     int64           // without those that came twice
	total    int64           // as the first page has it
	isTotal  bool            // it is more than the first page's rows, so it does not just count those
	width    int64           // the rows of the first page
	uneven   bool            // a page before the last is short
	shape    uint64          // of the pages' sizes
}

func (st *stream) newPager() *pager {
	return &pager{stream: st, at: st.Paging.start(), number: st.Paging.first(), seen: map[uint64]bool{}, total: -1}
}

// start is the place of the first page.
func (p *paging) start() place {
	if !p.numbered() {
		return place{}
	}
	return place{page: strconv.FormatInt(p.first(), 10)}
}

func (p *paging) first() int64 { return *cmp.Or(p.First, new(int64)) }

func (g *pager) once(id uint64) bool {
	defer func() { g.seen[id] = true }()
	return !g.seen[id]
}

func (g *pager) loops() error {
	return failf(inconsistent, "its pages go in a circle: page %d repeats an earlier one, or leads to it", g.pages).hint("Check `paging` against the API's manual (%s).", g.where("paging"))
}

func shifted() error {
	return failf(inconsistent, "its rows shifted between two pages").hint("Ask for an order that does not change, such as by id, or use the API's tokens.")
}

// take counts a page, and moves to the next one unless this is the last.
func (g *pager) take(p *page) (done bool, err error) {
	if g.pages++; g.pages == 1 {
		g.total, g.isTotal, g.width = p.total, p.total > p.rows, p.rows
	}
	if g.empties++; p.rows > 0 {
		if err := g.count(p); err != nil {
			return true, err
		}
	}
	if g.pages >= maxPages || g.empties >= maxEmptyPages {
		return true, failf(unfit, "its pages do not end: there have been %d, the last %d of them empty", g.pages, g.empties).hint("Check `paging`, or narrow `window`.")
	}
	switch {
	case g.Paging.Type == off || g.Raw || p.more == "false":
		return true, nil
	case g.Paging.numbered():
		return g.nextNumber(p), nil
	}
	next := map[string]string{byLink: p.link, byNext: p.next, byToken: p.next, "": cmp.Or(p.link, p.next)}[g.Paging.Type]
	more := p.more == "true" || g.pages == 1 && p.rows > 0 && p.paged
	switch {
	case next == "" && more, g.Paging.Type == "" && next != "" && p.link == "" && !isAddress(next):
		return true, failf(inconsistent, "the answer says that there is a next page, and has no link to it").hint("Set `paging` to how the API gives the next page, or to none if the first is all (%s).", g.where("paging"))
	case next == "" || p.rows == 0 && next == g.followed:
		return true, nil
	case !g.once(xxh3.HashString(next)):
		return true, g.loops()
	}
	if g.followed = next; g.Paging.Type == byToken {
		g.at.page = next
		return false, nil
	}
	if g.at.link, err = p.address.Parse(next); err != nil || g.at.link.Scheme != "http" && g.at.link.Scheme != "https" {
		return true, failf(inconsistent, "the link to its next page is no address")
	}
	g.at.link.RawQuery = spaced.Replace(g.at.link.RawQuery)
	return false, nil
}

func (g *pager) count(p *page) error {
	last := g.last
	repeats := int64(0)
	switch alike := g.Rules.ByContent; {
	case !g.once(p.digest):
		return g.loops()
	case last == nil || !g.Paging.numbered():
	case g.isTotal && p.total >= 0 && p.total < g.total && !g.overlaps:
		return shifted()
	case g.overlaps && p.keys[0] == last.keys[len(last.keys)-1]:
		p.overlap, repeats = 1, 1
	case g.overlaps && (alike || !slices.Contains(last.keys, p.keys[0])), alike && p.total != g.total && g.isTotal:
		return shifted()
	case !alike: // new rows at the front push some onto the next page again
		slices.Sort(last.contents)
		for _, content := range p.contents {
			if _, again := slices.BinarySearch(last.contents, content); again {
				repeats++
			}
		}
	}
	if last != nil {
		g.uneven = g.uneven || g.Paging.Type == byPage && (last.rows != g.width || p.rows > g.width)
		last.keys, last.contents = nil, nil
	}
	g.last, g.empties, g.rows, g.shape = p, 0, g.rows+p.rows-repeats, g.shape*31+uint64(p.rows)
	return nil
}

// nextNumber does not take a short page for the last, since a throttled API sends such.
func (g *pager) nextNumber(p *page) (done bool) {
	step := int64(1)
	if g.Paging.Type == byOffset {
		g.overlaps = p.rows > 1
		step = max(p.rows-1, 1)
	}
	g.number += step
	g.at.page = strconv.FormatInt(g.number, 10)
	return p.rows == p.overlap || g.counted() && g.rows == g.total && p.more != "true"
}

// counted tells whether the total can prove the end. One that the rows have passed was something else, such as a page's size.
func (g *pager) counted() bool { return (g.isTotal || g.Total != "") && g.rows <= g.total }
