package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// merge is one call of Apply.
type merge struct {
	*plan
	connector.Write
	tx Tx

	rows             int64 // that came in, and after collapsing, that remain
	staged           int64
	batches          int
	deletes, upserts bool // some are staged
	onlyNew          bool // so no key came twice
	written          int64
	found            connector.Counts // by comparing, in a replay
	refused          []connector.Refusal
	unfit            map[[2]int64]connector.Refusal // in a replay, by partition and offset
	err              error                          // of opening a row
}

// errDry rolls back a comparison.
var errDry = errors.New("it only compares")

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
		m := &merge{plan: p, Write: write, tx: tx, onlyNew: true, unfit: map[[2]int64]connector.Refusal{}}
		for batch, err := range batches {
			if err == nil {
				err = m.take(ctx, batch)
			}
			if err != nil {
				return err
			}
		}
		if err := m.finish(ctx); err != nil {
			return err
		}
		counts = m.found
		counts.Written, counts.Restored, counts.Unchanged = m.written, min(counts.Restored, m.written), m.rows-m.written-int64(len(m.refused))
		if write.Dry {
			return errDry
		}
		return write.BeforeCommit(m.refused, m.rows)
	})
	if errors.Is(err, errDry) {
		err = nil
	}
	return counts, err
}

func (m *merge) take(ctx context.Context, batch connector.Batch) error {
	m.rows += int64(len(batch))
	m.batches++
	m.onlyNew = m.onlyNew && !slices.ContainsFunc(batch, func(row connector.Row) bool { return !row.New })
	if m.direct && m.onlyNew && !m.Replay {
		failure, err := m.attempt(ctx, func() error {
			return m.tx.Load(ctx, m.table, m.bindings[:len(m.inputs)], m.open(batch, false))
		})
		if failure == nil || err != nil {
			m.written = m.rows - int64(len(m.refused))
			return errors.Join(err, m.err)
		}
		m.direct, m.refused = false, nil // the table has rows that the topic does not know of, or rules of its own
	}
	if m.batches == 1 {
		if _, err := m.tx.Exec(ctx, m.createStage); err != nil {
			return err
		}
	}
	return errors.Join(m.tx.Load(ctx, m.stage, m.bindings, m.open(batch, true)), m.err)
}

// attempt runs work, and undoes it if it fails. After an err, the transaction is lost.
func (m *merge) attempt(ctx context.Context, work func() error) (failure, err error) {
	if _, err := m.tx.Exec(ctx, "savepoint attempt"); err != nil {
		return nil, err
	}
	if failure = work(); failure != nil {
		if _, err := m.tx.Exec(ctx, "rollback to savepoint attempt"); err != nil {
			return nil, failure
		}
	}
	_, err = m.tx.Exec(ctx, "release savepoint attempt")
	return failure, err
}

// open yields the values to load of each row, with the stage's own if asked.
func (m *merge) open(batch connector.Batch, staging bool) iter.Seq[schema.Fields] {
	return func(yield func(schema.Fields) bool) {
		fields, values := m.schema.NewFields(), make(schema.Fields, len(m.bindings))
		var numbers []byte
		for i := range batch {
			row, op := &batch[i], int64(opUpsert)
			if m.err = row.Open(fields); m.err != nil {
				return
			}
			if row.Body == nil {
				op = opDelete
			}
			if column, err := m.vet(fields); err != nil {
				refusal := connector.Refusal{Partition: row.Partition, Offset: row.Offset, Column: m.schema.Columns[column].Name, Reason: err.Error()}
				if m.err = m.schema.SplitKey(row.Key, fields); m.err != nil {
					return
				}
				if _, err := m.vet(fields); err != nil || !m.Replay {
					m.refused = append(m.refused, refusal)
					continue
				}
				op, m.unfit[[2]int64{int64(row.Partition), row.Offset}] = opUnfit, refusal
			}
			for to, from := range m.inputs {
				values[to] = fields[from]
			}
			loaded := values[:len(m.inputs)]
			if staging {
				m.staged++
				m.deletes, m.upserts = m.deletes || op == opDelete, m.upserts || op == opUpsert
				numbers = numbers[:0]
				for _, n := range [...]int64{m.staged, op, int64(row.Partition), row.Offset} {
					start := len(numbers)
					numbers = schema.AppendLong(numbers, n)
					loaded = append(loaded, numbers[start:])
				}
			}
			if !yield(loaded) {
				return
			}
		}
	}
}

