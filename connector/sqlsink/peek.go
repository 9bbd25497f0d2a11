package sqlsink

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Peek implements connector.Peeker.
func (s *Sink) Peek(ctx context.Context, tables []connector.Table) ([][]offsets.Checkpoint, error) {
	found := make([][]offsets.Checkpoint, len(tables))
	names := []string{s.own(checkpointsTable), s.own(tablesTable)}
	for _, table := range tables {
		name, err := s.dialect.Table(table.Name)
		if err != nil {
			return found, nil // Check says what is wrong
		}
		names = append(names, name)
	}
	return found, s.transact(ctx, Reading, func(tx Tx) error {
		present, err := tx.Present(ctx, names)
		if err != nil || !slices.Contains(present, names[0]) || !slices.Contains(present, names[1]) {
			return err
		}
		rows, err := tx.Query(ctx, fmt.Sprintf(`select c.table_name, c.topic, e.mode, e.deletes, e.scope, c.topic_partition, c.topic_id, c.next_offset, c.fence
			from %s as c join %s as e on e.table_name = c.table_name where c.format = %d and e.format = %[3]d`, names[0], names[1], offsets.Format))
		byTable := map[[5]string][]offsets.Checkpoint{}
		for _, row := range rows {
			key := [5]string(row)
			byTable[key] = append(byTable[key], offsets.Checkpoint{Partition: int32(atoi(row[5])), TopicID: row[6], Next: atoi(row[7]), Fence: atoi(row[8])})
		}
		for i, table := range tables {
			if policy := policyOf(table); slices.Contains(present, names[i+2]) {
				found[i] = byTable[[5]string{table.Name, table.Topic, string(policy.Mode), string(policy.Deletes), scopeOf(table)}]
			}
		}
		return err
	})
}
