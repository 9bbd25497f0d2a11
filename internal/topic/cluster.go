// Package topic is all that Pawl knows of Kafka: its clients, groups and transactions,
// and how rows are framed as records.
package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
)

// Settings is `kafka` in the pipeline file.
type Settings struct {
	Brokers     []connector.Secret `yaml:"brokers"`
	Registry    connector.Secret   `yaml:"registry"`
	Partitions  int32              `yaml:"partitions"`
	Replication int16              `yaml:"replication"` // 0: three, or as many as there are brokers
	Retention   time.Duration      `yaml:"retention"`
	Compression string             `yaml:"compression" choices:"snappy lz4 zstd gzip none"`

	TLS          *connector.TLS `yaml:"tls"`
	SASL         *SASL          `yaml:"sasl"`
	RegistryAuth RegistryAuth   `yaml:"registry_auth"`
}

// DefaultSettings holds the value of each setting that is left out.
func DefaultSettings() Settings {
	return Settings{Partitions: 4, Retention: 7 * 24 * time.Hour, Compression: "snappy"}
}

// Codecs are the values of `compression`.
var Codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(),
	"zstd": kgo.ZstdCompression(), "gzip": kgo.GzipCompression(),
}

// Cluster is a connection to Kafka on behalf of one pipeline. It may be shared.
type Cluster struct {
	Names
	settings      Settings
	brokers       []string
	security      []kgo.Opt
	registryToken func() (string, error)
	client        *kgo.Client
	admin         *kadm.Client
}

// Names gives the names of a pipeline's own topics, groups and transactional ids. All start with pawl.<name>.
type Names string

// DeliverGroup is the consumer group whose offsets mirror the checkpoints.
func (n Names) DeliverGroup() string { return "pawl." + string(n) }

// IngestGroup shares out the source's tasks.
func (n Names) IngestGroup() string { return n.DeliverGroup() + ".ingest" }

// StateTopic holds layouts, positions and each stream's last run.
func (n Names) StateTopic() string { return n.DeliverGroup() + ".state" }

// SchemasTopic holds the Avro schemas, by id.
func (n Names) SchemasTopic() string { return n.DeliverGroup() + ".schemas" }

// RejectsTopic holds the open rejects.
func (n Names) RejectsTopic() string { return n.DeliverGroup() + ".rejects" }

// RunsTopic holds the ledger.
func (n Names) RunsTopic() string { return n.DeliverGroup() + ".runs" }

// RequestsTopic holds what commands have asked for, in order.
func (n Names) RequestsTopic() string { return n.DeliverGroup() + ".requests" }

// OwnTopics lists all of them.
func (n Names) OwnTopics() []string {
	return []string{n.StateTopic(), n.SchemasTopic(), n.RejectsTopic(), n.RunsTopic(), n.RequestsTopic()}
}

// Connect makes a client, which dials when it is first used.
func Connect(pipeline string, settings Settings) (*Cluster, error) {
	c := &Cluster{Names: Names(pipeline), settings: settings, security: settings.security(), registryToken: settings.RegistryAuth.tokens()}
	for _, listed := range settings.Brokers {
		resolved, err := listed.Resolve()
		if err != nil {
			return nil, err
		}
		c.brokers = append(c.brokers, strings.FieldsFunc(resolved, func(char rune) bool { return char == ',' || char == ' ' })...)
	}
	var err error
	if c.client, err = c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	return c, nil
}

// Close releases the connections.
func (c *Cluster) Close() { c.client.Close() }

func (c *Cluster) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.brokers...),
		kgo.ClientID("pawl"),
		kgo.DisableClientMetrics(),
		kgo.RetryTimeout(10 * time.Second),
		// A new topic or coordinator is ready within milliseconds, so the first retries come fast.
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(5*time.Millisecond<<min(tries, 10), time.Second) }),
		kgo.MetadataMinAge(50 * time.Millisecond),
	}, c.security, options)...)
	if err != nil {
		return nil, connector.Fatalf(connector.BadSetting, "the Kafka settings are wrong: %w", err).Hint("Check `kafka` in the pipeline file.")
	}
	return client, nil
}

var deniedErrors = []error{
	kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	kerr.TransactionalIDAuthorizationFailed,
}

// failed says what was being done, and marks as fatal what no retry can mend.
func (c *Cluster) failed(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case connector.AsFatal(err) != nil:
		return err
	case refusedLogin(err) != nil:
		return refusedLogin(err)
	case slices.ContainsFunc(deniedErrors, func(denied error) bool { return errors.Is(err, denied) }):
		return connector.Fatalf(connector.AccessDenied, "Kafka refused %s: %w", doing, err).
			Hint("`pawl check` names the ACLs that are missing, and docs/kafka.md lists them all.")
	}
	return fmt.Errorf("%s on Kafka at %s: %w", doing, strings.Join(c.brokers, ","), err)
}

// Record is an entry for one of the pipeline's own topics. A nil value deletes the key.
type Record struct {
	Topic, Key string
	Value      []byte
}

func (r Record) kafka() *kgo.Record {
	return &kgo.Record{Topic: r.Topic, Key: []byte(r.Key), Value: r.Value}
}

// Write stores records outside any transaction. After an error, any of them may be stored.
func (c *Cluster) Write(ctx context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	batch := make([]*kgo.Record, len(records))
	for i, record := range records {
		batch[i] = record.kafka()
	}
	return c.failed("writing", within(ctx, requestTimeout, func(ctx context.Context) error {
		return c.client.ProduceSync(ctx, batch...).FirstErr()
	}))
}
