package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
)

var rows = connectortest.Rows

func scripted(t *testing.T) (*connectortest.Script, *connectortest.Pipeline) {
	t.Parallel()
	script := &connectortest.Script{}
	yaml := "source: {type: script}\ndefaults: {format: json, " + connectortest.Columns + "}\nstreams: {things: {}, others: {}}"
	return script, connectortest.NewPipeline(t, yaml, script.Driver())
}

func begin(t *testing.T, out connector.Output, stream string, rank uint32) connector.Writer {
	w, err := out.Begin(connector.Unit{Stream: stream, Name: "unit", Rank: rank})
	if err != nil {
		t.Error(err)
	}
	return w
}

func position(t *testing.T, request connector.Request) (n int64) {
	if len(request.Positions) > 0 {
		var err error
		if n, err = offsets.ValueOf[int64](request.Positions[0]); err != nil {
			t.Error(err)
		}
	}
	return n
}

func TestTwoStreamsCommitWithTheirSharedPosition(t *testing.T) {
	script, p := scripted(t)
	var starts []int64
	script.Play = func(_ context.Context, request connector.Request, out connector.Output) error {
		from := position(t, request)
		starts = append(starts, from)
		things, others := begin(t, out, "things", 1), begin(t, out, "others", 1)
		for id := from + 1; id <= 6; id++ {
			connectortest.Put(things, connector.Upsert, rows(id, id, 0)...)
			connectortest.Put(others, connector.Upsert, rows(id, id, len(starts))...)
			if id == 4 && len(starts) == 1 {
				return errors.New("cut off between a row and its position")
			}
			if err := out.Advance(offsets.NewPosition("", "log", "", id)); err != nil {
				return err
			}
		}
		return errors.Join(out.Settle("things"), out.Settle("others"))
	}
	p.Once()
	if !slices.Equal(starts, []int64{0, 3}) {
		t.Errorf("the attempts started at %v", starts)
	}
	others := p.Published("others")
	if len(p.Published("things")) != 6 || !slices.Equal(others[3], rows(3, 3, 1)) || !slices.Equal(others[4], rows(4, 4, 2)) {
		t.Errorf("the row without a position was kept, or another lost: %v", others)
	}
}

func TestUnitsThatFinishOutOfOrderKeepTheirRanks(t *testing.T) {
	script, p := scripted(t)
	script.Send(1, connector.Upsert, rows(1, 2, 1)...)
	p.Once()
	script.Play = func(_ context.Context, _ connector.Request, out connector.Output) error {
		early, late := begin(t, out, "things", 2), begin(t, out, "things", 3)
		connectortest.Put(late, connector.Upsert, slices.Concat(rows(1, 1, 1), rows(2, 3, 3))...)
		late.End(connector.Complete)
		err := out.Advance()
		connectortest.Put(early, connector.Upsert, rows(1, 3, 2)...)
		early.End(connector.Complete)
		return errors.Join(err, out.Settle("things"))
	}
	totals := p.Once()
	got := p.Published("things")
	if len(got[1]) != 1 || !slices.Equal(got[2], slices.Concat(rows(2, 2, 1), rows(2, 2, 3))) || !slices.Equal(got[3], rows(3, 3, 3)) || totals.Older != 3 {
		t.Errorf("the earlier window got through: %v, %+v", got, totals.Counts)
	}
}

func TestARefusedUnitLeavesNoTrace(t *testing.T) {
	script, p := scripted(t)
	script.Play = func(_ context.Context, request connector.Request, out connector.Output) error {
		if n := position(t, request); n != 0 {
			t.Errorf("the position moved to %d", n)
		}
		w := begin(t, out, "things", 1)
		connectortest.Put(w, connector.Upsert, rows(1, 1000, 0)...)
		connectortest.Put(w, connector.Upsert, slices.Repeat([]connectortest.Row{{ID: 5000, Amount: "x"}}, 101)...)
		refused, ok := errors.AsType[*connector.Refused](out.Advance(offsets.NewPosition("things", "k", "", 1)))
		if !ok || !strings.Contains(refused.Reason, "101 invalid rows among 1101") {
			t.Errorf("Advance gave %v", refused)
		}
		w.Refuse(refused)
		return out.Settle("things")
	}
	for range 2 {
		if totals := p.Once(); totals.Refused != 1 || len(p.Published("things")) != 0 {
			t.Errorf("got %+v", totals)
		}
	}
	script.Send(1, connector.Upsert, rows(1, 1000, 0)...)
	if published := p.Once().Published; published != 1000 {
		t.Errorf("the index kept refused rows: %d were published", published)
	}
}

