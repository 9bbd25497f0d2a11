package filesink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// rewrite merges a transaction's changes with one file.
type rewrite struct {
	*transaction
	name string
	// held starts a pass over the rows that the file holds.
	held func() *cursor

	found   outcome
	written int64 // rows
	made    []draft
}

// errDiffers ends a pass that only looks for a reason to write.
var errDiffers = errors.New("the file has to change")

func (r *rewrite) run(ctx context.Context) error {
	file, err := r.store.open(ctx, r.home, r.name)
	if err != nil {
		return err
	}
	if file != nil {
		defer file.Close()
	}
	where := r.store.where(r.home, r.name)
	r.held = func() *cursor { return r.newCursor(file, where) }
	err = r.merge(ctx, file != nil && r.reshapes())
	if errors.Is(err, errUnsorted) {
		sorted := newSorter(r.sink.memory)
		defer sorted.close()
		if err = r.held().sortInto(sorted); err == nil {
			r.held = func() *cursor {
				return &cursor{layout: r.layout, where: where, reader: &sortedRows{Schema: r.stored, entries: sorted.read("")}}
			}
			err = r.merge(ctx, r.reshapes())
		}
	}
	if _, damaged := errors.AsType[*damagedError](err); !damaged || !r.Dry && !r.rebuilds() {
		return err
	}
	if !r.Dry {
		if err := r.setAside(ctx, file); err != nil {
			return err
		}
	}
	r.held = func() *cursor { return r.newCursor(nil, where) }
	return r.merge(ctx, true)
}

// rebuilds tells whether the changes are all that the topic has.
func (t *transaction) rebuilds() bool {
	return t.Restart || t.Whole || !slices.ContainsFunc(t.From, func(from offsets.Checkpoint) bool { return from.Next != offsets.Unknown })
}

// setAside copies a damaged file, which may hold rows that the topic no longer does.
func (r *rewrite) setAside(ctx context.Context, file *os.File) error {
	d, err := r.store.draft(ctx, r.home, keptName(r.name), func(out *os.File) error {
		_, err := file.Seek(0, io.SeekStart)
		if err == nil {
			_, err = io.Copy(out, file)
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.store.publish(ctx, r.home, d)
}

// merge drafts the file if a row changes, or if it must. Most files of a replay need only be read.
func (r *rewrite) merge(ctx context.Context, must bool) error {
	if r.Dry || !must {
		if err := r.pass(ctx, nil); !errors.Is(err, errDiffers) {
			return err
		}
	}
	d, err := r.store.draft(ctx, r.home, r.name, func(file *os.File) error {
		out := r.format.newWriter(file)
		if err := r.pass(ctx, out); err != nil {
			return err
		}
		return out.close()
	})
	if err == nil && r.written == 0 {
		d, err = r.store.removal(r.home, d)
	}
	if err == nil {
		r.made = append(r.made, d)
	}
	return err
}

// pass goes through the held rows and the changes together, key by key, and writes the result unless out is nil.
func (r *rewrite) pass(ctx context.Context, out rowWriter) (err error) {
	r.found, r.written = outcome{}, 0
	held := r.held()
	k := newKeyed(r.transaction, r.changes.read(r.name), &r.found)
	held.advance()
	for steps := 1; err == nil && (held.key != nil || k.changes.key() != nil); steps++ {
		if steps%4096 == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		key := k.changes.key()
		untouched := key == nil || held.key != nil && bytes.Compare(held.key, key) < 0
		if untouched && !k.covers(held.row) {
			err = r.write(out, held.row)
			held.advance()
			continue
		}
		if untouched {
			key = held.key
		}
		for k.start(key); bytes.Equal(held.key, k.key); held.advance() {
			k.held = append(k.held, k.keep(held.row))
		}
		if err := cmp.Or(held.err, k.changes.err); err != nil {
			return err
		}
		if differs := k.settle(untouched); differs && out == nil && !r.Dry {
			return errDiffers
		}
		for _, v := range k.result {
			err = cmp.Or(err, r.write(out, v.row))
		}
		err = cmp.Or(err, k.err)
	}
	return cmp.Or(err, held.err, k.changes.err)
}

func (r *rewrite) write(out rowWriter, row schema.Fields) error {
	if out == nil {
		return nil
	}
	r.written++
	return out.write(row)
}
