//go:build linux

package faults

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testkit"
)

// servers is what all pipelines of a test share: three Kafka brokers, and two PostgreSQL servers.
type servers struct {
	t                   *testing.T
	folder              string
	addresses           []string // of the brokers, by node id
	brokers             [3]*exec.Cmd
	direct              *kgo.Client
	admin               *kadm.Client
	source, destination *testkit.Server
}

const postgresSettings = "-c fsync=off -c max_connections=300 -c max_replication_slots=30 -c max_wal_senders=100"

// A dead broker is noticed in 4 s, not 9, so that more faults fit into a run.
const brokerSettings = `process.roles=broker,controller
controller.listener.names=CONTROLLER
auto.create.topics.enable=false
default.replication.factor=3
min.insync.replicas=2
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
leader.imbalance.check.interval.seconds=10
log.cleaner.backoff.ms=1000
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=65536
num.network.threads=1
num.io.threads=3
`

func startServers(t *testing.T) *servers {
	s := &servers{t: t, folder: workFolder(t)}
	var voters, controllers []string
	for id := range s.brokers {
		s.addresses, controllers = append(s.addresses, freeAddress(t)), append(controllers, freeAddress(t))
		voters = append(voters, fmt.Sprintf("%d@%s", id, controllers[id]))
	}
	for id, address := range s.addresses {
		data := filepath.Join(s.folder, fmt.Sprint("kafka-", id))
		testkit.Must(t, os.WriteFile(data+".properties", fmt.Appendf(nil, "%snode.id=%d\ncontroller.quorum.voters=%s\nlisteners=PLAINTEXT://%s,CONTROLLER://%s\nlog.dirs=%s\n",
			brokerSettings, id, strings.Join(voters, ","), address, controllers[id], data), 0o600))
		if output, err := s.java("kafka.tools.StorageTool", "format", "--cluster-id", "pawl-faults", "--config", data+".properties").CombinedOutput(); err != nil {
			t.Fatalf("formatting broker %d: %v\n%s", id, err, output)
		}
		s.startBroker(id)
		t.Cleanup(func() { s.killBroker(id) })
	}
	s.complete()
	for id := range s.brokers {
		s.awaitBroker(id)
	}
	return s
}

// complete adds the databases, and the harness's own clients, to brokers that are starting.
func (s *servers) complete() {
	s.source, s.destination = testkit.NewServer(s.t, "PAWL_TEST_POSTGRES_BIN").Init(), testkit.NewServer(s.t, "PAWL_TEST_POSTGRES_BIN").Init()
	s.source.Start(postgresSettings)
	s.destination.Start(postgresSettings)
	s.direct = s.client(s.t)
	s.admin = kadm.NewClient(s.direct)
}

// workFolder has the servers' and the processes' logs. It is kept if the test fails.
func workFolder(t *testing.T) string {
	folder, err := os.MkdirTemp("", "pawl-faults-")
	testkit.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the logs are in", folder)
			return
		}
		testkit.Must(t, os.RemoveAll(folder))
	})
	return folder
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func freeAddress(t *testing.T) string {
	listener := listen(t)
	defer listener.Close()
	return listener.Addr().String()
}

// child is a program that ends with the test's process, however that ends.
func child(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, args...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func (s *servers) java(args ...string) *exec.Cmd {
	return child(context.Background(), "java", append([]string{
		"-Xmx384m", "-Xmn96m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-cp", filepath.Join(testkit.Env(s.t, "PAWL_TEST_KAFKA_JARS"), "*"),
	}, args...)...)
}

func (s *servers) startBroker(id int) {
	data := filepath.Join(s.folder, fmt.Sprint("kafka-", id))
	log, err := os.OpenFile(data+".log", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	testkit.Must(s.t, err)
	defer log.Close()
	process := s.java("kafka.Kafka", data+".properties")
	process.Stdout, process.Stderr, s.brokers[id] = log, log, process
	testkit.Must(s.t, process.Start())
}

// killBroker tells whether the broker was running until then.
func (s *servers) killBroker(id int) bool {
	process := s.brokers[id]
	_, _ = process.Process.Kill(), process.Wait()
	return process.ProcessState != nil && !process.ProcessState.Exited()
}

// awaitBroker waits until a broker says that all three are up and have every partition.
func (s *servers) awaitBroker(id int) {
	whole := func() bool {
		ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Second)
		defer cancel()
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, s.direct.Broker(id))
		return err == nil && len(metadata.Brokers) == len(s.brokers) && !slices.ContainsFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return slices.ContainsFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(p.Replicas) })
		})
	}
	if !within(3*time.Minute, whole) {
		s.t.Fatal("the brokers did not come to be in sync")
	}
}

// client reaches the brokers through no proxy.
func (s *servers) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.addresses...), kgo.MetadataMinAge(200*time.Millisecond))...)
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// within tells whether something happens before the limit.
func within(limit time.Duration, happened func() bool) bool {
	for start := time.Now(); !happened(); <-time.After(min(20*time.Millisecond+time.Since(start)/10, 500*time.Millisecond)) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

// last lets a fault last, unless the context ends first.
func last(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
