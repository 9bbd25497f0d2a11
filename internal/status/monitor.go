package status

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/internal/watch"
)

// Monitor looks at a pipeline again and again, reading only what is new. It may be shared.
type Monitor struct {
	tally   *ledger.Tally // of the engine in this process, or nil
	once    bool
	loading atomic.Bool // a single run is under way, so its data is not judged yet
	last    atomic.Pointer[sight]

	mu        sync.Mutex // guards the rest, and the view
	view      *View
	stateID   string // of the topic that it has read
	rejects   rejects
	retention sourceRetention
	raised    map[string]bool // the incidents whose cause this process has met
}

// NewMonitor takes over a view, for a command that runs no engine.
func NewMonitor(v *View) *Monitor {
	m := &Monitor{view: v, raised: map[string]bool{}}
	m.last.Store(&sight{view: new(*v)})
	return m
}

// Beside makes a monitor for an engine in this process, which ends by itself if once is set.
func Beside(v *View, tally *ledger.Tally, once bool) *Monitor {
	m := NewMonitor(v)
	m.tally, m.once = tally, once
	m.loading.Store(once)
	return m
}

const (
	// freshFor bounds what readers of the page and the metrics can cost.
	freshFor = time.Second
	// lookFor bounds how long Kafka's silence can go unnoticed, once the first look has read everything.
	lookFor = 20 * time.Second
)

// Status is the pipeline as it is now. It writes nothing, so it may show incidents that are not stored yet.
func (m *Monitor) Status(ctx context.Context) (Status, error) { return m.statusWithin(ctx, freshFor) }

// statusWithin looks again unless the last look is younger than the age. Callers share a look, and it
// outlives one that gives up, so that a long first look is not begun again and again.
func (m *Monitor) statusWithin(ctx context.Context, age time.Duration) (Status, error) {
	done := make(chan sight, 1)
	go func(asked time.Time) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if last := m.last.Load(); !last.began.After(asked.Add(-age)) && ctx.Err() == nil {
			m.renew(context.WithoutCancel(ctx), *last)
		}
		done <- *m.last.Load()
	}(time.Now())
	select {
	case seen := <-done:
		return seen.status, cmp.Or(ctx.Err(), seen.err)
	case <-ctx.Done():
		return Status{}, context.Cause(ctx)
	}
}

// sight is the outcome of one look.
type sight struct {
	began  time.Time
	status Status
	err    error
	view   *View
}

func (m *Monitor) renew(ctx context.Context, last sight) {
	if !last.status.Time.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookFor)
		defer cancel()
	}
	last.began = time.Now()
	status, err := m.look(ctx)
	if last.err = err; err == nil {
		last.status, last.view = status, new(*m.view)
	}
	m.last.Store(&last)
}

// forgetIfRemade starts afresh if the pipeline was destroyed and has run again. An engine does not outlive that.
func (m *Monitor) forgetIfRemade(ctx context.Context) error {
	if m.tally != nil {
		return nil
	}
	v := m.view
	infos, err := v.Cluster.Describe(ctx, v.Cluster.StateTopic())
	if id := infos[v.Cluster.StateTopic()].ID; id != "" && id != m.stateID {
		if m.stateID != "" {
			*v, m.rejects = *newView(v.Pipeline, v.Cluster), rejects{}
		}
		m.stateID = id
	}
	return err
}

// Look gives a copy of the view as of the last Status, for reading runs and traces.
func (m *Monitor) Look() *View { return m.last.Load().view }

// Rejects gives the latest few of a stream's open rejects as of the last Status, newest first.
func (m *Monitor) Rejects(stream string) []ledger.Reject {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Concat(m.rejects.latest(pileName{stream, true}, latestKept), m.rejects.latest(pileName{stream, false}, latestKept))
}

// Record is Status, after which the incidents are stored as it shows them. It writes only what has changed.
func (m *Monitor) Record(ctx context.Context) (Status, error) {
	status, err := m.statusWithin(ctx, 0)
	if err != nil || status.changes == nil {
		return status, err
	}
	if !m.view.Watch.Webhook.IsSet() {
		return status, m.store(ctx, status.changes)
	}
	// Two processes that both opened an incident would tell the webhook twice.
	err = m.alone(ctx, func(ctx context.Context) error {
		if status, err = m.statusWithin(ctx, 0); err != nil {
			return err
		}
		return m.store(ctx, status.changes)
	})
	if errors.Is(err, errBusy) { // the other is sending, or has died
		err = m.store(ctx, status.changes)
	}
	return status, err
}

// reported are the incidents whose cause the engine has logged already.
var reported = []connector.Code{watch.RowsRejected, connector.SourceRefused, watch.Stuck}

func (m *Monitor) store(ctx context.Context, changes []change) error {
	records := make([]topic.Record, len(changes))
	for i, c := range changes {
		records[i] = c.Record(m.view.Cluster.Names)
	}
	if err := m.view.Cluster.Write(ctx, records); err != nil || m.tally == nil {
		return err
	}
	for _, c := range changes {
		log := m.tally.Log
		if c.Stream != "" {
			log = log.With("stream", c.Stream)
		}
		switch log = log.With("code", c.Code); {
		case !c.Open():
			log.Info("resolved")
		case c.worse && !slices.Contains(reported, c.Code):
			log.Warn(connector.Fatalf(c.Code, "%s", c.Cause).Hint("%s", c.Next).Error())
			if c.Phase == ledger.Data {
				m.tally.Update(c.Stream, func(t *ledger.Totals) { t.Incidents++ })
			}
		}
	}
	return nil
}

// The pause between two looks grows with what one takes and with the streams, so that looking costs little of the machine.
const (
	leastPause, mostPause = 2 * time.Second, 30 * time.Second
	pausePerLook          = 200
	pausePerStream        = 75 * time.Millisecond
	mostWebhookPause      = 5 * time.Minute
)

// Run records incidents and tells the webhook of them, until the context ends.
func (m *Monitor) Run(ctx context.Context) {
	var notifyAt time.Time
	for pause, failures := leastPause, 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		started := time.Now()
		status, err := m.Record(ctx)
		if pause = min(max(leastPause, pausePerLook*time.Since(started), pausePerStream*time.Duration(len(status.Streams))), mostPause); err != nil {
			m.tally.Log.Debug("incidents were not checked: " + err.Error()) // the engine meets the same, and says so
			continue
		}
		if time.Now().Before(notifyAt) {
			continue
		}
		switch err := m.Notify(ctx); {
		case err == nil:
			failures = 0
		case ctx.Err() == nil && !errors.Is(err, errBusy):
			m.tally.Log.Warn(err.Error())
			notifyAt, failures = time.Now().Add(min(leastPause<<min(failures, 10), mostWebhookPause)), failures+1
		}
	}
}

// Conclude records and notifies once more, when the engine has ended by itself. What fails is left to the next run.
func (m *Monitor) Conclude(ctx context.Context, failed bool) {
	m.loading.Store(false)
	recording, level := ctx, slog.LevelWarn
	if failed { // Kafka may be why
		var cancel context.CancelFunc
		recording, cancel = context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		level = slog.LevelDebug
	}
	if _, err := m.Record(recording); err != nil {
		m.tally.Log.Log(ctx, level, "incidents were not checked: "+err.Error())
	} else if err := m.Notify(ctx); err != nil {
		m.tally.Log.Warn(err.Error())
	}
}
