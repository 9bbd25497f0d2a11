// Package http is the source that polls JSON and CSV APIs.
//
// A poll asks, for each id, for the windows of days that are not done. A fetch is all pages of one
// window, and nothing of it is published before they have all passed for an answer.
package http

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
)

// Driver is `type: http`.
var Driver = connector.Driver{Name: "http", NewSource: newSource, Propose: propose}

type source struct {
	client  *client
	streams []*stream
}

func newSource(config connector.Config, entries []connector.Entry) (connector.Source, error) {
	settings := defaultSettings()
	if err := config.Settings.Decode(&settings); err != nil {
		return nil, err
	}
	s := &source{}
	for _, entry := range entries {
		st, err := newStream(entry, config.Folder)
		if err != nil {
			return nil, err
		}
		s.streams = append(s.streams, st)
	}
	if err := settings.check(config.Settings); err != nil {
		return nil, err
	}
	s.client = newClient(settings)
	return s, linkIDs(s.streams, entries)
}

// Describe makes each stream a task. What was read from one host says nothing of another's rows.
func (s *source) Describe(context.Context) ([]connector.Task, error) {
	home, err := s.client.home()
	if err != nil {
		return nil, err
	}
	if err := s.client.trust(); err != nil {
		return nil, err
	}
	tasks := make([]connector.Task, len(s.streams))
	for i, st := range s.streams {
		tasks[i] = connector.Task{Name: st.Name, Identity: "the API at " + strings.ToLower(home.Hostname()), Streams: []connector.Stream{st.Stream}}
	}
	return tasks, nil
}

// Enumerates implements connector.Enumerator.
func (s *source) Enumerates(entry string) bool {
	st := find(s.streams, entry)
	return st != nil && st.ForEach.isSet()
}

func find(streams []*stream, name string) *stream {
	if at := slices.IndexFunc(streams, func(st *stream) bool { return st.Name == name }); at >= 0 {
		return streams[at]
	}
	return nil
}

func (s *source) fetcher(task connector.Task) *fetcher {
	return &fetcher{stream: find(s.streams, task.Name), client: s.client, rules: task.Streams[0].Rules, known: newWitnesses()}
}

func (s *source) Read(ctx context.Context, request connector.Request, out connector.Output) error {
	defer s.client.transport.CloseIdleConnections()
	r := &reading{fetcher: s.fetcher(request.Task), request: request, out: out, subjects: map[string]*subject{}}
	if err := r.load(); err != nil {
		return err
	}
	if len(request.Reread) > 0 {
		return r.reread(ctx)
	}
	for {
		if err := r.poll(ctx); err != nil || !request.Follow {
			return err
		}
		if err := s.wakeFollowers(r); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-r.idsChanged:
		case <-time.After(r.untilDue()):
		}
	}
}

// wakeFollowers tells the streams that take their ids from this one to look again.
func (s *source) wakeFollowers(r *reading) error {
	for _, st := range s.streams {
		if st.ForEach.Stream != r.Name {
			continue
		}
		if err := r.out.Flush(); err != nil {
			return err
		}
		select {
		case st.idsChanged <- struct{}{}:
		default:
		}
	}
	return nil
}
