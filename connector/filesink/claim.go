package filesink

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

const stateFile = ownFolder + "state"

// state is what a table's folder holds beside the rows.
type state struct {
	Fence int64 `json:"fence"`
	// Owner differs for each claim, so that no version comes back, even if the folder is deleted.
	Owner  string              `json:"owner"`
	Topics map[string]progress `json:"topics"`
	// Drafts are being published. Whoever claims the table next discards them.
	Drafts []draft `json:"drafts,omitempty"`

	// The rest describes the files, once Filled says that there are some.
	Filled bool `json:"filled"`
	// Shape is that of all the files, unless they are Mixed.
	Shape   schema.Shape `json:"shape"`
	Mixed   bool         `json:"mixed,omitempty"`
	Adds    []string     `json:"adds,omitempty"` // the policy's columns
	Escaped bool         `json:"escaped,omitempty"`
	By      []string     `json:"by,omitempty"` // the columns that name the folders
}

// progress is how far a topic has been delivered.
type progress struct {
	TopicID string  `json:"topic_id"`
	Next    []int64 `json:"next"` // by partition
	// Inherited says that the table had rows before the topic, and Adopted which parts of it an overwrite has replaced since.
	Inherited bool     `json:"inherited,omitempty"`
	Adopted   [][]byte `json:"adopted,omitempty"`
}

// claim is a process's hold on a table. Each change of the state proves that it still has it.
type claim struct {
	*layout
	store   store
	state   state
	version string
	// foldsCase says that the table has folders, on a file system that ignores the case of their names.
	foldsCase bool
}

func unconditional(where string) error {
	return connector.Fatalf(connector.DestinationUnfit, "the server of %s does not honour If-Match on a write, so two processes could undo each other's work", where).
		Hint("Use a server that does, such as Amazon S3 or SeaweedFS 4.18, or write to a folder.")
}

func (s *sink) loadState(ctx context.Context, home string) (found state, version string, err error) {
	content, version, err := s.store.load(ctx, home)
	if err != nil || version == "" {
		return found, "", err
	}
	if found, err = offsets.Unseal[state](content); errors.Is(err, offsets.ErrCorrupt) {
		return found, "", connector.Fatalf(connector.CheckpointCorrupt, "%s cannot be used: %w", s.store.where(home, stateFile), err).
			Hint("Delete that file and run `pawl resume`. Pawl then replays the topic into the table.")
	} else if err != nil {
		err = fmt.Errorf("%s cannot be used: %w", s.store.where(home, stateFile), err)
	}
	return found, version, err
}

// inspect finds the state that a claim would start from, and refuses files that other settings wrote.
func (s *sink) inspect(ctx context.Context, table connector.Table) (*claim, error) {
	l, err := s.layoutOf(table)
	if err != nil {
		return nil, err
	}
	c := &claim{layout: l, store: s.store}
	if c.state, c.version, err = s.loadState(ctx, l.home); err != nil {
		return nil, err
	}
	first, err := firstFile(ctx, s.store, l.home)
	if err != nil {
		return nil, err
	}
	adds, escaped := schema.Shape{Columns: table.Policy.Columns()}.Names(), s.Format == "csv" && s.EscapeFormulas
	by := s.streams[table.Entry].By
	var changed string
	switch known := first != "" && c.state.Filled; {
	case first != "" && !l.owns(first):
		changed = "`format`, `partition_by` or `buckets`"
	case known && c.state.By != nil && !slices.Equal(by, c.state.By):
		changed = "`partition_by`"
	case known && c.state.Shape.Key != nil && !slices.Equal(keyOf(c.state.Shape), keyOf(l.stored.Shape)):
		changed = "`key`"
	case known && !slices.Equal(adds, c.state.Adds):
		changed = "`mode` or `deletes`"
	case known && escaped != c.state.Escaped:
		changed = "`escape_formulas`"
	}
	if changed != "" {
		return nil, connector.Fatalf(connector.DestinationUnfit, "%s was written under another %s", s.store.where(l.home, first), changed).
			Hint("Put the setting back, or name a new folder with `to:`, or delete %s. Pawl fills an empty folder from the topic.", s.store.where(l.home, ""))
	}
	if first == "" && c.state.Filled { // the files were deleted
		c.state.Topics = nil
	}
	// Rows of unknown origin, and rows that are gone, call for a replay.
	start := int64(0)
	if first != "" || c.state.Filled {
		start = offsets.Unknown
	}
	known, found := c.state.Topics[table.Topic]
	if !found {
		known.Inherited = first != ""
	} else if !slices.Contains(known.Next, offsets.Unknown) {
		start = 0 // for partitions that have been added
	}
	for known.TopicID = cmp.Or(known.TopicID, table.TopicID); len(known.Next) < int(table.Partitions); {
		known.Next = append(known.Next, start)
	}
	if c.state.Topics == nil {
		c.state.Topics = map[string]progress{}
	}
	c.state.Topics[table.Topic], c.state.Filled, c.state.Adds, c.state.Escaped, c.state.By = known, first != "", adds, escaped, by
	return c, nil
}

