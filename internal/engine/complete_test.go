package engine_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
)

// sending is one complete file. A row's name is its scope.
type sending struct {
	rank    uint32
	rows    []connectortest.Row
	outcome connector.Outcome
}

func (s sending) put(out connector.Output, reading connector.Reading) error {
	w, err := out.Begin(connector.Unit{Stream: "things", Name: fmt.Sprint("file ", s.rank), Rank: s.rank, Reading: reading, Whole: true, Certain: true})
	if err != nil {
		return err
	}
	connectortest.Put(w, connector.Upsert, s.rows...)
	w.End(s.outcome)
	return out.Advance()
}

// Whatever is sent, cut off or read again, the topic holds for each scope the rows of the last whole file that had it.
func TestTheHighestCompleteUnitCounts(t *testing.T) {
	t.Parallel()
	script := &connectortest.Script{}
	p := connectortest.NewPipeline(t, "source: {type: script}\nstreams: {things: {complete: [name], format: json, "+connectortest.Columns+"}}", script.Driver())
	random, model := rand.New(rand.NewPCG(7, 1)), map[int64]connectortest.Row{}
	var sent []sending
	for range 4 {
		first, changes := len(sent), 0
		for range 8 {
			file, after := sending{rank: uint32(len(sent) + 1), outcome: connector.Outcome(min(1, random.IntN(5)))}, maps.Clone(model)
			for _, scope := range random.Perm(4)[:1+random.IntN(2)] {
				maps.DeleteFunc(after, func(_ int64, row connectortest.Row) bool { return row.Name == strconv.Itoa(scope) })
				for _, n := range random.Perm(6)[:1+random.IntN(6)] {
					row := connectortest.Row{ID: int64(10*scope + n), Name: strconv.Itoa(scope), Amount: fmt.Sprint(random.IntN(8)/7, ".00")}
					file.rows, after[row.ID] = append(file.rows, row), row
				}
			}
			if sent = append(sent, file); file.outcome == connector.Complete {
				for id := range int64(40) {
					if model[id] != after[id] {
						changes++
					}
				}
				model = after
			}
		}
		script.Play = func(_ context.Context, _ connector.Request, out connector.Output) (err error) {
			for _, file := range sent[first:] {
				err = errors.Join(err, file.put(out, connector.First), out.Settle("things"))
			}
			for _, file := range sent { // as after a rewrite
				err = errors.Join(err, file.put(out, connector.Witness))
			}
			return errors.Join(err, out.Settle("things"))
		}
		if published := p.Once().Published; published != int64(changes) {
			t.Errorf("%d records were published for %d changes", published, changes)
		}
		for id, versions := range p.Published("things") {
			if want, live := model[id]; live && versions[len(versions)-1] != want || !live && versions[len(versions)-1].Amount != "" {
				t.Fatalf("key %d has %v, and should have %v", id, versions, want)
			}
		}
	}
}

func TestAKeyThatComesTwiceInAWindowDoesNotFlap(t *testing.T) {
	script, p := scripted(t)
	script.Play = func(_ context.Context, _ connector.Request, out connector.Output) error {
		w, err := out.Begin(connector.Unit{Stream: "things", Name: "window", Rank: 1, Reading: connector.Window})
		connectortest.Put(w, connector.Upsert, slices.Concat(rows(1, 1, 0), rows(1, 1, 1))...)
		return errors.Join(err, out.Settle("things"))
	}
	p.Once()
	if again := p.Once().Published; again != 0 || !slices.Equal(p.Published("things")[1][1:], rows(1, 1, 1)) {
		t.Errorf("the second poll published %d: %v", again, p.Published("things"))
	}
}
