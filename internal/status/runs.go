package status

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// Runs reads the latest runs of the selected streams, or of only one, in the order in which they started.
// A count of 0 is all. It reads back from the ledger's end, no further than it must.
func (v *View) Runs(ctx context.Context, only string, count int) ([]ledger.Run, error) {
	name := v.Cluster.RunsTopic()
	ends, err := v.Cluster.StableEnds(ctx, name)
	if err != nil {
		return nil, err
	}
	entries := map[string][]byte{}
	for to, reach := ends[0], int64(16*count); ; reach *= 8 {
		from := max(0, to-reach)
		if count == 0 {
			from = 0
		}
		// Every run that started after the first record's time has all its records in what was read.
		var covered time.Time
		earlier := map[string][]byte{}
		err := v.Cluster.Scan(ctx, name, []topic.Span{{From: from, To: to}}, func(record *kgo.Record) error {
			if covered.IsZero() {
				covered = record.Timestamp
			}
			if v.wants(record.Value, only) {
				earlier[string(record.Key)] = slices.Clone(record.Value)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		maps.Copy(earlier, entries)
		entries, to = earlier, from
		ids := slices.Sorted(maps.Keys(entries))
		if count > 0 {
			ids = ids[max(0, len(ids)-count):]
		}
		if from > 0 && len(ids) == count {
			if started, _ := ledger.TimeOf(ids[0]); !covered.IsZero() && started.After(covered) {
				from = 0
			}
		}
		if from == 0 {
			runs := make([]ledger.Run, len(ids))
			for i, id := range ids {
				if runs[i], err = v.unsealRun(id, entries[id]); err != nil {
					return nil, err
				}
			}
			return runs, nil
		}
	}
}

// wants tells whether an entry is one of a selected stream, without decoding it. A damaged one is shown.
func (v *View) wants(sealed []byte, only string) bool {
	_, rest, found := bytes.Cut(sealed, []byte(`"stream":"`))
	stream, _, _ := bytes.Cut(rest, []byte(`"`))
	return !found || (only == "" || only == string(stream)) && v.Layout(string(stream)) != nil
}

// unsealRun fails only on a newer format. A damaged entry is a run that says so.
func (v *View) unsealRun(id string, sealed []byte) (ledger.Run, error) {
	run, err := offsets.Unseal[ledger.Run](sealed)
	if errors.Is(err, offsets.ErrNewer) {
		return run, fmt.Errorf("the stored run %s cannot be used: %w", id, err)
	} else if err != nil {
		run = ledger.Run{ID: id, Outcome: "damaged", Error: "its entry cannot be used: " + err.Error()}
		run.Started, _ = ledger.TimeOf(id)
	}
	return run.Settled(v.State), nil
}

// final tells whether there is no point in looking for a later entry of a run.
func final(sealed []byte) bool {
	run, _ := offsets.Unseal[ledger.Run](sealed)
	return sealed != nil && run.Outcome != ledger.Running
}

// Lineage reads a run and its nearest ancestors, oldest first. It is empty if there is no such run.
func (v *View) Lineage(ctx context.Context, id string) (lineage []ledger.Run, err error) {
	const most = 20
	for near := map[string][]byte{}; id != "" && len(lineage) < most; id = lineage[0].Parent {
		if !final(near[id]) {
			if near, err = v.near(ctx, id); err != nil || near[id] == nil {
				break
			}
		}
		run, err := v.unsealRun(id, near[id])
		if err != nil {
			return nil, err
		}
		lineage = slices.Insert(lineage, 0, run)
	}
	return lineage, err
}

var errFound = errors.New("found")

// near reads a run's last entry, and the entries just before its first, which its ancestors tend to be among. An id tells when its run started.
func (v *View) near(ctx context.Context, id string) (map[string][]byte, error) {
	const before = 500
	name, entries := v.Cluster.RunsTopic(), map[string][]byte{}
	started, valid := ledger.TimeOf(id)
	if !valid {
		return nil, nil
	}
	starts, err := v.Cluster.Since(ctx, name, started)
	if err != nil {
		return nil, err
	}
	ends, err := v.Cluster.StableEnds(ctx, name)
	if err != nil {
		return nil, err
	}
	err = v.Cluster.Scan(ctx, name, []topic.Span{{From: max(0, starts[0]-before), To: ends[0]}}, func(record *kgo.Record) error {
		sought := string(record.Key) == id
		if sought || record.Offset < starts[0] {
			entries[string(record.Key)] = slices.Clone(record.Value)
		}
		if sought && final(record.Value) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return entries, err
}
