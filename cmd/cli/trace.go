package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/topic"
)

// rowVersion is one record of a key, as `trace` prints it.
type rowVersion struct {
	event
	File       string `json:"file,omitempty"`
	Line       int64  `json:"line,omitempty"`
	Supersedes *int64 `json:"supersedes"` // the offset of the version before
	Live       bool   `json:"live"`
}

func (a *app) traceCommand() *cobra.Command {
	var key []string
	command := a.onPipeline("trace", "Show each version of a row, the run that made it, and which is live", func(ctx context.Context, p *pipeline.Pipeline) error {
		return look(ctx, p, func(v *view) error {
			var versions []rowVersion
			var mistake error
			fits := false
			for _, layout := range v.layouts {
				framed, err := frameKey(layout, key)
				if mistake = cmp.Or(mistake, err); err != nil {
					continue
				}
				found, err := v.trace(ctx, layout, framed)
				if versions, fits = append(versions, found...), true; err != nil {
					return err
				}
			}
			if !fits && mistake != nil {
				return mistake
			}
			return a.printTrace(versions)
		})
	})
	command.Flags().StringArrayVar(&key, "key", nil, "the key's value; for a compound key, repeat it or separate the values with commas, each perhaps as column=value")
	_ = command.MarkFlagRequired("key") // the flag exists
	return command
}

// frameKey makes the record key of a stream from what was typed.
func frameKey(layout *topic.Layout, values []string) ([]byte, error) {
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	rows := decoder.Current
	if len(values) == 1 && len(rows.Key) > 1 {
		values = strings.Split(strings.ReplaceAll(values[0], ", ", ","), ",")
	}
	if len(values) != len(rows.Key) {
		return nil, usage("the key of %s is (%s); give --key one value for each", layout.Stream, strings.Join(rows.Key, ", "))
	}
	builder := rows.Plain().NewBuilder()
	for i, value := range values {
		column := rows.KeyColumns[i]
		if name, rest, named := strings.Cut(value, "="); named && slices.Contains(rows.Key, name) {
			column, value = rows.Index(name), rest
		}
		builder.Canonical(column, []byte(value))
	}
	row, invalid := builder.FinishKey()
	if invalid != nil {
		return nil, usage("--key does not fit %s: %v", layout.Stream, invalid)
	}
	return layout.NewEncoder(rows).AppendKey(nil, row), nil
}

func (v *view) trace(ctx context.Context, layout *topic.Layout, key []byte) (versions []rowVersion, err error) {
	ends, err := v.cluster.StableEnds(ctx, layout.Topic)
	if err != nil {
		return nil, err
	}
	decoder, err := layout.NewDecoder()
	if err != nil {
		return nil, err
	}
	partition := layout.Stamp("").Partition(key)
	err = v.cluster.Scan(ctx, layout.Topic, []topic.Span{{Partition: partition, To: ends[partition]}}, func(record *kgo.Record) error {
		if !bytes.Equal(record.Key, key) {
			return nil
		}
		e, err := decode(decoder, record)
		if e.Stream = layout.Stream; err != nil {
			e.Error = err.Error()
		}
		version := rowVersion{event: e, File: ledger.UnitName(v.state, layout, e.facts.Rank), Line: e.facts.Line, Live: record.Value != nil}
		if len(versions) > 0 {
			before := &versions[len(versions)-1]
			before.Live, version.Supersedes = false, new(before.Offset)
		}
		versions = append(versions, version)
		return nil
	})
	return versions, err
}

func (a *app) printTrace(versions []rowVersion) (err error) {
	if len(versions) == 0 {
		a.say("No topic has that key. `pawl rejects` lists the rows that were set aside.")
	}
	for _, v := range versions {
		if a.json {
			err = cmp.Or(err, printJSON(a.stdout, v))
			continue
		}
		facts := []string{v.Op, v.Time.Format(time.RFC3339), "run " + v.Run}
		if v.File != "" {
			facts = append(facts, fmt.Sprintf("%s:%d", v.File, v.Line))
		}
		if v.Supersedes != nil {
			facts = append(facts, fmt.Sprintf("supersedes %d@%d", v.Partition, *v.Supersedes))
		}
		if v.Live {
			facts = append(facts, "live")
		}
		a.say("%s %d@%d: %s\n  %s", v.Stream, v.Partition, v.Offset, strings.Join(facts, ", "), cmp.Or(v.Error, string(v.Row), string(v.Key)))
	}
	return err
}