// keyOf lists what decides a key's bytes, and so its file.
func keyOf(shape schema.Shape) (key []schema.Column) {
	for _, name := range shape.Key {
		key = append(key, schema.Column{Name: name, Type: shape.Columns[shape.Index(name)].Type.Encoding()})
	}
	return key
}

// Check implements connector.Sink.
func (s *sink) Check(ctx context.Context, table connector.Table) (int, error) {
	_, err := s.inspect(ctx, table)
	return 1, err
}

// Peek implements connector.Peeker. What is wrong with a table is left for its claim to find.
func (s *sink) Peek(ctx context.Context, tables []connector.Table) ([][]offsets.Checkpoint, error) {
	found := make([][]offsets.Checkpoint, len(tables))
	var group errgroup.Group
	group.SetLimit(maxRequests)
	for i, table := range tables {
		group.Go(func() error {
			if c, err := s.inspect(ctx, table); err == nil && c.state.Filled {
				for partition := range table.Partitions {
					found[i] = append(found[i], c.checkpoint(partition))
				}
			}
			return nil
		})
	}
	return found, group.Wait()
}

// Claim implements connector.Sink. It fences the earlier owner of the whole table, whatever the partitions.
func (s *sink) Claim(ctx context.Context, table connector.Table, partitions []int32) ([]offsets.Checkpoint, error) {
	c, err := s.inspect(ctx, table)
	if err != nil {
		return nil, err
	}
	c.state.Fence, c.state.Owner = c.state.Fence+1, rand.Text()
	if err := c.save(ctx); err != nil {
		return nil, err
	}
	if _, err := s.store.swap(ctx, c.home, strings.Repeat("0", 32), offsets.Seal(c.state)); !errors.Is(err, connector.ErrFenced) {
		return nil, cmp.Or(err, unconditional(s.store.where(c.home, "")))
	}
	for _, d := range c.state.Drafts {
		if err := s.store.discard(ctx, c.home, d); err != nil {
			return nil, err
		}
	}
	if err := s.store.sweep(c.home); err != nil {
		return nil, err
	}
	if c.state.Drafts = nil; len(c.levels) > 0 {
		again, err := s.store.open(ctx, c.home, strings.ToUpper(ownFolder)+path.Base(stateFile))
		if err != nil {
			return nil, err
		}
		c.foldsCase = again != nil && again.Close() == nil
	}
	checkpoints := make([]offsets.Checkpoint, len(partitions))
	for i, partition := range partitions {
		checkpoints[i] = c.checkpoint(partition)
	}
	s.keep(c)
	return checkpoints, nil
}

func (c *claim) checkpoint(partition int32) offsets.Checkpoint {
	known := c.state.Topics[c.Topic]
	return offsets.Checkpoint{Partition: partition, TopicID: known.TopicID, Next: known.Next[partition], Fence: c.state.Fence}
}

func (c *claim) save(ctx context.Context) error {
	version, err := c.store.swap(ctx, c.home, c.version, offsets.Seal(c.state))
	if errors.Is(err, connector.ErrFenced) {
		return fmt.Errorf("%s is not as this process left it: %w", c.store.where(c.home, stateFile), err)
	} else if err == nil {
		c.version = version
	}
	return err
}
