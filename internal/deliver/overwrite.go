package deliver

import (
	"context"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

// finished is where the topic ended after its last complete read, as the state was last seen. It is nil if there has been none.
func (l *lane) finished() ([]int64, error) {
	read, _, err := store.Get[offsets.Finished](l.State, offsets.FinishedKey(l.Name))
	if err != nil || read.TopicID != l.layout.TopicID {
		return nil, err
	}
	ends := make([]int64, l.layout.Partitions)
	copy(ends, read.Ends)
	return ends, nil
}

// awaitFinished is finished, once there has been a complete read or delivery is to stop.
func (l *lane) awaitFinished(ctx context.Context) (ends []int64, err error) {
	_, err = l.await(ctx, func() (_ bool, err error) {
		ends, err = l.finished()
		return ends != nil, err
	})
	return ends, err
}

// endAtFinished hides the records of a read that is not complete, so that no replay shows them.
func (l *lane) endAtFinished(ctx context.Context, logs []offsets.Log) error {
	ends, err := l.awaitFinished(ctx) // a replay may be asked for during the first read
	if err == nil && ends == nil {
		err = connector.Fatalf(connector.SourceUnfit, "no read of the source has been complete yet, and `mode: overwrite` delivers nothing less").
			Hint("Run the pipeline until one is.")
	}
	if err != nil {
		return err
	}
	// They are listed again, since the read may have ended after they were.
	now, err := l.Cluster.Ends(ctx, l.layout.Topic)
	if err != nil {
		return err
	}
	for _, checkpoint := range l.checkpoints {
		end := ends[checkpoint.Partition]
		if checkpoint.TopicID == l.layout.TopicID {
			end = max(end, checkpoint.Next)
		}
		logs[checkpoint.Partition].End = min(end, now[checkpoint.Partition])
	}
	return nil
}

// followReads applies each complete read in one transaction.
func (l *lane) followReads(ctx context.Context) error {
	for {
		var ends []int64
		found, err := l.await(ctx, func() (_ bool, err error) {
			ends, err = l.finished()
			return l.upTo(ends) != nil, err
		})
		if !found || err != nil {
			return err
		}
		if err := l.writeUpTo(ctx, ends); err != nil {
			return err
		}
	}
}
