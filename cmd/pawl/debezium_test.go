package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

func TestFromDebezium(t *testing.T) {
	registry := newAvroRegistry(t)
	extension{
		source: true,
		setup:  func(env *testscript.Env) { env.Setenv("REGISTRY", registry) },
		commands: map[string]func(*testscript.TestScript, []string){
			// debezium: captures the source into the topics $NAME-json.* and $NAME-avro.*, until the script ends
			"debezium": func(ts *testscript.TestScript, _ []string) { startDebezium(t, ts) },
			// copied TABLE COLUMNS: both of the table's copies come to have, as text, the source's values
			"copied": func(ts *testscript.TestScript, args []string) {
				text := func(db, table string) string {
					rows, err := ts.Value(db).(*testkit.Database).Try(fmt.Sprintf("select row(%s)::text from %s order by 1", args[1], table))
					return fmt.Sprint(rows, err)
				}
				want, got := text("source", args[0]), ""
				defer func() {
					if got != want {
						ts.Logf("the destination has\n%.3000s\nand the source\n%.3000s", got, want)
					}
				}()
				for _, format := range []string{"_json", "_avro"} {
					testkit.Await(failing{t, ts}, args[0]+format, func() bool { got = text("db", args[0]+format); return got == want })
				}
			},
		},
	}.scripts(t, "postgres", "debezium")
}

// newAvroRegistry takes schemas as Apicurio's converter registers them, and gives them out as Confluent's registry does.
func newAvroRegistry(t *testing.T) string {
	var mu sync.Mutex
	var schemas []string
	mux := http.NewServeMux()
	mux.HandleFunc("POST /apis/registry/v2/groups/{group}/artifacts", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		wrapped := struct{ Content string }{string(body)}
		_ = json.Unmarshal(body, &wrapped)
		mu.Lock()
		defer mu.Unlock()
		schemas = append(schemas, wrapped.Content)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id":%q,"version":"%d","type":"AVRO","globalId":%[2]d,"contentId":%[2]d}`, r.Header.Get("X-Registry-ArtifactId"), len(schemas))
	})
	mux.HandleFunc("GET /schemas/ids/{id}", func(w http.ResponseWriter, r *http.Request) {
		id, _ := strconv.Atoi(r.PathValue("id"))
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(w).Encode(map[string]string{"schema": schemas[id-1]})
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func startDebezium(t *testing.T, ts *testscript.TestScript) {
	folder, name := ts.MkAbs("connect"), ts.Getenv("NAME")
	source, err := url.Parse(ts.Getenv("SOURCE"))
	ts.Check(err)
	write := func(path string, lines ...string) string {
		path = filepath.Join(folder, path)
		ts.Check(os.MkdirAll(filepath.Dir(path), 0o700))
		ts.Check(os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
		return path
	}
	const jsonConverter, avroConverter = "org.apache.kafka.connect.json.JsonConverter", "io.apicurio.registry.utils.converter.AvroConverter"
	write("META-INF/services/org.apache.kafka.connect.storage.Converter", avroConverter)
	files := []string{write("worker.properties",
		"bootstrap.servers="+ts.Getenv("KAFKA"), "listeners=http://127.0.0.1:0", "plugin.discovery=service_load",
		"key.converter="+jsonConverter, "value.converter="+jsonConverter, "offset.storage.file.filename="+filepath.Join(folder, "offsets"),
	)}
	for _, format := range []string{"json", "avro"} {
		lines := []string{
			"name=" + format, "connector.class=io.debezium.connector.postgresql.PostgresConnector", "plugin.name=pgoutput",
			"database.hostname=" + source.Hostname(), "database.port=" + source.Port(), "database.user=postgres", "database.dbname=" + source.Path[1:],
			"topic.prefix=" + name + "-" + format, "slot.name=" + name + format, "skipped.operations=none", "poll.interval.ms=20",
			"topic.creation.default.partitions=3", "topic.creation.default.replication.factor=1",
		}
		for _, part := range []string{"key", "value"} {
			for _, setting := range []string{"=" + avroConverter, ".apicurio.registry.url=" + ts.Getenv("REGISTRY") + "/apis/registry/v2",
				".apicurio.registry.auto-register=true", ".apicurio.registry.as-confluent=true", ".apicurio.registry.headers.enabled=false",
				".apicurio.registry.dereference-schema=true", ".apicurio.registry.serializer.dereference-schema=true", ".apicurio.registry.use-id=contentId",
			} {
				if format == "avro" {
					lines = append(lines, part+".converter"+setting, "schema.name.adjustment.mode=avro")
				}
			}
		}
		files = append(files, write(format+".properties", lines...))
	}
	path := strings.Join([]string{testkit.Env(t, "PAWL_TEST_KAFKA_JARS") + "/*", testkit.Env(t, "PAWL_TEST_DEBEZIUM_JARS") + "/*", folder}, string(os.PathListSeparator))
	connect := exec.Command("java", append([]string{
		"-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Djava.io.tmpdir=" + folder,
		"-cp", path, "org.apache.kafka.connect.cli.ConnectStandalone",
	}, files...)...)
	log, err := os.Create(filepath.Join(folder, "log"))
	ts.Check(err)
	connect.Stdout, connect.Stderr = log, log
	ts.Check(connect.Start())
	ts.Defer(func() {
		_ = connect.Process.Kill()
		_ = connect.Wait()
		_ = log.Close()
		t.Logf("Kafka Connect:\n%.6000s", ts.ReadFile(log.Name()))
	})
	// A JVM that starts on a busy machine can take longer than one wait.
	for _, ready := range []string{"true", "active"} {
		for count := 1; count <= 2; count++ {
			testkit.Await(failing{t, ts}, "Debezium's slots", func() bool {
				return ts.Value("source").(*testkit.Database).Text(fmt.Sprintf("select count(*) >= %d from pg_replication_slots where database = current_database() and %s", count, ready)) == "true"
			})
		}
	}
}
