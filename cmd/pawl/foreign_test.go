package main

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/linkedin/goavro/v2"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/internal/testkit"
)

func TestOthersTopicsIntoPostgres(t *testing.T) {
	othersTopics(t).scripts(t, "postgres", "foreign", "foreign/postgres")
}

func TestOthersTopicsIntoSQLite(t *testing.T) { othersTopics(t).scripts(t, "sqlite", "foreign") }

func TestDormantStreams(t *testing.T) { scripts(t, "sqlite", "dormant") }

// othersTopics lets scripts play the producer and the administrator of the topic $TOPIC. $DESTINATION is for the pipeline file.
func othersTopics(t *testing.T) extension {
	client := testkit.Kafka(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	admin := kadm.NewClient(client)
	number := func(ts *testscript.TestScript, text string) int {
		n, err := strconv.Atoi(text)
		ts.Check(err)
		return n
	}
	bytesOf := func(ts *testscript.TestScript, text string) []byte {
		if text == "-" {
			return nil
		}
		return []byte(unescape(ts, text))
	}
	send := func(ts *testscript.TestScript, partition string, records ...*kgo.Record) {
		for _, record := range records {
			record.Topic, record.Partition = ts.Getenv("TOPIC"), int32(number(ts, partition))
		}
		ts.Check(client.ProduceSync(t.Context(), records...).FirstErr())
	}
	awaitPartitions := func(ts *testscript.TestScript, count int) {
		testkit.Await(failing{t, ts}, "the partitions", func() bool {
			client.PurgeTopicsFromClient(ts.Getenv("TOPIC"))
			ends, err := admin.ListEndOffsets(t.Context(), ts.Getenv("TOPIC"))
			return err == nil && ends.Error() == nil && len(ends[ts.Getenv("TOPIC")]) == count
		})
	}
	return extension{
		setup: func(env *testscript.Env) {
			db := env.Values["db"].(*testkit.Database)
			env.Setenv("TOPIC", env.Getenv("NAME")+"-theirs")
			env.Setenv("DESTINATION", db.Settings())
			behind, _ := url.Parse(env.Getenv("REGISTRY"))
			status := new(atomic.Int32)
			front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if code := int(status.Load()); code != 0 {
					http.Error(w, "not the registry", code)
				} else {
					httputil.NewSingleHostReverseProxy(behind).ServeHTTP(w, r)
				}
			}))
			env.Defer(front.Close)
			env.Values["status"] = status
			env.Setenv("REGISTRY", front.URL)
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// stream SETTINGS: writes pawl.yaml, whose stream `things` has these
			"stream": writeStream,
			// topic PARTITIONS [CLEANUP_POLICY]
			"topic": func(ts *testscript.TestScript, args []string) {
				_, err := admin.CreateTopic(t.Context(), int32(number(ts, args[0])), 1, map[string]*string{"cleanup.policy": &append(args, "delete")[1]}, ts.Getenv("TOPIC"))
				ts.Check(err)
				awaitPartitions(ts, number(ts, args[0]))
			},
			// grow PARTITIONS
			"grow": func(ts *testscript.TestScript, args []string) {
				_, err := admin.UpdatePartitions(t.Context(), number(ts, args[0]), ts.Getenv("TOPIC"))
				ts.Check(err)
				awaitPartitions(ts, number(ts, args[0]))
			},
			// drop: deletes the topic
			"drop": func(ts *testscript.TestScript, _ []string) {
				_, err := admin.DeleteTopic(t.Context(), ts.Getenv("TOPIC"))
				ts.Check(err)
			},
			// pad PARTITION: sends more than one fetch brings, all of the row with id 0
			"pad": func(ts *testscript.TestScript, args []string) {
				noise := make([]byte, 400_000)
				for range 8 {
					rand.Read(noise)
					send(ts, args[0], &kgo.Record{Value: fmt.Appendf(nil, `{"id": 0, "pad": "%x"}`, noise)})
				}
			},
			// signal STOP|CONT: to the first process in the background
			"signal": func(ts *testscript.TestScript, args []string) {
				ts.Check(ts.BackgroundCmds()[0].Process.Signal(map[string]os.Signal{"STOP": syscall.SIGSTOP, "CONT": syscall.SIGCONT}[args[0]]))
			},
			// expire PARTITION OFFSET: the records before it go, as under retention
			"expire": func(ts *testscript.TestScript, args []string) {
				var before kadm.Offsets
				before.AddOffset(ts.Getenv("TOPIC"), int32(number(ts, args[0])), int64(number(ts, args[1])), -1)
				deleted, err := admin.DeleteRecords(t.Context(), before)
				ts.Check(err)
				ts.Check(deleted.Error())
			},
			// send PARTITION KEY VALUE...: - is null, and %XX a byte
			"send": func(ts *testscript.TestScript, args []string) {
				var records []*kgo.Record
				for rest := args[1:]; len(rest) > 0; rest = rest[2:] {
					records = append(records, &kgo.Record{Key: bytesOf(ts, rest[0]), Value: bytesOf(ts, rest[1])})
				}
				send(ts, args[0], records...)
			},
			// transact commit|abort|open VALUE: sends it in a transaction that ends so, or stays open
			"transact": func(ts *testscript.TestScript, args []string) {
				producer := testkit.Kafka(t, kgo.TransactionalID(testkit.Name()))
				ts.Check(producer.BeginTransaction())
				ts.Check(producer.ProduceSync(t.Context(), &kgo.Record{Topic: ts.Getenv("TOPIC"), Value: []byte(args[1])}).FirstErr())
				if args[0] != "open" {
					ts.Check(producer.EndTransaction(t.Context(), args[0] == "commit"))
					testkit.Await(failing{t, ts}, "its marker", func() bool {
						stable, err := admin.ListCommittedOffsets(t.Context(), ts.Getenv("TOPIC"))
						ends, _ := admin.ListEndOffsets(t.Context(), ts.Getenv("TOPIC"))
						return err == nil && stable[ts.Getenv("TOPIC")][0].Offset == ends[ts.Getenv("TOPIC")][0].Offset
					})
				}
			},
			// avro prefix|header SCHEMA_FILE KEY VALUE: sends a value given in Avro's JSON encoding
			"avro": func(ts *testscript.TestScript, args []string) {
				registry, err := sr.NewClient(sr.URLs(ts.Getenv("REGISTRY")))
				ts.Check(err)
				registered, err := registry.CreateSchema(t.Context(), ts.Getenv("TOPIC")+"-value", sr.Schema{Schema: ts.ReadFile(args[1])})
				ts.Check(err)
				codec, err := goavro.NewCodec(strings.ReplaceAll(ts.ReadFile(args[1]), "logicalType", "unused"))
				ts.Check(err)
				native, _, err := codec.NativeFromTextual([]byte(args[3]))
				ts.Check(err)
				record := &kgo.Record{Key: bytesOf(ts, args[2]), Value: binary.BigEndian.AppendUint32([]byte{0}, uint32(registered.ID))}
				if args[0] == "header" {
					guid, err := hex.DecodeString("01" + strings.ReplaceAll(registered.GUID, "-", ""))
					ts.Check(err)
					record.Value, record.Headers = nil, []kgo.RecordHeader{{Key: "__value_schema_id", Value: guid}}
				}
				record.Value, err = codec.BinaryFromNative(record.Value, native)
				ts.Check(err)
				send(ts, "0", record)
			},
			// refer SCHEMA_FILE USED_FILE: registers a schema that refers to another, and sets $ID to its prefix
			"refer": func(ts *testscript.TestScript, args []string) {
				registry, err := sr.NewClient(sr.URLs(ts.Getenv("REGISTRY")))
				ts.Check(err)
				used, err := registry.CreateSchema(t.Context(), ts.Getenv("TOPIC")+"-used", sr.Schema{Schema: ts.ReadFile(args[1])})
				ts.Check(err)
				registered, err := registry.CreateSchema(t.Context(), ts.Getenv("TOPIC")+"-value", sr.Schema{
					Schema: ts.ReadFile(args[0]), References: []sr.SchemaReference{{Name: "Buyer", Subject: used.Subject, Version: used.Version}},
				})
				ts.Check(err)
				ts.Setenv("ID", fmt.Sprintf("%%00%%00%%00%%%02x%%%02x", registered.ID>>8, registered.ID&0xff))
			},
			// registry STATUS: something else answers so in its place, or with 0 no longer
			"registry": func(ts *testscript.TestScript, args []string) {
				ts.Value("status").(*atomic.Int32).Store(int32(number(ts, args[0])))
			},
		},
	}
}

func writeStream(ts *testscript.TestScript, args []string) {
	text := "name: ${NAME}\nretry_for: 200ms\nkafka: {brokers: '${KAFKA}', registry: '${REGISTRY}'}\ndestination: " + ts.Getenv("DESTINATION") +
		"\nstreams:\n  things: {topic: '${TOPIC}', " + args[0] + "}\n"
	ts.Check(os.WriteFile(ts.MkAbs("pawl.yaml"), []byte(text), 0o600))
}
