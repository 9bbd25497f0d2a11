package deliver

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// openRejects knows the keys of a lane whose latest record the destination has refused.
type openRejects struct {
	byKey   map[string]*openReject // by record key
	counted map[string]bool        // the ids of those that this process made, and the tally holds
}

type openReject struct {
	id, key   string
	partition int32
	offset    int64
}

func summarize(r ledger.Reject) *openReject {
	return &openReject{id: r.ID(), key: string(r.Key), partition: r.Partition, offset: r.Offset}
}

func (r *openRejects) load(ctx context.Context, l *lane) error {
	log := topic.Keyed{Cluster: l.Cluster, Topic: l.Cluster.RejectsTopic()}
	stored, err := ledger.OpenRejects(ctx, log, l.Name+"/"+string(ledger.AtDestination)+"/", summarize)
	if r.byKey = map[string]*openReject{}; r.counted == nil {
		r.counted = map[string]bool{}
	}
	for _, open := range stored {
		if open.key != "" && slices.Contains(l.Partitions, open.partition) {
			r.byKey[open.key] = open
		}
	}
	return err
}

func (r *openRejects) earliest(partition int32) (offset int64, found bool) {
	for _, open := range r.byKey {
		if open.partition == partition && (!found || open.offset < offset) {
			offset, found = open.offset, true
		}
	}
	return offset, found
}

// clear removes the rejects of keys that have got through. If the process dies first, the next retry does it.
func (r *openRejects) clear(ctx context.Context, l *lane, keys map[string]bool) error {
	if len(keys) == 0 {
		return nil
	}
	var records []topic.Record
	var mended int64
	for key := range keys {
		id := r.byKey[key].id
		if records = append(records, ledger.Clear(l.Cluster.Names, id)); r.counted[id] {
			mended++
		}
		delete(r.counted, id)
		delete(r.byKey, key)
	}
	l.Tally.Update(l.Name, func(t *ledger.Totals) { t.Undelivered -= mended })
	return l.Cluster.Write(ctx, records)
}

// setAside stores the refused rows as rejects, before the checkpoint moves past them.
func (t *transaction) setAside(ctx context.Context, refused []connector.Refusal, rows int64) error {
	blocked := int64(len(refused)) > t.tolerance(rows)
	if blocked {
		refused = refused[:1]
	}
	rejects, err := t.describe(ctx, refused)
	if err != nil {
		return err
	}
	if blocked && len(rejects) > 0 {
		return &blockedError{rejects[0]}
	}
	var records []topic.Record
	rejects = slices.DeleteFunc(append(rejects, t.unreadable...), func(reject ledger.Reject) bool {
		delete(t.passed, string(reject.Key))
		known := t.rejects.byKey[string(reject.Key)]
		return known != nil && known.offset == reject.Offset
	})
	if len(rejects) == 0 {
		return nil
	}
	for _, reject := range rejects {
		records = append(records, reject.Record(t.Cluster.Names))
	}
	if err := t.Cluster.Write(ctx, records); err != nil {
		return err
	}
	before := len(t.rejects.counted)
	for _, reject := range rejects {
		if t.rejects.counted[reject.ID()] = true; reject.Key != nil {
			t.rejects.byKey[string(reject.Key)] = summarize(reject)
		}
	}
	t.Tally.Update(t.Name, func(totals *ledger.Totals) { totals.Undelivered += int64(len(t.rejects.counted) - before) })
	t.Tally.NoteRejects(t.Name, rejects)
	return nil
}

// describe reads the refused records back, since a replay has not kept them.
func (t *transaction) describe(ctx context.Context, refused []connector.Refusal) (rejects []ledger.Reject, err error) {
	if len(refused) == 0 {
		return nil, nil
	}
	if err := t.State.Refresh(ctx); err != nil { // for the names of their files
		return nil, err
	}
	wanted := map[[2]int64]connector.Refusal{}
	var spans []topic.Span
	for _, refusal := range refused {
		wanted[[2]int64{int64(refusal.Partition), refusal.Offset}] = refusal
		at := slices.IndexFunc(spans, func(s topic.Span) bool { return s.Partition == refusal.Partition })
		if at < 0 {
			at, spans = len(spans), append(spans, topic.Span{Partition: refusal.Partition, From: refusal.Offset})
		}
		spans[at].From, spans[at].To = min(spans[at].From, refusal.Offset), max(spans[at].To, refusal.Offset+1)
	}
	err = t.Cluster.Scan(ctx, t.layout.Topic, spans, func(record *kgo.Record) error {
		if refusal, found := wanted[[2]int64{int64(record.Partition), record.Offset}]; found {
			rejects = append(rejects, t.reject(record, refusal))
		}
		return nil
	})
	return rejects, err
}

func (t *transaction) reject(record *kgo.Record, why connector.Refusal) ledger.Reject {
	facts := topic.FactsOf(record)
	reject := ledger.Reject{
		Stream: t.Name, Stage: ledger.AtDestination, Partition: record.Partition, Offset: record.Offset,
		Line: facts.Line, Rank: facts.Rank, Run: facts.Run, Column: why.Column, Reason: why.Reason,
	}
	reject.File = ledger.UnitName(t.State, t.layout, facts.Rank)
	decoder := t.collapser.decoder
	raw := string(record.Value)
	if key, err := decoder.Key(record); err == nil {
		if reject.Key = slices.Clone(record.Key); record.Value == nil {
			raw = "delete " + decoder.Current.KeyText(key)
		}
	}
	if written, row, _, err := decoder.Value(record); err == nil {
		raw = string(written.AppendObject(nil, row))
	}
	reject.SetRaw(raw)
	return reject
}
