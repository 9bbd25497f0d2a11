package http

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

const (
	idPrefix = "id:" // of the keys of positions
	// listEvery is the longest time for which a change to the ids goes unnoticed.
	listEvery = time.Minute
)

// reading is one call of Read.
type reading struct {
	*fetcher
	request  connector.Request
	out      connector.Output
	subjects map[string]*subject
	listed   []*subject // at the last look
	highest  int64      // the highest watermark of any id, as it is stored
	digest   string     // of the rules
	raised   map[connector.Code]string
	warned   map[string]bool
}

// subject is one id of a stream.
type subject struct {
	progress
	id       string
	stored   []byte
	floor    int64 // the watermark from before a reset, which is shown until the reset has passed it
	due      time.Time
	failures int // polls in a row

	// These are of the current poll.
	all     span          // from its start to its end
	silent  []span        // what it does not ask for again, unless a new row comes up
	partial map[day]int64 // see progress.advance
	strikes int           // fetches that have failed in a row
	failure *failure
}

func (r *reading) load() (err error) {
	r.highest, r.digest, r.raised, r.warned = nothing, r.Rules.Digest(), map[connector.Code]string{}, map[string]bool{}
	for _, position := range r.request.Positions {
		id, isID := strings.CutPrefix(position.Key, idPrefix)
		if isID != r.ForEach.isSet() {
			continue
		} else if !isID {
			id = ""
		}
		s := &subject{id: id, stored: position.Value, floor: nothing}
		if s.progress, err = offsets.ValueOf[progress](position); err != nil && !r.request.Fresh {
			return err
		}
		if start := s.Start; r.request.Fresh {
			s.progress, s.stored = newProgress(), nil
			if s.Start = start; position.Watermark != "" {
				s.floor = r.parseWatermark(position.Watermark)
			}
		}
		if lower, lowered := r.request.Lower[r.Name]; lowered {
			s.lower(r.parseWatermark(lower))
		}
		r.subjects[id] = s
		r.client.liedOn.Store(max(r.client.liedOn.Load(), int64(s.LiedOn)))
	}
	return nil
}

// list looks at the ids, and finds where each starts.
func (r *reading) list(ctx context.Context) error {
	ids, err := r.ForEach.list(ctx, r.request)
	if err != nil {
		return err
	}
	if r.listed = r.listed[:0]; len(ids) == 0 && (!r.request.Follow || r.ForEach.Stream == "") {
		r.warn("`for_each` has no ids, so there is nothing to ask for")
	}
	for _, id := range ids {
		s := r.subjects[id]
		if s == nil {
			s = &subject{id: id, progress: newProgress(), floor: nothing}
			r.subjects[id] = s
		}
		if r.resumes && s.Start == "" {
			if err := r.resume(ctx, s); err != nil {
				return err
			}
		}
		r.listed = append(r.listed, s)
	}
	return nil
}

// resume takes an id's start from the destination. That is stored before any row is published, since rows come in no order.
func (r *reading) resume(ctx context.Context, s *subject) error {
	text, err := r.request.Delivered(ctx, r.Name, r.only(s.id))
	if err != nil {
		return err
	}
	newest := r.parseWatermark(text)
	switch {
	case newest == nothing && r.request.Trial && r.advance == byDays: // a trial has no table
		s.Start = cmp.Or(r.start, (today() - silentDays).String())
	case newest == nothing:
		s.Start = r.start
	case r.advance == byNumber:
		s.Start, s.Mark, s.Newest = text, newest, newest
		s.Witness = &query{After: strconv.FormatInt(newest-1, 10)}
	default:
		first, last := dayOf(newest-r.Lookback.Microseconds()), dayOf(newest)
		s.Start, s.Mark, s.Newest = first.String(), newest, newest
		if s.Witness = (&query{Days: span{first, last}}); r.window > 0 {
			s.Witness.Days.First = max(first, last-r.window+1)
		}
	}
	return nil
}

func (r *reading) only(id string) connector.Match {
	if r.idColumn < 0 {
		return connector.Match{}
	}
	return connector.Match{Column: r.Rules.Inputs[r.idColumn].Name, Value: id}
}

