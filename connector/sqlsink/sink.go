package sqlsink

import (
	"context"
	"fmt"
	"sync"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Sink is a connector.Sink over a dialect.
type Sink struct {
	dialect Dialect
	sieving allowance

	mu    sync.Mutex
	plans map[planKey]*plan // as of the last Claim
}

type planKey struct {
	table     string
	partition int32
}

// New makes a sink.
func New(dialect Dialect) *Sink { return &Sink{dialect: dialect, plans: map[planKey]*plan{}} }

// Close implements connector.Sink.
func (s *Sink) Close() error { return s.dialect.Close() }

func (s *Sink) transact(ctx context.Context, purpose Purpose, work func(Tx) error) error {
	tx, err := s.dialect.Begin(ctx, purpose)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.End(context.WithoutCancel(ctx), false) // a connection that cannot roll back is closed
		return err
	}
	return tx.End(ctx, purpose != Reading)
}

// Check implements connector.Sink.
func (s *Sink) Check(ctx context.Context, table connector.Table) (writers int, err error) {
	writers = s.dialect.Writers()
	err = s.transact(ctx, Reading, func(tx Tx) error {
		for _, name := range []string{table.Name, checkpointsTable, tablesTable} {
			if name, err := s.dialect.Table(name); err == nil { // else define says what is wrong
				if err := tx.Permits(ctx, name); err != nil {
					return err
				}
			}
		}
		d, err := s.define(ctx, tx, table)
		if err == nil && (guards(table) || d.existing != nil && d.existing.Entangled) {
			writers = 1
		}
		return err
	})
	return writers, err
}

// Claim implements connector.Sink.
func (s *Sink) Claim(ctx context.Context, table connector.Table, partitions []int32) (checkpoints []offsets.Checkpoint, err error) {
	var p *plan
	err = s.transact(ctx, Claiming, func(tx Tx) error {
		c, err := s.openCheckpoints(ctx, tx, table)
		if err != nil {
			return err
		}
		if err := tx.Evict(ctx, c.name, c.of(partitions), table.Name, table.Topic); err != nil {
			return err
		}
		d, err := s.define(ctx, tx, table)
		if err != nil {
			return err
		}
		created, anew := d.existing == nil, false
		if p, anew, err = d.prepare(ctx, tx); err != nil {
			return err
		}
		if err := c.start(ctx, tx, p.table, created, anew); err != nil {
			return err
		}
		checkpoints, err = c.raise(ctx, tx, partitions)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plans[planKey{table.Name, partitions[0]}] = p
	return checkpoints, nil
}

// Newest implements connector.Sink.
func (s *Sink) Newest(ctx context.Context, top connector.Top) (rows [][]*string, err error) {
	table, columns, limit := top.Table, top.Columns, top.Limit
	const enough = 10_000 // for one of them to be valid
	d := &definition{dialect: s.dialect}
	if d.name, err = s.dialect.Table(table); err != nil {
		return nil, err
	}
	err = s.transact(ctx, Reading, func(tx Tx) error {
		if d.existing, err = tx.Inspect(ctx, d.name); err != nil || d.existing == nil {
			return err
		}
		texts := make([]string, len(columns))
		for i, name := range columns {
			texts[i] = "''"
			if _, found := d.find(name); found { // a mark in front tells the empty text from NULL
				texts[i] = "coalesce('=' || cast(" + Quote(name) + " as text), '')"
			} else if i == 0 {
				return nil
			}
		}
		condition, args := Quote(columns[0])+" is not null", []string(nil)
		if limit != "" {
			condition, args = Quote(columns[0])+" <= $1", []string{limit}
		}
		if only := top.Only; only.Column != "" {
			if _, found := d.find(only.Column); !found {
				return nil
			}
			args = append(args, only.Value)
			condition += fmt.Sprintf(" and %s = $%d", Quote(only.Column), len(args))
		}
		found, err := tx.Query(ctx, fmt.Sprintf("select %s from %s where %s order by %s desc limit %d", commas(texts), d.name, condition, Quote(columns[0]), enough), args...)
		for _, row := range found {
			values := make([]*string, len(row))
			for i, text := range row {
				if text != "" {
					values[i] = new(text[1:])
				}
			}
			rows = append(rows, values)
		}
		return err
	})
	return rows, err
}
