package topic

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/connector"
)

// forEver is 1,000 years, in milliseconds. Kafka adds such a setting to the time, which the largest number would overflow.
const forEver = 1000 * 365 * 24 * 3600 * 1000

// Ensure creates those of the streams' topics, and of the pipeline's own, that are missing, and describes them all.
// Those of the streams' topics that are also in keepAll keep every change for ever, or else are Unfit.
func (c *Cluster) Ensure(ctx context.Context, streamTopics []string, keepAll ...string) (map[string]Info, error) {
	names := slices.Concat(c.OwnTopics(), streamTopics)
	infos, brokers, err := c.describe(ctx, names)
	if err != nil {
		return nil, err
	}
	if missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return infos[name].Name != "" }); len(missing) > 0 {
		refusals, err := c.create(ctx, missing, keepAll, brokers, false)
		for _, name := range missing {
			err = cmp.Or(err, refusals[name])
		}
		if err != nil {
			return nil, err
		}
		if err := c.await(ctx, missing, len(missing)); err != nil {
			return nil, err
		}
		return c.Ensure(ctx, streamTopics, keepAll...) // one that was being deleted may have gone meanwhile
	}
	return c.usable(c.withConfigs(ctx, infos, keepAll))
}

// create makes topics, or if dry only asks whether it could, and says why of those that Kafka refuses.
func (c *Cluster) create(ctx context.Context, names, keepAll []string, brokers int, dry bool) (refusals map[string]error, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.ValidateOnly = dry
	wanted := map[string]kmsg.CreateTopicsRequestTopic{}
	for _, name := range names {
		wanted[name] = c.newTopic(name, slices.Contains(keepAll, name), brokers)
		request.Topics = append(request.Topics, wanted[name])
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, c.failed("creating topics", err)
	}
	refusals = map[string]error{}
	for _, t := range response.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case err == nil || errors.Is(err, kerr.TopicAlreadyExists):
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			refusals[t.Topic] = connector.Fatalf(connector.AccessDenied, "there is no topic %s, and Pawl's user may not create it", t.Topic).
				Hint("Grant Create on it, or run: %s", byHand(wanted[t.Topic]))
		case kerr.IsRetriable(err) || t.ErrorMessage == nil:
			refusals[t.Topic] = c.failed("creating topic "+t.Topic, err)
		default:
			refusals[t.Topic] = connector.Fatalf(connector.TopicUnfit, "Kafka would not create topic %s: %s", t.Topic, *t.ErrorMessage).
				Hint("Check `kafka.replication` and `kafka.partitions`, or create the topic with cleanup.policy=compact.")
		}
	}
	return refusals, nil
}

func (c *Cluster) newTopic(name string, keepAll bool, brokers int) kmsg.CreateTopicsRequestTopic {
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, c.settings.Partitions, cmp.Or(c.settings.Replication, int16(min(brokers, 3)))
	retention := strconv.FormatInt(c.settings.Retention.Milliseconds(), 10)
	if keepAll {
		retention = strconv.FormatInt(forEver, 10)
	}
	configs := map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": retention, "delete.retention.ms": retention}
	if slices.Contains(c.OwnTopics(), name) {
		// These are read whole, and only closed segments are compacted.
		t.NumPartitions, configs = 1, map[string]string{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(8 << 20), "min.compaction.lag.ms": "0"}
	}
	if t.ReplicationFactor >= 3 {
		configs["min.insync.replicas"] = "2"
	}
	for key, value := range configs {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return t
}

// await waits until the brokers' metadata, which lags, has so many of the topics.
func (c *Cluster) await(ctx context.Context, names []string, existing int) error {
	return within(ctx, requestTimeout, func(ctx context.Context) error {
		for {
			if infos, err := c.Describe(ctx, names...); err != nil || len(infos) == existing {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
}
