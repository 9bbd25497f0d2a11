//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testkit"
)

// source is a kind of source, and what may be expected of it.
type source struct {
	name string
	// everyChange says that the topic has each change, and not only the latest at each read.
	everyChange bool
	deletes     bool
	order       func(a, b string) int // of watermarks
	open        func(*pipeline) feed
}

// feed is a source that has been set up.
type feed struct {
	settings string               // its line of the pipeline file
	stream   func(*stream) string // and each stream's settings
	// write makes a batch of changes in one step. After an error it is called again with the same.
	write func(*stream, []change) error
}

const columns = "key: [id], columns: {id: long, seq: long, note: string}"

var (
	fromFiles  = &source{name: "files", everyChange: true, order: strings.Compare, open: openFiles}
	fromAPI    = &source{name: "http", order: strings.Compare, open: openAPI}
	fromOthers = &source{name: "others' topics", everyChange: true, deletes: true, order: strings.Compare, open: openTopics}
	// A log's watermark is a number in hexadecimal.
	fromCapture = &source{name: "capture", everyChange: true, deletes: true, open: openCapture, order: func(a, b string) int {
		if !strings.Contains(a, "/") || !strings.Contains(b, "/") {
			return 0 // one says that a snapshot is under way
		}
		return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	}}
	// Without its zone, a time sorts as text.
	fromPolling = &source{name: "polling", open: openPolling, order: func(a, b string) int {
		return strings.Compare(strings.TrimSuffix(a, "+00"), strings.TrimSuffix(b, "+00"))
	}}
)

func csv(changes []change) []byte {
	var text []byte
	for _, c := range changes {
		text = fmt.Appendf(text, "%d,%d,%s\n", c.id, c.seq, c.note())
	}
	return text
}

// openFiles adds a few batches to each file as it grows. For an overwrite, each file has the whole table.
func openFiles(p *pipeline) feed {
	folder, header := filepath.Join(p.folder, "exports"), []byte("id,seq,note\n")
	testkit.Must(p.t, os.Mkdir(folder, 0o700))
	return feed{
		settings: "source: {type: files, path: exports, every: 200ms, settle: 300ms}",
		stream: func(s *stream) string {
			if s.mode == "overwrite" {
				return fmt.Sprintf("from: '%s-*.csv', %s", s.name, columns)
			}
			return fmt.Sprintf("from: '%s-*.csv', version: seq, %s", s.name, columns)
		},
		write: func(s *stream, batch []change) error {
			number := batch[0].seq / 80
			if s.mode == "overwrite" {
				number, batch = batch[0].seq, s.now()
			}
			path, hidden := filepath.Join(folder, fmt.Sprintf("%s-%08d.csv", s.name, number)), filepath.Join(folder, "."+s.name)
			if file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0); err == nil {
				defer file.Close()
				_, err = file.Write(csv(batch))
				return err
			}
			if err := os.WriteFile(hidden, append(header[:len(header):len(header)], csv(batch)...), 0o600); err != nil {
				return err
			}
			return os.Rename(hidden, path)
		},
	}
}

func openCapture(p *pipeline) feed {
	return openTables(p, func(s *stream) string { return "from: public." + s.name })
}

// openPolling reads by a cursor, or for an overwrite the whole table.
func openPolling(p *pipeline) feed {
	return openTables(p, func(s *stream) string {
		if s.mode == "overwrite" {
			return fmt.Sprintf("from: public.%s, every: 1s, format: json", s.name)
		}
		return fmt.Sprintf("from: public.%s, cursor: changed, every: 300ms, format: json", s.name)
	})
}

