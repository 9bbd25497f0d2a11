// Package connectortest is the acceptance suite that every source and every sink has to pass.
// It runs the real engine against the Kafka broker that $KAFKA names.
package connectortest

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/testkit"
)

// Row is a row of the suite's one stream, "things", whose key is ID. Its columns are id, name and amount.
type Row struct {
	ID     int64  `json:"id"`
	Name   string `json:"name"`
	Amount string `json:"amount"` // a decimal(12,2), with both decimals
}

// Columns is the suite's stream as a source without a catalog declares it.
const Columns = `key: [id], columns: {id: long, name: string, amount: "decimal(12,2)"}`

// Rows makes the rows with ids from first to last. Each revision gives them other values.
func Rows(first, last int64, revision int) (rows []Row) {
	for id := first; id <= last; id++ {
		rows = append(rows, Row{id, fmt.Sprintf(`thing %d, "née" %d`, id, revision), fmt.Sprintf("%d.%02d", id, revision)})
	}
	return rows
}

// Pipeline is a pipeline with a name, topics and a cache of its own.
type Pipeline struct {
	t       *testing.T
	Name    string
	Cache   string
	path    string
	drivers []connector.Driver
}

// NewPipeline writes a pipeline file that has, after its name and brokers, this YAML.
func NewPipeline(t *testing.T, yaml string, drivers ...connector.Driver) *Pipeline {
	p := &Pipeline{t: t, Name: testkit.Name(), Cache: t.TempDir(), path: filepath.Join(t.TempDir(), "pawl.yaml"), drivers: drivers}
	p.Edit(yaml)
	return p
}

// Edit replaces the YAML.
func (p *Pipeline) Edit(yaml string) {
	head := fmt.Sprintf("name: %s\nkafka: {brokers: [%q], partitions: 3}\n", p.Name, testkit.Env(p.t, "KAFKA"))
	testkit.Must(p.t, os.WriteFile(p.path, []byte(head+yaml), 0o600))
}

// Load reads the pipeline file.
func (p *Pipeline) Load() *pipeline.Pipeline {
	p.t.Helper()
	loaded, err := pipeline.Load(p.path, p.drivers)
	testkit.Must(p.t, err)
	if loaded.Sink != nil {
		p.t.Cleanup(func() { _ = loaded.Sink.Close() })
	}
	return loaded
}

func (p *Pipeline) run(ctx context.Context, loaded *pipeline.Pipeline, once bool) (*ledger.Tally, error) {
	tally := &ledger.Tally{Log: slog.New(slog.NewTextHandler(p.t.Output(), nil))}
	return tally, engine.Run(ctx, loaded, engine.Options{Once: once, Cache: p.Cache, Tally: tally})
}

// Try runs the pipeline once, and returns the totals of each stream.
func (p *Pipeline) Try() []ledger.Totals {
	p.t.Helper()
	tally, err := p.run(p.t.Context(), p.Load(), true)
	testkit.Must(p.t, err)
	return tally.Totals()
}

// Once is Try for a run in which no stream may fail. It returns the first stream's totals.
func (p *Pipeline) Once() ledger.Totals {
	p.t.Helper()
	all := p.Try()
	for _, totals := range all {
		if totals.Error != "" {
			p.t.Fatalf("%s: %s", totals.Stream, totals.Error)
		}
	}
	return all[0]
}

// Follow runs the pipeline until the returned function is called.
func (p *Pipeline) Follow() (stop func()) {
	ctx, cancel := context.WithCancel(p.t.Context())
	loaded, done := p.Load(), make(chan error, 1)
	go func() {
		_, err := p.run(ctx, loaded, false)
		done <- err
		close(done)
	}()
	p.t.Cleanup(func() { testkit.Must(p.t, <-done) })
	return func() {
		cancel()
		testkit.Must(p.t, <-done)
	}
}

// Published reads a stream that has `format: json`: each key's rows in order, with a zero Row for a delete.
func (p *Pipeline) Published(stream string) map[int64][]Row {
	p.t.Helper()
	history := map[int64][]Row{}
	testkit.Consume(p.t, p.Name+"."+stream, func(record *kgo.Record) {
		var key, row Row
		if testkit.Must(p.t, json.Unmarshal(record.Key, &key)); record.Value != nil {
			testkit.Must(p.t, json.Unmarshal(record.Value, &row))
		}
		history[key.ID] = append(history[key.ID], row)
	})
	return history
}
