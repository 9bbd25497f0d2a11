package ingest

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

// output is one attempt's connector.Output.
type output struct {
	ctx     context.Context
	env     Env
	task    connector.Task
	queue   *queue
	streams map[string]*stream
	writers []*writer // open, or closed with something left to record
	reading int       // streams with a read under way; the task has a turn while there are any
}

func (o *output) Begin(unit connector.Unit) (connector.Writer, error) {
	s := o.streams[unit.Stream]
	if s == nil {
		return nil, fmt.Errorf("the source began a unit of %q, which is no stream of its task", unit.Stream)
	}
	if err := o.beginRead(s); err != nil {
		return nil, err
	}
	w := newWriter(s, unit)
	o.writers = append(o.writers, w)
	return w, nil
}

func (o *output) beginRead(s *stream) error {
	if s.read != nil {
		return nil
	}
	if o.reading == 0 {
		select {
		case o.env.Turns <- struct{}{}:
		case <-o.ctx.Done():
			return context.Cause(o.ctx)
		}
	}
	o.reading++
	return s.beginRead()
}

func (o *output) Advance(positions ...offsets.Position) error {
	for _, w := range o.writers {
		if refused := w.vet(); refused != nil {
			return refused
		}
	}
	for _, w := range o.writers {
		if err := w.stream.prepare(w); err != nil {
			return err
		}
	}
	if err := context.Cause(o.ctx); err != nil {
		return err
	}
	return o.queue.add(func(c *commit) error {
		for _, w := range o.writers {
			if err := w.stream.take(c, w); err != nil {
				return err
			}
		}
		for _, w := range o.writers {
			w.stream.record(c)
		}
		o.writers = slices.DeleteFunc(o.writers, (*writer).retire)
		for _, position := range positions {
			o.place(c, position)
		}
		return nil
	})
}

// place puts a position in the commit, unless rows that it covers are still held.
func (o *output) place(c *commit, position offsets.Position) {
	for _, s := range o.streams {
		if (position.Stream == "" || position.Stream == s.Name) && s.holding() {
			s.read.parked[position.StoredAs(o.task.Name)] = position
			return
		}
	}
	if position.Source = o.task.Identity; position.Stream != "" {
		position.TopicID = o.streams[position.Stream].layout.TopicID
	}
	record := topic.Record{Topic: o.env.Cluster.StateTopic(), Key: position.StoredAs(o.task.Name), Value: offsets.Seal(position)}
	if _, again := c.places[[2]string{record.Topic, record.Key}]; !again {
		c.positions = append(c.positions, record.Key)
	}
	c.put(record)
}

func (o *output) Holding(stream string) bool { return o.streams[stream].holding() }

func (o *output) Settle(stream string, positions ...offsets.Position) error {
	s := o.streams[stream]
	if s.read == nil {
		return o.Advance(positions...)
	}
	for _, w := range o.writers {
		w.ended = w.ended || w.stream == s
	}
	if err := o.Advance(); err != nil {
		return err
	}
	if err := s.release(); err != nil {
		return err
	}
	err := o.queue.add(func(c *commit) error {
		parked := s.read.parked
		s.endRead(c)
		for _, position := range parked {
			o.place(c, position)
		}
		for _, position := range positions {
			o.place(c, position)
		}
		return nil
	})
	if o.reading--; o.reading == 0 {
		<-o.env.Turns
	}
	return err
}

func (o *output) Expect(stream string, size int64) {
	o.env.Tally.Update(stream, func(t *ledger.Totals) { t.Reading.Total += size })
}

func (o *output) Warn(stream, message string) { o.env.Tally.Note(stream, message) }

// saveIndexes may be called once the queue is drained, since rows enter an index only inside queue.add.
func (o *output) saveIndexes() {
	for _, s := range o.streams {
		if s.index == nil {
			continue
		}
		if err := s.index.Save(o.queue.publisher.Ends(s.layout.Topic)); err != nil {
			o.env.Tally.Log.Warn("the index was not saved, so the next start reads it from the topic: "+err.Error(), "stream", s.Name)
		}
	}
}

func (o *output) close() {
	_ = o.queue.drain() // Run has reported any failure
	o.queue.close()
	if o.reading > 0 {
		<-o.env.Turns
	}
	for _, s := range o.streams {
		if s != nil {
			s.close()
		}
	}
}
