package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/foreign"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// described is a stream as `schema` prints it.
type described struct {
	Stream string     `json:"stream"`
	Topic  string     `json:"topic"`
	Wire   topic.Wire `json:"wire"`
	schema.Shape
	KeySchema   json.RawMessage `json:"key_schema,omitempty"`
	ValueSchema json.RawMessage `json:"value_schema,omitempty"`
}

func (a *app) schemaCommand() *cobra.Command {
	return a.onPipeline("schema", "Print each stream's columns and Avro schemas", func(ctx context.Context, p *pipeline.Pipeline) error {
		if p.Source == nil {
			return connect(p, func(v *view) error { return a.printDelivered(ctx, v) })
		}
		tasks, err := p.Source.Describe(ctx)
		if err != nil {
			return err
		}
		for _, task := range tasks {
			for _, stream := range task.Streams {
				if !p.Selects(stream.Name, stream.Entry) {
					continue
				} else if stream.Err != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", stream.Name, stream.Err))
					continue
				}
				entry, _ := p.Stream(stream.Entry)
				topicName, _ := p.Place(entry, stream.Name, stream.Table)
				err = errors.Join(err, a.printSchema(describeStream(p, stream.Name, topicName, p.Kafka.WireFor(entry.Format), stream.Rules.Schema)))
			}
		}
		return err
	})
}

func describeStream(p *pipeline.Pipeline, stream, topicName string, wire topic.Wire, rows *schema.Schema) described {
	d := described{Stream: stream, Topic: topicName, Wire: wire, Shape: rows.Shape}
	if keys := rows.KeySchema(); wire != topic.Others {
		d.KeySchema = []byte(keys.Avro(topic.AvroName(topic.Names(p.Name), stream, "key", wire, keys)))
		d.ValueSchema = []byte(rows.Avro(topic.AvroName(topic.Names(p.Name), stream, "value", wire, rows)))
	}
	return d
}

// printDelivered prints the streams of a pipeline that has no source.
func (a *app) printDelivered(ctx context.Context, v *view) error {
	empty, err := v.findDelivered(ctx)
	for _, layout := range v.layouts {
		err = errors.Join(err, a.printLayout(v.Pipeline, layout))
	}
	for _, entry := range empty {
		err = errors.Join(err, fmt.Errorf("%s: topic %s has no row yet, which is where its columns come from", entry.Name, entry.Topic))
	}
	return err
}

// findDelivered gives the view the layouts of a pipeline that has no source, and need not have run: as they were
// published, or as others' records make them. It returns the streams that have no row yet, and goes on past any that fail.
func (v *view) findDelivered(ctx context.Context) (empty []pipeline.Stream, _ error) {
	state := store.New(topic.Keyed{Cluster: v.cluster, Topic: v.cluster.StateTopic(), Glance: true})
	if err := state.Refresh(ctx); err != nil && !errors.Is(err, topic.ErrNoTopic) {
		return nil, err
	}
	stored, failure := v.Layouts(state)
	for _, entry := range v.Streams {
		layouts := slices.DeleteFunc(slices.Clone(stored), func(l *topic.Layout) bool { return l.Entry != entry.Name })
		if len(layouts) == 0 && v.Selects(entry.Name, entry.Name) {
			layouts = []*topic.Layout{nil}
		}
		for _, layout := range layouts {
			var err error
			if layout == nil || layout.Foreign != nil {
				layout, err = foreign.Describe(ctx, v.cluster, entry.AsForeign(), layout)
			}
			switch {
			case err != nil:
				failure = errors.Join(failure, fmt.Errorf("%s: %w", entry.Name, err))
			case layout == nil:
				empty = append(empty, entry)
			default:
				v.layouts = append(v.layouts, layout)
			}
		}
	}
	return empty, failure
}

func (a *app) printLayout(p *pipeline.Pipeline, layout *topic.Layout) error {
	rows, err := schema.New(layout.Current().Shape)
	if err != nil {
		return err
	}
	return a.printSchema(describeStream(p, layout.Stream, layout.Topic, layout.Wire, rows))
}

func (a *app) printSchema(d described) error {
	if a.json {
		return printJSON(a.stdout, d)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s: topic %s, %s\n", d.Stream, d.Topic, d.Wire)
	for _, column := range d.Columns {
		var roles []string
		for role, has := range map[string]bool{"key": slices.Contains(d.Key, column.Name), "version": column.Name == d.Version, "date": column.Name == d.Date} {
			if has {
				roles = append(roles, role)
			}
		}
		slices.Sort(roles)
		fmt.Fprintln(table, strings.TrimRight(fmt.Sprintf("  %s\t%s\t%s", printable(column.Name), strings.TrimSpace(column.Type.String()+" "+column.Native), strings.Join(roles, ", ")), " "))
	}
	if d.KeySchema != nil {
		fmt.Fprintf(table, "Avro key:   %s\nAvro value: %s\n", d.KeySchema, d.ValueSchema)
	}
	return table.Flush()
}
