package ledger

import (
	"context"
	"testing"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// written is a state topic that holds these records.
type written []topic.Record

func (w written) ReadFrom(_ context.Context, _ int64, each func(string, []byte) error) (int64, error) {
	for _, record := range w {
		if err := each(record.Key, record.Value); err != nil {
			return 0, err
		}
	}
	return int64(len(w)), nil
}

// A process that was cut off can have its "running" arrive after its successor has finished the request.
func TestALateWriteDoesNotReopenARequest(t *testing.T) {
	request := Request{ID: "r", Kind: Replay, Streams: []string{"orders"}, Phases: []Phase{Destination}}
	running, _ := Run{}.Then(request.Work("orders", Destination, ""), "shop")
	finished := running
	finished.Outcome = Replayed
	state := store.New(written(append(finished.Records("shop"), running.Records("shop")...)))
	if err := state.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	if run, done := request.Progress(state, "orders", Destination); !done || run.Outcome != Replayed {
		t.Errorf("the request is open again: %+v", run)
	}
	if run := Latest(state, "orders"); run.Outcome != Replayed {
		t.Errorf("the stream's latest run is %s", run.Outcome)
	}
}
