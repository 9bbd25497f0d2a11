package sqlsink

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// reserved starts the names that the stage has besides the table's.
const reserved = "_pawl_"

// What is to be done with a staged row. A template has each under its name.
const (
	opUpsert = iota
	opDelete
	opUnfit  // it is refused, and still outranks its key's earlier rows
	opPassed // the table has what came after it
	opLate   // its key has had a higher version
	opSame   // it changes no value
	opFolded // a delete that the row before it carries too
)

var opNames = []string{"upsert", "delete", "unfit", "passed", "late", "same", "folded"}

// record is a row on its way into the stage.
type record struct {
	*connector.Row
	topicID        []byte
	seq, op, clock int64
	alone          bool // no other staged row has its key
	fresh          bool // it lies past the checkpoint
}

// A fact appends a value that is not the stream's, or nothing for NULL.
type fact func(dst []byte, r *record) []byte

func number(of func(*record) int64) fact {
	return func(dst []byte, r *record) []byte { return schema.AppendLong(dst, of(r)) }
}

func flag(of func(*record) bool) fact {
	return func(dst []byte, r *record) []byte {
		if of(r) {
			return schema.AppendLong(dst, 1)
		}
		return schema.AppendLong(dst, 0)
	}
}

// latest, in the year 2096, leaves room below the seconds that a float gives to the microsecond. Another producer's timestamp can be anything.
const latest = 4e15

func (r *record) time() int64 { return min(max(r.Time, 0), latest) }

// facts are by column. One that has none starts as NULL.
var facts = map[string]fact{
	"_pawl_seq":       number(func(r *record) int64 { return r.seq }),
	"_pawl_op":        number(func(r *record) int64 { return r.op }),
	"_pawl_partition": number(func(r *record) int64 { return int64(r.Partition) }),
	"_pawl_offset":    number(func(r *record) int64 { return r.Offset }),
	"_pawl_time":      number((*record).time),
	"_pawl_clock":     number(func(r *record) int64 { return r.clock }),
	"_pawl_version":   number(func(r *record) int64 { return r.Version }),
	"_pawl_high":      number(func(r *record) int64 { return r.Version }),
	"_pawl_alone":     flag(func(r *record) bool { return r.alone }),
	"_pawl_fresh":     flag(func(r *record) bool { return r.fresh }),
	"_pawl_unsent": func(dst []byte, r *record) []byte {
		if len(r.Unsent) == 0 {
			return dst
		}
		var room [64]byte
		marks := room[:0]
		for _, input := range r.Unsent {
			marks = appendUnsent(marks, input)
		}
		return schema.AppendBytes(dst, marks)
	},

	connector.PartitionColumn: number(func(r *record) int64 { return int64(r.Partition) }),
	connector.OffsetColumn:    number(func(r *record) int64 { return r.Offset }),
	connector.ValidFrom:       number((*record).time),
	connector.PublishedAt:     number((*record).time),
	connector.TopicIDColumn:   func(dst []byte, r *record) []byte { return schema.AppendBytes(dst, r.topicID) },
	connector.OpColumn:        func(dst []byte, r *record) []byte { return schema.AppendBytes(dst, []byte{r.Op()}) },
	connector.RunColumn: func(dst []byte, r *record) []byte {
		if len(r.Run) == 0 {
			return dst
		}
		return schema.AppendBytes(dst, r.Run)
	},
	connector.DeletedAt: func(dst []byte, r *record) []byte {
		if r.Body != nil {
			return dst
		}
		return schema.AppendLong(dst, r.time())
	},
}

func appendUnsent(dst []byte, input int) []byte {
	return append(strconv.AppendInt(append(dst, '<'), int64(input), 10), '>')
}

// stage is the temporary table through which rows pass. It has the table's columns, and then its own.
type stage struct {
	name, create string
	bindings     []Binding
	facts        []fact // of the columns after the stream's
}

func newStage(dialect Dialect, table connector.Table, columns []column) stage {
	var s stage
	for _, c := range columns {
		if s.bindings = append(s.bindings, c.Binding); c.input < 0 {
			s.facts = append(s.facts, facts[c.name])
		}
	}
	own := func(kind schema.Kind, names ...string) {
		for _, name := range names {
			t := schema.Type{Kind: kind}
			b := Binding{Name: name, Type: t, Staged: dialect.Declare(schema.Column{Type: t}), AsText: kind == schema.String}
			s.bindings, s.facts = append(s.bindings, b), append(s.facts, facts[name])
		}
	}
	own(schema.Long, "_pawl_seq", "_pawl_op", "_pawl_partition", "_pawl_offset")
	own(schema.String, "_pawl_unsent")
	if !table.Collapses() {
		own(schema.Long, "_pawl_time", "_pawl_alone", "_pawl_fresh")
	}
	if guards(table) {
		own(schema.Long, "_pawl_clock", "_pawl_version", "_pawl_high")
	}
	if table.Mode == connector.History {
		own(schema.Timestamp, "_pawl_anchor")
	}
	// Streams with the same columns can share a stage, since it is empty between transactions.
	definitions := list(s.bindings, func(b Binding) string { return b.Name + " " + b.Staged })
	s.name = dialect.Stage(fmt.Sprintf("pawl_%016x", xxh3.HashString(definitions)))
	s.create = fmt.Sprintf("create temporary table if not exists %s (%s)", s.name, definitions)
	return s
}

