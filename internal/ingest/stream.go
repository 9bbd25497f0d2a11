package ingest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// stream is what one attempt knows of one stream.
type stream struct {
	connector.Stream
	Options
	out    *output
	layout *topic.Layout
	maxRow int
	folder string

	// These are opened when first needed, so that a run with nothing to read pays for none.
	index   *index.Index
	rejects *openRejects
	held    *held

	run  ledger.Run // the current one, or else the last
	read *read      // nil between reads
}

// read is the state of one run, from the first Begin to Settle.
type read struct {
	stamp  *topic.Stamp
	counts ledger.Counts // since the last commit that recorded them
	// renewed holds the ranks of the units that were read whole, so that a key
	// that the topic has from one of them, and that no longer came up, has left it.
	renewed map[uint32]bool
	parked  map[string]offsets.Position
}

// openStream pins the stream's layout, or checks it against the pinned one.
func openStream(out *output, described connector.Stream, options Options) (*stream, error) {
	env, info := out.env, out.env.Topics[options.Topic]
	if info.Unfit != nil {
		return nil, info.Unfit
	}
	s := &stream{Stream: described, Options: options, out: out, maxRow: info.MaxRow(), folder: filepath.Join(env.Cache, options.Topic)}
	want := topic.Layout{
		Stream: s.Name, Entry: s.Entry, Task: out.task.Name, Wire: s.Wire,
		Topic: info.Name, TopicID: info.ID, Cluster: info.Cluster, Partitions: info.Partitions,
	}
	var err error
	if want.KeyHashing, err = s.useHashKey(); err != nil {
		return nil, err
	}
	if s.run, err = ledger.LastRun(env.State, s.Name); err != nil {
		return nil, err
	}
	pinned, _, err := store.Get[*topic.Layout](env.State, topic.LayoutFolder+s.Name)
	if err == nil && pinned == nil {
		err = s.requireEmpty()
	}
	if err != nil {
		return nil, err
	}
	layout, records, err := env.Cluster.Evolve(out.ctx, pinned, want, s.Rules.Schema)
	if s.layout = layout; err != nil || len(records) == 0 {
		return s, err
	}
	// In a transaction of its own, so that no reader meets a row before its schema.
	if err := out.queue.add(func(c *commit) error { c.put(records...); return nil }); err != nil {
		return nil, err
	}
	return s, out.queue.drain()
}

// useHashKey gives the rules their secret. If key columns are hashed, it returns what tells that secret from others.
func (s *stream) useHashKey() (string, error) {
	if !s.HashKey.IsSet() {
		return "", nil
	}
	secret, err := s.HashKey.Resolve()
	if err != nil {
		return "", err
	}
	const shortest = 16
	if len(secret) < shortest {
		return "", connector.Fatalf(connector.BadSetting, "its hash_key is shorter than %d characters, so hashed values could be guessed", shortest).
			Hint("Make one with `openssl rand -hex 32`.")
	}
	s.Rules = s.Rules.WithHashKey([]byte(secret))
	if s.Rules.ByContent || slices.ContainsFunc(s.Rules.Schema.KeyColumns, s.Rules.Hashed) {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte("pawl layout"))
		return "under the secret " + hex.EncodeToString(mac.Sum(nil)[:4]), nil
	}
	return "", nil
}

func (s *stream) requireEmpty() error {
	ends, err := s.out.env.Cluster.Ends(s.out.ctx, s.Topic)
	if err == nil && slices.Max(ends) > 0 {
		return connector.Fatalf(connector.TopicUnfit, "topic %s holds records that this stream has no record of publishing", s.Topic).
			Hint("If they are someone else's, choose another with `topic:`. If %s was deleted, delete this topic too.", s.out.env.Cluster.StateTopic())
	}
	return err
}

func (s *stream) beginRead() (err error) {
	s.run = s.run.Next(s.Name)
	s.read = &read{stamp: s.layout.Stamp(s.run.ID), renewed: map[uint32]bool{}, parked: map[string]offsets.Position{}}
	if s.rejects == nil {
		s.held = newHeld(s.folder)
		s.rejects, err = loadRejects(s.out.ctx, s.out.env.Cluster, s.Name)
	}
	return err
}

// prepare opens the index if the writer has rows to compare.
func (s *stream) prepare(w *writer) (err error) {
	if s.index == nil && len(w.rows)+len(w.rejects) > 0 {
		s.index, err = index.Open(s.out.ctx, s.out.env.Cluster, s.layout, s.folder)
	}
	return err
}

func (s *stream) holding() bool { return s.read != nil && s.held.rows > 0 }

// record puts the run, with what it has done since it was last recorded, in the commit.
func (s *stream) record(c *commit) {
	counts := s.read.counts
	if counts == (ledger.Counts{}) {
		return
	}
	s.read.counts = ledger.Counts{}
	s.run.Counts.Add(counts)
	c.put(s.run.Records(s.out.env.Cluster.Names)...)
	c.after = append(c.after, func() { s.out.env.Tally.Update(s.Name, func(t *ledger.Totals) { t.Add(counts) }) })
}

func (s *stream) endRead(c *commit) {
	s.record(c)
	s.run.End()
	c.put(s.run.Records(s.out.env.Cluster.Names)...)
	if s.read = nil; s.index != nil {
		s.index.Shed()
	}
}

func (s *stream) close() {
	if s.index != nil {
		s.index.Close()
	}
	if s.held != nil {
		s.held.close()
	}
}
