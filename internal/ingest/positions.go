package ingest

import (
	"context"
	"errors"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// positions reads the task's positions, and unless they may be given up, refuses any that belongs to something else.
func (o *output) positions(fresh bool) (positions []offsets.Position, err error) {
	positions, cause := store.List[offsets.Position](o.env.State, offsets.PositionFolder(o.Task.Name))
	var damaged []string
	if cause != nil {
		if positions, damaged, err = o.sortOut(); err != nil {
			return nil, err
		}
	}
	positions = slices.DeleteFunc(positions, func(p offsets.Position) bool { return p.Stream != "" && o.streams[p.Stream] == nil })
	if damaged != nil {
		if positions, err = o.heal(positions, damaged, cause, fresh); err != nil {
			return nil, err
		}
	}
	for _, p := range positions {
		switch {
		case fresh:
		case p.Source != o.Task.Identity:
			return nil, connector.Fatalf(connector.PositionLost, "its position is one in %s, and the source is now %s", p.Source, o.Task.Identity).
				Hint("If that is a mistake, mend `source` and run `pawl resume`.\nIf not: %s", connector.ResetHint)
		case p.Stream != "" && p.TopicID != o.streams[p.Stream].layout.TopicID && !o.streams[p.Stream].resets():
			return nil, connector.Fatalf(connector.PositionLost, "the position of %s was stored for another topic", p.Stream).Hint(connector.ResetHint)
		}
	}
	return positions, nil
}

// sortOut reads the positions one by one, to tell the sound from the damaged.
func (o *output) sortOut() (sound []offsets.Position, damaged []string, err error) {
	for _, key := range o.env.State.Keys(offsets.PositionFolder(o.Task.Name)) {
		switch p, _, err := store.Get[offsets.Position](o.env.State, key); {
		case errors.Is(err, offsets.ErrCorrupt):
			damaged = append(damaged, key)
		case err != nil:
			return nil, nil, err
		default:
			sound = append(sound, p)
		}
	}
	return sound, damaged, nil
}

// heal goes back to the positions before the damaged ones. The index keeps what is read twice out of the topic.
// A log is not compared with the index, so its shared positions are dropped, and the source takes a new snapshot.
func (o *output) heal(positions []offsets.Position, damaged []string, cause error, fresh bool) ([]offsets.Position, error) {
	var obstacle string
	for _, s := range o.streams {
		if o.Task.Log && s.Mode.KeepsChanges() {
			obstacle = "a new snapshot would leave a gap in the changes of " + s.Name
		}
	}
	if !o.env.Heal {
		obstacle = "`heal` is off"
	}
	if obstacle != "" && !fresh && o.Request.Kind != ledger.Rewind {
		return nil, connector.Fatalf(connector.CheckpointCorrupt, "%w, and %s", cause, obstacle).
			Hint("To go on from the checkpoint before it, run `pawl rewind --yes`, then `pawl resume`.")
	}
	names := o.env.Cluster.Names
	var mended []topic.Record
	for _, key := range damaged {
		previous, found, err := store.Get[offsets.Position](o.env.State, offsets.Previous(key))
		switch record := (topic.Record{Topic: names.StateTopic(), Key: key}); {
		case found && err == nil:
			record.Value = offsets.Seal(previous)
			if mended = append(mended, record); previous.Stream == "" || o.streams[previous.Stream] != nil {
				positions = append(positions, previous)
			}
		case fresh:
			mended = append(mended, record)
		default:
			return nil, connector.Fatalf(connector.CheckpointCorrupt, "%w, and there is no sound one before it", cause).Hint(connector.ResetHint)
		}
	}
	positions = slices.DeleteFunc(positions, func(p offsets.Position) bool {
		if o.Task.Log && p.Stream == "" {
			mended = append(mended, topic.Record{Topic: names.StateTopic(), Key: p.StoredAs(o.Task.Name)})
		}
		return o.Task.Log && p.Stream == ""
	})
	var opened []topic.Record
	for name := range o.streams {
		incident := ledger.Incident{Stream: name, Phase: ledger.Source, Code: connector.CheckpointCorrupt, Cause: cause.Error(), Next: "Pawl goes on from the checkpoint before it."}
		opened, mended = append(opened, incident.Raise(o.env.State, names)...), append(mended, incident.Resolve(names))
		o.Warn(name, incident.Cause+"; going on from the checkpoint before it")
	}
	o.withNext = append(o.withNext, mended...)
	return positions, o.env.Cluster.Write(o.ctx, opened)
}

// place puts a position in the commit, unless rows that it covers are still held.
func (o *output) place(c *commit, position offsets.Position) {
	for _, w := range o.holders {
		if position.Stream == "" || position.Stream == w.Name {
			w.read.parked[position.StoredAs(o.Task.Name)] = position
			return
		}
	}
	if position.Source = o.Task.Identity; position.Stream != "" {
		s := o.streams[position.Stream]
		position.TopicID, s.moved = s.layout.TopicID, true
	}
	c.putPosition(topic.Record{Topic: o.env.Cluster.StateTopic(), Key: position.StoredAs(o.Task.Name), Value: offsets.Seal(position)})
}

// restamp makes the positions that a reset has left as they were belong to the new source and topic.
func (o *output) restamp(positions []offsets.Position) error {
	if err := o.Flush(); err != nil {
		return err
	}
	for _, p := range positions {
		s := o.streams[p.Stream]
		if s != nil && s.resets() && (p.Source != o.Task.Identity || p.TopicID != s.layout.TopicID) && o.queue.stored[p.StoredAs(o.Task.Name)] == nil {
			if err := o.Advance(p); err != nil {
				return err
			}
		}
	}
	return nil
}

// delivered implements connector.Request.Delivered.
func (o *output) delivered(ctx context.Context, name string, only connector.Match) (string, error) {
	s := o.streams[name]
	if o.env.Sink == nil || o.env.Trial {
		return "", nil
	}
	rows, cursor := s.Rules.Schema, s.Rules.Schema.Index(s.Cursor)
	columns, limit := []string{s.Cursor}, ""
	for i, column := range rows.Columns { // the text of the others is the destination's own
		if kind := column.Type.Kind; i != cursor && !column.Type.Array && kind != schema.Bytes {
			columns = append(columns, column.Name)
		}
	}
	if t := rows.Columns[cursor].Type; t.Kind.Dated() {
		limit = string(schema.AppendText(nil, schema.AppendLong(nil, schema.Present(t.Kind)), t))
	}
	newest, err := o.env.Sink.Newest(ctx, connector.Top{Table: s.Options.Table, Entry: s.Entry, Columns: columns, Limit: limit, Only: only})
	builder := s.Rules.NewBuilder()
	for _, texts := range newest {
		saved := &schema.Saved{Sound: map[string]string{}}
		for i, text := range texts {
			if text != nil {
				saved.Sound[columns[i]] = *text
			}
		}
		builder.Reset()
		builder.Restore(saved)
		if row, invalid := builder.Finish(); row[cursor] != nil && (invalid == nil || !slices.Contains(columns, invalid.Column)) {
			return string(schema.AppendText(nil, row[cursor], rows.Columns[cursor].Type)), nil
		}
	}
	return "", err
}
