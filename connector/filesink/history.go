package filesink

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/pawl/pawl/schema"
)

// chain is history. A key's changes are the last of its records, so their windows follow from them and
// from the anchor: the latest held version that is not among them. A version starts when it was
// published, but at least a microsecond after the one before it, and never before the delete that it follows.
func (k *keyed) chain() {
	// Someone may have put the file in another order.
	slices.SortStableFunc(k.held, func(a, b schema.Fields) int {
		return cmp.Compare(schema.ReadLong(a[k.own.validFrom]), schema.ReadLong(b[k.own.validFrom]))
	})
	k.gather()
	var open, before schema.Fields
	var earliest int64
	records := k.records
	if len(k.result) > 0 {
		anchor := &k.result[len(k.result)-1]
		anchor.row = k.keep(anchor.row)
		before, earliest = anchor.row, schema.ReadLong(anchor.row[k.own.validFrom])+1
		records = k.after(anchor.row)
		if slices.ContainsFunc(records, func(r record) bool { return k.closed(r, before) }) {
			before[k.own.validTo], before[k.own.supersededBy], before[k.own.closedOffset] = nil, nil, nil
		}
		if end := before[k.own.validTo]; end == nil {
			open = before
		} else {
			earliest = max(earliest, schema.ReadLong(end))
		}
	}
	for _, r := range records {
		if before == nil && r.held >= 0 {
			before = k.held[r.held]
		}
		if !k.fill(r.row, r.unsent, r.place, before) {
			continue
		}
		if r.deletes && open == nil || !r.deletes && open != nil && r.held < 0 && k.sameValues(r.row, open) {
			continue // it changes nothing
		}
		earliest = max(earliest, r.time)
		start := k.long(earliest)
		if open != nil {
			open[k.own.validTo], open[k.own.supersededBy], open[k.own.closedOffset] = start, r.row[k.own.run], r.row[k.own.offset]
		}
		if open = nil; !r.deletes {
			open, before, earliest, r.row[k.own.validFrom] = r.row, r.row, earliest+1, start
			k.result = append(k.result, version{r.row, r.held})
		}
	}
}

// closed tells whether it was this record that ended a version's window.
func (k *keyed) closed(r record, row schema.Fields) bool {
	return bytes.Equal(row[k.own.closedOffset], r.row[k.own.offset]) && bytes.Equal(row[k.own.supersededBy], r.row[k.own.run])
}

// after leaves out the records that lie before the anchor, which happens if the topic has lost its record. Their versions stay as they are.
func (k *keyed) after(anchor schema.Fields) []record {
	at, ours := k.placeOf(anchor)
	last := k.result[len(k.result)-1].was
	records := slices.DeleteFunc(k.records, func(r record) bool {
		behind := ours && r.partition == at.partition && r.offset < at.offset || r.held >= 0 && r.held < last
		if behind && r.held >= 0 {
			k.result = append(k.result, version{k.held[r.held], r.held})
		}
		return behind
	})
	slices.SortFunc(k.result, func(a, b version) int { return a.was - b.was })
	return records
}
