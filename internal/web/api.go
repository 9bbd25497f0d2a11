package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/status"
	"github.com/pawl/pawl/internal/watch"
)

// What a reader of the page can cost the process that serves it.
const (
	maxReads      = 4
	maxReadTime   = 2 * time.Minute
	runsShown     = 12
	versionsShown = 100
	rawShown      = 500
)

// api is what the page asks for.
type api struct {
	monitor *status.Monitor
	turns   chan struct{}
}

// answer makes a handler of a function of the query and the status.
func answer[T any](a *api, find func(context.Context, url.Values, status.Status) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), maxReadTime)
		defer cancel()
		select {
		case a.turns <- struct{}{}:
			defer func() { <-a.turns }()
		case <-ctx.Done():
			http.Error(w, "Too much is being asked at once. Try again.", http.StatusTooManyRequests)
			return
		}
		var found T
		s, err := a.monitor.Status(ctx)
		if err == nil {
			found, err = find(ctx, r.URL.Query(), s)
		}
		if _, mistyped := errors.AsType[status.KeyError](err); mistyped {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(found) // the reader has gone
		}
	}
}

// overview is the status with the halves that the pipeline has.
type overview struct {
	status.Status
	Source      bool `json:"source"`
	Destination bool `json:"destination"`
}

func (a *api) status(_ context.Context, _ url.Values, s status.Status) (overview, error) {
	v := a.monitor.Look()
	return overview{Status: s, Source: v.Source != nil, Destination: v.Sink != nil}, nil
}

// detail is what is shown of the chosen stream.
type detail struct {
	Days    []watch.Day  `json:"days"`
	Runs    []ledger.Run `json:"runs"`
	Rejects []reject     `json:"rejects"`
}

type reject struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"` // with its place
	Raw    string    `json:"raw,omitempty"`
}

func (a *api) stream(ctx context.Context, query url.Values, s status.Status) (d detail, err error) {
	v, name := a.monitor.Look(), query.Get("name")
	for _, stream := range s.Streams {
		if stream.Stream == name {
			if d.Days = stream.Days; stream.LastRun.ID != "" {
				d.Runs, err = v.Runs(ctx, name, runsShown)
			}
		}
	}
	for _, r := range a.monitor.Rejects(name) {
		if len(r.Raw) > rawShown {
			r.Raw = strings.ToValidUTF8(r.Raw[:rawShown], "") + "…"
		}
		d.Rejects = append(d.Rejects, reject{Time: r.Time, Reason: r.String(), Raw: r.Raw})
	}
	return d, err
}

func (a *api) lineage(ctx context.Context, query url.Values, _ status.Status) ([]ledger.Run, error) {
	return a.monitor.Look().Lineage(ctx, query.Get("run"))
}

// version has its row as text, since a browser would round a long number.
type version struct {
	status.Version
	Text string `json:"text"`
}

func (a *api) trace(ctx context.Context, query url.Values, _ status.Status) ([]version, error) {
	found, err := a.monitor.Look().Trace(ctx, query.Get("stream"), query["key"], versionsShown)
	versions := make([]version, len(found))
	for i, one := range found {
		if versions[i].Text = string(one.Row); one.Row == nil {
			versions[i].Text = string(one.Key)
		}
		one.Key, one.Row = nil, nil
		versions[i].Version = one
	}
	return versions, err
}
