// Package retry decides how long transient errors are put up with.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 10 * time.Second
)

// Policy retries with a widening wait.
type Policy struct {
	// Patience is how long work may fail without any progress. Zero is for ever.
	Patience time.Duration
	// Tally tells whether rows move, and is told how the work goes.
	Tally *ledger.Tally
	Work  ledger.Work
}

// ErrGaveUp means that a transient error outlasted the patience.
var ErrGaveUp = errors.New("gave up")

// Run calls attempt until it succeeds, fails fatally, loses its place in the group, or has used up the patience.
func (p Policy) Run(ctx context.Context, attempt func() error) error {
	var (
		failingSince, started time.Time
		failures              int
		progress              int64
		gaveUp                bool
	)
	effort, log := p.Tally.Begin(p.Work), p.Tally.Log
	if p.Work.Stream != "" {
		log = log.With("stream", p.Work.Stream)
	}
	policy := retrypolicy.NewBuilder[struct{}]().
		WithMaxRetries(-1).
		HandleIf(func(_ struct{}, err error) bool { return err != nil && !gaveUp && transient(ctx, err) }).
		WithDelayFunc(func(failsafe.ExecutionAttempt[struct{}]) time.Duration {
			return min(firstDelay<<min(failures-1, 10), maxDelay)
		}).
		WithJitterFactor(0.25).
		Build()
	err := failsafe.With(policy).WithContext(ctx).Run(func() error {
		started = time.Now()
		err := attempt()
		if err == nil || !transient(ctx, err) {
			return err
		}
		if now := p.Tally.MovedBy(p.Work); failures == 0 || now != progress || p.Patience == 0 && time.Since(started) > time.Minute {
			failingSince, failures, progress = time.Now(), 0, now
		}
		if gaveUp = p.Patience > 0 && time.Since(failingSince) >= p.Patience; !gaveUp && failures%8 == 0 {
			log.Warn("trying again: " + err.Error())
		}
		failures++
		effort.Failed(err)
		return err
	})
	if err == nil || gaveUp {
		effort.End(err)
	} else {
		effort.Drop()
	}
	if gaveUp {
		return fmt.Errorf("%w after %s: %w\n  Check that it is up and that its address is right, then run again; nothing was lost.", ErrGaveUp, p.Patience, err) //nolint:staticcheck // a hint is a sentence
	}
	return err
}

func transient(ctx context.Context, err error) bool {
	return ctx.Err() == nil && connector.AsFatal(err) == nil && !Ends(ctx, err)
}

// Ends tells whether an error ends all work in the group, rather than one stream's.
func Ends(ctx context.Context, err error) bool {
	fatal := connector.AsFatal(err)
	return ctx.Err() != nil || errors.Is(err, topic.ErrRebalance) || errors.Is(err, connector.ErrRedescribe) || fatal != nil && fatal.Code == connector.Superseded
}

// In is the policy for work in one phase.
func (p Policy) In(phase ledger.Phase) Policy {
	p.Work.Phase = phase
	return p
}

// For is the policy for work on one stream.
func (p Policy) For(stream string) Policy {
	p.Work.Stream = stream
	return p
}
