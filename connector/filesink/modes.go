package filesink

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Each mode gives the same rows whether or not the file already has some of the
// changes. A replay relies on that, and so does the write that follows a crash.

// ownColumns are the indexes of those that a policy adds, or -1.
type ownColumns struct {
	deletedAt, validFrom, validTo, supersededBy, closedOffset int
	op, publishedAt, run, partition, offset, topicID          int
}

func ownColumnsOf(stored *schema.Schema, from int) ownColumns {
	at := func(name string) int {
		if i := stored.Index(name); i >= from {
			return i
		}
		return -1
	}
	return ownColumns{
		at(connector.DeletedAt), at(connector.ValidFrom), at(connector.ValidTo), at(connector.SupersededBy), at(connector.ClosedOffset),
		at(connector.OpColumn), at(connector.PublishedAt), at(connector.RunColumn), at(connector.PartitionColumn), at(connector.OffsetColumn), at(connector.TopicIDColumn),
	}
}

// describe sets the columns that tell which record a row is. Their bytes are added to the arena.
func (l *layout) describe(arena []byte, row schema.Fields, change *connector.Row) []byte {
	set := func(column int, grown []byte) {
		if column >= 0 {
			row[column], arena = grown[len(arena):], grown
		}
	}
	set(l.own.partition, schema.AppendLong(arena, int64(change.Partition)))
	set(l.own.offset, schema.AppendLong(arena, change.Offset))
	set(l.own.topicID, append(schema.AppendLong(arena, int64(len(l.TopicID))), l.TopicID...))
	set(l.own.publishedAt, schema.AppendLong(arena, change.Time))
	set(l.own.op, append(schema.AppendLong(arena, 1), change.Op()))
	if len(change.Run) > 0 {
		set(l.own.run, schema.AppendBytes(arena, change.Run))
	}
	return arena
}

func (k *keyed) long(n int64) []byte {
	start := len(k.arena)
	k.arena = schema.AppendLong(k.arena, n)
	return k.arena[start:]
}

// fill gives the columns that a record did not carry their values from the row before. Without one it refuses the record.
func (k *keyed) fill(row schema.Fields, unsent []int, at place, before schema.Fields) bool {
	if len(unsent) > 0 && before == nil {
		k.found.refused = append(k.found.refused, connector.Refusal{
			Partition: at.partition, Offset: at.offset, Column: k.stored.Columns[unsent[0]].Name,
			Reason: "the record does not carry this column's value, and the files have no earlier one; have the producer send the whole row again",
		})
		return false
	}
	for _, column := range unsent {
		row[column] = before[column]
	}
	return true
}

// fold is merge and overwrite: the key's last row, unless a delete has removed it.
func (k *keyed) fold() {
	var last schema.Fields
	was, present, refused := len(k.held)-1, len(k.held) > 0, len(k.found.refused)
	if present {
		last = k.spare[0].set(k.held[was])
	}
	for turn := 1; k.take(); {
		k.found.refused, k.arena, k.count = k.found.refused[:refused], k.arena[:0], 1 // only the key's last record is a reject
		switch {
		case k.change.Body != nil:
			if k.fill(k.row, k.change.Unsent, place{k.change.Partition, k.change.Offset}, last) {
				last, present, turn = k.spare[turn].set(k.row), true, 1-turn
			} else {
				k.count = 0
			}
		case k.Deletes == connector.Soft && present:
			last[k.own.deletedAt] = k.long(k.change.Time)
		case k.Deletes != connector.Ignore:
			present = false
		}
	}
	if present {
		k.result = append(k.result, version{last, was})
	}
}

// retire counts a key that the topic has never held, if it is current, and deletes it if the write says so.
func (k *keyed) retire() (changes bool) {
	for i, row := range k.held {
		k.result = append(k.result, version{row, i})
	}
	last, end := k.held[len(k.held)-1], max(k.own.deletedAt, k.own.validTo)
	if end >= 0 && last[end] != nil {
		return false
	}
	k.found.Extra++
	k.list(connector.Extra, last, nil)
	switch now := k.DeletedAt(); {
	case !k.Exact && k.Mode != connector.Overwrite:
		return false
	case end < 0:
		k.result = k.result[:0]
	case k.Mode == connector.History:
		last[end] = k.long(max(now, schema.ReadLong(last[k.own.validFrom])+1))
	default:
		last[end] = k.long(now)
	}
	return true
}

// place is where a record lies in the topic.
type place struct {
	partition int32
	offset    int64
}

// record is a change, under a mode that keeps them all.
type record struct {
	place
	row     schema.Fields
	time    int64
	unsent  []int
	deletes bool
	held    int // the index of its row in the file, or -1
}

// placeOf tells which record a held row is, if it is one of this topic's.
func (k *keyed) placeOf(row schema.Fields) (place, bool) {
	return place{int32(schema.ReadLong(row[k.own.partition])), schema.ReadLong(row[k.own.offset])}, string(schema.ReadBytes(row[k.own.topicID])) == k.TopicID
}

// gather fills k.records, and k.result with the held rows that are none of them.
func (k *keyed) gather() {
	if k.records = k.records[:0]; len(k.places) > 8 || k.places == nil { // clearing takes as long as the map was large
		k.places = map[place]int{}
	}
	for clear(k.places); k.take(); k.count++ {
		k.arena = k.describe(k.arena[:0], k.row, &k.change)
		at := place{k.change.Partition, k.change.Offset}
		if len(k.held) > 0 {
			k.places[at] = len(k.records)
		}
		k.records = append(k.records, record{at, k.keep(k.row), k.change.Time, slices.Clone(k.change.Unsent), k.change.Body == nil, -1})
	}
	for i, row := range k.held {
		at, ours := k.placeOf(row)
		if n, found := k.places[at]; found && ours {
			k.records[n].held = i
		} else {
			k.result = append(k.result, version{row, i})
		}
	}
}

func (k *keyed) sameValues(a, b schema.Fields) bool {
	return slices.EqualFunc(a[:len(k.Schema.Columns)], b[:len(k.Schema.Columns)], bytes.Equal)
}

// append gives each record a row. A new topic does not repeat the row that an earlier one ended with.
func (k *keyed) append() {
	k.gather()
	var before, inherited schema.Fields
	first := true // in this topic
	for _, v := range k.result {
		at, ours := k.placeOf(v.row)
		row := v.row
		if string(schema.ReadBytes(row[k.own.op])) == "d" {
			row = nil
		}
		if !ours {
			inherited = row
		} else if at.offset < k.records[0].offset {
			if first = false; row != nil {
				before = row
			}
		}
	}
	for _, r := range k.records {
		repeats := first && r.held < 0 && inherited != nil && string(schema.ReadBytes(r.row[k.own.op])) == "c" && k.sameValues(r.row, inherited)
		if before == nil && r.held >= 0 {
			before = k.held[r.held]
		}
		if first = false; !k.fill(r.row, r.unsent, r.place, before) {
			continue
		}
		if !r.deletes {
			before = r.row
		}
		if !repeats {
			k.result = append(k.result, version{r.row, r.held})
		}
	}
	slices.SortStableFunc(k.result, func(a, b version) int {
		return cmp.Compare(schema.ReadLong(a.row[k.own.publishedAt]), schema.ReadLong(b.row[k.own.publishedAt]))
	})
}
