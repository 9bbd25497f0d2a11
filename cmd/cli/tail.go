package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

type tail struct {
	*app
	*view
	out *bufio.Writer
	mu  sync.Mutex
}

func (a *app) tailCommand() *cobra.Command {
	var count int
	var all, follow bool
	command := a.onPipeline("tail", "Print the last records of the streams' topics", func(ctx context.Context, p *pipeline.Pipeline) error {
		if count < 0 {
			return usage("-n takes a number that is not negative")
		}
		return connect(p, func(v *view) (err error) {
			if p.Source == nil {
				_, err = v.findDelivered(ctx)
			} else {
				err = v.refresh(ctx)
			}
			if err != nil {
				return err
			}
			t := &tail{app: a, view: v, out: bufio.NewWriter(a.stdout)}
			followers, ctx := errgroup.WithContext(ctx)
			for _, layout := range v.layouts {
				ends, err := t.past(ctx, layout, count, all)
				if err != nil {
					return err
				}
				if follow {
					followers.Go(func() error { return t.follow(ctx, layout, ends) })
				}
			}
			if err := followers.Wait(); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		})
	})
	command.Flags().IntVarP(&count, "lines", "n", 10, "how many records of each stream")
	command.Flags().BoolVar(&all, "all", false, "every record, from the start")
	command.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing new records")
	return command
}

// past prints the records that are there, and returns the offsets after them.
func (t *tail) past(ctx context.Context, layout *topic.Layout, count int, all bool) ([]int64, error) {
	logs, err := t.cluster.StableLogs(ctx, layout.Topic)
	if err != nil {
		return nil, err
	}
	var ends []int64
	for _, log := range logs {
		ends = append(ends, log.End)
	}
	if all {
		err = t.scan(ctx, layout, topic.WholeSpans(logs), func(e status.Event) error { return t.print(e, false) })
		return ends, errors.Join(err, t.flush())
	}
	// Markers, aborted transactions and compaction leave offsets without records, so the reach grows until it has enough.
	var events []status.Event
	for partition, end := range ends {
		for reach, found := int64(2*count), []status.Event(nil); reach > 0; reach *= 8 {
			span := topic.Span{Partition: int32(partition), From: max(logs[partition].Start, end-reach), To: end}
			found = found[:0]
			if err := t.scan(ctx, layout, []topic.Span{span}, func(e status.Event) error { found = append(found, e); return nil }); err != nil {
				return nil, err
			}
			if len(found) >= count || span.From == logs[partition].Start {
				events = append(events, found[max(0, len(found)-count):]...)
				break
			}
		}
	}
	slices.SortStableFunc(events, func(a, b status.Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Run, b.Run), cmp.Compare(a.Facts.Rank, b.Facts.Rank), cmp.Compare(a.Facts.Line, b.Facts.Line))
	})
	for _, e := range events[max(0, len(events)-count):] {
		err = errors.Join(err, t.print(e, false))
	}
	return ends, errors.Join(err, t.flush())
}

func (t *tail) follow(ctx context.Context, layout *topic.Layout, from []int64) error {
	spans := topic.Spans(from, slices.Repeat([]int64{topic.Forever}, len(from)))
	return t.scan(ctx, layout, spans, func(e status.Event) error { return t.print(e, true) })
}

func (t *tail) scan(ctx context.Context, layout *topic.Layout, spans []topic.Span, each func(status.Event) error) error {
	if layout.Foreign != nil {
		return t.scanForeign(ctx, layout, spans, each)
	}
	decoder, err := layout.NewDecoder()
	if err != nil {
		return err
	}
	return t.cluster.Scan(ctx, layout.Topic, spans, func(record *kgo.Record) error {
		e, err := status.Decode(decoder, record)
		if errors.Is(err, topic.ErrUnknownSchema) && t.state.Refresh(ctx) == nil {
			if latest, found, _ := store.Get[*topic.Layout](t.state, topic.LayoutFolder+layout.Stream); found {
				if decoder, err = latest.NewDecoder(); err != nil {
					return err
				}
				e, err = status.Decode(decoder, record)
			}
		}
		if e.Stream = layout.Stream; err != nil {
			e.Error = err.Error()
		}
		return each(e)
	})
}

// scanForeign shows others' records as the rows that they make.
func (t *tail) scanForeign(ctx context.Context, layout *topic.Layout, spans []topic.Span, each func(status.Event) error) error {
	entry, _ := t.Stream(layout.Entry)
	decoder, err := foreign.NewDecoder(t.cluster, entry.AsForeign(), layout.Foreign)
	if err != nil {
		return err
	}
	return t.cluster.Scan(ctx, layout.Topic, spans, func(record *kgo.Record) error {
		change, err := decoder.Read(ctx, record)
		e := status.Event{Stream: layout.Stream, Partition: record.Partition, Offset: record.Offset, Time: record.Timestamp.UTC(), Op: change.Op.String()}
		if invalid, unreadable := errors.AsType[*schema.Invalid](err); unreadable {
			e.Op, e.Error = "unreadable", invalid.Error()
		} else if err != nil {
			return err
		}
		e.Key, e.Row = decoder.Objects(change)
		return each(e)
	})
}

func (t *tail) print(e status.Event, now bool) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.json {
		err = printJSON(t.out, e)
	} else {
		_, err = fmt.Fprintf(t.out, "%s %d@%d %s %s\n", e.Stream, e.Partition, e.Offset, e.Op, printable(cmp.Or(e.Error, string(e.Row), string(e.Key))))
	}
	if now && err == nil {
		err = t.out.Flush()
	}
	return err
}

func (t *tail) flush() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.out.Flush()
}
