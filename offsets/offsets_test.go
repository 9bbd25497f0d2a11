package offsets

import (
	"bytes"
	"errors"
	"testing"
)

func TestResume(t *testing.T) {
	log := Log{TopicID: "id", End: 100}
	for _, c := range []struct {
		next  int64
		group GroupOffset
		want  Resumption
	}{
		{50, GroupOffset{-1, ""}, Resumption{From: 50}},
		{50, GroupOffset{20, Mark}, Resumption{From: 50}},
		{50, GroupOffset{90, Mark}, Resumption{From: 50}}, // the destination was restored from a backup
		{50, GroupOffset{20, ""}, Resumption{From: 20, Replay: true}},
		{50, GroupOffset{50, ""}, Resumption{From: 50}},
		{50, GroupOffset{90, ""}, Resumption{From: 50, Ahead: true}},
		{Unknown, GroupOffset{90, ""}, Resumption{Replay: true}},
	} {
		if got, err := Resume(Checkpoint{TopicID: "id", Next: c.next}, c.group, log); got != c.want || err != nil {
			t.Errorf("%+v gave %+v, %v", c, got, err)
		}
	}
	for _, lost := range []Log{{TopicID: "other", End: 100}, {TopicID: "id", End: 49}, {TopicID: "id", Start: 51, End: 100}} {
		if _, err := Resume(Checkpoint{TopicID: "id", Next: 50}, GroupOffset{}, lost); err == nil {
			t.Errorf("a checkpoint at 50 was honoured in %+v", lost)
		}
	}
}

func TestNoDamagedEntryOpens(t *testing.T) {
	sealed := Seal(NewPosition("orders", "7", "a.csv", 12345))
	if p, err := Unseal[Position](sealed); err != nil || p.Label != "a.csv" {
		t.Fatal(p, err)
	}
	for at := len(formatField) + 1; at < len(sealed); at++ {
		damaged := bytes.Clone(sealed)
		damaged[at] ^= 4
		if _, err := Unseal[Position](damaged); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s gave %v", damaged, err)
		}
	}
	if _, err := Unseal[Position](bytes.Replace(sealed, []byte(":1,"), []byte(":2,"), 1)); !errors.Is(err, ErrNewer) {
		t.Errorf("a later format gave %v", err)
	}
}
