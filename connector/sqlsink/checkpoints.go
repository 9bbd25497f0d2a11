package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

const checkpointsTable = "_pawl_checkpoints"

// checkpoints is one topic's rows of the checkpoints table. Its statements take the table's name as $1 and the topic as $2.
type checkpoints struct {
	name  string
	table connector.Table
}

func (s *Sink) checkpointsOf(table connector.Table) checkpoints {
	return checkpoints{s.own(checkpointsTable), table}
}

func (s *Sink) openCheckpoints(ctx context.Context, tx Tx, table connector.Table) (checkpoints, error) {
	c := s.checkpointsOf(table)
	return c, createMissing(ctx, tx, c.name, []string{
		"table_name text not null", "topic text not null", "topic_partition integer not null", "topic_id text not null",
		"next_offset bigint not null", "fence bigint not null", "format integer not null",
	}, []string{"table_name", "topic", "topic_partition"})
}

func (c checkpoints) of(partitions []int32) string {
	numbers := make([]string, len(partitions))
	for i, partition := range partitions {
		numbers[i] = strconv.Itoa(int(partition))
	}
	return "table_name = $1 and topic = $2 and topic_partition in (" + commas(numbers) + ")"
}

// start gives every partition a checkpoint. Rows of unknown origin in the table, or a
// table that has been dropped since rows were delivered to it, call for a replay. So does anew.
func (c checkpoints) start(ctx context.Context, tx Tx, table string, created, anew bool) error {
	if created || anew {
		_, err := tx.Exec(ctx, fmt.Sprintf("update %s set next_offset = %d, topic_id = $3 where table_name = $1 and topic = $2 and (%t or topic_id = $3)", c.name, offsets.Unknown, created),
			c.table.Name, c.table.Topic, c.table.TopicID)
		if err != nil {
			return err
		}
	}
	known, err := tx.Query(ctx, "select count(*) from "+c.name+" where table_name = $1 and topic = $2", c.table.Name, c.table.Topic)
	if err != nil || known[0][0] == strconv.Itoa(int(c.table.Partitions)) {
		return err
	}
	rows := make([]string, c.table.Partitions)
	for partition := range rows {
		rows[partition] = fmt.Sprintf("($1, $2, %d, $3, case when exists (select 1 from %s) then %d else 0 end, 0, %d)", partition, table, offsets.Unknown, offsets.Format)
	}
	_, err = tx.Exec(ctx, "insert into "+c.name+" (table_name, topic, topic_partition, topic_id, next_offset, fence, format) values "+commas(rows)+" on conflict do nothing",
		c.table.Name, c.table.Topic, c.table.TopicID)
	return err
}

// raise raises the partitions' fences and reads their checkpoints.
func (c checkpoints) raise(ctx context.Context, tx Tx, partitions []int32) ([]offsets.Checkpoint, error) {
	rows, err := tx.Query(ctx, "update "+c.name+" set fence = fence + 1 where "+c.of(partitions)+" returning topic_partition, next_offset, fence, format, topic_id",
		c.table.Name, c.table.Topic)
	if err != nil {
		return nil, err
	}
	found := make([]offsets.Checkpoint, len(partitions))
	for _, row := range rows {
		checkpoint, format := offsets.Checkpoint{TopicID: row[4]}, 0
		if _, err := fmt.Sscan(strings.Join(row[:4], " "), &checkpoint.Partition, &checkpoint.Next, &checkpoint.Fence, &format); err != nil {
			return nil, fmt.Errorf("a row of %s cannot be used: %w", c.name, errors.Join(offsets.ErrCorrupt, err))
		}
		if format > offsets.Format {
			return nil, fmt.Errorf("a row of %s cannot be used: %w", c.name, offsets.ErrNewer)
		}
		found[slices.Index(partitions, checkpoint.Partition)] = checkpoint
	}
	return found, nil
}

// move is the fence: it fails unless the checkpoints are as this process left them,
// and holds their rows until the transaction ends.
func (c checkpoints) move(ctx context.Context, tx Tx, write connector.Write) error {
	var cases, unchanged []string
	from, args := write.From, []string{c.table.Name, c.table.Topic, write.To[0].TopicID}
	number := func(n int64) string {
		args = append(args, strconv.FormatInt(n, 10))
		return fmt.Sprintf("cast($%d as bigint)", len(args))
	}
	for i, checkpoint := range from {
		next := write.To[i].Next
		if !write.Restart {
			next = max(next, checkpoint.Next)
		}
		cases = append(cases, fmt.Sprintf("when %d then %s", checkpoint.Partition, number(next)))
		unchanged = append(unchanged, fmt.Sprintf("topic_partition = %d and fence = %s and next_offset = %s", checkpoint.Partition, number(checkpoint.Fence), number(checkpoint.Next)))
	}
	moved, err := tx.Exec(ctx, fmt.Sprintf("update %s set topic_id = $3, next_offset = case topic_partition %s end where table_name = $1 and topic = $2 and (%s)",
		c.name, strings.Join(cases, " "), strings.Join(unchanged, " or ")), args...)
	if err == nil && moved != int64(len(from)) {
		return fmt.Errorf("the checkpoints of %s are not as this process left them: %w", c.table.Name, connector.ErrFenced)
	}
	return err
}
