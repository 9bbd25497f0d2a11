package ingest

import (
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

const (
	columnsFolder = "columns/"
	// Past these, names are data and not columns.
	maxShown, maxShownLength = 2 * schema.MaxColumns, 200
)

// shown is the columns that a stream's source has had.
type shown struct {
	Folded []string `json:"folded"`        // sorted
	New    []string `json:"new,omitempty"` // those of the open incident
}

// Shows implements connector.Output.
func (o *output) Shows(stream string, names []string) error {
	s, key := o.streams[stream], columnsFolder+stream
	if s.shown == nil {
		s.shown, _, _ = store.Get[*shown](o.env.State, key) // if it is damaged, no column is new
	}
	first := s.shown == nil
	if first {
		s.shown = &shown{}
	}
	had, before, added := len(s.shown.Folded), len(s.shown.New), []string(nil)
	for _, name := range names {
		at, known := slices.BinarySearch(s.shown.Folded, schema.Fold(name))
		if known || len(s.shown.Folded) == maxShown || len(name) > maxShownLength {
			continue
		}
		if s.shown.Folded = slices.Insert(s.shown.Folded, at, schema.Fold(name)); !first && !s.lists(name) {
			added = append(added, name)
		}
	}
	if s.shown.New = slices.DeleteFunc(s.shown.New, s.lists); added != nil {
		s.shown.New = added
	}
	if len(s.shown.Folded) == had && len(s.shown.New) == before {
		return nil
	}
	if err := o.write(topic.Record{Topic: o.env.Cluster.StateTopic(), Key: key, Value: offsets.Seal(s.shown)}); err != nil {
		return err
	}
	switch cause := connector.Fatalf(connector.NewColumn, "the source has gained %q", strings.Join(added, `, `)); {
	case added != nil && s.Spec.Inputs == nil:
		return o.Raise(stream, cause.Hint("It is now published. If it should not be, add it to `exclude`."))
	case added != nil:
		return o.Raise(stream, cause.Hint("It is not published. Add it to `columns`, or to `exclude`."))
	case len(s.shown.New) == 0:
		return o.Resolve(stream, connector.NewColumn)
	}
	return nil
}

// lists tells whether the pipeline file names a source's column, or something inside it.
func (s *stream) lists(name string) bool {
	is := func(listed string) bool {
		outer, _, _ := strings.Cut(strings.Replace(listed, "[", ".", 1), ".")
		return schema.Fold(listed) == schema.Fold(name) || schema.Fold(outer) == schema.Fold(name)
	}
	return slices.ContainsFunc(s.Spec.Exclude, is) || slices.ContainsFunc(s.Spec.Inputs, func(in schema.Input) bool { return is(in.Source()) })
}