func (m *merge) vet(fields schema.Fields) (column int, err error) {
	for to, from := range m.inputs {
		if vet := m.bindings[to].Vet; vet != nil && fields[from] != nil {
			if err := vet(fields[from]); err != nil {
				return from, err
			}
		}
	}
	return 0, nil
}

// finish merges what is staged.
func (m *merge) finish(ctx context.Context) error {
	if m.staged == 0 && !m.Whole {
		return nil
	}
	if m.Replay {
		if err := m.compare(ctx); err != nil || m.Dry {
			return err
		}
	}
	return m.mergeStage(ctx)
}

// mergeStage merges the staged rows, all but those that the table refuses, and empties the stage.
func (m *merge) mergeStage(ctx context.Context) error {
	failure, err := m.try(ctx, "")
	if err != nil {
		return err
	}
	if failure == nil {
		return m.tx.Empty(ctx, m.stage, m.staged)
	}
	if _, err := m.tx.Exec(ctx, fmt.Sprintf("create index pawl_by_seq on %s (%s)", m.stage, seqColumn)); err != nil {
		return err
	}
	if err := m.isolate(ctx, 1, m.staged, failure); err != nil {
		return err
	}
	_, err = m.tx.Exec(ctx, "drop table "+m.stage)
	return err
}

// try merges the staged rows that meet a condition. A failure is the fault of one of them, and has been undone.
func (m *merge) try(ctx context.Context, condition string, args ...string) (failure, err error) {
	var written int64
	failure, err = m.attempt(ctx, func() error {
		for _, statement := range m.statements(condition, m.deletes, m.upserts) {
			rows, err := m.tx.Exec(ctx, statement, args...)
			if written += rows; err != nil {
				return err
			}
		}
		return nil
	})
	if _, _, refused := m.dialect.Refusal(failure); failure != nil && !refused {
		return nil, failure
	}
	if failure == nil {
		m.written += written
	}
	return failure, err
}

// isolate halves a range of staged rows that has failed, until it has merged all but those at fault or has found too many.
func (m *merge) isolate(ctx context.Context, first, last int64, failure error) error {
	if first == last {
		places, err := m.places(ctx, fmt.Sprintf("%s = %d", seqColumn, first))
		for _, place := range places {
			column, reason, _ := m.dialect.Refusal(failure)
			m.refused = append(m.refused, connector.Refusal{Partition: int32(place[0]), Offset: place[1], Column: column, Reason: reason})
		}
		return err
	}
	middle := first + (last-first)/2
	for _, half := range [][2]int64{{first, middle}, {middle + 1, last}} {
		if int64(len(m.refused)) > m.Tolerance(m.rows) {
			return nil
		}
		failure, err := m.try(ctx, " and "+seqColumn+" between cast($1 as bigint) and cast($2 as bigint)", strconv.FormatInt(half[0], 10), strconv.FormatInt(half[1], 10))
		if failure != nil && err == nil {
			err = m.isolate(ctx, half[0], half[1], failure)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// places lists the partition and offset of the staged rows that meet a condition.
func (m *merge) places(ctx context.Context, condition string) ([][2]int64, error) {
	rows, err := m.tx.Query(ctx, fmt.Sprintf("select %s, %s from %s where %s", partitionColumn, offsetColumn, m.stage, condition))
	places := make([][2]int64, len(rows))
	for i, row := range rows {
		places[i][0], _ = strconv.ParseInt(row[0], 10, 64)
		places[i][1], _ = strconv.ParseInt(row[1], 10, 64)
	}
	return places, err
}
