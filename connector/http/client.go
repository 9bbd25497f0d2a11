package http

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
)

const (
	// maxThrottles is how often in a row one request is waited out.
	maxThrottles = 10
	// unknownRenewal is the wait for a quota that does not say when it renews.
	unknownRenewal = 15 * time.Minute
)

// client paces the requests of all streams to one API.
type client struct {
	settings
	maxResponse int64
	transport   *http.Transport
	trusts      bool
	limiter     *limiter
	rate        ratelimiter.RateLimiter[struct{}] // or nil
	auth        *authenticator
	large       sync.Mutex   // held while a response that did not fit in memory is looked at
	liedOn      atomic.Int64 // the last day on which it gave a false empty answer
}

// newClient takes settings that have been checked.
func newClient(s settings) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = s.Concurrency.Max, s.Concurrency.Max
	transport.DisableCompression, transport.MaxResponseHeaderBytes = true, 1<<20
	c := &client{settings: s, transport: transport, limiter: newLimiter(s.Concurrency)}
	c.auth = &authenticator{authSettings: s.Auth, transport: transport, timeout: s.Timeout}
	c.rate, _ = parseRate(s.Rate)
	c.maxResponse, _ = parseSize(s.MaxResponse)
	return c
}

// trust reads the certificates of `tls` when the first request is near, so that a command which makes none needs none.
func (c *client) trust() error {
	if c.trusts || c.TLS == nil {
		return nil
	}
	config, err := c.TLS.Config()
	c.transport.TLSClientConfig, c.trusts = config, err == nil
	return err
}

// retry gives work its attempts, for as long as it fails in one way.
func (c *client) retry(ctx context.Context, on kind, work func(last bool) error) error {
	return c.repeat(ctx, on, c.Attempts, work)
}

func (c *client) repeat(ctx context.Context, on kind, attempts int, work func(last bool) error) error {
	policy := retrypolicy.NewBuilder[struct{}]().
		HandleIf(func(_ struct{}, err error) bool { return is(err, on) }).
		WithMaxAttempts(attempts).
		WithBackoff(c.Wait, 60*c.Wait).
		WithJitterFactor(0.2).
		ReturnLastFailure().
		Build()
	return failsafe.With(policy).WithContext(ctx).RunWithExecution(func(e failsafe.Execution[struct{}]) error {
		return work(e.Attempts() == attempts)
	})
}

// inspector judges a response. One that is no error and has no rows says nothing of the server's health.
type inspector func(*response) (hasRows bool, err error)

// ask is one attempt at a request, in which throttling is waited out.
func (c *client) ask(ctx context.Context, r request, l *lease, into *spool, inspect inspector) error {
	started := time.Now()
	err := c.repeat(ctx, throttled, maxThrottles, func(bool) error { return c.take(ctx, r, l, into, inspect) })
	if is(err, throttled) && !c.limiter.succeededSince(started) {
		c.limiter.hold(unknownRenewal)
	}
	return err
}

// take sends a request when its turn has come, and tells the limiter how that went before the next one starts.
func (c *client) take(ctx context.Context, r request, l *lease, into *spool, inspect inspector) error {
	if l.turn == nil {
		var err error
		if l.turn, err = c.limiter.acquire(ctx, l.lanes); err != nil {
			return err
		}
	}
	start, hasRows := into.size, false
	answer, err := c.exchange(ctx, r, into)
	if err == nil {
		hasRows, err = inspect(answer)
		if wait, spent := waitAsked(answer.Header, time.Now()); spent {
			c.limiter.hold(wait)
		}
	}
	if err != nil {
		into.truncate(start)
	}
	switch f := asFailure(err); {
	case hasRows && err == nil:
		c.limiter.succeeded()
	case f != nil && f.kind <= throttled:
		if c.limiter.failed(); f.wait > 0 {
			c.limiter.hold(f.wait)
			c.limiter.blame(l.turn, f.wait)
		}
	}
	if err != nil || hasRows {
		c.leave(l)
	}
	return err
}

// lease is a fetch's place among the requests in flight. It is kept after an empty answer, until that is checked:
// an overloaded API gives those at once, and a free place would run through all waiting requests with them.
type lease struct {
	lanes int
	turn  *turn // or nil
}

func (c *client) leave(l *lease) {
	if l.turn != nil {
		c.limiter.release(l.turn)
	}
	l.turn = nil
}

// pace waits until the server's wishes and `rate` allow a request.
func (c *client) pace(ctx context.Context) error {
	for {
		if err := sleep(ctx, c.limiter.held()); err != nil {
			return err
		}
		if c.rate != nil {
			if err := c.rate.AcquirePermit(ctx); err != nil {
				return err
			}
		}
		if c.limiter.held() == 0 {
			return nil
		}
	}
}

// caught notes that the API has answered with nothing where it has rows.
func (c *client) caught() {
	c.liedOn.Store(int64(today()))
	c.limiter.failed()
}

// wary tells whether the API has been caught in the last week.
func (c *client) wary() bool { return today()-day(c.liedOn.Load()) <= 7 }
