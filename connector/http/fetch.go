package http

import (
	"context"
	"net/http"
	"slices"

	"github.com/pawl/pawl/schema"
)

const (
	// maxBlankDays is for how many days a response may hold nothing but placeholders, and still be an answer.
	maxBlankDays = 7
	// nearDays is how long after its window a row may be dated, as a month's is by its last day.
	nearDays = 31
)

// query is what one fetch asks for.
type query struct {
	id    string
	probe bool
	Days  span   `json:"days,omitzero"`
	After string `json:"after,omitempty"`
}

// job is a fetch to be made.
type job struct {
	query
	// checks says that it was empty before. With lanes, it is made while at most so many requests run.
	checks bool
	lanes  int
	// passed says that it has been answered before and the watermark is beyond it, so that a false empty answer can lose nothing.
	passed bool
	again  bool // the last poll had it done
	blank  bool // it was doubted for rows that were all empty
}

// outcome is how a fetch ended, if it did not fail.
type outcome uint8

const (
	answered outcome = iota // its pages are all that there is, though that may be nothing
	doubted                 // it is empty, and has to be checked
	expected                // it is empty, as its weekday always is
	capped                  // it has as many rows as the API ever gives
)

// fetched is the end of a job.
type fetched struct {
	job
	outcome outcome
	err     error
	lease   lease
	spool   spool
	pages   []*page
	rows    int64
	filled  int64
	shape   uint64 // of the pages of an earlier attempt, if they were uneven
}

// fetcher makes a stream's fetches. It serves many goroutines.
type fetcher struct {
	*stream
	client *client
	rules  *schema.Rules // with the key of any hash
	known  *witnesses
}

// fetch gets all pages of a job, and has them agree with each other, before any row is published.
func (f *fetcher) fetch(ctx context.Context, j job) *fetched {
	got := &fetched{job: j, lease: lease{lanes: j.lanes}}
	got.err = f.client.retry(ctx, inconsistent, func(last bool) error {
		defer f.client.leave(&got.lease)
		if err := f.walk(ctx, got); err != nil || got.outcome == capped {
			return err
		}
		switch {
		case got.filled > 0:
			return nil
		case got.rows == 0 || f.EmptyRows == skip:
			return f.checkEmpty(ctx, got)
		}
		return f.checkBlank(ctx, got, last)
	})
	if got.err == nil && got.filled > 0 && j.checks && !j.blank && (f.advance != byDays || j.Days.Last < today()) {
		f.client.caught()
	}
	if failed := asFailure(got.err); failed != nil && failed.status == http.StatusUnauthorized && failed.kind == faulty {
		failed.kind = denied // each attempt had a new credential
	}
	return got
}

// walk goes through the pages once.
func (f *fetcher) walk(ctx context.Context, got *fetched) error {
	got.spool.truncate(0)
	got.pages, got.rows, got.filled, got.outcome = nil, 0, 0, answered
	g := f.newPager()
	var before place
	for done := false; !done; {
		var p *page
		at := g.at
		err := f.client.retry(ctx, faulty, func(bool) (err error) {
			if p, err = f.get(ctx, got.query, at, &got.lease, &got.spool); err == nil {
				err = f.checkPage(g, p)
			}
			return err
		})
		last := g.last
		if asFailure(err).badRequest() && f.Paging.numbered() && last != nil && last.totalInHeader && g.rows == g.total {
			break // there is no such page, as the total has said
		} else if err != nil {
			return err
		}
		done, err = g.take(p)
		if got.rows, got.filled = got.rows+p.rows-p.overlap, got.filled+p.filled; p.rows > 0 {
			got.pages = append(got.pages, p)
		}
		switch {
		case f.Cap > 0 && got.rows >= f.Cap:
			got.outcome = capped
			return nil
		case err != nil:
			f.client.limiter.failed()
			return err
		case p.rows > p.overlap:
			before = at
		case done && last != nil && !g.counted() && p.total != g.rows:
			f.client.leave(&got.lease)
			if err := f.checkEnd(ctx, got.query, at, before, p, last); err != nil {
				return err
			}
		}
	}
	return f.checkSum(g, got)
}

