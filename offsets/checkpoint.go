package offsets

import "fmt"

// Checkpoint is how far one partition has been delivered. The destination holds it, beside the rows.
type Checkpoint struct {
	Partition int32
	TopicID   string
	Next      int64 // the first offset not yet applied, or Unknown
	Fence     int64
}

// Unknown as a checkpoint's Next says that the table's rows did not come from a known offset.
const Unknown = -1

// Mark is the metadata of Pawl's own commits to its consumer group. Kafka's reset tool writes none.
const Mark = "pawl"

// GroupOffset is what the consumer group holds for a partition.
type GroupOffset struct {
	Offset   int64 // negative if there is none
	Metadata string
}

// Log is the range of offsets that a partition holds.
type Log struct {
	TopicID    string
	Start, End int64
	// Whole is the offset from which every tombstone is still there. Compaction may have removed earlier ones.
	Whole int64
}

// Resumption is where delivery of a partition goes on from.
type Resumption struct {
	From int64
	// Replay is true if records from there on may be older than the table's rows,
	// so that they have to be merged in one step.
	Replay bool
	// Ahead is true if the group was moved past the checkpoint, which is not followed.
	Ahead bool
}

// Resume decides where to go on from. An error means that the position is lost.
func Resume(checkpoint Checkpoint, group GroupOffset, log Log) (Resumption, error) {
	reset := group.Offset >= 0 && group.Metadata != Mark
	switch {
	case checkpoint.TopicID != log.TopicID:
		return Resumption{}, fmt.Errorf("the table was filled from another topic of this name (id %s, now %s)", checkpoint.TopicID, log.TopicID)
	case checkpoint.Next > log.End:
		return Resumption{}, fmt.Errorf("partition %d ends at offset %d, before the checkpoint at %d", checkpoint.Partition, log.End, checkpoint.Next)
	case max(checkpoint.Next, 0) < log.Start:
		return Resumption{}, fmt.Errorf("offsets %d to %d of partition %d were deleted before they were delivered", max(checkpoint.Next, 0), log.Start-1, checkpoint.Partition)
	case checkpoint.Next > 0 && checkpoint.Next < log.Whole:
		return Resumption{}, fmt.Errorf("partition %d has been behind for longer than the topic's retention, so deletes may have been missed", checkpoint.Partition)
	case checkpoint.Next == Unknown:
		return Resumption{From: log.Start, Replay: true}, nil
	case reset && group.Offset < checkpoint.Next:
		return Resumption{From: max(group.Offset, log.Start), Replay: true}, nil
	}
	return Resumption{From: checkpoint.Next, Ahead: reset && group.Offset > checkpoint.Next}, nil
}
