package main

import (
	"bufio"
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit"
)

// TestConsumers runs each example on a topic that has a row, an aborted copy of it, a correction and a delete.
func TestConsumers(t *testing.T) {
	t.Parallel()
	name, brokers, folder := testkit.Name(), testkit.Env(t, "KAFKA"), t.TempDir()
	put(t, folder, "pawl.yaml", "name: "+name+"\nkafka: {brokers: '"+brokers+"', partitions: 1}\nsource: {type: files, path: ., settle: 10ms}\n"+
		"streams: {orders: {from: '*.csv', key: [id], complete: table, columns: {id: long, note: string, day: date, amount: 'decimal(9,2)'}}}")
	publish := func(rows string) {
		put(t, folder, "orders.csv", "id,note,day,amount\n"+rows)
		inFolder(t, folder, "pawl", "run", "--once")
	}
	publish("1,first,2026-01-15,0.10\n2,kept,2026-01-15,2\n3,gone,2026-01-15,3\n")
	aborter := testkit.Kafka(t, kgo.TransactionalID(name))
	testkit.Must(t, aborter.BeginTransaction())
	testkit.Consume(t, name+".orders", func(r *kgo.Record) {
		testkit.Must(t, aborter.ProduceSync(t.Context(), &kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers}).FirstErr())
	})
	testkit.Must(t, aborter.EndTransaction(t.Context(), kgo.TryAbort))
	publish("1,second,2026-01-15,0.10\n2,kept,2026-01-15,2\n")

	want := regexp.MustCompile(`^c .*"first".*\nc .*"kept".*\nc .*"gone".*\nu .*"second".*\nd \{"id": ?3\} (null)?\n$`)
	values := regexp.MustCompile(`2026-01-15.*0\.10|1/10.*2026-01-15`)
	program := filepath.Join(folder, "consumer")
	inFolder(t, "../..", "go", "build", "-o", program, "./examples/consumer")
	for language, command := range map[string][]string{
		"Go":     {program, "-brokers", brokers, "-pipeline", name, "-db", filepath.Join(folder, "consumer.db")},
		"Python": {testkit.Env(t, "PAWL_TEST_PYTHON"), "../../examples/consumer/consumer.py", brokers, name, "orders"},
		"Java":   {"java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classPath(t), "../../examples/consumer/Consumer.java", brokers, name, "orders"},
	} {
		t.Run(language, func(t *testing.T) {
			if got := firstLines(t, 5, command); !want.MatchString(got) || !values.MatchString(got) {
				t.Errorf("it printed:\n%s", got)
			}
		})
	}
}

func classPath(t *testing.T) string {
	return testkit.Env(t, "PAWL_TEST_AVRO_JAR") + ":" + testkit.Env(t, "PAWL_TEST_KAFKA_JARS") + "/*"
}

// firstLines runs a program until it has printed so many.
func firstLines(t *testing.T, count int, command []string) (text string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, command[0], command[1:]...)
	process.Stderr = t.Output()
	output, err := process.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, process.Start())
	for lines := bufio.NewScanner(output); count > 0 && lines.Scan(); count-- {
		text += lines.Text() + "\n"
	}
	cancel()
	_ = process.Wait() // it was killed
	return text
}
