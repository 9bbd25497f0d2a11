package topic

import (
	"context"
	"errors"
	"fmt"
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
	// MaxBatch is the largest batch of records that the broker takes. Only Ensure finds it.
	MaxBatch int
	// Unfit, if not nil, says why Pawl cannot publish to it. Only Ensure finds it.
	Unfit error
}

// Describe finds those of the topics that exist.
func (c *Cluster) Describe(ctx context.Context, names ...string) (map[string]Info, error) {
	infos, _, err := c.describe(ctx, names)
	return infos, err
}

func (c *Cluster) describe(ctx context.Context, names []string) (infos map[string]Info, brokers int, err error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, 0, c.failed("listing topics", err)
	}
	infos = map[string]Info{}
	for _, t := range response.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		} else if err != nil {
			return nil, 0, c.failed("describing topic "+*t.Topic, err)
		}
		info := Info{Name: *t.Topic, ID: kadm.TopicID(t.TopicID).String(), Partitions: int32(len(t.Partitions))}
		if response.ClusterID != nil {
			info.Cluster = *response.ClusterID
		}
		infos[info.Name] = info
	}
	return infos, len(response.Brokers), nil
}

// Ensure creates those of the streams' topics, and of the pipeline's own, that are missing, and describes them all.
func (c *Cluster) Ensure(ctx context.Context, streamTopics []string) (map[string]Info, error) {
	names := slices.Concat(c.ownTopics(), streamTopics)
	infos, brokers, err := c.describe(ctx, names)
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return infos[name].Name != "" })
	if len(missing) > 0 {
		if err := c.create(ctx, missing, brokers); err != nil {
			return nil, err
		}
		if infos, err = c.await(ctx, names); err != nil {
			return nil, err
		}
	}
	configs, err := c.admin.DescribeTopicConfigs(ctx, names...)
	if err != nil {
		return nil, c.failed("reading the topics' settings", err)
	}
	for _, config := range configs {
		if config.Err != nil {
			return nil, c.failed("reading the settings of topic "+config.Name, config.Err)
		}
		info := withSettings(infos[config.Name], config.Configs)
		if infos[config.Name] = info; info.Unfit != nil && slices.Contains(c.ownTopics(), info.Name) {
			return nil, info.Unfit
		}
	}
	return infos, nil
}

func (c *Cluster) create(ctx context.Context, names []string, brokers int) error {
	retention := strconv.FormatInt(c.settings.Retention.Milliseconds(), 10)
	request := kmsg.NewPtrCreateTopicsRequest()
	for _, name := range names {
		t := kmsg.NewCreateTopicsRequestTopic()
		t.Topic, t.NumPartitions, t.ReplicationFactor = name, c.settings.Partitions, c.settings.Replication
		if t.ReplicationFactor == 0 {
			t.ReplicationFactor = int16(min(brokers, 3))
		}
		configs := map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": retention, "delete.retention.ms": retention}
		if slices.Contains(c.ownTopics(), name) {
			// These are read whole, and only closed segments are compacted.
			t.NumPartitions, configs = 1, map[string]string{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(8 << 20), "min.compaction.lag.ms": "0"}
		}
		if t.ReplicationFactor >= 3 {
			configs["min.insync.replicas"] = "2"
		}
		for key, value := range configs {
			t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return c.failed("creating topics", err)
	}
	for _, t := range response.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case err == nil || errors.Is(err, kerr.TopicAlreadyExists):
		case kerr.IsRetriable(err) || errors.Is(err, kerr.TopicAuthorizationFailed) || t.ErrorMessage == nil:
			return c.failed("creating topic "+t.Topic, err)
		default:
			return connector.Fatalf(connector.TopicUnfit, "Kafka would not create topic %s: %s", t.Topic, *t.ErrorMessage).
				Hint("Check `kafka.replication` and `kafka.partitions`, or create the topic with cleanup.policy=compact.")
		}
	}
	return nil
}

// await waits for new topics to reach the brokers' metadata.
func (c *Cluster) await(ctx context.Context, names []string) (infos map[string]Info, err error) {
	err = within(ctx, requestTimeout, func(ctx context.Context) error {
		for {
			if infos, err = c.Describe(ctx, names...); err != nil || len(infos) == len(names) {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	return infos, err
}

func withSettings(info Info, configs []kadm.Config) Info {
	values := map[string]string{"max.message.bytes": "1048588"} // Kafka's default
	for _, config := range configs {
		values[config.Key] = config.MaybeValue()
	}
	info.MaxBatch, _ = strconv.Atoi(values["max.message.bytes"])
	keepsAll := values["retention.ms"] == "-1" && values["retention.bytes"] == "-1"
	if policy := values["cleanup.policy"]; policy != "compact" && !keepsAll {
		info.Unfit = connector.Fatalf(connector.TopicUnfit, "topic %s has cleanup.policy=%s, so Kafka would delete rows that are still current", info.Name, policy).
			Hint("Run: kafka-configs --bootstrap-server BROKER --alter --topic %s --add-config cleanup.policy=compact", info.Name)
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
	found := make([]int64, len(listed[topic]))
	for partition := range found {
		one, ok := listed[topic][int32(partition)]
		if !ok {
			return nil, fmt.Errorf("partition %d of %s has no offsets yet", partition, topic)
		}
		found[partition] = one.Offset
	}
	return found, nil
}
