package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Info describes a topic as it is now.
type Info struct {
	Name, ID, Cluster string
	Partitions        int32
	// MaxBatch is the largest batch of records that the broker takes. Describe leaves it out.
	MaxBatch int
	// Retention is how long it keeps a tombstone. Describe leaves it out.
	Retention time.Duration
	// KeepsAll says that no record is ever compacted away or deleted. Describe leaves it out.
	KeepsAll bool
	// Unfit, if not nil, says why Pawl cannot publish to it. Describe leaves it out.
	Unfit error
}

// Describe finds those of the topics that exist.
func (c *Cluster) Describe(ctx context.Context, names ...string) (map[string]Info, error) {
	infos, _, err := c.describe(ctx, names)
	return infos, err
}

func (c *Cluster) describe(ctx context.Context, names []string) (infos map[string]Info, brokers int, err error) {
	response, err := c.metadata(ctx, names, false)
	if err != nil {
		return nil, 0, err
	}
	infos = map[string]Info{}
	for _, t := range response.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		} else if err != nil {
			return nil, 0, c.failed("describing topic "+*t.Topic, err)
		}
		infos[*t.Topic] = infoOf(response, t)
	}
	return infos, len(response.Brokers), nil
}

func (c *Cluster) metadata(ctx context.Context, names []string, withGrants bool) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation, request.IncludeTopicAuthorizedOperations = false, withGrants
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, c.client)
	return response, c.failed("listing topics", err)
}

func infoOf(response *kmsg.MetadataResponse, t kmsg.MetadataResponseTopic) Info {
	info := Info{Name: *t.Topic, ID: kadm.TopicID(t.TopicID).String(), Partitions: int32(len(t.Partitions))}
	if response.ClusterID != nil {
		info.Cluster = *response.ClusterID
	}
	return info
}

// Inspect is Ensure for a command that creates nothing. It leaves out the topics that are missing.
func (c *Cluster) Inspect(ctx context.Context, names ...string) (map[string]Info, error) {
	infos, err := c.Describe(ctx, names...)
	if err != nil || len(infos) == 0 {
		return nil, err
	}
	return c.usable(c.withConfigs(ctx, infos, nil))
}

// usable fails if one of the pipeline's own topics is unfit.
func (c *Cluster) usable(infos map[string]Info, err error) (map[string]Info, error) {
	for _, name := range c.OwnTopics() {
		err = cmp.Or(err, infos[name].Unfit)
	}
	return infos, err
}

func (c *Cluster) withConfigs(ctx context.Context, infos map[string]Info, keepAll []string) (map[string]Info, error) {
	configs, err := c.admin.DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(infos))...)
	if err != nil {
		return nil, c.failed("reading the topics' settings", err)
	}
	for _, config := range configs {
		if config.Err != nil {
			return nil, c.failed("reading the settings of topic "+config.Name, config.Err)
		}
		infos[config.Name] = withSettings(infos[config.Name], config.Configs, slices.Contains(keepAll, config.Name))
	}
	return infos, nil
}

func withSettings(info Info, configs []kadm.Config, keepAll bool) Info {
	values := map[string]string{"max.message.bytes": "1048588"} // Kafka's default
	for _, config := range configs {
		values[config.Key] = config.MaybeValue()
	}
	info.MaxBatch, _ = strconv.Atoi(values["max.message.bytes"])
	tombstones, _ := strconv.ParseInt(values["delete.retention.ms"], 10, 64)
	if values["cleanup.policy"] == "compact" && tombstones < math.MaxInt64/int64(time.Millisecond) {
		info.Retention = time.Duration(tombstones) * time.Millisecond
	}
	keepsAll := values["retention.ms"] == "-1" && values["retention.bytes"] == "-1"
	lag, _ := strconv.ParseInt(values["min.compaction.lag.ms"], 10, 64)
	info.KeepsAll = keepsAll && values["cleanup.policy"] == "delete" || lag >= forEver && values["cleanup.policy"] == "compact"
	if policy := values["cleanup.policy"]; policy != "compact" && !keepsAll {
		info.Unfit = connector.Fatalf(connector.TopicUnfit, "topic %s has cleanup.policy=%s, so Kafka would delete rows that are still current", info.Name, policy).
			Hint("Run: kafka-configs --bootstrap-server BROKER --alter --topic %s --add-config cleanup.policy=compact", info.Name)
	}
	if keepAll && !info.KeepsAll {
		info.Unfit = connector.Fatalf(connector.TopicUnfit, "topic %s does not keep every change, which the stream's mode needs", info.Name).
			Hint("Run: kafka-configs --bootstrap-server BROKER --alter --topic %s --add-config cleanup.policy=compact,min.compaction.lag.ms=%d,delete.retention.ms=%[2]d", info.Name, forEver)
	}
	return info
}

