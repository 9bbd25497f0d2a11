package ingest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/index"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
	"github.com/pawl/pawl/schema"
)

// This file deals with rows that were published under other rules than today's.

const (
	rulesFolder = "rules/"
	// lowerFolder holds the watermarks that streams are to go back to, until their source has.
	lowerFolder = "lower/"
)

// storedRules is what the rows in a stream's topic have been checked against.
type storedRules struct {
	Rules []string          `json:"rules"`
	Hints map[string]string `json:"hints"` // by column
}

func rulesOf(rules *schema.Rules) storedRules {
	stored := storedRules{Hints: map[string]string{}}
	for i, in := range rules.Inputs {
		for _, rule := range [][2]string{{"min", in.Min}, {"max", in.Max}, {"pattern", in.Pattern}, {"one_of", strings.Join(in.OneOf, ", ")}, {"required", map[bool]string{false: "yes"}[in.Type.Nullable]}} {
			if rule[1] != "" {
				stored.Rules = append(stored.Rules, fmt.Sprintf("%s %s: %s", in.Name, rule[0], rule[1]))
			}
		}
		stored.Hints[in.Name] = fmt.Sprintf("%q %q %q %q %t %t", in.Source(), in.Format, in.Zone, in.Nulls, in.Trim, rules.Hashed(i))
	}
	return stored
}

// checkRules gives the watermark, if any, that the stream has to go back to.
func (s *stream) checkRules(lower map[string]string) error {
	if s.out.Request.Kind == ledger.Redrive || s.out.Request.Kind == ledger.Purge {
		return nil
	}
	if watermark, found, _ := store.Get[string](s.out.env.State, lowerFolder+s.Name); found {
		s.lowered = &watermark
	}
	err := s.checkNewRules()
	if s.lowered != nil {
		lower[s.Name] = *s.lowered
		s.out.withNext = append(s.out.withNext, topic.Record{Topic: s.out.env.Cluster.StateTopic(), Key: lowerFolder + s.Name})
	}
	return err
}

// checkNewRules looks for published rows that fail rules which were not there before.
func (s *stream) checkNewRules() error {
	env, today := s.out.env, rulesOf(s.Rules)
	record := topic.Record{Topic: env.Cluster.StateTopic(), Key: rulesFolder + s.Name, Value: offsets.Seal(today)}
	if slices.Equal(env.State.Sealed(record.Key), record.Value) {
		return nil
	}
	s.out.withNext = append(s.out.withNext, record)
	before, found, _ := store.Get[storedRules](env.State, record.Key) // if it is damaged, every rule is new
	for _, in := range s.Rules.Inputs {
		if hints, known := before.Hints[in.Name]; known && hints != today.Hints[in.Name] {
			s.out.Warn(s.Name, fmt.Sprintf("column %q is read or hashed in another way than before, and rows that are already published stay as they were\n"+
				"  `pawl reset --stream %s --yes` reads them again. The topic keeps their earlier values for its retention.", in.Name, s.Name))
		}
	}
	if !found || !slices.ContainsFunc(today.Rules, func(rule string) bool { return !slices.Contains(before.Rules, rule) }) {
		return nil
	}
	failing, err := s.revalidate(s.Options.Purge)
	if err != nil || failing == 0 || s.Options.Purge {
		return err
	}
	incident := s.nowInvalid()
	incident.Cause = fmt.Sprintf("%d published rows fail the stream's new rules", failing)
	s.out.withNext = append(s.out.withNext, incident.Raise(env.State, env.Cluster.Names)...)
	env.Tally.Update(s.Name, func(t *ledger.Totals) { t.Incidents++ })
	s.out.Warn(s.Name, incident.Cause+"\n  "+incident.Next)
	return nil
}

func (s *stream) nowInvalid() ledger.Incident {
	return ledger.Incident{Stream: s.Name, Phase: ledger.Source, Code: connector.RowsNowInvalid, Next: fmt.Sprintf("`pawl purge --stream %s --yes` moves them to the rejects.", s.Name)}
}

// revalidate checks each current row of the topic under today's rules. If any fails, the watermark goes back to the highest that passes.
func (s *stream) revalidate(remove bool) (failing int64, err error) {
	w, err := s.out.begin(connector.Unit{Stream: s.Name, Name: "rules", Reading: connector.Fetch})
	if err != nil {
		return 0, err
	}
	rows, highest, watermark := s.Rules.Schema, int64(math.MinInt64), ""
	cursor := rows.Index(s.Cursor)
	err = s.eachLive(func(decoder *topic.Decoder, record *kgo.Record, key index.Key, known index.Entry) error {
		if _, done := s.held.winners.Get(key); done || index.EntryOf(decoder, record) != known {
			return nil
		}
		s.held.lead(key, known)
		written, fields, _, err := decoder.Value(record)
		if err == nil {
			fields, err = decoder.Convert(written, fields)
		}
		if err != nil {
			return nil // delivery makes a reject of it
		}
		w.builder.Reset()
		for i := range s.Rules.Inputs {
			w.builder.Published(i, fields[i])
		}
		switch _, invalid := w.builder.Finish(); {
		case invalid != nil && written.Index(invalid.Column) >= 0:
			if failing++; remove {
				return s.remove(w, record, fields, invalid)
			}
		case cursor >= 0 && fields[cursor] != nil && rows.Columns[cursor].Type.Kind.Integral():
			if kind, value := rows.Columns[cursor].Type.Kind, schema.ReadLong(fields[cursor]); value > highest && (!kind.Dated() || value <= schema.Present(kind)) {
				highest, watermark = value, string(schema.AppendText(nil, fields[cursor], rows.Columns[cursor].Type))
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	if failing > 0 && cursor >= 0 {
		s.run.Note(fmt.Sprintf("%d published rows fail new rules; without them the watermark is %q", failing, watermark))
		s.lowered = &watermark
		if err := s.out.write(topic.Record{Topic: s.out.env.Cluster.StateTopic(), Key: lowerFolder + s.Name, Value: offsets.Seal(watermark)}); err != nil {
			return 0, err
		}
	}
	return failing, s.out.Settle(s.Name)
}

// remove deletes a row from the topic and makes a reject of it, in one transaction.
func (s *stream) remove(w *writer, record *kgo.Record, fields schema.Fields, invalid *schema.Invalid) error {
	facts := topic.FactsOf(record)
	reject := w.describe(fields, invalid, connector.Origin{Line: facts.Line, Raw: func() string { return string(s.Rules.Schema.AppendObject(nil, fields)) }})
	reject.Rank, reject.File = facts.Rank, cmp.Or(ledger.UnitName(s.out.env.State, s.layout, facts.Rank), s.Topic)
	return s.out.queue.add(func(c *commit) error {
		s.publish(c, &row{key: index.KeyOf(record.Key), entry: index.Entry{Rank: facts.Rank}, line: facts.Line, day: dayOf(s.Rules.Schema, fields), keySize: int32(len(record.Key))}, record.Key, false)
		s.rejects.add(c, reject, s.run.ID)
		s.read.counts.Rejected++
		s.record(c)
		return s.index.Err()
	})
}

// purge is the built-in source that moves published rows that fail today's rules to the rejects.
type purge struct{ *output }

func (p purge) Read(context.Context, connector.Request, connector.Output) error {
	for _, s := range p.streams {
		if !s.requested {
			continue
		}
		if _, err := s.revalidate(true); err != nil {
			return err
		}
		if incident := s.nowInvalid().Stored(p.env.State); incident.Open() {
			p.withNext = append(p.withNext, incident.Resolve(p.env.Cluster.Names))
		}
	}
	return nil
}
