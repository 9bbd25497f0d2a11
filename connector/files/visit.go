package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
)

// visit is the reading of one file in one pass.
type visit struct {
	*pass
	sighting
	file       *file
	started    time.Time
	final      bool  // the file has settled
	sound      bool  // it still starts with what was read of it
	trusting   bool  // that it is, by a bookmark
	handedOver bool  // some of its rows have been
	reported   int64 // to the progress display
}

// examine finds out how the file has changed, and reads that. ErrUnfinished means that it has to settle.
func (v *visit) examine() error {
	switch {
	case v.complete.IsSet() && !v.final:
		return format.ErrUnfinished
	case !v.file.hasRows():
		return v.examineNew()
	}
	rest, err := v.reach()
	if err != nil {
		return v.unreadable(err)
	}
	defer rest.close()
	defer v.keepBookmark(rest)
	grown := len(rest.Peek(1)) > 0
	if v.file.Done && v.file.Open && grown {
		v.sound = false
	}
	switch {
	case rest.Err() != nil:
		return v.unreadable(rest.Err())
	case !v.sound && !v.final: // half of a rewrite would look like a file that has lost its other half
		return format.ErrUnfinished
	case !v.sound || v.file.Spoiled || v.rulesChanged(v.file) || (v.Rules.ByContent || v.complete.IsSet()) && (grown || !v.file.Done):
		// Equal rows are counted from the top, and only a whole read shows what is absent.
		return v.read(connector.Again, nil)
	case grown || !v.file.Done:
		return v.read(connector.Onward, rest)
	case v.file.Refused: // it was changed back
		return v.skip(*v.file, connector.Partial)
	}
	return v.out.Advance(v.change(v.file, v.stamped(*v.file))...)
}

func (v *visit) examineNew() error {
	if v.complete.IsSet() { // a copy counts: it says that things are again as they were
		return v.read(connector.First, nil)
	}
	whole, suspect, err := v.identify(v.sighting, v.final)
	switch original, known := v.contents().whole[whole.id()]; {
	case err != nil:
		return v.unreadable(err)
	case known && v.file.Copy && v.file.id() == whole.id():
		return v.out.Advance(v.change(v.file, v.stamped(*v.file))...)
	case known:
		outcome := connector.Repeat
		if original != nil && original.Keys == 0 { // one empty day is like another
			outcome = connector.Partial
		}
		return v.skip(file{rank: v.file.rank, path: v.path, content: whole, Done: true, Copy: true}, outcome)
	case suspect && !v.final: // half a copy of an old file would undo newer ones
		return format.ErrUnfinished
	}
	return v.read(connector.First, nil)
}

func (v *visit) stamped(next file) file {
	next.Stamp, next.Reliable, next.Refused, next.Growing = v.stamp, v.stamp.reliable(v.started) && !v.trusting, false, next.Growing && !v.final
	return next
}

func (v *visit) begin(reading connector.Reading) (connector.Writer, error) {
	whole := v.complete.IsSet() && reading != connector.Onward
	return v.out.Begin(connector.Unit{Stream: v.Name, Name: v.path, Rank: v.file.rank, Reading: reading, Whole: whole, Reread: v.rereading})
}

// skip records a file that has no rows to read.
func (v *visit) skip(next file, outcome connector.Outcome) error {
	w, err := v.begin(connector.Onward)
	if err != nil {
		return err
	}
	w.End(outcome)
	return v.out.Advance(v.change(v.file, v.stamped(next))...)
}

func (v *visit) unreadable(cause error) error {
	if outage, ok := errors.AsType[*format.Outage](cause); ok {
		return outage.Cause
	} else if errors.Is(cause, fs.ErrNotExist) {
		return cause
	}
	w, err := v.begin(connector.Onward)
	if err != nil {
		return err
	}
	return v.refuse(w, cause)
}

// refuse leaves the file's position where it is, and the file alone until it changes.
func (v *visit) refuse(w connector.Writer, cause error) error {
	refused, ok := errors.AsType[*connector.Refused](cause)
	if !ok && !v.final && errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, format.ErrUnfinished) {
		w.End(connector.Partial)
		return format.ErrUnfinished
	}
	if !ok {
		reason := strings.Replace(cause.Error(), io.ErrUnexpectedEOF.Error(), "it is cut off", 1)
		refused = &connector.Refused{Reason: "cannot be read: " + reason, Next: "Mend it or send it again, and it is read again."}
	}
	w.Refuse(refused)
	next := *v.file
	next.Refused, next.Spoiled, v.refused[v.path] = true, next.Spoiled || v.handedOver, v.stamp
	return v.out.Advance(v.change(v.file, next)...)
}