// Ends lists, for each partition, the offset after its last record, committed or not.
func (c *Cluster) Ends(ctx context.Context, topic string) ([]int64, error) {
	return c.list(ctx, topic, c.admin.ListEndOffsets)
}

// StableEnds is Ends short of any open transaction.
func (c *Cluster) StableEnds(ctx context.Context, topic string) ([]int64, error) {
	return c.list(ctx, topic, c.admin.ListCommittedOffsets)
}

// Since lists, for each partition, the first offset that was written at or after a time, or else its end.
func (c *Cluster) Since(ctx context.Context, topic string, at time.Time) ([]int64, error) {
	return c.list(ctx, topic, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
		return c.admin.ListOffsetsAfterMilli(ctx, max(0, at.UnixMilli()), topics...)
	})
}

// Logs lists each partition's range of offsets.
func (c *Cluster) Logs(ctx context.Context, topic string) ([]offsets.Log, error) {
	infos, err := c.Describe(ctx, topic)
	if err != nil {
		return nil, err
	}
	starts, err := c.list(ctx, topic, c.admin.ListStartOffsets)
	if err != nil {
		return nil, err
	}
	ends, err := c.Ends(ctx, topic)
	if err != nil {
		return nil, err
	}
	logs := make([]offsets.Log, min(len(starts), len(ends)))
	for i := range logs {
		logs[i] = offsets.Log{TopicID: infos[topic].ID, Start: starts[i], End: ends[i]}
	}
	return logs, nil
}

// ErrNoTopic means that a topic does not exist.
var ErrNoTopic = kerr.UnknownTopicOrPartition

func (c *Cluster) list(ctx context.Context, topic string, ask func(context.Context, ...string) (kadm.ListedOffsets, error)) ([]int64, error) {
	listed, err := ask(ctx, topic)
	if err == nil {
		err = listed.Error()
	}
	if err == nil && len(listed[topic]) == 0 {
		err = ErrNoTopic
	}
	if err != nil {
		return nil, c.failed("listing the offsets of "+topic, err)
	}
	found := inOrder(listed[topic])
	if len(found) < len(listed[topic]) {
		return nil, fmt.Errorf("partition %d of %s has no offsets yet", len(found), topic)
	}
	return found, nil
}

// inOrder lists the offsets of partitions 0, 1 and so on, up to the first that has none.
func inOrder(listed map[int32]kadm.ListedOffset) (found []int64) {
	for partition := range int32(len(listed)) {
		one, has := listed[partition]
		if !has || one.Err != nil {
			break
		}
		found = append(found, one.Offset)
	}
	return found
}

// Members counts the processes in a group.
func (c *Cluster) Members(ctx context.Context, group string) (int, error) {
	described, err := c.admin.DescribeGroups(ctx, group)
	if err == nil && !errors.Is(described.Error(), kerr.GroupIDNotFound) {
		err = described.Error()
	}
	return len(described[group].Members), c.failed("describing group "+group, err)
}

// Delivered reads the offsets that the destination's checkpoints were last mirrored at, by topic and partition.
func (c *Cluster) Delivered(ctx context.Context) (kadm.OffsetResponses, error) {
	fetched, err := c.admin.FetchOffsets(ctx, c.DeliverGroup())
	if errors.Is(err, kerr.GroupIDNotFound) {
		err = nil
	}
	return fetched, c.failed("reading the offsets of group "+c.DeliverGroup(), err)
}

// Destroy deletes the pipeline's own groups and topics, the requests last.
func (c *Cluster) Destroy(ctx context.Context) error {
	groups, err := c.admin.DeleteGroups(ctx, c.DeliverGroup(), c.IngestGroup())
	for _, group := range groups {
		if !errors.Is(group.Err, kerr.GroupIDNotFound) {
			err = errors.Join(err, group.Err)
		}
	}
	for _, name := range c.OwnTopics() {
		if err == nil {
			if _, err = c.admin.DeleteTopic(ctx, name); errors.Is(err, ErrNoTopic) {
				err = nil
			}
		}
	}
	if err != nil {
		return c.failed("deleting the pipeline's groups and topics", err)
	}
	return c.await(ctx, c.OwnTopics(), 0)
}
