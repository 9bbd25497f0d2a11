package ingest

import (
	"bytes"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// recentBytes is how much of what was published is kept in memory, rather than read back from the topic.
const recentBytes = 16 << 20

// recall finds a key's last row. Few streams need it, so it is opened by the first that is asked for.
type recall struct {
	offsets *index.Index
	picker  *topic.Picker
	decoder *topic.Decoder
	// recent holds what was published since offsets last caught up. It is nil when that has become too much.
	recent map[index.Key]recentRow
	size   int
}

type recentRow struct {
	value []byte // empty for a delete
	rank  uint32
}

func (r *recall) note(published *row, record []byte) {
	if r.size += len(record) + 64; r.size > recentBytes {
		r.recent = nil
	}
	if r.recent != nil {
		r.recent[published.key] = recentRow{bytes.Clone(record[published.keySize:]), published.entry.Rank}
	}
}

func (r *recall) close() {
	r.offsets.Close()
	r.picker.Close()
}

// Last implements connector.Writer.
func (w *writer) Last(key schema.Fields) (schema.Fields, uint32, error) {
	s, framed := w.stream, w.encoder.AppendKey(nil, key)
	// Rows that are not handed over yet are found through a map that is only made when it is needed.
	if w.pending == nil {
		w.pending = map[index.Key]pendingRow{}
	}
	for ; w.mapped.rows < len(w.rows); w.mapped.rows++ {
		r := &w.rows[w.mapped.rows]
		w.mapped.bytes += int(r.keySize + r.valueSize)
		w.pending[r.key] = pendingRow{w.mapped.rows, w.mapped.bytes}
	}
	hash := index.KeyOf(framed)
	pending, isPending := w.pending[hash]
	for _, reject := range w.rejects {
		if bytes.Equal(reject.Key, framed) && (!isPending || reject.after > pending.row) {
			return nil, 0, nil
		}
	}
	switch {
	case isPending:
		if err := s.openRecall(); err != nil {
			return nil, 0, err
		}
		return s.decode(s.read.stamp.Record(framed, w.data[pending.end-int(w.rows[pending.row].valueSize):pending.end], w.unit.Rank))
	case len(s.rejects.byKey[hash]) > 0:
		return nil, 0, nil
	}
	return s.last(framed)
}

type pendingRow struct{ row, end int }

func (s *stream) openRecall() (err error) {
	if s.recall != nil && s.recall.recent != nil {
		return nil
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	if s.recall != nil {
		err = s.recall.offsets.CatchUp(s.out.ctx)
	} else {
		r, cluster := &recall{}, s.out.env.Cluster
		if r.decoder, err = s.layout.NewDecoder(); err != nil {
			return err
		}
		if r.picker, err = cluster.NewPicker(s.Topic); err != nil {
			return err
		}
		if r.offsets, err = index.OpenOffsets(s.out.ctx, cluster, s.layout, s.folder); err != nil {
			r.picker.Close()
			return err
		}
		s.recall = r
	}
	if err == nil {
		s.recall.recent, s.recall.size = map[index.Key]recentRow{}, 0
	}
	return err
}

// last finds the row that was last handed over for a record key.
func (s *stream) last(key []byte) (schema.Fields, uint32, error) {
	if err := s.openRecall(); err != nil {
		return nil, 0, err
	}
	hash := index.KeyOf(key)
	if recent, found := s.recall.recent[hash]; found {
		return s.decode(s.read.stamp.Record(key, recent.value, recent.rank))
	}
	place, found := s.recall.offsets.Get(hash)
	if !found {
		return nil, 0, s.recall.offsets.Err()
	}
	record, err := s.recall.picker.Pick(s.out.ctx, s.read.stamp.Partition(key), place.Version)
	if record == nil || !bytes.Equal(record.Key, key) {
		return nil, 0, errors.Join(err, s.recall.offsets.Err())
	}
	return s.decode(record)
}

func (s *stream) decode(record *kgo.Record) (schema.Fields, uint32, error) {
	if len(record.Value) == 0 {
		return nil, 0, nil
	}
	row, _ := s.recall.decoder.Row(record) // one that cannot be read is as good as none
	return row, topic.RankOf(record), nil
}
