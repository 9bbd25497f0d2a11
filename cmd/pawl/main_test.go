package main

import (
	"bytes"
	"compress/gzip"
	"database/sql"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/pawl/pawl/internal/testkit"
)

// TestMain puts this program on PATH as pawl.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"pawl": main}) }

func TestCommandLine(t *testing.T) { scripts(t, "sqlite", "cli") }

func TestIntoSQLite(t *testing.T) { scripts(t, "sqlite", "both", "sqlite") }

func TestIntoPostgres(t *testing.T) { scripts(t, "postgres", "both", "postgres") }

func TestFromPostgres(t *testing.T) { extension{source: true}.scripts(t, "postgres", "source") }

// scripts runs folders of testdata. In a script's YAML files, the line HEAD stands for a name,
// the brokers, a files source on the script's folder and an empty destination. With CAPTURE,
// the source is an empty PostgreSQL database instead. DESTINATION is the destination alone.
func scripts(t *testing.T, kind string, folders ...string) { extension{}.scripts(t, kind, folders...) }

// extension is what some scripts need besides the usual.
type extension struct {
	source   bool // an empty PostgreSQL database as $SOURCE
	setup    func(*testscript.Env)
	commands map[string]func(*testscript.TestScript, []string)
}

func (e extension) scripts(t *testing.T, kind string, folders ...string) {
	var files []string
	for _, folder := range folders {
		found, _ := filepath.Glob(filepath.Join("testdata", folder, "*.txtar"))
		files = append(files, found...)
	}
	repository, _ := filepath.Abs("../..")
	registry := srfake.New()
	t.Cleanup(registry.Close)
	testscript.Run(t, testscript.Params{
		Files: files, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			db, name := testkit.NewDatabase(t, kind), testkit.Name()
			env.Values["db"] = db
			for key, value := range map[string]string{
				"NAME": name, "KAFKA": testkit.Env(t, "KAFKA"), "DB": db.Address, "REGISTRY": registry.URL(), "REPOSITORY": repository,
				"PYTHON": testkit.Env(t, "PAWL_TEST_PYTHON"), "PAWL_CACHE": filepath.Join(env.WorkDir, ".cache"), "TZ": "Pacific/Chatham",
			} {
				env.Setenv(key, value)
			}
			head := "name: ${NAME}\nkafka: {brokers: '${KAFKA}'}\nsource: %s\ndestination: " + db.Settings()
			heads := strings.NewReplacer("HEAD", fmt.Sprintf(head, "{type: files, path: ., settle: 50ms, every: 20ms}"), "CAPTURE", fmt.Sprintf(head, "{type: postgres, url: '${SOURCE}'}"),
				"DESTINATION", "destination: "+db.Settings())
			if e.source {
				source := testkit.NewDatabase(t, "postgres")
				env.Values["source"] = source
				env.Setenv("SOURCE", source.Address)
				env.Setenv("SOURCE_NAME", source.Text("select current_database()"))
			}
			if e.setup != nil {
				e.setup(env)
			}
			pipelines, err := filepath.Glob(filepath.Join(env.WorkDir, "*.yaml"))
			for _, path := range pipelines {
				content, _ := os.ReadFile(path)
				testkit.Must(t, os.WriteFile(path, []byte(heads.Replace(string(content))), 0o600))
			}
			return err
		},
		Cmds: commands(t, e.commands),
	})
}

