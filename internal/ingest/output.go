package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// output is one attempt's connector.Output.
type output struct {
	Job
	ctx     context.Context
	env     Env
	queue   *queue
	streams map[string]*stream
	keySets map[string]*keySet // of other streams, for Request.Keys
	writers []*writer          // open, or closed with something left to record
	holders []*stream          // whose reads hold rows
	heavy   int                // reads with large buffers; the task has a turn while there are any
	// withNext are records that may only commit once the source has taken up its positions.
	withNext []topic.Record
	waiting  *connector.Fatal // why the log is not read
	opened   bool             // the source has been called
}

func (o *output) Begin(unit connector.Unit) (connector.Writer, error) { return o.begin(unit) }

func (o *output) begin(unit connector.Unit) (*writer, error) {
	s := o.streams[unit.Stream]
	if s == nil {
		return nil, fmt.Errorf("the source began a unit of %q, which is no stream of its task", unit.Stream)
	}
	if err := s.beginRead(unit); err != nil {
		return nil, err
	}
	if unit.Reading != connector.Log && unit.Reading != connector.Window && !s.read.heavy {
		if o.heavy == 0 && !o.Task.Log { // a log cannot wait
			select {
			case o.env.Turns <- struct{}{}:
			case <-o.ctx.Done():
				return nil, context.Cause(o.ctx)
			}
		}
		o.heavy, s.read.heavy = o.heavy+1, true
	}
	s.read.logOnly = s.read.logOnly && unit.Reading == connector.Log
	if unit.Reading == connector.Snapshot {
		if err := s.beginSnapshot(unit); err != nil {
			return nil, err
		}
	}
	w := newWriter(s, unit)
	o.writers = append(o.writers, w)
	return w, nil
}

func (o *output) Advance(positions ...offsets.Position) error {
	for _, w := range o.writers {
		if refused := w.vet(); refused != nil {
			refused.Stream = w.stream.Name
			return refused
		}
	}
	for _, w := range o.writers {
		if w.unit.Reading != connector.Log && len(w.rows)+len(w.rejects) > 0 {
			if err := w.stream.openIndex(); err != nil {
				return err
			}
		}
	}
	if err := context.Cause(o.ctx); err != nil {
		return err
	}
	return o.queue.add(func(c *commit) error {
		if o.opened {
			c.put(o.withNext...)
			o.withNext = nil
		}
		for _, w := range o.writers {
			if len(w.rows)+len(w.rejects) == 0 && !w.ended {
				continue
			}
			s := w.stream
			if err := s.take(c, w); err != nil {
				return err
			}
			if s.record(c); s.holding() && !slices.Contains(o.holders, s) {
				o.holders = append(o.holders, s)
			}
		}
		o.writers = slices.DeleteFunc(o.writers, (*writer).retire)
		for _, position := range positions {
			o.place(c, position)
		}
		return nil
	})
}

func (o *output) AfterCommit(then func()) error {
	return o.queue.add(func(c *commit) error {
		c.after = append(c.after, then)
		return nil
	})
}

func (o *output) Flush() error { return o.queue.drain() }

// write commits records of the engine's own.
func (o *output) write(records ...topic.Record) error {
	return o.queue.add(func(c *commit) error {
		c.put(records...)
		return nil
	})
}

func (o *output) Holding(stream string) bool { return o.streams[stream].holding() }

func (o *output) Settle(name string, positions ...offsets.Position) error {
	s := o.streams[name]
	if s.read == nil {
		return o.Advance(positions...)
	}
	for _, w := range o.writers {
		w.ended = w.ended || w.stream == s
	}
	if err := o.Advance(); err != nil {
		return err
	}
	if err := s.settle(); err != nil {
		return err
	}
	finished, err := s.finish()
	if err != nil {
		return err
	}
	o.holders = slices.DeleteFunc(o.holders, func(holder *stream) bool { return holder == s })
	read := s.read
	err = o.queue.add(func(c *commit) error {
		c.put(finished...)
		for _, position := range read.parked {
			o.place(c, position)
		}
		for _, position := range positions {
			o.place(c, position)
		}
		s.endRead(c)
		return nil
	})
	if !read.heavy {
		return err
	}
	if o.heavy--; o.heavy == 0 && !o.Task.Log {
		<-o.env.Turns
	}
	if err == nil && o.Task.Log { // a log needs no index
		if !s.partial { // else there is none to save
			if err = o.Flush(); err != nil {
				return err
			}
			s.saveIndexes()
		}
		s.closeIndex()
	}
	return err
}

func (o *output) Expect(stream string, size int64) {
	o.env.Tally.Update(stream, func(t *ledger.Totals) { t.Reading.Total += size })
}

func (o *output) Warn(stream, message string) { o.env.Tally.Note(stream, message) }

func (o *output) Raise(stream string, cause *connector.Fatal) error {
	incident := ledger.Incident{Stream: stream, Phase: ledger.Source, Code: cause.Code, Cause: cause.Cause.Error(), Next: cause.Next}
	if stored := incident.Stored(o.env.State); !stored.Open() || stored.Cause != incident.Cause {
		o.Warn(stream, cause.Error())
	}
	o.env.Tally.Update(stream, func(t *ledger.Totals) { t.Incidents++ })
	return o.writeIncident(incident.Raise(o.env.State, o.env.Cluster.Names)...)
}

func (o *output) Resolve(stream string, code connector.Code) error {
	if incident := (ledger.Incident{Stream: stream, Phase: ledger.Source, Code: code}).Stored(o.env.State); incident.Open() {
		return o.writeIncident(incident.Resolve(o.env.Cluster.Names))
	}
	return nil
}

// writeIncident waits for the commit, and reads it back so that the next call knows of it.
func (o *output) writeIncident(records ...topic.Record) error {
	if err := errors.Join(o.write(records...), o.Flush()); err != nil {
		return err
	}
	return o.env.State.Refresh(o.ctx)
}

// finish ends a job whose source has returned without an error.
func (o *output) finish(positions []offsets.Position) error {
	if err := o.Advance(); err != nil {
		return err
	}
	if o.Request.Kind == ledger.Reset {
		if err := o.restamp(positions); err != nil {
			return err
		}
	}
	for _, s := range o.streams {
		if !s.requested {
			continue
		}
		if s.run.End(); o.Request.Dry {
			s.run.Outcome = ledger.Compared
		}
		if err := o.write(s.run.Records(o.env.Cluster.Names)...); err != nil {
			return err
		}
	}
	return nil
}

// recordStop brings the unfinished runs up to date, with why the attempt failed if it did.
// A run that only follows a log has no end of its own, and so ends here.
func (o *output) recordStop(cause error) {
	fatal := connector.AsFatal(cause)
	for _, s := range o.streams {
		if s.run.Outcome != ledger.Running || s.read == nil && !s.requested {
			continue
		}
		switch failed := o.ctx.Err() == nil && !errors.Is(cause, connector.ErrRedescribe); {
		case failed && (fatal == nil || fatal.Stream == "" || fatal.Stream == s.Name):
			s.run.Error = cause.Error()
		case !s.requested && s.read.logOnly:
			s.run.End()
		}
		_ = o.write(s.run.Records(o.env.Cluster.Names)...) // Run drains the queue next
	}
}

func (o *output) close() {
	_ = o.queue.drain() // Run has reported any failure
	o.queue.close()
	if o.heavy > 0 && !o.Task.Log {
		<-o.env.Turns
	}
	for _, s := range o.streams {
		s.close()
	}
}