// spreader lays out a record's values in the order of the table's columns, and then of the stage's own.
type spreader struct {
	*plan
	record
	fields, values schema.Fields
	arena          []byte
}

func (m *merge) newSpreader(width int) *spreader {
	return &spreader{plan: m.plan, record: record{topicID: []byte(m.Table.TopicID)}, fields: m.schema.NewFields(), values: make(schema.Fields, width)}
}

// spread gives the values of the record, which has been opened into fields. They are valid until the next call.
func (s *spreader) spread() schema.Fields {
	values, arena, inputs := s.values, s.arena[:0], len(s.bindings)-len(s.facts)
	for to := range inputs {
		values[to] = s.fields[s.columns[to].input]
	}
	for to, fact := range s.facts[:len(values)-inputs] {
		start := len(arena)
		if fact != nil {
			arena = fact(arena, &s.record)
		}
		if values[inputs+to] = nil; len(arena) > start {
			values[inputs+to] = arena[start:]
		}
	}
	s.arena = arena
	return values
}

// open yields the values to load of each row: the table's, and if it is staging the stage's own too.
func (m *merge) open(batch connector.Batch, staging bool) iter.Seq[schema.Fields] {
	width := len(m.columns)
	if staging {
		width = len(m.bindings)
	}
	clocks := m.clocksOf(batch)
	return func(yield func(schema.Fields) bool) {
		s := m.newSpreader(width)
		for i := range batch {
			if s.Row = &batch[i]; !m.vet(&s.record, s.fields, staging) {
				if m.err != nil {
					return
				}
				continue
			}
			if staging {
				m.note(&s.record, batch, i)
			}
			if clocks != nil {
				s.clock = clocks[i]
			}
			if !yield(s.spread()) {
				return
			}
		}
	}
}

// vet opens a row, and tells whether to load it. Of one that would fail the load, the stage gets the key, if that is sound.
func (m *merge) vet(r *record, fields schema.Fields, staging bool) bool {
	if m.err = r.Open(fields); m.err != nil {
		return false
	}
	if r.op = opUpsert; r.Body == nil && m.Table.Mode != connector.Append {
		r.op = opDelete
	}
	refusal := m.fault(fields)
	if refusal == nil {
		return true
	}
	refusal.Partition, refusal.Offset = r.Partition, r.Offset
	if m.err = m.schema.SplitKey(r.Key, fields); m.err != nil || !staging || m.fault(fields) != nil {
		m.refused = append(m.refused, *refusal)
		return false
	}
	r.op, m.unfit[placeOf(*refusal)] = opUnfit, *refusal
	return true
}

func (m *merge) fault(fields schema.Fields) *connector.Refusal {
	for i := range m.columns {
		if c := &m.columns[i]; c.Vet != nil && c.input >= 0 && fields[c.input] != nil {
			if err := c.Vet(fields[c.input]); err != nil {
				return &connector.Refusal{Column: c.name, Reason: err.Error()}
			}
		}
	}
	return nil
}

// note counts a row into the stage.
func (m *merge) note(r *record, batch connector.Batch, i int) {
	m.staged++
	r.seq, m.deletes, m.upserts = m.staged, m.deletes || r.op == opDelete, m.upserts || r.op == opUpsert
	for _, input := range r.Unsent {
		m.unsent[input] = true
	}
	if m.Table.Collapses() {
		return
	}
	r.fresh = r.Offset >= m.seen[r.Partition]
	r.alone = !batch.Repeats(i) && !batch.Repeats(i+1)
	m.repeats = m.repeats || !r.alone
}

// clocksOf gives a guarded table's rows times that never step back within a partition, so that they order the records of several.
func (m *merge) clocksOf(batch connector.Batch) []int64 {
	if !guards(m.Table) {
		return nil
	}
	order, clocks := make([]int, len(batch)), make([]int64, len(batch))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(batch[a].Offset, batch[b].Offset) })
	for _, i := range order {
		clocks[i] = max(m.clocks[batch[i].Partition], batch[i].Time)
		m.clocks[batch[i].Partition] = clocks[i]
	}
	return clocks
}