func commands(t *testing.T, more map[string]func(*testscript.TestScript, []string)) map[string]func(*testscript.TestScript, bool, []string) {
	db := func(ts *testscript.TestScript) *testkit.Database { return ts.Value("db").(*testkit.Database) }
	source := func(ts *testscript.TestScript) *testkit.Database { return ts.Value("source").(*testkit.Database) }
	both := func(ts *testscript.TestScript, args []string) (got, want string) {
		query := fmt.Sprintf("select row(%s)::text from %s as this order by 1", append(args, "this.*")[1], args[0])
		want, err := source(ts).Try(query)
		ts.Check(err)
		if got, err = db(ts).Try(query); err != nil {
			got = err.Error()
		}
		return got, want
	}
	var open sync.Map
	all := map[string]func(*testscript.TestScript, []string){
		// exits CODE ARGUMENT...: runs pawl
		"exits": func(ts *testscript.TestScript, args []string) {
			code := 0
			if failure, ok := ts.Exec("pawl", args[1:]...).(*exec.ExitError); ok { //nolint:errorlint // it is not wrapped
				code = failure.ExitCode()
			}
			if strconv.Itoa(code) != args[0] {
				ts.Fatalf("exit code %d", code)
			}
		},
		// sql STATEMENTS
		"sql": func(ts *testscript.TestScript, args []string) {
			_, err := db(ts).Exec(args[0])
			ts.Check(err)
		},
		// source STATEMENTS...
		"source": func(ts *testscript.TestScript, args []string) {
			for _, statements := range args {
				_, err := source(ts).Exec(statements)
				ts.Check(err)
			}
		},
		// holds CONDITION: it comes true in the source
		"holds": func(ts *testscript.TestScript, args []string) {
			testkit.Await(failing{t, ts}, args[0], func() bool { got, _ := source(ts).Try("select " + args[0]); return got == "true" })
		},
		// same TABLE [COLUMNS]: the destination's rows have, as text, the source's values
		"same": func(ts *testscript.TestScript, args []string) {
			if got, want := both(ts, args); got != want {
				ts.Fatalf("the destination has\n%.3000s\nand the source\n%.3000s", got, want)
			}
		},
		// converge TABLE [COLUMNS]: they come to
		"converge": func(ts *testscript.TestScript, args []string) {
			testkit.Await(failing{t, ts}, args[0], func() bool { got, want := both(ts, args); return got == want })
		},
		// begin STATEMENTS: leaves a transaction open in the source, until commit
		"begin": func(ts *testscript.TestScript, args []string) {
			tx, err := source(ts).Begin()
			ts.Check(err)
			open.Store(ts, tx)
			ts.Defer(func() { _ = tx.Rollback() })
			_, err = tx.Exec(args[0])
			ts.Check(err)
		},
		"commit": func(ts *testscript.TestScript, _ []string) {
			tx, _ := open.Load(ts)
			ts.Check(tx.(*sql.Tx).Commit())
		},
		// says PATTERN ARGUMENT...: pawl comes to print it
		"says": func(ts *testscript.TestScript, args []string) {
			testkit.Await(failing{t, ts}, args[0], func() bool {
				_ = ts.Exec("pawl", args[1:]...)
				return regexp.MustCompile("(?m)" + args[0]).MatchString(ts.ReadFile("stdout"))
			})
		},
		// match NAME PATTERN: sets a variable to the pattern's group, where it last matches the output
		"match": func(ts *testscript.TestScript, args []string) {
			found := regexp.MustCompile("(?m)"+args[1]).FindAllStringSubmatch(ts.ReadFile("stdout"), -1)
			if found == nil {
				ts.Fatalf("no match")
			}
			ts.Setenv(args[0], found[len(found)-1][1])
		},
		// rows QUERY ROW...
		"rows": func(ts *testscript.TestScript, args []string) {
			got, err := db(ts).Try(args[0])
			if ts.Check(err); got != strings.Join(args[1:], "\n") {
				ts.Fatalf("got:\n%s", got)
			}
		},
		// await QUERY ROW...
		"await": func(ts *testscript.TestScript, args []string) {
			testkit.Await(failing{t, ts}, args[0], func() bool { got, _ := db(ts).Try(args[0]); return got == strings.Join(args[1:], "\n") })
		},
		// records STREAM COUNT
		"records": func(ts *testscript.TestScript, args []string) {
			if got := testkit.Count(failing{t, ts}, ts.Getenv("NAME")+"."+args[0]); strconv.Itoa(got) != args[1] {
				ts.Fatalf("the topic has %d records", got)
			}
		},
		// compact STREAM COUNT: Kafka compacts the topic until it has so many records
		"compact": func(ts *testscript.TestScript, args []string) {
			compact(failing{t, ts}, ts.Getenv("NAME")+"."+args[0], args[1])
		},
		// nowhere TEXT STREAM: the text is in none of the pipeline's topics
		"nowhere": func(ts *testscript.TestScript, args []string) {
			own := "pawl." + ts.Getenv("NAME")
			for _, topic := range []string{ts.Getenv("NAME") + "." + args[1], own + ".state", own + ".rejects", own + ".runs", own + ".schemas", own + ".requests"} {
				testkit.Consume(failing{t, ts}, topic, func(record *kgo.Record) {
					if bytes.Contains(append(record.Key, record.Value...), []byte(args[0])) {
						ts.Fatalf("%s has it: %s", topic, record.Value)
					}
				})
			}
		},
		// produce TOPIC KEY VALUE
		"produce": func(ts *testscript.TestScript, args []string) {
			record := &kgo.Record{Topic: args[0], Key: []byte(args[1]), Value: []byte(args[2])}
			ts.Check(testkit.Kafka(failing{t, ts}).ProduceSync(t.Context(), record).FirstErr())
		},
		// edit FILE OLD NEW, where %XX is a byte
		"edit": func(ts *testscript.TestScript, args []string) {
			content, replacement := ts.ReadFile(args[0]), unescape(ts, args[2])
			if !strings.Contains(content, args[1]) {
				ts.Fatalf("it has no %q", args[1])
			}
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Replace(content, args[1], replacement, 1)), 0o600))
		},
		// append FILE TEXT [TIMES], where %XX is a byte and # counts the times
		"append": func(ts *testscript.TestScript, args []string) {
			times, _ := strconv.Atoi(append(args, "1")[2])
			var text bytes.Buffer
			for n := range times {
				text.WriteString(strings.ReplaceAll(unescape(ts, args[1]), "#", fmt.Sprint(n+1)))
			}
			file, err := os.OpenFile(ts.MkAbs(args[0]), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
			ts.Check(err)
			defer file.Close()
			_, err = text.WriteTo(file)
			ts.Check(err)
		},
		// envfile NAME FILE
		"envfile": func(ts *testscript.TestScript, args []string) { ts.Setenv(args[0], ts.ReadFile(args[1])) },
		// gzip FILE TO
		"gzip": func(ts *testscript.TestScript, args []string) {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			w.Name = args[1]
			_, _ = w.Write([]byte(ts.ReadFile(args[0])))
			ts.Check(w.Close())
			ts.Check(os.WriteFile(ts.MkAbs(args[1]), packed.Bytes(), 0o600))
		},
	}
	maps.Copy(all, more)
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range all {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			command(ts, args)
		}
	}
	return commands
}

func unescape(ts *testscript.TestScript, text string) string {
	unescaped, err := url.PathUnescape(text)
	ts.Check(err)
	return unescaped
}

// failing fails a script rather than the test that runs them all.
type failing struct {
	testing.TB
	ts *testscript.TestScript
}

func (f failing) Fatal(args ...any)                 { f.ts.Fatalf("%s", fmt.Sprint(args...)) }
func (f failing) Fatalf(format string, args ...any) { f.ts.Fatalf(format, args...) }
