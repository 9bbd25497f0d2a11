package topic

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Need is what a pipeline does with a topic.
type Need struct {
	Topic string
	// Writes is false for a topic that others write, which has to exist and may have any settings.
	Writes, KeepAll bool
}

// Examined is a topic as Examine found it.
type Examined struct {
	Info          // without an ID if it does not exist yet
	Problem error // that would stop a run
}

// Examine finds out whether each topic is fit for its need, or else could be created. It changes nothing.
func (c *Cluster) Examine(ctx context.Context, needs []Need) (map[string]Examined, error) {
	var names, keepAll, readable, missing []string
	writes := map[string]bool{}
	for _, need := range needs {
		if names, writes[need.Topic] = append(names, need.Topic), need.Writes; need.KeepAll {
			keepAll = append(keepAll, need.Topic)
		}
	}
	response, err := c.metadata(ctx, names, true)
	if err != nil {
		return nil, err
	}
	found, infos := map[string]Examined{}, map[string]Info{}
	for _, t := range response.Topics {
		name, err := *t.Topic, kerr.ErrorForCode(t.ErrorCode)
		lacks := lacking(t.AuthorizedOperations, writes[name])
		switch absent := errors.Is(err, ErrNoTopic); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			found[name] = Examined{Problem: denied("topic", name, lacking(0, writes[name])...)}
		case err != nil && !absent:
			found[name] = Examined{Problem: c.failed("describing topic "+name, err)}
		case lacks != nil:
			found[name] = Examined{Problem: denied("topic", name, lacks...)}
		case absent && writes[name]:
			missing = append(missing, name)
		case absent:
			found[name] = Examined{Problem: connector.Fatalf(connector.TopicUnfit, "there is no topic %s", name).Hint("Mend the stream's `topic`, or start what writes it.")}
		default:
			infos[name], readable = infoOf(response, t), append(readable, name)
		}
	}
	refusals, err := c.create(ctx, missing, keepAll, len(response.Brokers), true)
	if err == nil && readable != nil {
		infos, err = c.withConfigs(ctx, infos, keepAll)
	}
	for _, name := range missing {
		found[name] = Examined{Info: Info{Name: name, Partitions: c.settings.Partitions}, Problem: refusals[name]}
	}
	for name, info := range infos {
		if found[name] = (Examined{Info: info}); writes[name] {
			found[name] = Examined{Info: info, Problem: info.Unfit}
		}
	}
	return found, err
}

// lacking lists the operations on a topic that Pawl needs and that are not among the granted ones.
func lacking(granted int32, writes bool) (lacks []string) {
	for _, need := range []struct {
		kmsg.ACLOperation
		name string
	}{{kmsg.ACLOperationRead, "Read"}, {kmsg.ACLOperationWrite, "Write"}, {kmsg.ACLOperationDescribeConfigs, "DescribeConfigs"}} {
		const unknown = math.MinInt32 // the broker did not say
		if granted != unknown && granted&(1<<need.ACLOperation) == 0 && (writes || need.ACLOperation != kmsg.ACLOperationWrite) {
			lacks = append(lacks, need.name)
		}
	}
	return lacks
}

func denied(kind, name string, operations ...string) error {
	return connector.Fatalf(connector.AccessDenied, "Pawl's user lacks %s on %s %s", strings.Join(operations, ", "), kind, name).
		Hint("Run: kafka-acls --bootstrap-server BROKER --add --allow-principal User:NAME --operation %s --%s %s", strings.Join(operations, " --operation "), kind, name)
}

// MayJoin tells whether Pawl's user may join a group. It sends the heartbeat of a member that does not exist,
// which Kafka refuses only after it has looked at the ACLs.
func (c *Cluster) MayJoin(ctx context.Context, group string) error {
	request := kmsg.NewPtrHeartbeatRequest()
	request.Group, request.MemberID = group, "pawl-check"
	response, err := request.RequestWith(ctx, c.client)
	if errors.Is(err, kerr.GroupAuthorizationFailed) || err == nil && response.ErrorCode == kerr.GroupAuthorizationFailed.Code {
		return denied("group", group, "Read")
	}
	return c.failed("finding group "+group, err)
}

// MayPublish tells whether Pawl's user may write a task's transactions. It aborts one of a producer
// that does not exist, which Kafka refuses only after it has looked at the ACLs, and so fences nobody.
func (c *Cluster) MayPublish(ctx context.Context, task string) error {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID = c.IngestGroup()+"."+task, math.MaxInt64
	response, err := request.RequestWith(ctx, c.client)
	if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || err == nil && response.ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code {
		return denied("transactional-id", request.TransactionalID, "Write")
	}
	return c.failed("finding the transactions of "+task, err)
}

// Permits fails if what was pinned forbids publishing such rows under the wanted settings.
func (l *Layout) Permits(want Layout, rows *schema.Schema) error {
	if err := l.allows(want, rows); err != nil {
		return err
	}
	return l.Matches(want.TopicID)
}

// byHand is the command with which an administrator makes a topic as Pawl would.
func byHand(t kmsg.CreateTopicsRequestTopic) string {
	var configs []string
	for _, config := range t.Configs {
		configs = append(configs, fmt.Sprintf(" --config %s=%s", config.Name, *config.Value))
	}
	slices.Sort(configs)
	return fmt.Sprintf("kafka-topics --bootstrap-server BROKER --create --topic %s --partitions %d --replication-factor %d%s",
		t.Topic, t.NumPartitions, t.ReplicationFactor, strings.Join(configs, ""))
}
