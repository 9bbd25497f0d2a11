package filesink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/offsets"
)

// reshapes tells whether some file may have other columns than the layout's.
func (c *claim) reshapes() bool {
	return c.state.Filled && (c.state.Mixed || !slices.Equal(c.state.Shape.Columns, c.stored.Columns))
}

// commit lists the drafts in the state, publishes them, and moves the checkpoints last.
//
// If listing them succeeds, any later owner finds them and discards those that are left, so none
// can be published after it has read a file. It then makes the same changes again, and finds some made.
func (c *claim) commit(ctx context.Context, drafts []draft, after progress) error {
	c.state.Mixed, c.state.Shape = c.reshapes(), c.stored.Shape
	if len(drafts) > 0 {
		c.state.Drafts = drafts
		if err := c.save(ctx); err != nil {
			return err
		}
	}
	// A reader takes the columns from the first file, so that is the last to get new ones.
	slices.SortFunc(drafts, func(a, b draft) int { return cmp.Compare(b.Name, a.Name) })
	// Removals follow, or they could take a folder from under a new file.
	for _, removes := range []bool{false, true} {
		var group errgroup.Group
		if group.SetLimit(maxRequests); c.state.Mixed {
			group.SetLimit(1)
		}
		for _, d := range drafts {
			if d.removes == removes {
				group.Go(func() error { return c.store.publish(ctx, c.home, d) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(drafts, func(d draft) bool { return !d.removes }) {
		c.state.Filled = true
	} else if len(drafts) > 0 {
		first, err := firstFile(ctx, c.store, c.home)
		if c.state.Filled = first != ""; err != nil {
			return err
		}
	}
	c.state.Topics[c.Topic], c.state.Drafts, c.state.Mixed = after, nil, false
	return c.save(ctx)
}

// distrust has the next claim ask for a replay of the whole topic.
func (c *claim) distrust(ctx context.Context) error {
	next := c.state.Topics[c.Topic].Next
	for partition := range next {
		next[partition] = offsets.Unknown
	}
	return c.save(ctx)
}

// abandon discards drafts that will not be published. One that it fails on is seen by no reader.
func abandon(ctx context.Context, from store, home string, drafts ...draft) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	for _, d := range drafts {
		_ = from.discard(ctx, home, d)
	}
}
