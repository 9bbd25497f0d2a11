package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// The shares of a retention at which its incident stays open, opens, and is critical.
const (
	riskStays    = 0.4
	riskOpens    = 0.5
	riskCritical = 0.8
)

// Layouts is p.Layouts.
func Layouts(p *pipeline.Pipeline, state *store.Store) ([]*topic.Layout, error) {
	return p.Layouts(state)
}

// CheckRetention opens and resolves RETENTION_AT_RISK, without reading any record, and returns those that are open.
func CheckRetention(ctx context.Context, p *pipeline.Pipeline, cluster *topic.Cluster, state *store.Store) (open []ledger.Incident, failure error) {
	var records []topic.Record
	judge := func(incident ledger.Incident, used float64) {
		incident.Code, incident.Critical = connector.RetentionAtRisk, used >= riskCritical
		switch stored := incident.Stored(state); {
		case used >= riskOpens || used >= riskStays && stored.Open():
			open, records = append(open, incident), append(records, incident.Raise(state, cluster.Names)...)
		case stored.Open():
			records = append(records, stored.Resolve(cluster.Names))
		}
	}
	const next = "Start the pipeline, or `pawl resume` it."
	if keeper, keeps := p.Source.(connector.Keeper); keeps {
		used, what, err := keeper.Retention(ctx)
		if failure = err; err == nil {
			judge(ledger.Incident{Phase: ledger.Source, Cause: what, Next: next + " If it is not needed any more, run `pawl destroy --yes`."}, used)
		}
	}
	if p.Sink != nil {
		ages, err := undeliveredAges(ctx, p, cluster, state)
		for stream, used := range ages {
			judge(ledger.Incident{Stream: stream, Phase: ledger.Destination, Cause: fmt.Sprintf("records have waited for over %.0f %% of the topic's retention", 100*used), Next: next}, used)
		}
		failure = errors.Join(failure, err)
	}
	return open, errors.Join(failure, cluster.Write(ctx, records))
}

// undeliveredAges gives, for each stream, the highest of the three shares of its retention that an undelivered record has reached.
func undeliveredAges(ctx context.Context, p *pipeline.Pipeline, cluster *topic.Cluster, state *store.Store) (map[string]float64, error) {
	layouts, err := p.Layouts(state)
	if err != nil || len(layouts) == 0 {
		return nil, err
	}
	var names []string
	for _, layout := range layouts {
		names = append(names, layout.Topic)
	}
	infos, err := cluster.Inspect(ctx, names...)
	if err != nil {
		return nil, err
	}
	delivered, err := cluster.Delivered(ctx)
	ages := map[string]float64{}
	for _, layout := range layouts {
		retention := infos[layout.Topic].Retention
		ages[layout.Stream] = 0
		for _, share := range []float64{riskStays, riskOpens, riskCritical} {
			if err != nil || retention == 0 || delivered[layout.Topic] == nil { // a destination that has nothing yet can miss no delete
				break
			}
			var younger []int64
			younger, err = cluster.Since(ctx, layout.Topic, time.Now().Add(-time.Duration(share*float64(retention))))
			behind := false
			for partition, first := range younger {
				behind = behind || delivered[layout.Topic][int32(partition)].At < first
			}
			if !behind {
				break
			}
			ages[layout.Stream] = share
		}
	}
	if err != nil {
		return nil, err
	}
	return ages, nil
}
