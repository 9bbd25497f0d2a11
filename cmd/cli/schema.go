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

	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/schema"
)

// described is a stream as `schema` prints it.
type described struct {
	Stream string     `json:"stream"`
	Topic  string     `json:"topic"`
	Wire   topic.Wire `json:"wire"`
	schema.Shape
	KeySchema   json.RawMessage `json:"key_schema"`
	ValueSchema json.RawMessage `json:"value_schema"`
}

func (a *app) schemaCommand() *cobra.Command {
	return a.onPipeline("schema", "Print each stream's columns and Avro schemas", func(ctx context.Context, p *pipeline.Pipeline) error {
		if p.Source == nil {
			return usage("%s has no `source`, which is where columns come from", p.Path)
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
				rows, keys, wire := stream.Rules.Schema, stream.Rules.Schema.KeySchema(), p.Kafka.WireFor(entry.Format)
				err = errors.Join(err, a.printSchema(described{
					Stream: stream.Name, Topic: topicName, Wire: wire, Shape: rows.Shape,
					KeySchema:   []byte(keys.Avro(topic.AvroName(topic.Names(p.Name), stream.Name, "key", wire, keys))),
					ValueSchema: []byte(rows.Avro(topic.AvroName(topic.Names(p.Name), stream.Name, "value", wire, rows))),
				}))
			}
		}
		return err
	})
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
	fmt.Fprintf(table, "Avro key:   %s\nAvro value: %s\n", d.KeySchema, d.ValueSchema)
	return table.Flush()
}
