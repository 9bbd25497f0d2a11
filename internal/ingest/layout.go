package ingest

import (
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
)

// pin checks the stream against its pinned layout, and returns the records that pin a new one.
func (s *stream) pin(info topic.Info) (records []topic.Record, err error) {
	env := s.out.env
	want := topic.Layout{
		Stream: s.Name, Entry: s.Entry, Task: s.out.Task.Name, Table: s.Stream.Table, Cursor: s.Cursor, Wire: s.Wire,
		Topic: info.Name, TopicID: info.ID, Cluster: info.Cluster, Partitions: info.Partitions,
	}
	if want.KeyHashing, err = s.useHashKey(); err != nil {
		return nil, err
	}
	pinned, _, err := store.Get[*topic.Layout](env.State, topic.LayoutFolder+s.Name)
	if err != nil {
		return nil, err
	}
	if pinned != nil && s.resets() && pinned.Topic == want.Topic && pinned.Matches(want.TopicID) != nil {
		pinned = nil
	}
	if pinned == nil {
		err = s.requireEmpty()
	} else if s.Catalog && !s.Resumed && !s.resets() {
		err = s.requireCompatible(pinned)
	}
	if err == nil {
		s.layout, records, err = env.Cluster.Evolve(s.out.ctx, pinned, want, s.Rules.Schema)
	}
	return records, err
}

// useHashKey gives the rules their secret. If key columns are hashed, it returns what tells that secret from others.
func (s *stream) useHashKey() (string, error) {
	if !s.HashKey.IsSet() {
		return "", nil
	}
	secret, err := topic.HashKey(s.HashKey)
	if err != nil {
		return "", err
	}
	s.Rules = s.Rules.WithHashKey(secret)
	return topic.KeyHashing(s.Rules, secret), nil
}

func (s *stream) isEmpty() (bool, error) {
	ends, err := s.out.env.Cluster.Ends(s.out.ctx, s.Topic)
	return err == nil && slices.Max(ends) == 0, err
}

func (s *stream) requireEmpty() error {
	empty, err := s.isEmpty()
	if err == nil && !empty {
		return connector.Fatalf(connector.TopicUnfit, "topic %s holds records that this stream has no record of publishing", s.Topic).
			Hint("If they are someone else's, choose another with `topic:`. If the pipeline's state was destroyed, delete this topic too.")
	}
	return err
}

// requireCompatible refuses a change of the source's catalog that readers of the topic could not follow.
func (s *stream) requireCompatible(pinned *topic.Layout) error {
	before := pinned.Current().Shape
	for _, column := range s.Rules.Schema.Columns {
		if at := before.Index(column.Name); at >= 0 && !column.Holds(before.Columns[at]) {
			return connector.Fatalf(connector.SchemaChanged, "column %q was %s and is now %s, which does not hold all of the earlier values", column.Name, before.Columns[at].TypeText(), column.TypeText()).
				Hint("Change or drop the column in the destination and tell the topic's readers. Then run `pawl resume --stream %s`, which reads the table again.", s.Name)
		}
	}
	return nil
}
