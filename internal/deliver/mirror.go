package deliver

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
)

const mirrorEvery = 250 * time.Millisecond

// mirror copies checkpoints to the consumer group, where Kafka's tools can show and reset them.
// No guarantee rests on it, so it keeps off the path of the rows.
type mirror struct {
	member *topic.Member
	wake   chan struct{}
	stop   chan struct{}
	done   chan error

	mu   sync.Mutex
	next map[string]map[int32]int64
}

func startMirror(ctx context.Context, member *topic.Member) *mirror {
	m := &mirror{
		member: member, next: map[string]map[int32]int64{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan error),
	}
	go m.run(context.WithoutCancel(ctx))
	return m
}

func (m *mirror) set(topic string, checkpoints []offsets.Checkpoint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := maps.Clone(m.next[topic]) // a commit may be reading the old one
	if next == nil {
		next = map[int32]int64{}
	}
	for _, checkpoint := range checkpoints {
		next[checkpoint.Partition] = checkpoint.Next
	}
	m.next[topic] = next
	m.nudge()
}

func (m *mirror) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *mirror) run(ctx context.Context) {
	for {
		select {
		case <-m.wake:
		case <-m.stop:
			m.done <- m.commit(ctx)
			return
		}
		select {
		case <-time.After(mirrorEvery):
			if m.commit(ctx) != nil {
				m.nudge()
			}
		case <-m.stop:
		}
	}
}

func (m *mirror) commit(ctx context.Context) error {
	m.mu.Lock()
	next := maps.Clone(m.next)
	m.mu.Unlock()
	if len(next) == 0 {
		return nil
	}
	return m.member.Mirror(ctx, next)
}

// close commits once more. Whoever has the partitions after a rebalance commits for itself.
func (m *mirror) close() error {
	close(m.stop)
	if err := <-m.done; !errors.Is(err, topic.ErrRebalance) {
		return err
	}
	return nil
}
