package topic

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

const (
	sessionTimeout   = 10 * time.Second // after which a silent member's share moves on
	rebalanceTimeout = 40 * time.Second // outlasts the commit that a member may have to finish first
	heartbeatEvery   = time.Second
)

// ErrRebalance means that the group is sharing out its work again: stop, and call Join.
var ErrRebalance = errors.New("the group is rebalancing")

// Member is this process in one consumer group. It speaks the group protocol itself because
// what it shares out are tasks as well as partitions, and because nothing is consumed through it.
type Member struct {
	cluster  *Cluster
	client   *kgo.Client // of its own, since a join blocks a connection
	group    string
	offer    offer
	standing standing

	mu         sync.Mutex
	instance   string
	id         string
	generation int32
	confirmed  time.Time // when the last heartbeat that succeeded was sent
}

// NewMember prepares a static member, which takes over at once from an earlier process with the
// same instance name. A greedy one is given all that it wants, ahead of members that are not.
func (c *Cluster) NewMember(group, instance string, greedy bool) (*Member, error) {
	client, err := c.newClient()
	m := &Member{cluster: c, client: client, group: group, instance: instance, standing: standing{had: map[string]bool{}, lost: map[string]bool{}}}
	if greedy {
		m.offer.GreedySince = time.Now().UnixNano()
	}
	return m, err
}

// Join enters the group's next generation and returns this member's share.
func (m *Member) Join(ctx context.Context, wants Share) (Share, error) {
	for m.offer.Wants = wants; ; {
		sent := time.Now()
		generation, assignment, err := m.join(ctx)
		if err == nil {
			share, yielded := decodeAssignment(assignment)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.generation, m.confirmed, m.offer.Holds = generation, sent, share
			return share, m.standing.enter(m.offer, share, yielded)
		}
		if err = m.outcome("joining", err); !errors.Is(err, ErrRebalance) {
			if ctx.Err() == nil {
				err = errors.Join(err, m.reconnect())
			}
			return nil, err
		}
	}
}

// reconnect has the coordinator looked for again. franz-go does that only if it cannot dial the
// one that it knows, and a load balancer in front of a dead broker takes the call and then hangs up.
func (m *Member) reconnect() error {
	client, err := m.cluster.newClient()
	if err == nil {
		m.client.Close()
		m.client = client
	}
	return err
}

func (m *Member) join(ctx context.Context) (generation int32, assignment []byte, err error) {
	m.offer.Nonce++ // a changed offer is what makes the coordinator rebalance
	request := kmsg.NewPtrJoinGroupRequest()
	request.Group, request.ProtocolType = m.group, "consumer"
	request.InstanceID, request.MemberID, _ = m.identity()
	request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = int32(sessionTimeout.Milliseconds()), int32(rebalanceTimeout.Milliseconds())
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "pawl", Metadata: m.offer.encode()}}
	joined, err := request.RequestWith(ctx, m.client)
	if err == nil {
		err = kerr.ErrorForCode(joined.ErrorCode)
	}
	if err != nil {
		return 0, nil, err
	}
	m.mu.Lock()
	m.id = joined.MemberID
	m.mu.Unlock()
	if request.MemberID == "" && (joined.SkipAssignment || joined.LeaderID != joined.MemberID) {
		return 0, nil, kerr.RebalanceInProgress // it may have been handed its predecessor's share, unasked
	}
	sync := kmsg.NewPtrSyncGroupRequest()
	sync.Group, sync.Generation, sync.MemberID, sync.InstanceID = m.group, joined.Generation, joined.MemberID, request.InstanceID
	sync.ProtocolType, sync.Protocol, sync.GroupAssignment = joined.ProtocolType, joined.Protocol, assign(joined.Members)
	synced, err := sync.RequestWith(ctx, m.client)
	if err == nil {
		err = kerr.ErrorForCode(synced.ErrorCode)
	}
	if err != nil {
		return 0, nil, err
	}
	return joined.Generation, synced.MemberAssignment, nil
}

func (m *Member) identity() (instance *string, id string, generation int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return new(m.instance), m.id, m.generation
}

