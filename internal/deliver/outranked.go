package deliver

import (
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
)

// A record of others' topic can have been applied under earlier settings, and be unreadable now. Its key's earlier records
// would take the row back, so a replay that meets such a record starts again without them.

func (l *lane) wasDelivered(record *kgo.Record) bool {
	return l.isPast(topic.Place{Partition: record.Partition, Offset: record.Offset})
}

// mayBeApplied tells whether the table may hold the row of a record that cannot be read.
func (t *transaction) mayBeApplied(record *kgo.Record, key []byte) bool {
	if t.layout.Foreign == nil || key == nil || t.Mode.KeepsChanges() || t.table.Guarded || !t.wasDelivered(record) {
		return false
	}
	open := t.rejects.byKey[string(key)]
	return open == nil || open.belated || open.place != place{record.Partition, record.Offset}
}

// noteApplied remembers such a record.
func (t *transaction) noteApplied(record *kgo.Record, key []byte) {
	if t.applied == nil {
		t.applied = map[string]place{}
	}
	t.applied[string(key)] = place{record.Partition, record.Offset}
}

// admits tells whether a readable record counts. One that replaces its key's whole row makes the earlier ones harmless.
func (t *transaction) admits(record *kgo.Record, key []byte, row *connector.Row) bool {
	if at, found := t.outranked[string(key)]; found && !t.exact && t.wasDelivered(record) && (record.Partition != at.partition || record.Offset < at.offset) {
		return false
	}
	if len(t.applied) > 0 && row.Unsent == nil && (row.Body != nil || t.table.Collapses()) {
		delete(t.applied, string(key))
	}
	return true
}

// findsOutranked tells whether the replay has to start again.
func (t *transaction) findsOutranked() (more bool) {
	if t.exact {
		return false
	}
	for key, at := range t.applied {
		known, found := t.outranked[key]
		more = more || !found || known != at
	}
	if maps.Copy(t.outranked, t.applied); !more && len(t.applied) > 0 {
		t.Tally.Note(t.Name, fmt.Sprintf("rows that were not checked, since a record that was delivered can no longer be read: %d", len(t.applied)))
	}
	return more
}
