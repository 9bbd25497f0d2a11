//go:build linux

package faults

import (
	"errors"
	"strings"
	"testing"
)

// TestTheModelFindsEachKindOfHarm has key 1 written, changed twice and deleted, and key 2 written once.
func TestTheModelFindsEachKindOfHarm(t *testing.T) {
	rowOf := func(id, seq int64) row {
		return row{change: change{id: id, seq: seq}, text: change{id: id, seq: seq}.note()}
	}
	a, other, b, c, gone := rowOf(1, 1), rowOf(2, 2), rowOf(1, 3), rowOf(1, 4), row{change: change{id: 1, deleted: true}}
	garbled := other
	garbled.text += "?"
	all := []row{a, other, b, c, gone}
	for _, test := range []struct {
		finds, mode string
		topic       []row
		looks       [][]row
	}{
		{"", "merge", all, [][]row{{a}, {c, other}, {other}}},
		{"", "append", all, [][]row{{a}, all}},
		{"twice in the topic", "merge", []row{a, a}, nil},
		{"twice in the topic", "merge", append(all, gone), nil},
		{"out of order in the topic", "merge", []row{a, c, b}, nil},
		{"lost from the topic", "merge", []row{a, other, c, gone}, nil},
		{"lost from the topic", "merge", []row{a, b, c, gone}, [][]row{{other}}},
		{"made up in the topic", "merge", []row{garbled}, nil},
		{"backwards in the destination", "merge", all, [][]row{{b}, {a}}},
		{"backwards in the destination", "merge", all, [][]row{{a}, {}, {c}}},
		{"backwards in the destination", "merge", all, [][]row{{other}, {}}},
		{"backwards in the destination", "append", all, [][]row{all, {a}}},
		{"twice in the destination", "merge", all, [][]row{{a, b}}},
		{"twice in the destination", "append", all, [][]row{{a, a}}},
		{"a mix of reads", "overwrite", all, [][]row{{b}}},
		{"wrong in the destination", "merge", all, [][]row{{c, other}}},
		{"wrong in the destination", "append", all, [][]row{{a, other, c, gone}}},
		{"wrong in the destination", "append", all, [][]row{append(all, gone)}},
	} {
		m := newModel()
		m.changes = map[int64][]change{1: {a.change, b.change, c.change, {1, 5, true}}, 2: {other.change}}
		var err error
		for _, record := range test.topic {
			err = errors.Join(err, m.inTopic(record))
		}
		for _, look := range test.looks {
			err = errors.Join(err, m.onTheWay(test.mode, look))
		}
		if err == nil && test.looks != nil {
			err = m.exact(test.mode, test.looks[len(test.looks)-1])
		}
		if (err == nil) != (test.finds == "") || err != nil && !strings.Contains(err.Error(), test.finds) {
			t.Errorf("%+v: it found %v", test, err)
		}
	}
}
