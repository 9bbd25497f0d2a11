package deliver

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
)

// cannotRead starts the reason of a reject that no retry can mend. A replay under other settings may.
const cannotRead = "the record cannot be read: "

// openRejects knows the records of a lane that were set aside. Where only a key's latest record
// matters, a later one mends its reject. Where each record does, a reject is of that record alone.
type openRejects struct {
	byID    map[string]*openReject
	byKey   map[string]*openReject
	byPlace map[place]*openReject
	counted map[string]bool // the ids of those that this process made, and the tally holds
}

type place struct {
	partition int32
	offset    int64
}

type openReject struct {
	id, key string
	place
	ofKey, refused, belated bool
}

func summarize(r ledger.Reject) *openReject {
	return &openReject{
		id: r.ID(), key: string(r.Key), place: place{r.Partition, r.Offset},
		ofKey: r.Key != nil && !r.OfRecord, refused: !strings.HasPrefix(r.Reason, cannotRead), belated: r.Belated,
	}
}

func (r *openRejects) load(ctx context.Context, l *lane) error {
	log := topic.Keyed{Cluster: l.Cluster, Topic: l.Cluster.RejectsTopic()}
	stored, err := ledger.OpenRejects(ctx, log, l.Name+"/"+string(ledger.AtDestination)+"/", summarize)
	if r.byID, r.byKey, r.byPlace = map[string]*openReject{}, map[string]*openReject{}, map[place]*openReject{}; r.counted == nil {
		r.counted = map[string]bool{}
	}
	for _, open := range stored {
		if slices.Contains(l.Partitions, open.partition) {
			r.add(open)
		}
	}
	return err
}

func (r *openRejects) add(open *openReject) {
	if r.byID[open.id] = open; open.ofKey {
		r.byKey[open.key] = open
	} else {
		r.byPlace[open.place] = open
	}
}

// waiting tells whether any is worth another try.
func (r *openRejects) waiting() bool {
	for _, open := range r.byID {
		if open.refused {
			return true
		}
	}
	return false
}

// pass notes that a record is in the transaction, and so takes the place of its key's earlier ones.
func (t *transaction) pass(record *kgo.Record, key []byte) {
	if len(t.rejects.byID) > 0 {
		for _, open := range [...]*openReject{t.rejects.byKey[string(key)], t.rejects.byPlace[place{record.Partition, record.Offset}]} {
			if open != nil {
				t.passed[open.id] = true
			}
		}
	}
	if len(t.unreadable) > 0 {
		if id, found := t.unreadableKeys[string(key)]; found {
			delete(t.unreadable, id)
		}
	}
}

// setUnreadable keeps the reject of a record that could not be decoded.
func (t *transaction) setUnreadable(reject ledger.Reject) {
	if t.unreadable == nil {
		t.unreadable, t.unreadableKeys = map[string]ledger.Reject{}, map[string]string{}
	}
	if t.unreadable[reject.ID()] = reject; reject.Key != nil && !reject.OfRecord {
		t.unreadableKeys[string(reject.Key)] = reject.ID()
	}
}

// retryRejects applies again the records of each key that the destination refused, from the refused one on.
func (l *lane) retryRejects(ctx context.Context) error {
	if !l.rejects.waiting() {
		return nil
	}
	logs, err := l.Cluster.Logs(ctx, l.layout.Topic)
	if err != nil {
		return err
	}
	w := work{retried: map[string]bool{}}
	for _, checkpoint := range l.checkpoints {
		span := topic.Span{Partition: checkpoint.Partition, From: checkpoint.Next, To: checkpoint.Next}
		for _, open := range l.rejects.byID {
			if open.refused && open.partition == span.Partition && open.offset >= logs[span.Partition].Start {
				w.retried[open.key], span.From = true, min(span.From, open.offset)
			}
		}
		w.spans = append(w.spans, span)
	}
	if l.triedAt = l.Tally.Moved(); w.size() > 0 {
		_, err = l.write(ctx, w)
	}
	return err
}

// clear removes the rejects that have been mended. If the process dies first, the next retry or replay does it.
func (r *openRejects) clear(ctx context.Context, l *lane, ids map[string]bool) error {
	if len(ids) == 0 {
		return nil
	}
	var records []topic.Record
	var mended int64
	for id := range ids {
		if records = append(records, ledger.Clear(l.Cluster.Names, id)); r.counted[id] {
			mended++
		}
		if open := r.byID[id]; open.ofKey {
			delete(r.byKey, open.key)
		} else {
			delete(r.byPlace, open.place)
		}
		delete(r.counted, id)
		delete(r.byID, id)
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
	rejects = slices.DeleteFunc(slices.AppendSeq(rejects, maps.Values(t.unreadable)), func(reject ledger.Reject) bool {
		delete(t.passed, reject.ID())
		known := t.rejects.byID[reject.ID()]
		return known != nil && *known == *summarize(reject)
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
		t.rejects.counted[reject.ID()] = true
		t.rejects.add(summarize(reject))
	}
	t.Tally.Update(t.Name, func(totals *ledger.Totals) { totals.Undelivered += int64(len(t.rejects.counted) - before) })
	t.Tally.NoteRejects(t.Name, rejects)
	return nil
}

// describe finds the refused records. A replay has not kept them, and reads them back.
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
	look := func(record *kgo.Record) error {
		if refusal, found := wanted[[2]int64{int64(record.Partition), record.Offset}]; found {
			rejects = append(rejects, t.reject(ctx, record, refusal))
		}
		return nil
	}
	if t.spans != nil {
		err = t.Cluster.Scan(ctx, t.layout.Topic, spans, look)
	}
	for _, record := range t.records {
		_ = look(record) // it does not fail
	}
	return rejects, err
}

func (t *transaction) reject(ctx context.Context, record *kgo.Record, why connector.Refusal) ledger.Reject {
	key, text := t.decoder.describe(ctx, record)
	reject := ledger.Reject{
		Stream: t.Name, Stage: ledger.AtDestination, Partition: record.Partition, Offset: record.Offset, Column: why.Column, Reason: why.Reason,
		Key: slices.Clone(key), OfRecord: t.Mode.KeepsChanges() || t.table.Guarded,
	}
	if t.layout.Foreign == nil {
		facts := topic.FactsOf(record)
		reject.File, reject.Line, reject.Rank, reject.Run = ledger.UnitName(t.State, t.layout, facts.Rank), facts.Line, facts.Rank, facts.Run
	}
	reject.SetRaw(text)
	return reject
}