func (m *Member) outcome(doing string, err error) error {
	switch {
	case errors.Is(err, kerr.UnknownMemberID):
		m.mu.Lock()
		defer m.mu.Unlock()
		m.id, m.offer.Holds = "", nil
		return ErrRebalance
	case errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration):
		return ErrRebalance
	case errors.Is(err, kerr.FencedInstanceID):
		// Another process has the name. Taking it back, at once or after a restart, would have the two fence each other for ever.
		m.mu.Lock()
		defer m.mu.Unlock()
		m.instance, m.id, m.offer.Holds = "pawl-"+strings.ToLower(rand.Text()), "", nil
		return ErrRebalance
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		return connector.Fatalf(connector.BadSetting, "a consumer that is not Pawl is in group %s", m.group).Hint("Give that consumer a group of its own.")
	}
	return m.cluster.failed(doing+" group "+m.group, err)
}

// Confirm asks the coordinator whether the share is still this member's.
func (m *Member) Confirm(ctx context.Context) error {
	sent := time.Now()
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group = m.group
	request.InstanceID, request.MemberID, request.Generation = m.identity()
	response, err := request.RequestWith(ctx, m.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err == nil {
		m.mu.Lock()
		m.confirmed = sent
		m.mu.Unlock()
	}
	return m.outcome("staying in", err)
}

// Held is Confirm, but asks only if heartbeats have been missed, as after the process was frozen.
func (m *Member) Held(ctx context.Context) error {
	m.mu.Lock()
	fresh := time.Since(m.confirmed) < 3*heartbeatEvery
	m.mu.Unlock()
	if fresh {
		return nil
	}
	return m.Confirm(ctx)
}

// Stay sends heartbeats until the share is lost or the context ends, and says why.
func (m *Member) Stay(ctx context.Context) error {
	ticker := time.NewTicker(heartbeatEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			if err := m.Confirm(ctx); err != nil {
				return err
			}
		}
	}
}

// Leave quits the group, so that others take over and offsets can be reset at once.
// If it fails, the session's timeout does the same.
func (m *Member) Leave(ctx context.Context) {
	defer func() { _ = m.outcome("", kerr.UnknownMemberID) }()
	request := kmsg.NewPtrLeaveGroupRequest()
	if instance, id, _ := m.identity(); id != "" {
		request.Group, request.Members = m.group, []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: instance}}
		_ = within(context.WithoutCancel(ctx), 2*time.Second, func(ctx context.Context) error {
			_, err := request.RequestWith(ctx, m.client)
			return err
		})
	}
}

// Close leaves the group and releases the connections.
func (m *Member) Close(ctx context.Context) {
	m.Leave(ctx)
	m.client.Close()
}

// Offsets reads what the group holds for a topic.
func (m *Member) Offsets(ctx context.Context, topic string, partitions []int32) (map[int32]offsets.GroupOffset, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = m.group, []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
	response, err := request.RequestWith(ctx, m.client)
	if err != nil {
		return nil, m.outcome("reading the offsets of", err)
	}
	err = kerr.ErrorForCode(response.ErrorCode)
	found := map[int32]offsets.GroupOffset{}
	for _, partition := range partitions {
		found[partition] = offsets.GroupOffset{Offset: -1}
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode)); p.Metadata == nil {
				p.Metadata = new("")
			}
			found[p.Partition] = offsets.GroupOffset{Offset: p.Offset, Metadata: *p.Metadata}
		}
	}
	return found, m.outcome("reading the offsets of", err)
}

// Mirror commits offsets, by topic and partition, with Pawl's mark. It leaves out the partitions
// of other members, which a replay of the whole topic has also passed, since they have moved on.
func (m *Member) Mirror(ctx context.Context, next map[string]map[int32]int64) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = m.group
	request.InstanceID, request.MemberID, request.Generation = m.identity()
	m.mu.Lock()
	held := m.offer.Holds
	m.mu.Unlock()
	for topic, partitions := range next {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for partition, offset := range partitions {
			if slices.Contains(held[topic], partition) {
				t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
					Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: new(offsets.Mark),
				})
			}
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := request.RequestWith(ctx, m.client)
	if err == nil {
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return m.outcome("committing offsets to", err)
}
