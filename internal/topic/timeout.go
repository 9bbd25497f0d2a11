package topic

import (
	"context"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/timeout"
)

const (
	requestTimeout = 30 * time.Second
	// transactionTimeout is how long a dead writer's transaction can hold up readers.
	// No transaction stays open while the source is read, so it can be short.
	transactionTimeout = 30 * time.Second
	// stallTimeout bounds a wait for records that are known to exist. It outlasts such a transaction.
	stallTimeout = 2 * transactionTimeout
)

// within runs work with a context that ends after the limit.
func within(ctx context.Context, limit time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return failsafe.With(timeout.New[struct{}](limit)).WithContext(ctx).
		RunWithExecution(func(execution failsafe.Execution[struct{}]) error { return work(execution.Context()) })
}
