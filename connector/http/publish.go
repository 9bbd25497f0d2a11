package http

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/schema"
)

// publish hands over the rows of a fetch as one unit, and notes in the id's progress what they prove.
func (r *round) publish(got *fetched) error {
	unit := connector.Unit{
		Stream: r.Name, Name: r.name(got.query), Rank: 1, Reading: connector.Window, Reread: r.reread, Whole: r.complete, Only: r.only(got.id),
	}
	if r.advance == byDays && r.cursor == r.date {
		unit.Days = connector.Days{First: got.Days.First.String(), Last: got.Days.Last.String()}
	}
	w, err := r.out.Begin(unit)
	if err != nil {
		return err
	}
	found := findings{newest: map[day]int64{}, blank: map[day]bool{}, highest: nothing}
	for _, p := range got.pages {
		if err == nil {
			err = r.putPage(w, got.query, p, &found)
		}
	}
	if w.Consumed(1); err == nil && r.complete && found.outside {
		err = &connector.Refused{
			Reason: "has rows of days that were not asked for, so under `complete` it proves nothing",
			Next:   "Check that the API reads {from} and {to} as the first and the last day; {until} is the day after. Or leave `complete` out.",
		}
	} else if err == nil {
		err = r.out.Advance()
	}
	if refused, ok := errors.AsType[*connector.Refused](err); ok {
		w.Refuse(refused)
		return cmp.Or(r.out.Advance(), error(failf(unfit, "the answer %s", refused.Reason).hint("%s", refused.Next)))
	} else if err != nil {
		return err
	}
	w.End(connector.Complete)
	r.note(got, found)
	return r.out.Advance()
}

func (r *round) putPage(w connector.Writer, q query, p *page, found *findings) error {
	judge, overlap := r.newJudge(w.Row()), p.overlap
	present := valueOf(schema.AppendLong(nil, schema.Present(r.cursorKind)), r.cursorKind)
	if r.cursorKind != schema.Timestamp && r.Future == allow {
		present = time.Now().UnixMicro()
	}
	read, err := r.eachRow(q, p, w.Row(), func(rows format.Reader) error {
		row, verdict := judge.row()
		if overlap--; overlap >= 0 || verdict == blank && r.EmptyRows == skip {
			w.Row().Reset()
			return nil
		}
		cursor := q.Days.Last.micros()
		if r.cursor >= 0 {
			cursor = valueOf(row[r.cursor], r.cursorKind)
		}
		if !w.Put(connector.Upsert, originOf(rows)) && verdict == sound {
			verdict = invalid
		}
		if r.cursorKind.Dated() && cursor > present && verdict == sound { // it is no proof of the days before it
			found.sound++
		} else {
			found.note(verdict, cursor, q.Days, r.advance == byDays)
		}
		if w.Full() {
			return r.out.Advance()
		}
		return nil
	})
	if err != nil || read == nil {
		return err
	}
	for _, name := range read.Fields() {
		if len(r.fields) < 2*schema.MaxColumns {
			r.fields[name] = true
		}
	}
	if absent := read.Absent(); len(absent) > 0 && r.answers == 0 && r.reading.subjects[q.id].Witness == nil {
		r.warn(fmt.Sprintf("no row of the first answer has %s; if the field has another name, set the column's `from`", strings.Join(absent, " or ")))
	}
	return nil
}

func (f *findings) note(v verdict, cursor int64, window span, windowed bool) {
	d := dayOf(cursor)
	switch inside := window.has(d); {
	case v == sound:
		if f.sound, f.highest = f.sound+1, max(f.highest, cursor); !windowed || cursor == nothing {
			return
		}
		if newest, known := f.newest[d]; inside && (!known || cursor > newest) {
			f.newest[d] = cursor
		}
		f.outside = f.outside || !inside
	case v == invalid || v == unreadable:
		f.flawed = true
	case v == blank && (span{window.First - 1, window.Last + 1}).has(d): // the API's days may be those of another zone
		f.blank[min(max(d, window.First), window.Last)] = true
	case v == future || cursor == nothing: // it may be the row of any day
		f.stray = true
	}
}

// note moves an id's progress on by a fetch that has been published.
func (r *round) note(got *fetched, found findings) {
	s := r.of(got.job)
	r.answers, r.strikes, s.strikes = r.answers+1, 0, 0
	if !got.again { // an idle poll is stored at its end, where it turns out to have changed nothing
		r.dirty[s] = true
	}
	if got.filled > 0 {
		if r.known.add(got.query); s.Witness == nil || got.Days.Last >= s.Witness.Days.Last {
			s.Witness = &query{Days: got.Days, After: got.After}
		}
	}
	if r.advance != byDays {
		if s.Fetched = r.Once && found.sound > 0 && !found.flawed; r.cursor >= 0 && !r.backfill {
			s.Mark = max(s.Mark, found.highest)
			s.Newest = s.Mark
		}
		return
	}
	before := s.Newest
	settled, newest := s.finish(got.Days, found, r.Settle, time.Now())
	if !settled {
		if s.owe(got.Days); s.partial == nil {
			s.partial = map[day]int64{}
		}
		s.partial[got.Days.First] = newest
	}
	if r.backfill {
		s.Newest = before // the next poll goes on from where it would have
		return
	}
	if s.Newest > before {
		for _, days := range s.silent {
			s.Done = s.Done.without(days)
		}
		jobs := r.windows(s, s.silent...)
		r.out.Expect(r.Name, int64(len(jobs)))
		r.queue, s.silent = append(r.queue, jobs...), nil
	}
	s.advance(s.all.First, s.partial)
}

// owe remembers the days of an open window that no poll would ask for.
func (s *subject) owe(window span) {
	if before := (span{window.First, min(window.Last, s.all.First-1)}); !before.empty() {
		s.Owed = s.Owed.with(stretch{before, nothing})
	}
}