// get is one attempt at one page.
func (f *fetcher) get(ctx context.Context, q query, at place, l *lease, into *spool) (p *page, err error) {
	r, err := f.request(&f.client.settings, q, at.page)
	if err != nil {
		return nil, err
	}
	if at.link != nil {
		r.url = at.link
	} else if f.Paging.Param != "" && at.page != "" && !q.probe {
		r.url.RawQuery = withParameter(r.url.RawQuery, f.Paging.Param, at.page)
	}
	err = f.client.ask(ctx, r, l, into, func(a *response) (hasRows bool, err error) {
		p, err = f.inspect(q, a)
		return err == nil && p.filled > 0, err
	})
	first := f.Paging.start()
	switch failed := asFailure(err); {
	case failed.missing() && (at == first && f.NotFound == "empty" || at != first && f.Paging.numbered()):
		return &page{total: -1}, nil
	case failed != nil && failed.kind == refused && at != first && failed.status != http.StatusForbidden: // a token or a link runs out
		failed.kind = inconsistent
	}
	return p, err
}

// checkPage fails a later page that cannot be right, whatever the others hold.
func (f *fetcher) checkPage(g *pager, p *page) error {
	switch {
	case p.rows == 0 && g.overlaps:
		f.client.caught()
		return failf(faulty, "page %d is empty, though it was asked for from a row that exists", g.pages+1)
	case p.rows == 0 && g.isTotal && g.rows < g.total && g.last != nil && p.link+p.next == "":
		f.client.caught()
		return f.fewer(g, faulty)
	case p.rows == 0 && p.more == "true" && f.Paging.numbered():
		f.client.limiter.failed()
		return failf(faulty, "page %d is empty, and says that more follow", g.pages+1).hint("If the API always says so, set `more: none` in `paging` (%s).", f.where("paging"))
	case p.rows > 0 && p.filled == 0 && g.pages > 0 && f.EmptyRows != skip && (p.blankDays == 0 || p.blankDays > maxBlankDays):
		f.client.limiter.failed()
		return f.allEmpty(faulty)
	}
	return nil
}

func (f *fetcher) checkSum(g *pager, got *fetched) error {
	var err error
	switch {
	case g.rows < g.total:
		err = f.fewer(g, inconsistent)
	case len(got.pages) > 0 && !slices.ContainsFunc(got.pages, func(p *page) bool { return p.late == 0 || p.late < p.filled }):
		// An API that does not read the days in a request gives its newest rows.
		unread := &failure{kind: unfit, reason: "the answer has only rows of much later days than were asked for", onward: true}
		return unread.hint("Check the names and the form of the days in the request, and that `cursor` is what the API selects by. If it keeps no such old days, raise `start`.")
	case g.uneven && !g.counted() && g.shape != got.shape: // pages that are as uneven a second time are what the API has
		got.shape, err = g.shape, failf(inconsistent, "a page before its last is short")
	default:
		return nil
	}
	f.client.limiter.failed()
	return err
}

func (f *fetcher) fewer(g *pager, k kind) error {
	return failf(k, "the answer has %d rows, and says that there are %d", g.rows, g.total).
		hint("If the API has pages, set `paging`; if it caps its answers, set `cap`. If that figure is no count of rows, set `total: none` (%s).", f.where("total"))
}

func (f *fetcher) allEmpty(k kind) error {
	if f.Records == "" {
		return failf(k, "all rows of the answer are empty").hint("If its rows lie inside an object, set `records` to their path. Check the columns' names too (%s).", f.where("columns"))
	}
	return failf(k, "all rows of the answer are empty").hint("If the API has them under other names, set each column's `from` (%s).", f.where("columns"))
}
