package connectortest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
)

// System is a source's side of a test: something empty that can be made to hold rows.
type System struct {
	// Source is the `source` as a YAML flow mapping, and Stream the inside of one for the stream.
	Source, Stream string
	// Put makes the system hold these rows, in place of any with their keys.
	Put func(rows []Row)
}

type sourceTest struct {
	*Pipeline
	system System
	want   map[int64][]Row
	// failAt, if above zero, counts down the calls of Advance and Settle to one that fails.
	failAt atomic.Int64
}

// Source tests a source.
func Source(t *testing.T, driver connector.Driver, newSystem func(*testing.T) System) {
	for name, test := range map[string]func(*testing.T, *sourceTest){
		"a rerun publishes nothing":       rerunPublishesNothing,
		"only changes are published":      onlyChangesArePublished,
		"it resumes after any failure":    resumesAfterAnyFailure,
		"it follows until it is canceled": followsUntilCanceled,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &sourceTest{system: newSystem(t), want: map[int64][]Row{}}
			s.Pipeline = NewPipeline(t, fmt.Sprintf("source: %s\nstreams: {things: {format: json, %s}}", s.system.Source, s.system.Stream), s.faulty(driver))
			test(t, s)
		})
	}
}

func (s *sourceTest) put(rows []Row) {
	s.system.Put(rows)
	for _, row := range rows {
		if history := s.want[row.ID]; len(history) == 0 || history[len(history)-1] != row {
			s.want[row.ID] = append(history, row)
		}
	}
}

func (s *sourceTest) exact() bool { return maps.EqualFunc(s.Published("things"), s.want, slices.Equal) }

// check fails unless the topic holds each version of each row once, and in order.
func (s *sourceTest) check() {
	s.t.Helper()
	got := s.Published("things")
	for id, want := range s.want {
		if !slices.Equal(got[id], want) {
			s.t.Fatalf("key %d was published as %v, not as %v", id, got[id], want)
		}
	}
	if len(got) != len(s.want) {
		s.t.Fatalf("the topic has %d keys, not %d", len(got), len(s.want))
	}
}

func rerunPublishesNothing(t *testing.T, s *sourceTest) {
	s.put(Rows(1, 500, 0))
	s.Once()
	s.check()
	s.Once()
	testkit.Must(t, os.RemoveAll(s.Cache))
	s.Once()
	s.check()
}

func onlyChangesArePublished(t *testing.T, s *sourceTest) {
	s.put(Rows(1, 100, 0))
	s.Once()
	for _, revision := range []int{1, 2, 1} { // going back to an earlier value is a change too
		s.put(slices.Concat(Rows(1, 40, 0), Rows(41, 45, revision), Rows(101, 103, revision)))
		if published := s.Once().Published; published != 8 {
			t.Errorf("revision %d published %d rows, not 8", revision, published)
		}
		testkit.Must(t, os.RemoveAll(s.Cache))
	}
	s.check()
}

func resumesAfterAnyFailure(t *testing.T, s *sourceTest) {
	fired := 0
	for step := range 5 {
		s.put(Rows(int64(1+30_000*step), int64(60_000+30_000*step), step))
		s.failAt.Store(int64(step + 1))
		if s.Once(); s.failAt.Load() <= 0 {
			fired++
		}
	}
	if s.check(); fired < 2 {
		t.Errorf("only %d failures were met", fired)
	}
}

func followsUntilCanceled(t *testing.T, s *sourceTest) {
	s.put(Rows(1, 10, 0))
	stop := s.Follow()
	for revision := 1; revision <= 3; revision++ {
		testkit.Await(t, "the rows", s.exact)
		s.put(Rows(8, 12, revision))
	}
	testkit.Await(t, "the last rows", s.exact)
	stop()
	s.Once()
	s.check()
}

// faulty wraps a driver so that failAt takes effect.
func (s *sourceTest) faulty(driver connector.Driver) connector.Driver {
	return connector.Driver{Name: driver.Name, NewSource: func(config connector.Config, entries []connector.Entry) (connector.Source, error) {
		source, err := driver.NewSource(config, entries)
		return faultySource{source, &s.failAt}, err
	}}
}

type faultySource struct {
	connector.Source
	failAt *atomic.Int64
}

func (f faultySource) Read(ctx context.Context, request connector.Request, out connector.Output) error {
	return f.Source.Read(ctx, request, faultyOutput{out, f.failAt})
}

type faultyOutput struct {
	connector.Output
	failAt *atomic.Int64
}

var errPlanted = errors.New("a failure that the test planted")

func (f faultyOutput) Advance(positions ...offsets.Position) error {
	if f.failAt.Add(-1) == 0 {
		return errPlanted
	}
	return f.Output.Advance(positions...)
}

func (f faultyOutput) Settle(stream string, positions ...offsets.Position) error {
	if f.failAt.Add(-1) == 0 {
		return errPlanted
	}
	return f.Output.Settle(stream, positions...)
}
