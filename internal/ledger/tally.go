package ledger

import (
	"log/slog"
	"slices"
	"sync"
)

// maxNotes is how many notes of one stream a tally keeps.
const maxNotes = 10

// Totals is what this process has done for one stream.
type Totals struct {
	Stream string `json:"stream"`
	Counts
	Merged   int64 `json:"merged"`   // rows written to the destination
	Matched  int64 `json:"matched"`  // rows that it already had
	Replayed bool  `json:"replayed"` // so that Restored and Corrected apply
	// Restored and Corrected are the merged rows that a replay found missing, and found different.
	Restored  int64 `json:"restored"`
	Corrected int64 `json:"corrected"`
	// Undelivered is how many of the rejects that the destination made while this process ran are still open.
	Undelivered int64    `json:"undelivered"`
	Incidents   int64    `json:"incidents"`       // that it opened without stopping
	Notes       []string `json:"notes,omitempty"` // the first few things that need a look
	Error       string   `json:"error,omitempty"` // why the stream stopped

	Reading, Delivering Progress `json:"-"`
}

// Progress is how much of some work is done, in any unit.
type Progress struct{ Done, Total int64 }

// NeedsLook tells whether the stream met something that its owner should see.
func (t Totals) NeedsLook() bool {
	return t.Rejected+t.Refused+t.Conflicts+t.Undelivered+t.Incidents > 0
}

// Since is the counts that have been added since an earlier copy.
func (t Totals) Since(earlier Totals) Totals {
	since := Totals{Stream: t.Stream, Counts: t.Counts, Merged: t.Merged - earlier.Merged, Undelivered: max(0, t.Undelivered-earlier.Undelivered)}
	since.addTimes(earlier.Counts, -1)
	return since
}

// Tally gathers the totals of all streams, and logs what needs a look as it happens. It may be shared.
type Tally struct {
	Log *slog.Logger

	mu      sync.Mutex
	streams []*Totals
	byName  map[string]*Totals
	efforts map[Work][]*Effort
}

// Update changes a stream's totals.
func (t *Tally) Update(stream string, change func(*Totals)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	totals := t.byName[stream]
	if totals == nil {
		if t.byName == nil {
			t.byName = map[string]*Totals{}
		}
		totals = &Totals{Stream: stream}
		t.byName[stream], t.streams = totals, append(t.streams, totals)
	}
	change(totals)
}

// Note tells the user of something that needs a look.
func (t *Tally) Note(stream, message string) {
	t.Log.Warn(message, "stream", stream)
	t.Update(stream, func(totals *Totals) {
		if len(totals.Notes) < maxNotes {
			totals.Notes = append(totals.Notes, message)
		}
	})
}

// NoteRejects tells the user of the first few of some rejects.
func (t *Tally) NoteRejects(stream string, rejects []Reject) {
	const shown = 3
	for _, reject := range rejects[:min(len(rejects), shown)] {
		t.Note(stream, "rejected "+reject.String())
	}
}

// Fail records why a stream stopped.
func (t *Tally) Fail(stream string, err error) {
	repeated := false
	t.Update(stream, func(totals *Totals) { repeated, totals.Error = totals.Error == err.Error(), err.Error() })
	if !repeated { // by another lane, or by the other loop
		t.Log.Error(err.Error(), "stream", stream)
	}
}

// Failed tells whether a stream has stopped.
func (t *Tally) Failed(stream string) (failed bool) {
	t.Update(stream, func(totals *Totals) { failed = totals.Error != "" })
	return failed
}

// Totals copies the totals, in the order in which the streams were first named.
func (t *Tally) Totals() []Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]Totals, len(t.streams))
	for i, totals := range t.streams {
		all[i] = *totals
		all[i].Notes = slices.Clone(totals.Notes)
	}
	return all
}

// Moved counts the rows that have been committed to Kafka or to the destination.
func (t *Tally) Moved() (rows int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, totals := range t.streams {
		rows += totals.Read + totals.Merged + totals.Matched
	}
	return rows
}
