// Package index knows, for each key of a topic, the content and order of its last row,
// which is what decides whether a row is news. It is a cache of the topic, never the
// truth: what is missing, stale or damaged is read from the topic again.
package index

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

const manifestName = "manifest.json"

// hashing changes whenever the same row would get another key hash, content or version.
const hashing = 1

// manifest lists the segments that together hold a topic up to some offsets.
type manifest struct {
	Hashing  int           `json:"hashing"`
	TopicID  string        `json:"topic_id"`
	Ends     []int64       `json:"ends"`
	Segments []segmentFile `json:"segments"`
}

// Index is a table of one topic.
type Index struct {
	*Table
	topicID string
	ends    []int64
	cluster *topic.Cluster
	layout  *topic.Layout
	entryOf func(*kgo.Record) Entry
}

// Open loads what the folder has of the topic's contents, and reads the rest. The caller has
// fenced the topic's other writers and has nothing in flight. It puts each row as it hands
// it to Kafka, and so must close the index, unsaved, if a commit is in doubt.
func Open(ctx context.Context, cluster *topic.Cluster, layout *topic.Layout, folder string) (*Index, error) {
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	return open(ctx, cluster, layout, folder, func(record *kgo.Record) Entry { return EntryOf(decoder, record) })
}

// OpenOffsets is Open for an index whose entries have, as their Version, the offset of each key's last record.
func OpenOffsets(ctx context.Context, cluster *topic.Cluster, layout *topic.Layout, folder string) (*Index, error) {
	return open(ctx, cluster, layout, filepath.Join(folder, "offsets"), func(record *kgo.Record) Entry { return Entry{Version: record.Offset} })
}

// EntryOf is what a record makes of its key.
func EntryOf(decoder *topic.Decoder, record *kgo.Record) Entry {
	entry := Entry{Content: Gone, Version: schema.NoVersion, Rank: topic.RankOf(record)}
	if record.Value != nil {
		s, row, _, err := decoder.Value(record)
		if err != nil {
			entry.Content = 1 // someone else wrote it, so any row of that key is news
		} else {
			entry.Content, entry.Version = s.Content(row), s.VersionOf(row)
		}
	}
	return entry
}

func open(ctx context.Context, cluster *topic.Cluster, layout *topic.Layout, folder string, entryOf func(*kgo.Record) Entry) (*Index, error) {
	x := &Index{Table: newTable(folder, false), topicID: layout.TopicID, cluster: cluster, layout: layout, entryOf: entryOf}
	ends, err := x.topicEnds(ctx)
	if err == nil {
		x.ends = ends
		if x.ends, err = x.load(); err != nil {
			x.Clear()
			x.sweep()
		}
		err = x.readUpTo(ctx, ends)
	}
	if err != nil {
		x.Close()
		return nil, fmt.Errorf("building the index: %w", err)
	}
	return x, nil
}

// CatchUp reads what the topic has gained.
func (x *Index) CatchUp(ctx context.Context) error {
	ends, err := x.topicEnds(ctx)
	if err != nil {
		return err
	}
	return x.readUpTo(ctx, ends)
}

func (x *Index) topicEnds(ctx context.Context) ([]int64, error) {
	ends, err := x.cluster.Ends(ctx, x.layout.Topic)
	return ends[:min(len(ends), int(x.layout.Partitions))], err
}

func (x *Index) readUpTo(ctx context.Context, ends []int64) error {
	err := x.cluster.Scan(ctx, x.layout.Topic, topic.Spans(x.ends, ends), func(record *kgo.Record) error {
		x.Put(KeyOf(record.Key), x.entryOf(record))
		return x.Err()
	})
	if err == nil {
		x.ends = ends
	}
	return err
}

// load opens the saved segments, and returns the offsets up to which they hold the topic.
func (x *Index) load() ([]int64, error) {
	sealed, err := os.ReadFile(filepath.Join(x.folder, manifestName))
	if err != nil {
		return nil, err
	}
	saved, err := offsets.Unseal[manifest](sealed)
	if err != nil {
		return nil, err
	}
	within := func(saved, end int64) bool { return saved <= end }
	if saved.Hashing != hashing || saved.TopicID != x.topicID || !slices.EqualFunc(saved.Ends, x.ends, within) {
		return nil, errors.New("the cache is of another topic")
	}
	for _, listed := range saved.Segments {
		segment, err := openSegment(x.folder, listed)
		if err != nil {
			return nil, err
		}
		x.segments = append(x.segments, segment)
	}
	return saved.Ends, nil
}

// Save stores the index for the next Open. Every row that was put must be committed,
// and published gives the offsets after them. Nothing is synced: checksums find a torn file.
func (x *Index) Save(published []int64) error {
	for partition, end := range published {
		x.ends[partition] = max(x.ends[partition], end)
	}
	if x.spill(); x.Err() != nil || len(x.segments) == 0 {
		return x.Err()
	}
	saved := manifest{Hashing: hashing, TopicID: x.topicID, Ends: x.ends}
	for _, segment := range x.segments {
		segment.keep, saved.Segments = true, append(saved.Segments, segment.segmentFile)
	}
	if err := os.WriteFile(filepath.Join(x.folder, manifestName), offsets.Seal(saved), 0o600); err != nil {
		return err
	}
	x.sweep()
	return nil
}

// sweep removes the files that no segment uses.
func (x *Index) sweep() {
	files, _ := os.ReadDir(x.folder) // there may be no folder yet
	for _, file := range files {
		used := slices.ContainsFunc(x.segments, func(s *segment) bool { return s.Name == file.Name() })
		if !used && filepath.Ext(file.Name()) == ".keys" {
			_ = os.Remove(filepath.Join(x.folder, file.Name())) // the next sweep tries again
		}
	}
}
