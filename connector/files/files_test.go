package files_test

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/files"
	"github.com/pawl/pawl/internal/testkit"
)

type Row = connectortest.Row

func asCSV(rows []Row) []byte {
	var text bytes.Buffer
	w := csv.NewWriter(&text)
	_ = w.Write([]string{"id", "name", "amount"})
	for _, row := range rows {
		_ = w.Write([]string{strconv.FormatInt(row.ID, 10), row.Name, row.Amount})
	}
	w.Flush()
	return text.Bytes()
}

func asGzippedArray(rows []Row) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_ = json.NewEncoder(w).Encode(rows)
	_ = w.Close()
	return packed.Bytes()
}

func system(folder string, put func([]Row)) connectortest.System {
	return connectortest.System{
		Source: fmt.Sprintf("{type: files, path: %q, settle: 30ms, every: 10ms}", folder), Stream: "from: '*', " + connectortest.Columns, Put: put,
	}
}

func TestAcceptanceOfOneRewrittenFile(t *testing.T) {
	connectortest.Source(t, files.Driver, func(t *testing.T) connectortest.System {
		folder := t.TempDir()
		return system(folder, func(rows []Row) { replace(t, filepath.Join(folder, "things.json.gz"), asGzippedArray(rows)) })
	})
}

func TestAcceptanceOfNewFiles(t *testing.T) {
	connectortest.Source(t, files.Driver, func(t *testing.T) connectortest.System {
		folder, day := t.TempDir(), 0
		return system(folder, func(rows []Row) {
			day++
			replace(t, filepath.Join(folder, fmt.Sprintf("%03d.csv", day)), fmt.Appendf(nil, "Export %d\n%s", day, asCSV(rows)))
		})
	})
}

func TestAcceptanceOfAGrowingFile(t *testing.T) {
	connectortest.Source(t, files.Driver, func(t *testing.T) connectortest.System {
		folder, lines := t.TempDir(), bytes.Buffer{}
		return system(folder, func(rows []Row) {
			for _, row := range rows {
				testkit.Must(t, json.NewEncoder(&lines).Encode(row))
			}
			replace(t, filepath.Join(folder, "things.jsonl"), lines.Bytes())
		})
	})
}

func replace(t *testing.T, path string, content []byte) {
	t.Helper()
	hidden := filepath.Join(filepath.Dir(path), ".partial")
	testkit.Must(t, os.WriteFile(hidden, content, 0o600))
	testkit.Must(t, os.Rename(hidden, path))
}

// Whatever is done to the folder, each run publishes a key at most once over what it held, and
// leaves the topic as reading all files afresh in the order of their first appearance would.
func TestTheTopicIsWhatReadingAllFilesAfreshGives(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			type file struct {
				name  string
				title int // keeps contents apart, since a copy would not be read
				rows  []Row
			}
			random, folder := rand.New(rand.NewPCG(seed, 7)), t.TempDir()
			s := system(folder, nil)
			p := connectortest.NewPipeline(t, fmt.Sprintf("source: %s\nstreams: {things: {format: json, %s}}", s.Source, s.Stream), files.Driver)
			someRows := func() (rows []Row) {
				for range 1 + random.IntN(5) {
					id := random.Int64N(6)
					rows = append(rows, connectortest.Rows(id, id, random.IntN(3))...)
				}
				return rows
			}
			var ranked []*file
			var story []string
			want := map[int64]Row{}
			for step := range 25 {
				f, action := &file{name: fmt.Sprintf("%d-%d.csv", random.IntN(10), step), title: step, rows: someRows()}, random.IntN(6)
				switch {
				case action == 0 || len(ranked) < 2:
					ranked = append(ranked, f)
				case action == 1:
					known := ranked[random.IntN(len(ranked))]
					testkit.Must(t, os.Rename(filepath.Join(folder, known.name), filepath.Join(folder, f.name)))
					known.name, f = f.name, known
				case action == 2:
					f = ranked[random.IntN(len(ranked))]
					f.rows = append(f.rows, someRows()...)
				case action == 3:
					f = ranked[random.IntN(len(ranked))]
					at := random.IntN(len(f.rows))
					f.rows[at] = connectortest.Rows(f.rows[at].ID, f.rows[at].ID, random.IntN(3))[0]
				default:
					f = ranked[random.IntN(len(ranked))]
					f.rows = someRows()
				}
				testkit.Must(t, os.WriteFile(filepath.Join(folder, f.name), fmt.Appendf(nil, "Export %d\n%s", f.title, asCSV(f.rows)), 0o600))
				story = append(story, fmt.Sprint(action, *f))
				if random.IntN(3) == 0 {
					testkit.Must(t, os.RemoveAll(p.Cache))
				}
				before, wantBefore := p.Published("things"), maps.Clone(want)
				p.Once()
				for _, f := range ranked {
					for _, row := range f.rows {
						want[row.ID] = row
					}
				}
				for id, history := range p.Published("things") {
					added, expected := history[len(before[id]):], []Row{want[id]}
					if wantBefore[id] == want[id] {
						expected = nil
					}
					if len(before[id]) == 0 { // a new key is published at once, and then its winner
						added = added[len(added)-1:]
					}
					if !slices.Equal(added, expected) {
						t.Fatalf("key %d got %v, not %v, after:\n%s", id, added, expected, strings.Join(story, "\n"))
					}
				}
			}
		})
	}
}
