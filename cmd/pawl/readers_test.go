package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

func TestFileFormatsAndMarkers(t *testing.T) {
	extension{commands: map[string]func(*testscript.TestScript, []string){
		// dated FILE DURATION: it was written so long ago
		"dated": func(ts *testscript.TestScript, args []string) {
			age, err := time.ParseDuration(args[1])
			ts.Check(err)
			ts.Check(os.Chtimes(ts.MkAbs(args[0]), time.Time{}, time.Now().Add(-age)))
		},
	}}.scripts(t, "sqlite", "readers")
}

func TestFromABucket(t *testing.T) {
	s3 := testkit.NewS3(t)
	key := func(ts *testscript.TestScript, name string) string { return ts.Getenv("NAME") + "/" + name }
	extension{
		setup: func(env *testscript.Env) {
			content, err := os.ReadFile(env.WorkDir + "/pawl.yaml")
			testkit.Must(t, err)
			testkit.Must(t, os.WriteFile(env.WorkDir+"/pawl.yaml", []byte(strings.Replace(string(content), "BUCKET", s3.Settings(env.Getenv("NAME")), 1)), 0o600))
		},
		commands: map[string]func(*testscript.TestScript, []string){
			// put FILE KEY
			"put": func(ts *testscript.TestScript, args []string) { s3.Put(key(ts, args[1]), []byte(ts.ReadFile(args[0]))) },
			// remove KEY
			"remove": func(ts *testscript.TestScript, args []string) { s3.Remove(key(ts, args[0])) },
		},
	}.scripts(t, "sqlite", "readers_bucket")
}
