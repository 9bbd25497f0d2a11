// Package filesink writes tables as Parquet, CSV or JSON Lines files, in a folder or a bucket.
//
// A row's file follows from its key, and holds its rows in the keys' order. So a write sorts
// the changes, merges them with the files that they touch, and replaces those: see claim.commit.
package filesink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/bucket"
)

// Driver is `type: files` as a destination.
var Driver = connector.Driver{Name: "files", NewSink: newSink}

type settings struct {
	Path           string          `yaml:"path"`
	Format         string          `yaml:"format" choices:"parquet csv jsonl"`
	EscapeFormulas bool            `yaml:"escape_formulas"`
	FlushEvery     time.Duration   `yaml:"flush_every"`
	Bucket         bucket.Settings `yaml:",inline"`
}

// partitioning is the settings of a stream that share its rows among files.
type partitioning struct {
	By      []string `yaml:"partition_by"`
	Buckets int      `yaml:"buckets"`

	settings connector.Settings
}

const (
	defaultBuckets = 32
	maxBuckets     = 4096
	// maxRewrites bounds how many files a process works on at once, and so its memory.
	maxRewrites = 4
	// maxRequests is how many short requests are made at once.
	maxRequests = 8
	// restFactor keeps a table that is slow to rewrite from taking more than a fifth of the time.
	restFactor = 4
)

type sink struct {
	settings
	store    store
	streams  map[string]partitioning // by entry
	rewrites chan struct{}
	memory   int // how many bytes of changes a write holds before it spills them

	mu     sync.Mutex
	claims map[string]*claim // by table
}

var (
	_ connector.Solitary = (*sink)(nil)
	_ connector.Peeker   = (*sink)(nil)
	_ connector.Paced    = (*sink)(nil)
)

func newSink(config connector.Config, entries []connector.Entry) (connector.Sink, error) {
	s := &sink{
		settings: settings{Format: "parquet", EscapeFormulas: true, FlushEvery: 30 * time.Second},
		streams:  map[string]partitioning{}, claims: map[string]*claim{}, rewrites: make(chan struct{}, maxRewrites), memory: 16 << 20,
	}
	if err := config.Settings.Decode(&s.settings); err != nil {
		return nil, err
	}
	if s.Path == "" {
		return nil, config.Settings.Blame(errors.New("name a folder, or s3://bucket/prefix"), "path")
	}
	if s.Format = strings.ToLower(s.Format); formats[s.Format] == nil {
		return nil, config.Settings.Blame(errors.New("choose from parquet, csv, jsonl"), "format")
	}
	remote, err := s.Bucket.Open(s.Path, config.Settings)
	if err != nil {
		return nil, err
	}
	if s.store = folder(connector.InFolder(config.Folder, s.Path)); remote != nil {
		s.store = objects{remote}
	}
	for _, entry := range entries {
		if s.streams[entry.Name], err = readPartitioning(entry); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func readPartitioning(entry connector.Entry) (partitioning, error) {
	p := partitioning{Buckets: -1, settings: entry.Settings}
	if err := entry.Settings.Decode(&p); err != nil {
		return p, err
	}
	overwrites := entry.Mode == connector.Overwrite
	switch {
	case p.Buckets < 0 && (overwrites || len(p.By) > 0):
		p.Buckets = 1
	case p.Buckets < 0:
		p.Buckets = defaultBuckets
	case p.Buckets == 0 || p.Buckets > maxBuckets:
		return p, p.settings.Blame(fmt.Errorf("choose from 1 to %d", maxBuckets), "buckets")
	case p.Buckets > 1 && overwrites:
		return p, p.settings.Blame(errors.New("an overwrite replaces one file in one step, and readers of several could see a mix; "+
			"remove this, or use `mode: merge` with `complete:`"), "buckets")
	}
	for i, name := range p.By {
		if slices.Index(p.By, name) != i {
			return p, p.settings.Blame(fmt.Errorf("%q is listed twice", name), "partition_by")
		}
		if overwrites && !slices.Contains(entry.Complete.Columns, name) {
			return p, p.settings.Blame(fmt.Errorf("an overwrite replaces one file in one step, so it is partitioned only by columns of `complete`, and %q is not one", name), "partition_by")
		}
	}
	if len(entry.Spec.Key) == 0 && !entry.Spec.ByContent {
		return p, nil // the source knows the key
	}
	if err := p.fits(entry.Mode, entry.Spec.Key, entry.Spec.ByContent); err != nil {
		return p, p.settings.Blame(err, "partition_by")
	}
	return p, nil
}

// fits refuses columns whose change would move a row to another file, since no two files change in one step.
func (p partitioning) fits(mode connector.Mode, key []string, byContent bool) error {
	for _, name := range p.By {
		if mode != connector.Append && !slices.Contains(key, name) {
			next := "add it to `key`, or partition by columns of the key"
			if byContent {
				next = "use `mode: append`"
			}
			return fmt.Errorf("%q is not part of the key, so a row could move between files and be found twice; %s", name, next)
		}
	}
	return nil
}

// Solitary implements connector.Solitary.
func (*sink) Solitary() {}

// Rest implements connector.Paced.
func (s *sink) Rest(took time.Duration) time.Duration { return max(s.FlushEvery, restFactor*took) }

// Close implements connector.Sink.
func (*sink) Close() error { return nil }
