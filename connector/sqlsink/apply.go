package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/pawl/pawl/connector"
)

// merge is one call of Apply.
type merge struct {
	*plan
	connector.Write
	mode
	tx    Tx
	sieve *sieve          // or nil
	seen  map[int32]int64 // by partition, the offset below which records have been applied before

	// These describe what came in.
	rows             int64 // and after collapsing, that remain
	staged           int64
	batches          int      // that were staged
	deletes, upserts bool     // some are staged
	repeats          bool     // some key may be staged twice
	hashes           []uint64 // of each batch's keys
	unsent           map[int]bool
	clocks           map[int32]int64
	unfit            map[place]connector.Refusal
	err              error // of opening a row

	chained bool // history has revised the stage
	sound   bool // comparing found no difference
	indexed bool // the stage has an index, and cannot be used again
	written int64
	found   connector.Counts // by comparing
	refused []connector.Refusal
}

// errUndo rolls back work that has not failed.
var errUndo = errors.New("it was only a trial")

// Apply implements connector.Sink.
func (s *Sink) Apply(ctx context.Context, write connector.Write, batches iter.Seq2[connector.Batch, error]) (counts connector.Counts, err error) {
	s.mu.Lock()
	p := s.plans[planKey{write.Table.Name, write.From[0].Partition}]
	s.mu.Unlock()
	if p == nil {
		return counts, fmt.Errorf("table %s was not claimed: %w", write.Table.Name, connector.ErrFenced)
	}
	err = s.transact(ctx, Merging, func(tx Tx) error {
		if err := s.checkpointsOf(write.Table).move(ctx, tx, write); err != nil {
			return err
		}
		m := newMerge(p, write, tx)
		if err := m.takeAll(ctx, batches, &s.sieving); err != nil {
			return err
		}
		if err := m.finish(ctx); err != nil {
			return err
		}
		counts = m.found
		counts.Written, counts.Restored, counts.Unchanged = m.written, min(counts.Restored, m.written), max(0, m.rows-m.written-int64(len(m.refused)))
		if write.Dry {
			return errUndo
		}
		return write.BeforeCommit(m.refused, m.rows)
	})
	if errors.Is(err, errUndo) {
		err = nil
	}
	return counts, err
}

func newMerge(p *plan, write connector.Write, tx Tx) *merge {
	m := &merge{
		plan: p, Write: write, tx: tx,
		seen: map[int32]int64{}, unsent: map[int]bool{}, clocks: map[int32]int64{}, unfit: map[place]connector.Refusal{},
	}
	for _, checkpoint := range write.From {
		if !write.Restart {
			m.seen[checkpoint.Partition] = checkpoint.Next
		}
	}
	m.mode = modeOf(m)
	return m
}

func (m *merge) takeAll(ctx context.Context, batches iter.Seq2[connector.Batch, error], sieving *allowance) error {
	defer m.closeSieve(sieving)
	if err := m.openSieve(ctx, sieving); err != nil {
		return err
	}
	for batch, err := range batches {
		if m.rows += int64(len(batch)); err == nil && m.sieve != nil {
			batch, err = m.sift(batch)
		}
		if err == nil && len(batch) > 0 {
			err = m.take(ctx, batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) take(ctx context.Context, batch connector.Batch) error {
	if m.loadsDirectly(batch) {
		known := len(m.refused)
		failure, err := m.attempt(ctx, func() error {
			return m.tx.Load(ctx, m.table, m.bindings[:len(m.columns)], m.open(batch, false))
		})
		if failure == nil || err != nil {
			m.written += int64(len(batch) - len(m.refused) + known)
			return errors.Join(err, m.err)
		}
		m.direct, m.refused = false, m.refused[:known] // the table has rows that the topic does not know of, or rules of its own
	}
	if m.batches++; m.batches == 1 {
		const large = 2 << 10 // bytes
		statements := []string{m.stage.create}
		if slices.ContainsFunc(batch, func(row connector.Row) bool { return len(row.Body) > large }) {
			statements = append(statements, m.dialect.Uncompress(m.stage.name, m.bindings)...)
		}
		if err := m.exec(ctx, statements...); err != nil {
			return err
		}
	}
	m.remember(batch)
	return errors.Join(m.tx.Load(ctx, m.stage.name, m.bindings, m.open(batch, true)), m.err)
}

// loadsDirectly tells whether every row of a batch is likely to be one more for the table.
func (m *merge) loadsDirectly(batch connector.Batch) bool {
	return m.direct && !m.Replay && m.batches == 0 && !slices.ContainsFunc(batch, func(row connector.Row) bool {
		return row.Unsent != nil || !row.New && m.Table.Mode != connector.Append
	})
}

// finish works out what each staged row means for the table, compares, and writes.
func (m *merge) finish(ctx context.Context) error {
	if m.staged == 0 && !m.Whole {
		return nil
	}
	if m.batches == 0 {
		if err := m.exec(ctx, m.stage.create); err != nil {
			return err
		}
	}
	if m.Replay && m.Table.Mode == connector.History { // to tell which versions are staged
		if err := m.index(ctx, "_pawl_offset"); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{m.findRepeats, m.fillUnsent, m.guard, m.collapse, m.resolve, m.compare, m.adopt, m.sweep} {
		if err := m.screened(ctx, step); err != nil {
			return err
		}
	}
	if err := m.refuseUnfit(ctx); err != nil || m.Dry {
		return err
	}
	if !m.sound {
		if err := m.write(ctx); err != nil {
			return err
		}
	}
	if m.indexed {
		return m.exec(ctx, "drop table "+m.stage.name)
	}
	return m.tx.Empty(ctx, m.stage.name, m.staged)
}

func (m *merge) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := m.tx.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// index lets staged rows be found by _pawl_seq or _pawl_offset.
func (m *merge) index(ctx context.Context, column string) error {
	m.indexed = true
	return m.exec(ctx, m.sql("create index if not exists by{column} on {stage} ({column})", "column", column))
}
