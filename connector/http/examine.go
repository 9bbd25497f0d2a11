package http

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Examine implements connector.Examiner. It asks for one page: the first of the stream's newest window.
func (s *source) Examine(ctx context.Context, task connector.Task, positions []offsets.Position) (connector.Examination, error) {
	defer s.client.transport.CloseIdleConnections()
	if len(task.Streams) == 0 {
		return connector.Examination{}, nil
	}
	r := &reading{fetcher: s.fetcher(task), request: connector.Request{Positions: positions}, subjects: map[string]*subject{}}
	found := connector.Examination{Catches: map[string]string{r.Name: r.catches()}}
	err := r.load()
	if err == nil {
		err = r.sample(ctx)
	}
	if f := asFailure(err); f != nil {
		code := map[kind]connector.Code{refused: connector.SourceRefused, denied: connector.AccessDenied}[f.kind]
		err = connector.Fatalf(cmp.Or(code, FetchFailed), "%s", f.reason).Hint("%s", cmp.Or(f.next, "If this lasts, ask the API's keepers."))
	}
	if fatal := connector.AsFatal(err); fatal != nil {
		found.Problems, err = []*connector.Fatal{fatal.Of(r.Name)}, nil
	}
	return found, err
}

func (r *reading) sample(ctx context.Context) error {
	// The keys of another stream are not at hand, but those that have been read are.
	r.request.Keys = func(context.Context, string) (ids []string, _ error) {
		for id, s := range r.subjects {
			if s.Failure == "" {
				return []string{id}, nil
			}
		}
		return nil, nil
	}
	ids, err := r.ForEach.list(ctx, r.request)
	if err != nil || len(ids) == 0 {
		return err
	}
	q := query{id: ids[0]}
	switch r.advance {
	case byDays:
		q.Days = span{r.lastDay() - max(r.window, 1) + 1, r.lastDay()}
	case byNumber:
		q.After = cmp.Or(r.start, "0")
	}
	timed, cancel := context.WithTimeoutCause(ctx, 2*r.client.Timeout, failf(throttled, "the API keeps Pawl waiting").hint("Check its quota, or try again later."))
	defer cancel()
	var scratch spool
	defer scratch.close()
	g := r.newPager()
	l := &lease{}
	defer r.client.leave(l)
	p, err := r.get(timed, q, g.at, l, &scratch)
	switch {
	case err != nil:
		return cmp.Or(context.Cause(timed), err)
	case p.rows > 0 && p.filled == 0 && p.blankDays == 0:
		return r.allEmpty(faulty)
	case r.Cap > 0 && p.rows >= r.Cap:
		return nil
	}
	if done, err := g.take(p); err != nil || !done || g.rows >= g.total {
		return err
	}
	return r.fewer(g, faulty)
}

func (st *stream) catches() string {
	deletes := "A row that the API drops stays, unless `complete` is set."
	if st.complete {
		deletes = "A row that is missing from a fetch is deleted."
	}
	switch {
	case st.Once:
		return "Each id is fetched once. A later change needs `pawl backfill --key`."
	case st.advance == byDays:
		return fmt.Sprintf("New rows, and corrections up to %s before the newest row; older ones need `pawl backfill`. %s", spell(st.Lookback), deletes)
	case st.advance == byNumber:
		return fmt.Sprintf("Rows with a higher %s than any before; a change to an older row needs `pawl reconcile --repair`.", st.Cursor)
	}
	return fmt.Sprintf("New and changed rows, as they are every %s. %s", spell(st.Every), deletes)
}

// spell writes a length of time as the pipeline file does.
func spell(length time.Duration) string {
	if length > 0 && length%oneDay == 0 {
		return fmt.Sprintf("%dd", length/oneDay)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(length.String())
}
