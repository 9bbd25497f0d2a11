package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

// duck has DuckDB answer a query in a folder.
func duck(t testing.TB, folder, query string) string {
	script, _ := filepath.Abs("testdata/filesink/query.py")
	command := exec.Command(testkit.Env(t, "PAWL_TEST_PYTHON"), script, query)
	command.Dir = folder
	output, _ := command.CombinedOutput() // a failure shows in it
	return strings.TrimSpace(string(output))
}

func TestIntoFiles(t *testing.T) {
	s3 := testkit.NewS3(t)
	t.Run("killed while it replaces files", killedWhileItReplacesFiles) // while the server warms up
	extension{
		setup: func(env *testscript.Env) {
			env.Setenv("S3", s3.Endpoint)
			env.Setenv("S3_KEY", testkit.S3AccessKey)
			env.Setenv("S3_SECRET", testkit.S3SecretKey)
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true") // for pyarrow
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// duck QUERY ROW...
			"duck": func(ts *testscript.TestScript, args []string) {
				if got := duck(t, ts.MkAbs("."), args[0]); got != strings.Join(args[1:], "\n") {
					ts.Fatalf("got:\n%s", got)
				}
			},
			// becomes FILE TEXT: the file comes to hold the text
			"becomes": func(ts *testscript.TestScript, args []string) {
				testkit.Await(failing{t, ts}, args[0], func() bool {
					content, _ := os.ReadFile(ts.MkAbs(args[0]))
					return strings.Contains(string(content), args[1])
				})
			},
		},
	}.scripts(t, "sqlite", "filesink")
}

// Each round changes every row. The first is killed among its drafts, and the others once a file has been replaced.
func killedWhileItReplacesFiles(t *testing.T) {
	const rows, rounds = 10_000, 4
	l := newLoad(t, "sqlite")
	path, table := filepath.Join(l.folder, "pawl.yaml"), filepath.Join(l.folder, "out", "t")
	yaml, err := os.ReadFile(path)
	testkit.Must(t, err)
	yaml = []byte(strings.NewReplacer(l.db.Settings(), "{type: files, path: out}", "key: [id]", "key: [id], buckets: 256").Replace(string(yaml)))
	testkit.Must(t, os.WriteFile(path, yaml, 0o600))
	look := func() string {
		return duck(t, l.folder, "select count(*), count(distinct id), bool_and(twice = 2 * id), min(pad), max(pad) from 'out/t/*.parquet'")
	}
	whole, mixed := fmt.Sprintf("%d|%[1]d|True|", rows), 0
	for round := range rounds + 1 {
		l.rows, l.pad = 0, fmt.Sprint(round)
		l.add(1, rows)
		if round == 0 {
			l.run("--once").succeed(t)
			continue
		}
		l.run("--once", "--only", "source").succeed(t)
		watched := filepath.Join(table, "part-256-of-256.parquet")
		before, err := os.Stat(watched)
		testkit.Must(t, err)
		p := l.run("--once", "--only", "destination")
		for deadline, due := time.Now().Add(time.Minute), false; !due && time.Now().Before(deadline); {
			now, err := os.Stat(watched)
			testkit.Must(t, err)
			drafts, _ := os.ReadDir(filepath.Join(table, "_pawl", "drafts"))
			due = !os.SameFile(before, now) || round == 1 && len(drafts) > 20
		}
		p.kill()
		got := look()
		low, high, _ := strings.Cut(strings.TrimPrefix(got, whole), "|")
		if !strings.HasPrefix(got, whole) {
			t.Fatalf("after kill %d, DuckDB finds %s", round, got)
		} else if low != high {
			mixed++
		}
	}
	if mixed == 0 {
		t.Error("no kill fell between two files")
	}
	l.run("--once").succeed(t)
	if got := look(); got != fmt.Sprintf("%s%d|%[2]d", whole, rounds) {
		t.Errorf("in the end, DuckDB finds %s", got)
	}
}
