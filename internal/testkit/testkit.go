// Package testkit gives tests the real services that scripts/test starts.
package testkit

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // as "pgx"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite" // as "sqlite"
)

// Env reads a variable that scripts/test sets. Without it the test fails.
func Env(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run the tests with scripts/test, which starts the services", name)
	}
	return value
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Name makes a name for a pipeline or a database that no other test has.
func Name() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// Await polls until something outside the test's process has happened.
func Await(t testing.TB, what string, happened func() bool) {
	t.Helper()
	ticker, deadline := time.NewTicker(20*time.Millisecond), time.After(time.Minute)
	defer ticker.Stop()
	for !happened() {
		select {
		case <-ticker.C:
		case <-deadline:
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Kafka makes a client that shares no settings with Pawl's.
func Kafka(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(Env(t, "KAFKA")), kgo.MetadataMinAge(20*time.Millisecond))...)
	Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Consume passes on what a read_committed consumer can see of a topic now.
func Consume(t testing.TB, topic string, each func(*kgo.Record)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	client := Kafka(t, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer client.Close()
	listed, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	Must(t, err)
	ends, starts := map[int32]int64{}, map[int32]kgo.Offset{}
	listed.Each(func(end kadm.ListedOffset) {
		if end.Err == nil && end.Offset > 0 {
			ends[end.Partition], starts[end.Partition] = end.Offset, kgo.NewOffset().AtStart()
		}
	})
	for client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}); len(ends) > 0; {
		fetches := client.PollFetches(ctx)
		Must(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				each(record)
			}
			if record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
	}
}

// Count is how many records a read_committed consumer sees.
func Count(t testing.TB, topic string) (records int) {
	t.Helper()
	Consume(t, topic, func(*kgo.Record) { records++ })
	return records
}

// Database is a database that a test has to itself.
type Database struct {
	t testing.TB
	*sql.DB
	Type    string // postgres or sqlite
	Address string // its URL or path
}

// NewDatabase makes an empty database of a type.
func NewDatabase(t testing.TB, kind string) *Database {
	t.Helper()
	if kind == "sqlite" {
		path := t.TempDir() + "/test.db"
		return open(t, kind, path, "sqlite", "file:"+path+"?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)")
	}
	return NewPostgres(t, Env(t, "POSTGRES"))
}

// NewPostgres makes an empty database on a server.
func NewPostgres(t testing.TB, server string) *Database {
	t.Helper()
	admin, name := open(t, "postgres", server, "pgx", server), Name()
	admin.SQL("create database " + name)
	t.Cleanup(func() { _, _ = admin.Exec("drop database " + name + " with (force)") }) // with its slots; the server is thrown away too
	admin.SetMaxIdleConns(0)
	address, err := url.Parse(server)
	Must(t, err)
	address.Path = name
	return open(t, "postgres", address.String(), "pgx", address.String()+connection)
}

// connection pins how values are spelt, whatever a test does to the database's defaults.
const connection = "&timezone=UTC&datestyle=ISO&intervalstyle=postgres&extra_float_digits=3&bytea_output=hex&default_query_exec_mode=simple_protocol"

func open(t testing.TB, kind, address, driver, source string) *Database {
	t.Helper()
	db, err := sql.Open(driver, source)
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return &Database{t: t, DB: db, Type: kind, Address: address}
}

// Settings is the database as a `destination`.
func (d *Database) Settings() string {
	return "{type: " + d.Type + map[string]string{"postgres": ", url: '", "sqlite": ", path: '"}[d.Type] + d.Address + "'}"
}

// SQL runs statements that return nothing.
func (d *Database) SQL(statements string) {
	d.t.Helper()
	_, err := d.Exec(statements)
	Must(d.t, err)
}

// Text is Try for a query that has to succeed.
func (d *Database) Text(query string) string {
	d.t.Helper()
	text, err := d.Try(query)
	Must(d.t, err)
	return text
}

// Try returns a query's rows, a line each, with | between the columns.
func (d *Database) Try(query string) (string, error) {
	rows, err := d.Query(query)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	names, _ := rows.Columns()
	var lines []string
	for rows.Next() {
		values, targets, texts := make([]sql.NullString, len(names)), make([]any, len(names)), make([]string, len(names))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		for i, value := range values {
			if texts[i] = value.String; !value.Valid {
				texts[i] = "NULL"
			}
		}
		lines = append(lines, strings.Join(texts, "|"))
	}
	return strings.Join(lines, "\n"), rows.Err()
}
