// Package files is the source that follows files in a folder or a bucket.
package files

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/bucket"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

// Driver is `type: files`.
var Driver = connector.Driver{Name: "files", NewSource: newSource, Propose: propose}

type settings struct {
	Path            string `yaml:"path"`
	bucket.Settings `yaml:",inline"`
	// Settle is how long a file has to stay unchanged to count as finished.
	Settle time.Duration `yaml:"settle"`
	// Every is the time between two looks at the folder.
	Every time.Duration `yaml:"every"`
}

type streamSettings struct {
	Sheet string `yaml:"sheet,literal"`
	Ready string `yaml:"ready"`
}

type source struct {
	settings
	store   store
	streams []*stream
}

type stream struct {
	connector.Stream
	glob     *glob
	options  format.Options
	marker   marker
	complete connector.Scope
	where    func(path ...string) string
	reading  string // changes with any setting that decides which rows are valid
}

func newSource(config connector.Config, entries []connector.Entry) (connector.Source, error) {
	s := &source{settings: settings{Settle: 2 * time.Second, Every: 500 * time.Millisecond}}
	if err := config.Settings.Decode(&s.settings); err != nil {
		return nil, err
	}
	objects, err := s.Open(s.Path, config.Settings)
	if err != nil {
		return nil, err
	}
	if s.store = folder(connector.InFolder(config.Folder, s.Path)); objects != nil {
		s.store, s.Settle, s.Every = prefix{objects}, 0, 10*time.Second // an object appears whole, and each look is paid for
		if err := config.Settings.Decode(&s.settings); err != nil {
			return nil, err
		}
	}
	for _, entry := range entries {
		stream, err := s.newStream(entry)
		if err != nil {
			return nil, err
		}
		s.streams = append(s.streams, stream)
	}
	return s, nil
}

func (s *source) newStream(entry connector.Entry) (*stream, error) {
	st := &stream{Stream: connector.Stream{Name: entry.Name, Entry: entry.Name}, where: entry.Settings.Where, complete: entry.Complete}
	err := entry.Settings.Decode(&st.options)
	if err == nil {
		err = st.options.Check(entry.Settings)
	}
	if err != nil {
		return nil, err
	}
	var own streamSettings
	if err := entry.Settings.Decode(&own); err != nil {
		return nil, err
	}
	st.options.Sheet, st.marker = own.Sheet, marker(own.Ready)
	if err := st.marker.check(); err != nil {
		return nil, entry.Settings.Blame(err, "ready")
	}
	if entry.From == "" {
		return nil, entry.Settings.Blame(errors.New("say which files to read, as in `from: orders-*.csv`"), "from")
	}
	if st.Rules, err = schema.Compile(entry.Spec); err != nil {
		return nil, entry.Settings.Blame(err)
	}
	if st.glob, err = newGlob(entry.From, st.Rules); err != nil {
		return nil, entry.Settings.Blame(err, "from")
	}
	st.reading = fmt.Sprintf("%016x", xxh3.HashString(fmt.Sprint(st.Rules.Digest(), st.options)))
	return st, nil
}

// Describe makes each stream a task. Files are known by content, so the folder is no part of the identity.
func (s *source) Describe(context.Context) ([]connector.Task, error) {
	tasks := make([]connector.Task, len(s.streams))
	for i, stream := range s.streams {
		tasks[i] = connector.Task{Name: stream.Name, Identity: "files", Streams: []connector.Stream{stream.Stream}}
	}
	return tasks, nil
}

// maxWaits is how often a single run waits for files that are being written, before it leaves them to the next.
const maxWaits = 3

// follow makes a follower that has no catalog yet.
func (s *source) follow(ctx context.Context, st *stream, out connector.Output) *follower {
	return &follower{
		ctx: ctx, stream: st, store: s.store, settle: s.Settle, out: out,
		firstSeen: map[string]timedStamp{}, refused: map[string]stamp{}, unmarked: map[string]bool{}, bookmarks: map[uint32]*bookmark{},
	}
}

func (s *source) Read(ctx context.Context, request connector.Request, out connector.Output) error {
	at := slices.IndexFunc(s.streams, func(st *stream) bool { return st.Name == request.Task.Name })
	f := s.follow(ctx, s.streams[at], out)
	var loading errgroup.Group // beside the first look
	loading.Go(func() (err error) {
		f.catalog, err = loadCatalog(f.Name, request.Positions)
		return err
	})
	var waiting map[string]bool
	pace := pacer{follower: f, every: s.Every}
	for round := 0; ; round++ {
		listed, err := pace.look()
		if damaged := loading.Wait(); damaged != nil {
			return damaged
		}
		if errors.Is(err, errNoFolder) && len(request.Positions)+round > 0 && request.Follow { // it was there, so it may be a mount that comes back
			return fmt.Errorf("%w %s", errNoFolder, s.store)
		} else if err != nil {
			return err
		}
		if round == 0 && len(listed) == 0 && len(request.Positions) == 0 {
			out.Warn(f.Name, fmt.Sprintf("no file matches %s in %s", f.glob.pattern, s.store))
		}
		var settled time.Time
		if waiting, settled, err = f.scan(listed, waiting); err != nil {
			return err
		}
		pause := pace.pause()
		switch {
		case request.Follow && len(waiting) > 0:
			waiting, pause = nil, min(pause, max(s.Every, time.Until(settled)))
		case request.Follow:
			waiting = nil
		case len(waiting) == 0 || round == maxWaits:
			for path := range waiting {
				out.Warn(f.Name, path+" is still being written; the next run reads the rest")
			}
			if len(request.Reread) > 0 {
				return f.reread()
			}
			return nil
		default:
			pause = time.Until(settled)
		}
		if err := pace.rest(pause, request.Follow); err != nil {
			return err
		}
	}
}
