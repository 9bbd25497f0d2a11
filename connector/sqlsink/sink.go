package sqlsink

import (
	"context"
	"sync"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Sink is a connector.Sink over a dialect.
type Sink struct {
	dialect Dialect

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
		d, err := s.define(ctx, tx, table)
		if err == nil && d.existing != nil && d.existing.Entangled {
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
		created := d.existing == nil
		if p, err = d.apply(ctx, tx); err != nil {
			return err
		}
		if err := c.start(ctx, tx, p.table, created); err != nil {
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
