package http

import (
	"context"
	"time"

	"github.com/pawl/pawl/connector"
)

const (
	// A round gives up on an id, and on all of them, after so many failed fetches in a row.
	idStrikes, streamStrikes = 5, 20

	storeEvery  = 200 * time.Millisecond
	firstSettle = 10 * time.Second
	// A wait that the API asks for is a spent quota if it is this many times the source's `wait`.
	quotaWaits = 240
	// longestWait is how long a run that is to end waits for the API.
	longestWait = 10 * time.Minute
)

// drain fetches the queue. More fetches are under way than requests may be, since some wait for their next attempt.
func (r *round) drain(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	results, running := make(chan *fetched), 0
	defer func() {
		for cancel(); running > 0; running-- {
			(<-results).spool.close()
		}
	}()
	ticker := time.NewTicker(storeEvery)
	defer ticker.Stop()
	for {
		for len(r.queue) > 0 && running < 2*r.client.limiter.current()+2 {
			j := r.queue[0]
			switch r.queue = r.queue[1:]; {
			case r.of(j).strikes >= idStrikes:
				r.failed = append(r.failed, failedJob{j, r.of(j).failure})
			case r.strikes >= streamStrikes:
				r.failed = append(r.failed, failedJob{j, r.lastFailure})
			default:
				running++
				go func() { results <- r.fetch(ctx, j) }()
			}
		}
		if running == 0 {
			return nil
		}
		var err error
		select {
		case got := <-results:
			running--
			err = r.take(got)
			got.spool.close()
		case <-ticker.C:
			err = r.tend()
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
	}
}

// take acts on the end of a fetch. An error ends the round.
func (r *round) take(got *fetched) error {
	err := got.err
	switch days := got.Days; {
	case err != nil:
	case got.outcome == doubted:
		r.doubts = append(r.doubts, got.job)
	case got.outcome == expected:
		r.daysOff = append(r.daysOff, dayOff{got.job, r.answers + 4*r.client.limiter.current() + 16})
	case got.outcome == capped && r.window > 0 && days.length() > 1:
		for _, half := range days.windows((days.length() + 1) / 2) {
			r.queue = append(r.queue, job{query: query{id: got.id, Days: half}})
		}
		r.out.Expect(r.Name, 1)
	case got.outcome == capped:
		err = failf(unfit, "the answer has reached the `cap` of %d rows, and cannot be asked for in smaller windows", r.Cap).hint("Set `paging`, or split the request with `for_each`.")
	default:
		err = r.publish(got)
	}
	if r.window == 1 && err == nil && !got.checks {
		r.known.count(got.query, got.filled > 0)
	}
	f := asFailure(err)
	switch {
	case err == nil:
		return r.passDaysOff()
	case f == nil:
		return err
	case f.kind == denied || f.kind == refused && !r.ForEach.isSet() && !r.backfill:
		return r.pause(got.query, f)
	}
	r.fail(got.job, f)
	return nil
}

// dayOff is an empty answer that needs no check, if the API goes on to give so many answers without being caught.
type dayOff struct {
	job
	answers int
}

func (r *round) passDaysOff() error {
	for len(r.daysOff) > 0 && r.daysOff[0].answers <= r.answers && !r.client.wary() {
		if err := r.publish(&fetched{job: r.daysOff[0].job}); err != nil {
			return err
		}
		r.daysOff = r.daysOff[1:]
	}
	return nil
}

// tend stores how far the round has come, and looks after a long wait.
func (r *round) tend() error {
	if err := r.storeDirty(); err != nil {
		return err
	}
	switch wait := r.client.limiter.held(); {
	case wait > longestWait && !r.request.Follow && !r.reread:
		return quotaSpent(wait).Hint("Run again then, or leave `pawl run` running: it goes on by itself.")
	case wait > quotaWaits*r.client.Wait && !r.waiting:
		r.waiting = true
		if err := r.settle(); err != nil {
			return err
		}
		return r.out.Raise(r.Name, quotaSpent(wait).Hint("Pawl goes on by itself then. To stay within the quota, set the source's `rate`."))
	case wait == 0 && r.waiting:
		r.waiting = false
		return r.out.Resolve(r.Name, QuotaSpent)
	case time.Since(r.settledAt) > r.settleAfter && r.out.Holding(r.Name):
		r.settleAfter *= 2 // it may cost a scan of the topic
		return r.settle()
	}
	return nil
}

// settle lets held changes, and the positions that wait for them, through before the round ends.
// A re-read, and a row that may come up in another window, are judged as a whole.
func (r *round) settle() error {
	if r.settledAt = time.Now(); r.reread || r.moves() {
		return nil
	}
	return r.out.Settle(r.Name)
}

func quotaSpent(wait time.Duration) *connector.Fatal {
	return connector.Fatalf(QuotaSpent, "the API takes no more requests until %s", time.Now().Add(wait).UTC().Format("2006-01-02 15:04:05 UTC"))
}
