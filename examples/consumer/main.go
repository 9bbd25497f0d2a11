// Consumer is a service that reads one of Pawl's topics and handles each event once. It shares no code with Pawl.
//
//	go run ./examples/consumer -brokers $KAFKA -pipeline shop -stream orders
//
// Two things make it once. It reads only committed records, and it stores its offset in the same
// transaction as the event's effect, which here is a row in the table `events` of a SQLite file.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"
)

const tables = `
create table if not exists events (key text, op text, row text);
create table if not exists offsets (part integer primary key, next integer)`

func main() {
	brokers := flag.String("brokers", "localhost:9092", "Kafka's addresses")
	pipeline := flag.String("pipeline", "shop", "the pipeline's name")
	stream := flag.String("stream", "orders", "the stream's name")
	path := flag.String("db", "consumer.db", "the service's own database")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*brokers, ","), *pipeline, *pipeline+"."+*stream, *path)
	if stop(); !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, brokers []string, pipeline, topic, path string) error {
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(wal)&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return err
	}
	committed := kgo.FetchIsolationLevel(kgo.ReadCommitted())
	registry, err := kgo.NewClient(kgo.SeedBrokers(brokers...), committed, kgo.ConsumeTopics("pawl."+pipeline+".schemas"))
	if err != nil {
		return err
	}
	defer registry.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), committed)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := resume(ctx, db, client, topic); err != nil {
		return err
	}
	s := &service{db: db, registry: registry, codecs: map[string]*goavro.Codec{}}
	for err == nil {
		fetches := client.PollFetches(ctx)
		if err = fetches.Err(); err == nil {
			err = s.handle(ctx, fetches.Records())
		}
	}
	return err
}

// resume starts each partition at the offset that was stored with its last event.
func resume(ctx context.Context, db *sql.DB, client *kgo.Client, topic string) error {
	starts, err := kadm.NewClient(client).ListStartOffsets(ctx, topic)
	if err = errors.Join(err, starts.Error()); err != nil {
		return fmt.Errorf("topic %s: %w", topic, err)
	}
	from := map[int32]kgo.Offset{}
	for partition, start := range starts[topic] {
		err := db.QueryRowContext(ctx, "select next from offsets where part = ?", partition).Scan(&start.Offset)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		from[partition] = kgo.NewOffset().At(start.Offset)
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: from})
	return nil
}

type service struct {
	db       *sql.DB
	registry *kgo.Client
	codecs   map[string]*goavro.Codec // by fingerprint
}

func (s *service) handle(ctx context.Context, records []*kgo.Record) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	for _, record := range records {
		key, keyErr := s.decode(ctx, record.Key)
		row, rowErr := s.decode(ctx, record.Value)
		if err := errors.Join(keyErr, rowErr); err != nil {
			return err
		}
		op := string(record.Headers[0].Value) // c, u or d
		fmt.Println(op, key, row)
		if _, err := tx.ExecContext(ctx, "insert into events values (?, ?, ?)", key, op, row); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "insert or replace into offsets values (?, ?)", record.Partition, record.Offset+1); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// decode turns Avro's single-object encoding into JSON. A tombstone is empty.
func (s *service) decode(ctx context.Context, encoded []byte) (string, error) {
	const marker, header = 2, 10 // C3 01, then the schema's fingerprint
	if len(encoded) < header {
		return "", nil
	}
	fingerprint := fmt.Sprintf("%x", encoded[marker:header])
	for s.codecs[fingerprint] == nil {
		fetches := s.registry.PollFetches(ctx)
		err := fetches.Err()
		for _, schema := range fetches.Records() {
			var failure error
			s.codecs[string(schema.Key)], failure = goavro.NewCodec(string(schema.Value))
			err = errors.Join(err, failure)
		}
		if err != nil {
			return "", err
		}
	}
	row, _, err := s.codecs[fingerprint].NativeFromBinary(encoded[header:])
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(row)
	return string(text), err
}
