package connectortest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Stored is a row of the table. Own has the columns of connector.Policy.Columns as canonical text, with "" for NULL.
type Stored struct {
	Row
	Own map[string]string
}

// record is one of a topic that lives in memory.
type record struct {
	Row
	deletes, new  bool
	seq           int // its place among those of all partitions
	partition     int32
	offset        int64
	time, version int64
	run           string
	unsent        []int
}

const topicID = "id"

// model is what a table should hold, worked out one record at a time.
type model struct {
	table connector.Table
	keys  map[int64]*modelKey
}

type modelKey struct {
	rows       []Stored
	alive      bool
	start, end int64 // of its last window
	version    int64
	seq        int // of the record that gave the version
}

func newModel(table connector.Table) *model { return &model{table, map[int64]*modelKey{}} }

func instant(micros int64) string {
	return time.UnixMicro(micros).UTC().Format("2006-01-02T15:04:05.000000Z")
}

func (r record) identity() map[string]string {
	return map[string]string{
		connector.RunColumn: r.run, connector.TopicIDColumn: topicID,
		connector.PartitionColumn: strconv.Itoa(int(r.partition)), connector.OffsetColumn: strconv.FormatInt(r.offset, 10),
	}
}

func (m *model) apply(r record) {
	k := m.keys[r.ID]
	if k == nil {
		k = &modelKey{version: schema.NoVersion}
		m.keys[r.ID] = k
	}
	if m.table.Guarded && m.table.Mode != connector.Append {
		if r.version != schema.NoVersion && cmp.Or(cmp.Compare(r.version, k.version), r.seq-k.seq) < 0 {
			return
		}
		k.version, k.seq = max(k.version, r.version), r.seq
	}
	switch soft := m.table.Deletes == connector.Soft; {
	case m.table.Mode == connector.Append:
		k.append(r)
	case m.table.Mode == connector.History:
		k.supersede(r)
	case !r.deletes && soft:
		k.rows = []Stored{{r.Row, map[string]string{connector.DeletedAt: ""}}}
	case !r.deletes:
		k.rows = []Stored{{Row: r.Row}}
	case soft && k.rows != nil:
		k.rows[0].Own[connector.DeletedAt] = instant(r.time)
	case m.table.Deletes != connector.Ignore:
		k.rows = nil
	}
}

func (k *modelKey) append(r record) {
	own := r.identity()
	own[connector.PublishedAt], own[connector.OpColumn] = instant(r.time), "u"
	if r.deletes {
		own[connector.OpColumn] = "d"
	} else if r.new {
		own[connector.OpColumn] = "c"
	}
	k.rows = append(k.rows, Stored{r.Row, own})
}

func (k *modelKey) supersede(r record) {
	if k.alive {
		last := k.rows[len(k.rows)-1]
		if !r.deletes && last.Row == r.Row {
			return
		}
		k.end = max(r.time, k.start+1)
		last.Own[connector.ValidTo], last.Own[connector.SupersededBy], last.Own[connector.ClosedOffset] = instant(k.end), r.run, strconv.FormatInt(r.offset, 10)
	}
	if k.alive = !r.deletes; k.alive {
		k.start = max(r.time, k.end)
		own := r.identity()
		own[connector.ValidFrom], own[connector.ValidTo], own[connector.SupersededBy], own[connector.ClosedOffset] = instant(k.start), "", "", ""
		k.rows = append(k.rows, Stored{r.Row, own})
	}
}

func (m *model) rows() (rows []Stored) {
	for key := range maps.Values(m.keys) {
		rows = append(rows, key.rows...)
	}
	return rows
}

// differences lists the rows that only one of two tables has, or has more often.
func differences(got, want []Stored) (lines []string) {
	surplus := map[string]int{}
	for _, row := range got {
		surplus[fmt.Sprint(row)]++
	}
	for _, row := range want {
		surplus[fmt.Sprint(row)]--
	}
	for _, row := range slices.Sorted(maps.Keys(surplus)) {
		if n := surplus[row]; n != 0 {
			lines = append(lines, fmt.Sprintf("%+d %s", n, row))
		}
	}
	return lines
}