// read passes the file's rows to the engine. If rest is not nil, it stands where they start.
func (v *visit) read(reading connector.Reading, rest *opened) error {
	limit := int64(math.MaxInt64)
	if reading == connector.Witness {
		limit = v.file.Offset
	}
	in, err := v.openPart(v.sighting, v.final && (reading != connector.Witness || v.file.Done), 0, limit)
	if err != nil {
		return v.unreadable(err)
	}
	defer in.close()
	v.trusting = v.trusting && rest != nil
	next := v.stamped(file{rank: v.file.rank, path: v.path})
	next.Values = v.glob.identity(v.path)
	next.Head, _ = in.head()
	if v.complete.Table && v.file.rank < v.top && reading != connector.Witness {
		return v.passOver(in, next)
	}
	w, err := v.begin(reading)
	if err != nil {
		return err
	}
	rows, err := format.Open(v.path, in.Input, v.options, format.Target{
		Builder: w.Row(), Given: v.glob.values(v.path), Lenient: reading == connector.Witness, Where: v.where,
	})
	if err != nil {
		return v.refuseOrPass(w, reading, err)
	}
	if rest != nil {
		in, next.Keys, next.RejectedUnder, next.Growing = rest, v.file.Keys, v.file.RejectedUnder, !v.final
		rows.Continue(in.Input)
	}
	if v.joint == 0 && (reading == connector.Again || v.file.rank < v.top) {
		v.joint = v.file.rank
	}
	v.covered[v.file.rank], v.sound = reading != connector.Onward, true
	return v.copyRows(reading, rows, in, w, next)
}

// passOver records a file that holds the whole table, as a later one has since.
func (v *visit) passOver(in *opened, next file) error {
	if in.Skip(math.MaxInt64); in.Err() != nil {
		return v.unreadable(in.Err())
	}
	v.out.Warn(v.Name, v.path+" changes nothing, since a later file holds the whole table\n  To make it count, send it under a new name.")
	next.Mark, next.Done = in.Mark(), true
	return v.skip(next, connector.Partial)
}

func (v *visit) refuseOrPass(w connector.Writer, reading connector.Reading, cause error) error {
	if outage, ok := errors.AsType[*format.Outage](cause); ok {
		return outage.Cause
	} else if reading != connector.Witness {
		return v.refuse(w, cause)
	}
	w.Refuse(&connector.Refused{Reason: cause.Error()}) // it was read under earlier settings, and what it gave stands
	return nil
}

func (v *visit) copyRows(reading connector.Reading, rows format.Reader, in *opened, w connector.Writer, next file) error {
	keysBefore := next.Keys
	for more := true; more; {
		var err error
		for more && err == nil && !w.Full() {
			if more, err = rows.Next(); more && err == nil && !w.Put(connector.Upsert, rows.Origin()) {
				next.RejectedUnder = v.reading
			}
		}
		if changed := in.unchanged(); changed != nil {
			return changed
		}
		if err != nil {
			return v.refuseOrPass(w, reading, err)
		}
		next.Mark, next.Keys, next.Open = in.Mark(), keysBefore+w.Keys(), !rows.Closed()
		if !more {
			if next.Done = rows.Finished(); next.Done {
				w.End(connector.Complete)
			} else {
				w.End(connector.Partial)
			}
		}
		if err := v.advance(reading, next, more); err != nil {
			if _, refused := errors.AsType[*connector.Refused](err); refused {
				return v.refuse(w, err)
			}
			return err
		}
		v.handedOver = true
		consumed := v.stamp.Size - in.unread.N
		w.Consumed(consumed - v.reported)
		v.reported = consumed
	}
	if absent := rows.Absent(); len(absent) > 0 && reading == connector.First && !v.warned {
		v.warned = true
		v.out.Warn(v.Name, fmt.Sprintf("no row of %s has %s; if the field has another name, set the column's `from`", v.path, strings.Join(absent, " or ")))
	}
	if reading == connector.Witness {
		return nil
	}
	if err := v.out.Shows(v.Name, rows.Fields()); err != nil || next.Done {
		return err
	}
	return format.ErrUnfinished
}

// advance hands over the rows so far, and moves the file's position if they alone justify that.
func (v *visit) advance(reading connector.Reading, next file, more bool) error {
	if (reading == connector.First || reading == connector.Onward) && !v.complete.IsSet() {
		err := v.out.Advance(v.positions(v.file, next)...)
		if err == nil {
			v.change(v.file, next)
		}
		return err
	}
	if err := v.out.Advance(); err != nil || more || reading == connector.Witness {
		return err
	}
	v.keysLeft = v.keysLeft || reading == connector.Again && (next.Keys != v.file.Keys || v.file.Spoiled)
	v.deferred = append(v.deferred, v.change(v.file, next)...)
	return nil
}
