package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit"
)

// lean is a pipeline whose runs must keep little alive.
type lean struct {
	*testing.T
	folder, name string
	destination  *testkit.Database
}

func newLean(t *testing.T) *lean {
	return &lean{t, t.TempDir(), testkit.Name(), testkit.NewDatabase(t, "postgres")}
}

func (l *lean) write(name, content string) {
	testkit.Must(l, os.WriteFile(filepath.Join(l.folder, name), []byte(content), 0o600))
}

// run goes on until a query of the destination gives a result. The collector runs often, and tells what each cycle has left.
func (l *lean) run(yaml, query, want string) {
	const most = 270 // MB, of the 380 to which the collector keeps the process
	l.write("pawl.yaml", fmt.Sprintf("name: %s\nkafka: {brokers: [%q], partitions: 1}\ndestination: %s\n%s", l.name, testkit.Env(l, "KAFKA"), l.destination.Settings(), yaml))
	p := start(l.T, l.folder, "env", "GODEBUG=gctrace=1", "GOGC=30", "pawl", "run")
	testkit.Await(l, want+" from "+query, func() bool {
		got, _ := l.destination.Try(query)
		return got == want
	})
	p.kill()
	live := 0
	for _, cycle := range regexp.MustCompile(`->(\d+) MB, `).FindAllStringSubmatch(p.String(), -1) {
		left, _ := strconv.Atoi(cycle[1])
		live = max(live, left)
	}
	if live == 0 || live > most {
		l.Errorf("%d MB were in use at once", live)
	}
}

// forEach joins a text for each of 60 numbers, which take the place of #.
func forEach(text, between string) string {
	texts := make([]string, 60)
	for n := range texts {
		texts[n] = strings.ReplaceAll(text, "#", strconv.Itoa(n))
	}
	return strings.Join(texts, between)
}

func TestMemoryDoesNotGrowWithTheTablesOfALog(t *testing.T) {
	t.Parallel()
	l, source := newLean(t), testkit.NewDatabase(t, "postgres")
	source.SQL(forEach("create table t# (id int primary key, a text); insert into t# values (0, '');", ""))
	yaml, count := "source: "+source.Settings()+"\nstreams: {all: {from: public.*}}", "select "+forEach("(select count(*) from t#)", " + ")
	l.run(yaml, count, "60")
	source.SQL(forEach("insert into t# select n, repeat('pending ', 1000) from generate_series(1, 700) as n;", ""))
	l.run(yaml, count, fmt.Sprint(60*701))
}

func TestMemoryDoesNotGrowWithTheStreamsOfFiles(t *testing.T) {
	t.Parallel()
	l, content := newLean(t), []byte("id,a\n")
	for id := range 700 {
		content = fmt.Appendf(content, "%d,%s\n", id, strings.Repeat("pending.", 1000))
	}
	l.write("a.csv", string(content))
	l.run("source: {type: files, path: ., settle: 50ms}\ndefaults: {key: [id], columns: {id: int, a: string}}\nstreams:"+forEach("\n  t#: {from: a.csv}", ""),
		"select "+forEach("(select count(*) from t#)", " + "), fmt.Sprint(60*700))
}

func TestMemoryDoesNotGrowWithHowWellATopicIsCompressed(t *testing.T) {
	t.Parallel()
	l, client := newLean(t), testkit.Kafka(t, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.UnknownTopicRetries(-1))
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 2, 1, nil, l.name)
	testkit.Must(t, err)
	for id := range 40_000 {
		client.Produce(t.Context(), &kgo.Record{Topic: l.name, Value: fmt.Appendf(nil, `{"id":%d,"a":"%x","b":"%s"}`, id, testkit.Name()+testkit.Name()+testkit.Name(), strings.Repeat("pending.", 1500))}, nil)
	}
	testkit.Must(t, client.Flush(t.Context()))
	l.run("streams: {t: {topic: "+l.name+", key: [id], columns: {id: long}}}", "select count(*) from t", "40000")
}