func TestAPositionWaitsForHeldRows(t *testing.T) {
	script, p := scripted(t)
	script.Send(1, connector.Upsert, rows(1, 1, 0)...)
	p.Once()
	var starts []int64
	script.Play = func(_ context.Context, request connector.Request, out connector.Output) error {
		if starts = append(starts, position(t, request)); starts[len(starts)-1] == 1 {
			return nil
		}
		w := begin(t, out, "things", 2)
		connectortest.Put(w, connector.Upsert, rows(1, 1, 1)...)
		if err := out.Advance(offsets.NewPosition("things", "k", "", 1)); err != nil || len(starts) == 1 {
			return errors.Join(err, errors.New("cut off while a change is held"))
		}
		return out.Settle("things")
	}
	p.Once()
	p.Once()
	if got := p.Published("things")[1]; len(got) != 2 || !slices.Equal(starts, []int64{0, 0, 1}) {
		t.Errorf("the attempts started at %v and published %v", starts, got)
	}
	if runs := testkit.Count(t, "pawl."+p.Name+".runs"); runs < 2 {
		t.Errorf("the ledger has %d entries", runs)
	}
}

func TestAHeldRowDoesNotUndoAHigherVersionThatFollowsIt(t *testing.T) {
	script, p := scripted(t)
	p.Edit("source: {type: script}\nstreams: {things: {format: json, version: amount, " + connectortest.Columns + "}}")
	script.Send(1, connector.Upsert, rows(1, 2, 1)...)
	p.Once()
	corrected := []connectortest.Row{{ID: 1, Name: "corrected", Amount: "1.01"}, {ID: 2, Name: "corrected", Amount: "2.01"}}
	script.Send(2, connector.Upsert, slices.Concat(corrected, rows(1, 1, 2))...)
	p.Once()
	got := p.Published("things")
	if !slices.Equal(got[1], slices.Concat(rows(1, 1, 1), rows(1, 1, 2))) || !slices.Equal(got[2], append(rows(2, 2, 1), corrected[1])) {
		t.Errorf("got %v", got)
	}
}

func TestAFailingDayIsRetriedAsThatDay(t *testing.T) {
	script, p := scripted(t)
	days := []string{"monday", "monday", "tuesday", "monday"} // only the last two succeed
	script.Play = func(_ context.Context, _ connector.Request, out connector.Output) error {
		for len(days) > 0 {
			day := days[0]
			days = days[1:]
			w, err := out.Begin(connector.Unit{Stream: "things", Name: day, Rank: 1})
			if err != nil || len(days) >= 2 {
				return errors.Join(err, errors.New("no answer"))
			}
			connectortest.Put(w, connector.Upsert, rows(int64(len(days)), int64(len(days)), 0)...)
			if err := out.Settle("things"); err != nil {
				return err
			}
		}
		return nil
	}
	p.Once()
	latest, history := map[string]ledger.Run{}, ""
	testkit.Consume(t, "pawl."+p.Name+".runs", func(record *kgo.Record) {
		run, err := offsets.Unseal[ledger.Run](record.Value)
		testkit.Must(t, err)
		if earlier, known := latest[run.ID]; known && (earlier.Outcome != ledger.Running || earlier.Parent != run.Parent || earlier.Config != run.Config) {
			t.Errorf("%+v became %+v", earlier, run)
		}
		latest[run.ID] = run
	})
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		history += fmt.Sprintln(latest[id].Units, latest[id].Attempt, latest[id].Outcome)
	}
	if history != "[monday] 2 abandoned\n[tuesday] 1 published\n[monday] 1 published\n" {
		t.Errorf("the ledger has\n%s", history)
	}
}