func (r *reading) startOf(s *subject) string {
	if r.resumes {
		return s.Start
	}
	return r.start
}

// poll asks for what is new of the ids that are due.
func (r *reading) poll(ctx context.Context) error {
	if err := r.list(ctx); err != nil {
		return err
	}
	now := time.Now()
	due := slices.DeleteFunc(slices.Clone(r.listed), func(s *subject) bool { return s.due.After(now) || r.Once && s.Fetched })
	if err := (&round{reading: r, subjects: due, keeps: true}).run(ctx); err != nil {
		return err
	}
	for _, s := range due {
		s.due = now.Add(r.Every)
		if s.failures++; s.failure == nil {
			s.failures = 0
		} else if s.failure.kind < unfit {
			s.due = time.Now().Add(min(r.Every, 10*r.client.Wait<<min(s.failures-1, 20)))
		}
	}
	return nil
}

func (r *reading) untilDue() time.Duration {
	wait := r.Every
	if r.ForEach.isSet() {
		wait = min(wait, listEvery)
	}
	for _, s := range r.listed {
		if !r.Once || !s.Fetched {
			wait = min(wait, time.Until(s.due))
		}
	}
	return wait
}

// reread is a reset, a backfill or a reconcile. The last first catches up, and moves no position, since it may only compare.
func (r *reading) reread(ctx context.Context) error {
	asked := r.request.Range
	again := &round{reading: r, reread: true, keeps: true, backfill: asked.Days != (connector.Days{}) || asked.IDs != nil}
	prepare := r.list
	if !again.backfill && !r.request.Fresh {
		prepare, again.keeps = r.poll, false
	}
	if err := prepare(ctx); err != nil {
		return err
	}
	if again.subjects = r.listed; asked.IDs == nil || !r.ForEach.isSet() {
		return again.run(ctx)
	}
	again.subjects = slices.DeleteFunc(slices.Clone(r.listed), func(s *subject) bool { return !slices.Contains(asked.IDs, s.id) })
	if err := again.run(ctx); err != nil {
		return err
	}
	for _, id := range asked.IDs {
		if !slices.ContainsFunc(again.subjects, func(s *subject) bool { return s.id == id }) {
			return r.out.Raise(r.Name, connector.Fatalf(FetchFailed, "%q is not among the ids of `for_each`, so it was not fetched", id).Hint("Check its spelling, or add it to the ids."))
		}
	}
	return nil
}

// changed gives the positions of those subjects that differ from what is stored.
func (r *reading) changed(subjects []*subject) (positions []offsets.Position) {
	highest := r.highest
	for _, s := range subjects {
		key := offsets.MainKey
		if r.ForEach.isSet() {
			key = idPrefix + s.id
		}
		s.LiedOn = day(r.client.liedOn.Load())
		position := offsets.NewPosition(r.Name, key, s.id, s.progress)
		if position.Watermark = r.watermark(max(s.Mark, s.floor)); !bytes.Equal(position.Value, s.stored) {
			positions, s.stored = append(positions, position), position.Value
		}
		highest = max(highest, s.Mark, s.floor)
	}
	if r.ForEach.isSet() && highest > r.highest && positions != nil {
		if r.highest == nothing {
			for _, s := range r.subjects {
				highest = max(highest, s.Mark, s.floor)
			}
		}
		summary := offsets.NewPosition(r.Name, offsets.MainKey, "", newProgress())
		summary.Watermark, r.highest = r.watermark(highest), highest
		positions = append(positions, summary)
	}
	return positions
}

func (r *reading) warn(message string) {
	if !r.warned[message] {
		r.warned[message] = true
		r.out.Warn(r.Name, message)
	}
}

// name is what the ledger and messages call a fetch. It is not the address, which may hold a key.
func (r *reading) name(q query) string {
	var parts []string
	if q.id != "" {
		parts = append(parts, q.id)
	}
	switch r.advance {
	case byDays:
		parts = append(parts, q.Days.String())
	case byNumber:
		parts = append(parts, "after "+q.After)
	}
	return cmp.Or(strings.Join(parts, ", "), "the response")
}
