package connectortest

import (
	"context"
	"strconv"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Script is a source, of `type: script`, that does what a test says. All its streams share one task.
type Script struct {
	// Play is Source.Read.
	Play    func(context.Context, connector.Request, connector.Output) error
	streams []connector.Stream
}

// Driver lists the script.
func (s *Script) Driver() connector.Driver {
	return connector.Driver{Name: "script", NewSource: func(_ connector.Config, entries []connector.Entry) (connector.Source, error) {
		s.streams = nil
		for _, entry := range entries {
			rules, err := schema.Compile(entry.Spec)
			if err != nil {
				return nil, entry.Settings.Blame(err)
			}
			s.streams = append(s.streams, connector.Stream{Name: entry.Name, Entry: entry.Name, Rules: rules})
		}
		return s, nil
	}}
}

// Describe implements connector.Source.
func (s *Script) Describe(context.Context) ([]connector.Task, error) {
	return []connector.Task{{Name: "script", Identity: "script", Streams: s.streams}}, nil
}

// Read implements connector.Source.
func (s *Script) Read(ctx context.Context, request connector.Request, out connector.Output) error {
	return s.Play(ctx, request, out)
}

// Put writes rows.
func Put(w connector.Writer, op connector.Op, rows ...Row) {
	for _, row := range rows {
		w.Row().Text(0, strconv.AppendInt(nil, row.ID, 10))
		w.Row().Text(1, []byte(row.Name))
		w.Row().Text(2, []byte(row.Amount))
		w.Put(op, connector.Origin{Line: row.ID})
	}
}

// Send has the next run read one unit of "things", which outranks all before it.
func (s *Script) Send(rank uint32, op connector.Op, rows ...Row) {
	s.Play = func(_ context.Context, _ connector.Request, out connector.Output) error {
		w, err := out.Begin(connector.Unit{Stream: "things", Name: "script", Rank: rank})
		if err != nil {
			return err
		}
		Put(w, op, rows...)
		w.End(connector.Complete)
		return out.Settle("things")
	}
}