func openTables(p *pipeline, settings func(*stream) string) feed {
	db := testkit.NewPostgres(p.t, p.servers.source.URL())
	p.urls["SOURCE"] = db.Address
	for _, s := range p.streams {
		db.SQL(fmt.Sprintf("create table %s (id bigint primary key, seq bigint, note text, changed timestamptz default now()); create index on %[1]s (changed)", s.name))
	}
	return feed{settings: "source: {type: postgres, url: '${SOURCE}'}", stream: settings, write: func(s *stream, batch []change) error {
		var values []string
		statements := ""
		for _, c := range batch {
			if c.deleted {
				statements += fmt.Sprintf("delete from %s where id = %d;", s.name, c.id)
			} else {
				values = append(values, fmt.Sprintf("(%d, %d, '%s')", c.id, c.seq, c.note()))
			}
		}
		// A batch that is there already, though its reply was lost, changes nothing.
		_, err := db.Exec(statements + fmt.Sprintf("insert into %s as t values %s on conflict (id) do update "+
			"set seq = excluded.seq, note = excluded.note, changed = now() where t.seq <> excluded.seq", s.name, strings.Join(values, ",")))
		return err
	}}
}

// openAPI serves rows by day, of which the first are spread over six weeks. For an overwrite it serves the whole table.
func openAPI(p *pipeline) feed {
	var tables sync.Map
	today := time.Now().UTC()
	dayOf := func(c change) string {
		if c.id < hotKeys || c.id >= hotKeys+400 {
			return today.Format(time.DateOnly)
		}
		return today.AddDate(0, 0, -int(c.id%42)).Format(time.DateOnly)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		table, _ := tables.Load(r.URL.Path[1:])
		var rows []string
		for _, c := range table.([]change) {
			if day := dayOf(c); r.FormValue("from") <= day && day <= cmp.Or(r.FormValue("to"), day) {
				rows = append(rows, fmt.Sprintf(`{"id":%d,"seq":%d,"note":%q,"day":%q}`, c.id, c.seq, c.note(), day))
			}
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"data":[%s]}`, strings.Join(rows, ","))
	}))
	p.t.Cleanup(server.Close)
	p.urls["SOURCE"] = server.URL
	return feed{
		settings: "source: {type: http, url: '${SOURCE}'}",
		stream: func(s *stream) string {
			if s.mode == "overwrite" {
				return fmt.Sprintf("from: /%s, records: data, every: 1s, %s", s.name, columns)
			}
			return fmt.Sprintf("from: '/%s?from={from}&to={to}', records: data, every: 500ms, start: %s, window: 5d, cursor: day, version: seq, %s",
				s.name, today.AddDate(0, 0, -41).Format(time.DateOnly), strings.Replace(columns, "{", "{day: date, ", 1))
		},
		write: func(s *stream, _ []change) error {
			tables.Store(s.name, s.now())
			return nil
		},
	}
}

// openTopics writes plain JSON. A key that is written only once may go to a partition that has been added.
func openTopics(p *pipeline) feed {
	client := p.servers.client(p.t, kgo.UnknownTopicRetries(-1), kgo.MetadataMaxAge(2*time.Second), kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(record *kgo.Record, partitions int) int {
			if record.Partition < hotKeys {
				partitions = 3
			}
			return int(record.Partition) % partitions
		}
	})))
	for _, s := range p.streams {
		_, err := p.servers.admin.CreateTopic(p.t.Context(), 3, -1, map[string]*string{"cleanup.policy": new("compact"), "min.compaction.lag.ms": new("604800000")}, s.topic)
		testkit.Must(p.t, err)
	}
	return feed{
		stream: func(s *stream) string { return fmt.Sprintf("topic: %s, %s", s.topic, columns) },
		write: func(s *stream, batch []change) error {
			var records []*kgo.Record
			for _, c := range batch {
				record := &kgo.Record{Topic: s.topic, Partition: int32(c.id), Key: fmt.Appendf(nil, `{"id":%d}`, c.id)}
				if records = append(records, record); !c.deleted {
					record.Value = fmt.Appendf(nil, `{"id":%d,"seq":%d,"note":%q}`, c.id, c.seq, c.note())
				}
			}
			return client.ProduceSync(p.t.Context(), records...).FirstErr() // which retries for itself, and doubles nothing
		},
	}
}
