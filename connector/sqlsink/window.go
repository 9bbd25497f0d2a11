package sqlsink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
)

// window is some staged rows, each seen beside the others of its key. Most keys come once, and
// since window functions are slow, those rows have a window of their own that does without.
type window struct {
	*merge
	rows  string // the condition
	order string // of a key's rows, or empty if each is alone
}

// windows divides the staged rows that meet a condition.
func (m *merge) windows(condition, order string) []window {
	if !m.repeats {
		return []window{{m, condition, ""}}
	}
	return []window{{m, condition + " and _pawl_alone = 1", ""}, {m, condition + " and _pawl_alone = 0", order}}
}

// byKey revises each window of the staged rows that meet a condition.
func (m *merge) byKey(ctx context.Context, condition, order string, revision func(window) (query, set, where string)) error {
	for _, w := range m.windows(condition, order) {
		query, set, where := revision(w)
		if _, err := m.revise(ctx, query, set, where); err != nil {
			return err
		}
	}
	return nil
}

// revise changes staged rows, s, by what a query, x, says of them. That gives each row's {id} as _pawl_id.
func (m *merge) revise(ctx context.Context, query, set, where string) (rows int64, err error) {
	return m.tx.Exec(ctx, m.sql("update {stage} as s set {set} from ({query}) as x where s.{id} = x._pawl_id and ({where})", "query", query, "set", set, "where", where))
}

// maxHashes bounds the memory that spares a long replay from sorting its stage.
const maxHashes = 4 << 20

// remember notes the keys of a batch.
func (m *merge) remember(batch connector.Batch) {
	for i := range batch {
		if len(m.hashes) < maxHashes && !batch.Repeats(i) {
			m.hashes = append(m.hashes, xxh3.Hash(batch[i].Key))
		}
	}
}

// findRepeats finds the keys that were in more than one batch.
func (m *merge) findRepeats(ctx context.Context) error {
	if m.batches <= 1 || m.Table.Mode == connector.Append && !m.entry.inherited() {
		return nil
	}
	if slices.Sort(m.hashes); len(m.hashes) < maxHashes && len(slices.Compact(m.hashes)) == len(m.hashes) {
		return nil
	}
	if m.Table.Collapses() {
		m.repeats = true
		return nil
	}
	found, err := m.revise(ctx, m.sql("select {id} as _pawl_id, _pawl_alone, count(*) over (partition by {key}) as _pawl_n from {stage}"),
		"_pawl_alone = 0", "x._pawl_n > 1 and x._pawl_alone = 1")
	m.repeats = m.repeats || found > 0
	return err
}

// order is that in which a key's staged rows count.
func (m *merge) order() string {
	if guards(m.Table) {
		return "_pawl_high, " + arrival
	}
	return "_pawl_seq"
}

// newestFirst reverses an order.
func newestFirst(order string) string { return strings.ReplaceAll(order, ",", " desc,") + " desc" }

// neighbour is a value of the row before, with lag, or after, with lead, among those of the key that are also equal in more.
func (w window) neighbour(function, value string, more ...string) string {
	if w.order == "" {
		return "case when false then " + value + " end" // a NULL of its type
	}
	return fmt.Sprintf("%s(%s) over (partition by %s order by %s)", function, value, commas(append([]string{w.key}, more...)), w.order)
}

// soFar aggregates a value over the key's rows up to this one.
func (w window) soFar(function, value string) string {
	if w.order == "" {
		return value
	}
	return fmt.Sprintf("%s(%s) over (partition by %s order by %s rows unbounded preceding)", function, value, w.key, w.order)
}

// overall aggregates a value over all of the key's rows.
func (w window) overall(function, value string) string {
	if w.order == "" {
		return value
	}
	return fmt.Sprintf("%s(%s) over (partition by %s)", function, value, w.key)
}

// once keeps a query apart from the one around it, which would otherwise work out each of its values wherever it is used.
func once(query string) string { return query + " limit 9223372036854775807" }
