//go:build linux

package faults

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit"
)

// edit replaces text in one of the product's files.
type edit struct{ file, old, new string }

// unasked has a process go on without asking its group, so that only the fences are left.
var unasked = edit{"internal/topic/group.go", "if fresh {", "if fresh || true {"}

// breakages each take away one thing that the promise rests on.
var breakages = []struct {
	name   string
	edits  []edit
	on     workload
	faults []string
	finds  string
}{
	{
		"Kafka's fence",
		[]edit{unasked, {"internal/topic/publisher.go", "kgo.TransactionalID(id)", "kgo.TransactionalID(id + fmt.Sprint(time.Now().UnixNano()))"}},
		workload{fromPolling, "postgres", []string{"merge"}}, []string{"isolated", "SIGSTOP"}, "(twice|out of order) in the topic",
	},
	{
		"the destination's fence",
		[]edit{unasked, {"connector/sqlsink/checkpoints.go", "moved != int64(len(from))", "moved < 0"}},
		workload{fromOthers, "postgres", []string{"merge"}}, []string{"isolated", "SIGSTOP"}, "(backwards|wrong) in the destination",
	},
	{
		"the transaction",
		[]edit{{"internal/ingest/queue.go", "if records, _ := c.Size(); records > 0 {", `own := c.Records
			if c.Records = nil; true {
				if err := q.publisher.Commit(ctx, &c.Batch); err != nil {
					return err
				}
				c.Reset()
			}
			if c.Records = own; len(own) > 0 {`}},
		workload{fromCapture, "sqlite", []string{"merge"}}, []string{"restarted at once", "Kafka's commit"}, "(twice|out of order) in the topic",
	},
	{
		"the index",
		[]edit{{"internal/index/index.go", "err = x.readUpTo(ctx, ends)", "x.ends, err = ends, nil"}},
		workload{fromFiles, "sqlite", []string{"merge"}}, []string{"restarted at once", "cache", "pawl reset"}, "(twice|out of order) in the topic",
	},
}

// overlay writes edited copies of files, and returns the flag that has `go build` use them.
func overlay(t *testing.T, edits []edit) string {
	folder, replaced := t.TempDir(), map[string]string{}
	for _, e := range edits {
		path, err := filepath.Abs(filepath.Join("../..", e.file))
		testkit.Must(t, err)
		content, err := os.ReadFile(path)
		testkit.Must(t, err)
		if times := strings.Count(string(content), e.old); times != 1 {
			t.Fatalf("%s has %q %d times, not once: bring the edit up to date", e.file, e.old, times)
		}
		replaced[path] = filepath.Join(folder, filepath.Base(path))
		testkit.Must(t, os.WriteFile(replaced[path], []byte(strings.Replace(string(content), e.old, e.new, 1)), 0o600))
	}
	listed, err := json.Marshal(map[string]any{"Replace": replaced})
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(filepath.Join(folder, "overlay.json"), listed, 0o600))
	return "-overlay=" + filepath.Join(folder, "overlay.json")
}

// The broken builds are run by scripts/faults, but their edits must not fall behind the product.
func TestTheBreakagesStillApply(t *testing.T) {
	for _, b := range breakages {
		overlay(t, b.edits)
	}
}
