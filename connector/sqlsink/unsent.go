package sqlsink

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/connector"
)

// fillUnsent gives each value that a record did not carry the one that its key had before:
// in an earlier staged row, or else in the table. A row for which there is neither is unfit.
func (m *merge) fillUnsent(ctx context.Context) error {
	for _, c := range m.columns {
		if !m.unsent[c.input] {
			continue
		}
		if err := m.index(ctx, "_pawl_seq"); err != nil {
			return err
		}
		mark := string(appendUnsent(nil, c.input))
		lacks, held := m.sql("_pawl_op = {upsert} and _pawl_unsent like '%{mark}%'", "mark", mark), "t."+c.Name
		if c.Cast != "" {
			held = "cast(" + held + " as " + c.Staged + ")"
		}
		fill := func(value string) string {
			return fmt.Sprintf("%s = (select %s), _pawl_unsent = replace(s._pawl_unsent, '%s', '')", c.Name, value, mark)
		}
		source := window{m, "", "_pawl_seq"}.soFar("max", m.sql("case when {lacks} then null when _pawl_op = {upsert} then _pawl_seq end", "lacks", lacks))
		_, err := m.revise(ctx, m.sql("select {id} as _pawl_id, {lacks} as _pawl_lacks, {source} as _pawl_source from {stage}", "lacks", lacks, "source", source),
			fill(m.sql("b.{column} from {stage} as b where b._pawl_seq = x._pawl_source", "column", c.Name)), "x._pawl_lacks and x._pawl_source is not null")
		if err == nil {
			err = m.exec(ctx, m.sql("update {stage} as s set {fill} where case when {lacks} then exists (select 1 from {previous}) end",
				"fill", fill(held+" from "+m.previous), "lacks", lacks, "previous", m.previous))
		}
		if err == nil {
			err = m.refuseLacking(ctx, c, lacks)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merge) refuseLacking(ctx context.Context, c column, lacks string) error {
	lacking, err := m.find(ctx, lacks)
	if err != nil || len(lacking) == 0 {
		return err
	}
	for _, row := range lacking {
		m.unfit[placeOf(row.Refusal)] = connector.Refusal{
			Partition: row.Partition, Offset: row.Offset, Column: c.name,
			Reason: "the record does not carry this column's value, and the table has no earlier one; have the producer send the whole row again",
		}
	}
	return m.exec(ctx, m.sql("update {stage} set _pawl_op = {unfit} where {lacks}", "lacks", lacks))
}
