package http

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/http/apitest"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// simulation runs the source on the clock of package synctest, which starts on 2000-01-01. It stands in
// for the engine, so that weeks and thousands of requests take no time.
type simulation struct {
	connector.Output
	t         *testing.T
	source    *source
	task      connector.Task
	rows      map[string]string // by key
	positions map[string]offsets.Position
	incidents map[connector.Code]string
	stored    func(offsets.Position) // or nil
	lower     map[string]string
}

// network carries requests to a handler, each way in up to a millisecond.
type network struct{ http.Handler }

func (n network) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	time.Sleep(rand.N(time.Millisecond))
	n.ServeHTTP(recorder, r.Clone(r.Context()))
	time.Sleep(rand.N(time.Millisecond))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	answer := recorder.Result()
	if answer.Request = r; answer.Header.Get("Connection") != "close" {
		answer.ContentLength = int64(recorder.Body.Len())
	}
	return answer, nil
}

const prices = `from: "/daily/{id}?start={from}&end={to}", records: data, cursor: day, key: [symbol, day], columns: {symbol: {type: string, from: "{id}"}, day: date, close: long}, `

func simulate(t *testing.T, api http.Handler, settings, stream string, test func(*simulation)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		loaded := connectortest.NewPipeline(t, fmt.Sprintf("source: {type: http, url: 'http://api.test', %s}\nstreams: {rows: {%s}}", settings, stream), Driver).Load()
		s := &simulation{t: t, source: loaded.Source.(*source), rows: map[string]string{}, positions: map[string]offsets.Position{}, incidents: map[connector.Code]string{}}
		s.source.client.transport.RegisterProtocol("http", network{api})
		tasks, err := s.source.Describe(t.Context())
		testkit.Must(t, err)
		s.task = tasks[0]
		test(s)
	})
}

func (s *simulation) read(ctx context.Context, follow bool) error {
	return s.source.Read(ctx, connector.Request{Task: s.task, Follow: follow, Lower: s.lower, Positions: slices.Collect(maps.Values(s.positions))}, s)
}

func (s *simulation) once() {
	s.t.Helper()
	testkit.Must(s.t, s.read(s.t.Context(), false))
}

// follow runs for a time, and is then cut off wherever it is.
func (s *simulation) follow(length time.Duration) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), length)
	defer cancel()
	if err := s.read(ctx, true); ctx.Err() == nil {
		s.t.Fatal(err)
	}
}

// missing lists the API's rows, up to a day, that have not been published as they are.
func (s *simulation) missing(api *apitest.API, id, first, last string) (days []string) {
	for _, row := range api.Rows(id, first, last) {
		if !strings.HasSuffix(s.rows[fmt.Sprintf("symbol=%s, day=%s", id, row.Day)], ":"+*row.Close+"}") {
			days = append(days, row.Day)
		}
	}
	return days
}

func (s *simulation) exact(api *apitest.API, id, first string) {
	s.t.Helper()
	if missing := s.missing(api, id, first, today().String()); missing != nil {
		s.t.Fatalf("%s lacks %d days: %.200s", id, len(missing), fmt.Sprint(missing))
	}
}

func (s *simulation) watermark(id string) string { return s.positions[idPrefix+id].Watermark }

func (s *simulation) Begin(connector.Unit) (connector.Writer, error) {
	return &simulatedWriter{simulation: s, builder: s.task.Streams[0].Rules.NewBuilder()}, nil
}

func (s *simulation) Advance(positions ...offsets.Position) error {
	for _, position := range positions {
		if before := s.positions[position.Key].Watermark; s.lower == nil && position.Watermark < before && len(position.Watermark) <= len(before) {
			s.t.Errorf("the watermark of %s went back from %s to %s", position.Key, before, position.Watermark)
		}
		if s.positions[position.Key] = position; s.stored != nil {
			s.stored(position)
		}
	}
	return nil
}

func (s *simulation) Settle(_ string, positions ...offsets.Position) error {
	return s.Advance(positions...)
}

func (s *simulation) Raise(_ string, cause *connector.Fatal) error {
	s.incidents[cause.Code] = cause.Error()
	return nil
}

func (s *simulation) Resolve(_ string, code connector.Code) error {
	delete(s.incidents, code)
	return nil
}

func (*simulation) Holding(string) bool          { return false }
func (*simulation) Expect(string, int64)         {}
func (*simulation) Warn(string, string)          {}
func (*simulation) Shows(string, []string) error { return nil }

type simulatedWriter struct {
	connector.Writer
	simulation *simulation
	builder    *schema.Builder
}

func (w *simulatedWriter) Put(connector.Op, connector.Origin) bool {
	defer w.builder.Reset()
	row, invalid := w.builder.Finish()
	if rows := w.builder.Rules().Schema; invalid == nil {
		w.simulation.rows[rows.KeyText(rows.AppendKey(nil, row))] = string(rows.AppendObject(nil, row))
	}
	return invalid == nil
}

func (w *simulatedWriter) Row() *schema.Builder { return w.builder }
func (*simulatedWriter) Full() bool             { return false }
func (*simulatedWriter) Consumed(int64)         {}
func (*simulatedWriter) End(connector.Outcome)  {}
