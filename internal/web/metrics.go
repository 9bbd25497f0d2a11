package web

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/status"
)

func metrics(options Options) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": options.Monitor.Look().Name}, registry).MustRegister(collector{options})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("pawl_"+name, help, labels, nil)
}

// These are read from Kafka, so every process gives the same.
var (
	up         = describe("up", "1 if the pipeline's state could be read from Kafka.")
	healthy    = describe("stream_healthy", "1 if the stream is not held up, and has no incident that waits to be acknowledged.", "stream")
	state      = describe("stream_state", "1 for the state that the stream is in, 0 for the others.", "stream", "state")
	lagRecords = describe("lag_records", "Records that the destination has yet to apply.", "stream")
	lagSeconds = describe("lag_seconds", "The age of the oldest record that the destination has yet to apply.", "stream")
	rejects    = describe("rejects", "Rows and files that are set aside.", "stream")
	lastNews   = describe("last_news_timestamp_seconds", "When the stream last published a row, to within a minute.", "stream")
	lastRun    = describe("last_run_timestamp_seconds", "When the stream's latest run was last recorded.", "stream")
	incident   = describe("incident", "1 for each open incident.", "stream", "phase", "code", "severity", "acknowledged")
	pending    = describe("pending_requests", "Requests, such as a backfill, that are not done.")
)

// rows counts what this process has done.
var rows = describe("rows_total", "Rows that this process has handled, by what became of them.", "stream", "outcome")

// scrapeFor is short of Prometheus's usual timeout, so that it learns of Kafka's silence from pawl_up.
const scrapeFor = 8 * time.Second

type collector struct{ Options }

// Describe sends nothing, since the streams are not known beforehand.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	if c.Tally != nil {
		for _, t := range c.Tally.Totals() {
			for outcome, count := range outcomes(t) {
				out <- prometheus.MustNewConstMetric(rows, prometheus.CounterValue, float64(count), t.Stream, outcome)
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeFor)
	defer cancel()
	s, err := c.Monitor.Status(ctx)
	if gauge(up, truth(err == nil)); err != nil {
		return
	}
	gauge(pending, float64(len(s.Pending)))
	for _, one := range s.Streams {
		gauge(healthy, truth(one.Healthy), one.Stream)
		gauge(lagRecords, float64(one.Lag), one.Stream)
		gauge(lagSeconds, float64(one.LagSeconds), one.Stream)
		gauge(rejects, float64(one.Rejects), one.Stream)
		for _, possible := range status.States {
			gauge(state, truth(one.State == possible), one.Stream, string(possible))
		}
		for desc, at := range map[*prometheus.Desc]time.Time{lastNews: one.LastNews, lastRun: one.LastRun.Updated} {
			if !at.IsZero() {
				gauge(desc, float64(at.Unix()), one.Stream)
			}
		}
	}
	for _, open := range s.Incidents {
		severity := "warning"
		if open.Critical {
			severity = "critical"
		}
		gauge(incident, 1, open.Stream, string(open.Phase), string(open.Code), severity, strconv.FormatBool(open.Acknowledged != nil))
	}
}

func outcomes(t ledger.Totals) map[string]int64 {
	return map[string]int64{
		"read": t.Read, "published": t.Published, "deleted": t.Deleted, "unchanged": t.Unchanged, "older": t.Older, "rejected": t.Rejected,
		"merged": t.Merged, "matched": t.Matched,
	}
}

func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
