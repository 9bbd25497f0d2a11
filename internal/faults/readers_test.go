//go:build linux

package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// tail passes on a topic's committed records from the moment that it exists, so that compaction can hide none.
func (p *pipeline) tail(ctx context.Context, topic string, each func(*kgo.Record)) {
	client := p.servers.client(p.t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(300*time.Millisecond), kgo.MetadataMaxAge(3*time.Second))
	p.readers.Go(func() {
		for ; ctx.Err() == nil; last(ctx, 100*time.Millisecond) {
			client.PollFetches(ctx).EachRecord(each)
		}
	})
}

// readTopics judges the streams' records and the watermarks, knowing only what docs/topics.md says of them.
func (p *pipeline) readTopics(ctx context.Context) {
	p.tail(ctx, p.own("schemas"), func(record *kgo.Record) {
		if codec, err := goavro.NewCodec(string(record.Value)); err == nil {
			p.codecs.Store(string(record.Key), codec)
		}
	})
	for _, s := range p.streams {
		p.tail(ctx, s.topic, func(record *kgo.Record) {
			r, err := p.decode(record)
			if err == nil {
				err = s.inTopic(r)
			}
			if p.records.Add(1); err != nil {
				p.report("%s: %v (partition %d, offset %d)", s.mode, err, record.Partition, record.Offset)
			}
		})
	}
	watermarks := map[string]string{}
	p.tail(ctx, p.own("state"), func(record *kgo.Record) {
		var position struct{ Data struct{ Watermark string } }
		key := string(record.Key)
		if !strings.HasPrefix(key, "position/") || json.Unmarshal(record.Value, &position) != nil || position.Data.Watermark == "" {
			return
		}
		if before, now := watermarks[key], position.Data.Watermark; before != "" && p.source.order(now, before) < 0 {
			p.report("backwards watermark: %s is %s after %s", key, now, before)
		}
		watermarks[key] = position.Data.Watermark
		p.watermarks.Add(1)
	})
}

func (p *pipeline) decode(record *kgo.Record) (row, error) {
	data := record.Value
	if data == nil {
		data = record.Key
	}
	if !bytes.HasPrefix(data, []byte{0xC3, 0x01}) {
		r, err := decodeJSON(data)
		r.deleted = record.Value == nil
		return r, err
	}
	var codec any
	if !within(patience, func() bool { codec, _ = p.codecs.Load(hex.EncodeToString(data[2:10])); return codec != nil }) {
		return row{}, fmt.Errorf("no schema %x", data[2:10])
	}
	native, _, err := codec.(*goavro.Codec).NativeFromBinary(data[10:])
	fields, _ := native.(map[string]any)
	r := rowOf(fields)
	r.deleted = record.Value == nil
	return r, err
}

// rowOf takes a row as the libraries for Avro, JSON and Parquet give it.
func rowOf(fields map[string]any) (r row) {
	text := func(name string) string {
		value := fields[name]
		if union, ok := value.(map[string]any); ok {
			value = slices.Collect(maps.Values(union))[0]
		}
		if value == nil {
			return ""
		}
		return fmt.Sprint(value)
	}
	r.id, _ = strconv.ParseInt(text("id"), 10, 64)
	r.seq, _ = strconv.ParseInt(text("seq"), 10, 64)
	r.text, r.deleted, r.from, r.to = text("note"), text("_op") == "d", text("_valid_from"), text("_valid_to")
	return r
}

func decodeJSON(data []byte) (row, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&fields)
	return rowOf(fields), err
}

// readTables judges the destination a few times a second. A look that fails, as when the server is down, counts for nothing.
func (p *pipeline) readTables(ctx context.Context) {
	for ctx.Err() == nil {
		start := time.Now()
		for _, s := range p.streams {
			p.restoring.Lock()
			if rows, err := p.table.read(s); err == nil {
				if p.looks.Add(1); len(rows) > 0 {
					s.delivered.Store(slices.MaxFunc(rows, func(a, b row) int { return int(a.seq - b.seq) }).seq)
				}
				if err := s.onTheWay(s.mode, rows); err != nil {
					p.report("%s: %v", s.mode, err)
				}
			}
			p.restoring.Unlock()
		}
		// Large tables are looked at less often.
		last(ctx, p.setting.slowdown*max(400*time.Millisecond, min(5*time.Since(start), 5*time.Second)))
	}
}

// exact says why some stream is not yet what it has to end as.
func (p *pipeline) exact() error {
	for _, s := range p.streams {
		rows, err := p.table.read(s)
		if err == nil {
			err = s.exact(s.mode, rows)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.mode, err)
		}
	}
	return nil
}

// mirrored says why Kafka's tools would still show the destination as behind.
func (p *pipeline) mirrored() error {
	ctx, cancel := context.WithTimeout(p.t.Context(), 5*time.Second)
	defer cancel()
	offsets, err := p.servers.admin.FetchOffsets(ctx, "pawl."+p.name)
	for _, s := range p.streams {
		ends, failure := p.servers.admin.ListEndOffsets(ctx, s.topic)
		err = cmp.Or(err, failure)
		ends.Each(func(end kadm.ListedOffset) {
			// An overwrite stops at the last complete read, which aborted records may follow.
			if group, _ := offsets.Lookup(s.topic, end.Partition); group.At < end.Offset && s.mode != "overwrite" {
				err = fmt.Errorf("%s: the group is at offset %d of partition %d, which ends at %d", s.mode, group.At, end.Partition, end.Offset)
			}
		})
	}
	return err
}
