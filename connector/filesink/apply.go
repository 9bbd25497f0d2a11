package filesink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// transaction is one Apply.
type transaction struct {
	*claim
	connector.Write
	sink *sink

	changes *sorter
	schemas []*schema.Schema // of the changes
	rows    int64
	// parts are the values of an overwrite's scope whose keys are all among the changes, if the topic has them.
	parts map[string]bool

	mu sync.Mutex
	outcome
	drafts []draft
}

// outcome is what was found in some files.
type outcome struct {
	connector.Counts
	refused []connector.Refusal
}

func (o *outcome) add(more outcome) {
	o.Written, o.Restored, o.Unchanged, o.Extra = o.Written+more.Written, o.Restored+more.Restored, o.Unchanged+more.Unchanged, o.Extra+more.Extra
	o.refused = append(o.refused, more.refused...)
	o.Differences = append(o.Differences, more.Differences...)
	// Files are finished in no order, and this keeps the same ones each time.
	slices.SortStableFunc(o.Differences, func(a, b connector.Difference) int { return cmp.Or(len(a.Key)-len(b.Key), cmp.Compare(a.Key, b.Key)) })
	listed := map[bool]int{}
	o.Differences = slices.DeleteFunc(o.Differences, func(d connector.Difference) bool {
		listed[d.Kind == connector.Extra]++
		return listed[d.Kind == connector.Extra] > connector.MaxDifferences
	})
}

// Apply implements connector.Sink. No two files change in one step, but none changes before all are drafted.
func (s *sink) Apply(ctx context.Context, write connector.Write, batches iter.Seq2[connector.Batch, error]) (connector.Counts, error) {
	c := s.borrow(write)
	if c == nil {
		return connector.Counts{}, fmt.Errorf("the checkpoints of %s are not as this process left them: %w", write.Table.Name, connector.ErrFenced)
	}
	t := &transaction{claim: c, Write: write, sink: s, changes: newSorter(s.memory), parts: map[string]bool{}}
	defer t.changes.close()
	if err := t.run(ctx, batches); err != nil {
		abandon(ctx, s.store, c.home, t.drafts...)
		return connector.Counts{}, err
	}
	s.keep(c)
	return t.Counts, nil
}

// borrow takes the claim that a write goes on from, or returns nil. Only a write that succeeds gives it back.
func (s *sink) borrow(write connector.Write) *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.claims[write.Table.Name]
	if c == nil || slices.ContainsFunc(write.From, func(from offsets.Checkpoint) bool { return from != c.checkpoint(from.Partition) }) {
		return nil
	}
	delete(s.claims, write.Table.Name)
	return c
}

func (s *sink) keep(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[c.Name] = c
}

func (t *transaction) run(ctx context.Context, batches iter.Seq2[connector.Batch, error]) error {
	if err := t.stage(batches); err != nil {
		return err
	}
	err := t.rewriteAll(ctx)
	if _, damaged := errors.AsType[*damagedError](err); damaged {
		return cmp.Or(t.distrust(ctx), fmt.Errorf("%w; it is to be rebuilt from the topic, and a copy kept in %sdamaged", err, ownFolder))
	}
	if err != nil || t.Dry {
		return err
	}
	slices.SortFunc(t.refused, func(a, b connector.Refusal) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	if err := t.BeforeCommit(t.refused, t.rows); err != nil {
		return err
	}
	return t.commit(ctx, t.drafts, t.progress())
}

// progress is how far the topic has been delivered once the transaction is done.
func (t *transaction) progress() progress {
	after := t.state.Topics[t.Topic]
	if after.Next = slices.Clone(after.Next); t.Restart {
		after.Inherited, after.Adopted = true, nil
	}
	for _, to := range t.To {
		if after.TopicID = to.TopicID; t.Restart || to.Next > after.Next[to.Partition] {
			after.Next[to.Partition] = to.Next
		}
	}
	if t.adopts() {
		for part := range t.parts {
			after.Adopted = append(after.Adopted, []byte(part))
		}
		slices.SortFunc(after.Adopted, bytes.Compare)
		after.Adopted = slices.CompactFunc(after.Adopted, bytes.Equal)
	}
	return after
}

// visits lists the files that the transaction has to read.
func (t *transaction) visits(ctx context.Context) ([]string, error) {
	names, all := slices.Collect(maps.Keys(t.changes.files)), t.Whole || t.reshapes() && !t.Dry
	if !all && !t.foldsCase {
		return names, nil
	}
	touched := len(names)
	for name, err := range files(ctx, t.store, t.home) {
		if err != nil {
			return nil, err
		}
		if t.changes.files[name] == nil && t.owns(name) {
			names = append(names, name)
		}
	}
	if t.foldsCase {
		if err := t.distinct(names); err != nil {
			return nil, err
		}
	}
	if !all {
		names = names[:touched]
	}
	return names, nil
}

// distinct refuses two folders that the file system would take for one.
func (t *transaction) distinct(names []string) error {
	spellings := map[string]string{}
	for _, name := range names {
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if other, found := spellings[strings.ToLower(folder)]; found && other != folder {
				return connector.Fatalf(connector.DestinationUnfit, "the file system of %s cannot tell %s from %s", t.store.where(t.home, ""), folder, other).
					Hint("Use one that tells upper from lower case, or take that column out of `partition_by`.")
			}
			spellings[strings.ToLower(folder)] = folder
		}
	}
	return nil
}

// rewriteAll drafts the next content of each file that changes.
func (t *transaction) rewriteAll(ctx context.Context) error {
	names, err := t.visits(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRewrites)
	for _, name := range names {
		group.Go(func() error {
			t.sink.rewrites <- struct{}{}
			defer func() { <-t.sink.rewrites }()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			r := &rewrite{transaction: t, name: name}
			err := r.run(ctx)
			t.mu.Lock()
			defer t.mu.Unlock()
			t.add(r.found)
			t.drafts = append(t.drafts, r.made...)
			return err
		})
	}
	return group.Wait()
}
