package main

import (
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit"
)

// TestStoredState has this build go on from what an earlier one stored. The fixtures are never edited: a new format adds
// its own. In them, ${…} stands for what a server chooses, such as a topic's id, and * for a checksum that depends on that.
func TestStoredState(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var rows []string
		for n := 1; n <= 6; n++ {
			if day := fmt.Sprintf("2026-01-%02d", n); r.FormValue("from") <= day && day <= r.FormValue("to") {
				rows = append(rows, fmt.Sprintf(`{"day":%q,"close":%d}`, day, n))
			}
		}
		fmt.Fprintf(w, "[%s]", strings.Join(rows, ","))
	}))
	t.Cleanup(api.Close)
	restoring := extension{
		source: true,
		setup:  func(env *testscript.Env) { env.Setenv("API", api.URL) },
		commands: map[string]func(*testscript.TestScript, []string){
			// bind NAME QUERY: sets a variable to an answer of the source
			"bind": func(ts *testscript.TestScript, args []string) {
				value, err := ts.Value("source").(*testkit.Database).Try(args[1])
				ts.Check(err)
				ts.Setenv(args[0], value)
			},
			// restore FILE: fills it in
			"restore": func(ts *testscript.TestScript, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(filledIn(ts, ts.ReadFile(args[0]))), 0o600))
			},
			// restore-sql: runs the file that is named for the destination's type
			"restore-sql": func(ts *testscript.TestScript, _ []string) {
				db := ts.Value("db").(*testkit.Database)
				_, err := db.Exec(filledIn(ts, ts.ReadFile(db.Type+".sql")))
				ts.Check(err)
			},
			"restore-topics": func(ts *testscript.TestScript, args []string) {
				restoreTopics(failing{t, ts}, ts, ts.ReadFile(args[0]))
			},
		},
	}
	t.Run("sqlite", func(t *testing.T) { restoring.scripts(t, "sqlite", "stored", "stored/tables") })
	t.Run("postgres", func(t *testing.T) { restoring.scripts(t, "postgres", "stored/tables") })
}

var unsummed = regexp.MustCompile(`(?m)"sum":"\*","data":(.*)}\n?$`)

func filledIn(ts *testscript.TestScript, text string) string {
	return unsummed.ReplaceAllStringFunc(os.Expand(text, ts.Getenv), func(entry string) string {
		data := unsummed.FindStringSubmatch(entry)[1]
		return fmt.Sprintf(`"sum":"%08x","data":%s}`, crc32.ChecksumIEEE([]byte(data)), data)
	})
}

// restoreTopics takes a line for each record: topic, key, value and headers, with " | " between them and bytes after 0x.
// An empty line ends a transaction, whose marker takes up an offset.
func restoreTopics(t testing.TB, ts *testscript.TestScript, text string) {
	client := testkit.Kafka(t, kgo.TransactionalID(testkit.Name()), kgo.UnknownTopicRetries(-1))
	admin := kadm.NewClient(client)
	metadata, err := admin.BrokerMetadata(t.Context())
	ts.Check(err)
	ts.Setenv("CLUSTER", metadata.Cluster)
	for _, line := range regexp.MustCompile(`(?m)^(\S+\.(\w+)) \| `).FindAllStringSubmatch(text, -1) {
		if variable := "ID_" + line[2]; ts.Getenv(variable) == "" {
			created, err := admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"cleanup.policy": new("compact")}, filledIn(ts, line[1]))
			ts.Check(err)
			ts.Setenv(variable, created.ID.String())
		}
	}
	bytesOf := func(field string) []byte {
		if digits, binary := strings.CutPrefix(field, "0x"); binary {
			decoded, err := hex.DecodeString(digits)
			ts.Check(err)
			return decoded
		}
		return []byte(filledIn(ts, field))
	}
	for transaction := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		var records []*kgo.Record
		for line := range strings.SplitSeq(transaction, "\n") {
			fields := strings.Split(line, " | ")
			record := &kgo.Record{Topic: filledIn(ts, fields[0]), Key: bytesOf(fields[1]), Value: bytesOf(fields[2])}
			for _, header := range fields[3:] {
				key, value, _ := strings.Cut(header, "=")
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
			}
			records = append(records, record)
		}
		ts.Check(client.BeginTransaction())
		ts.Check(client.ProduceSync(t.Context(), records...).FirstErr())
		ts.Check(client.EndTransaction(t.Context(), kgo.TryCommit))
	}
}
