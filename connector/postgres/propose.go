package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pawl/pawl/connector"
)

var (
	isAddress   = regexp.MustCompile(`^postgres(ql)?://|(^|\s)(host|dbname)\s*=`)
	hasPassword = regexp.MustCompile(`://[^/@]*:.*@|(?i)password|%`) // a % may spell any of that
	plainName   = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
)

// propose implements connector.Proposer. It lists every table, to be captured if it can be, and else polled.
func propose(ctx context.Context, at connector.Location) (*connector.Proposal, error) {
	if !isAddress.MatchString(at.Text) {
		return nil, nil
	}
	s := &source{URL: connector.NewSecret(connector.Plain(at.Text), "")}
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.close()
	p := &connector.Proposal{Name: conn.Config().Database, Source: []connector.Setting{{Key: "url", Value: connector.Plain(at.Text)}}}
	if hasPassword.MatchString(at.Text) {
		p.Exports = []connector.Export{{Name: connector.Variable(p.Name, "url"), Holds: "the database's URL"}}
		p.Source[0].Value, p.Source[0].Comment = "${"+p.Exports[0].Name+"}", "it has a password, so it is not written here"
	}
	relations, err := s.allTables(ctx, conn)
	if err != nil {
		return nil, err
	}
	c := &capture{reading: &reading{source: s, conn: conn}}
	defer c.closeReplication(ctx)
	noLog := c.reachLog(ctx)
	if noLog != nil && ctx.Err() != nil {
		return nil, noLog
	}
	names, streams := connector.Names{}, 0
	for _, r := range relations {
		settings, err := c.proposeStream(ctx, r, noLog)
		if fatal := connector.AsFatal(err); fatal != nil {
			p.Streams = append(p.Streams, connector.Setting{Comment: "Left out: " + fatal.Cause.Error() + ". " + fatal.Next})
			continue
		} else if err != nil {
			return nil, err
		}
		p.Streams = append(p.Streams, connector.Setting{Key: names.Stream(strings.TrimPrefix(r.String(), "public.")), Below: settings})
		streams++
	}
	if streams == 0 {
		return nil, errors.New("the database has no table that has a key and may be read\n  Check the database and the user in the URL")
	}
	return p, nil
}

// allTables finds the tables that a wildcard over each of the user's schemas would.
func (s *source) allTables(ctx context.Context, conn *session) (all []*relation, err error) {
	schemas, err := conn.query(ctx, "select nspname from pg_namespace where nspname !~ '^pg_' and nspname <> 'information_schema' and has_schema_privilege(oid, 'usage') order by 1")
	if err != nil || schemas == nil {
		return nil, err
	}
	var wildcards []*entry
	for _, row := range schemas {
		wildcards = append(wildcards, &entry{schema: `"` + row[0] + `"`, table: "*"})
	}
	found, err := s.relations(ctx, conn, wildcards)
	for _, relations := range found {
		all = append(all, relations...)
	}
	return all, err
}

func (c *capture) proposeStream(ctx context.Context, r *relation, noLog error) ([]connector.Setting, error) {
	from := []string{r.Schema, r.Name}
	for i, part := range from {
		if !plainName.MatchString(part) {
			from[i] = `"` + part + `"`
		}
	}
	settings := []connector.Setting{{Key: "from", Value: connector.Plain(strings.Join(from, ".")), Comment: "with its own columns, and its key (" + strings.Join(r.Key, ", ") + ")"}}
	e := &entry{Entry: connector.Entry{Settings: unwritten{}}}
	if !tableName.MatchString(strings.Join(from, ".")) {
		return nil, connector.Fatalf(connector.SourceUnfit, "%s has a quote in its name", r).Hint("Read it through a wildcard.")
	}
	if r.Key == nil {
		unique, err := c.conn.row(ctx, smallestUnique, fmt.Sprint(r.OID))
		if err == nil && unique != nil {
			err = json.Unmarshal([]byte(unique[0]), &e.Spec.Key)
			settings[0].Comment = "with its own columns"
			settings = append(settings, connector.Setting{Key: "key", List: e.Spec.Key, Comment: "it has no primary key, and a unique index on these"})
		}
		if err != nil {
			return nil, err
		}
	}
	t := newTable(e, r)
	if noLog == nil {
		noLog = t.Err
	}
	if noLog == nil {
		noLog = c.mayPublish(ctx, t, publication{})
	}
	if noLog == nil {
		return settings, nil
	}
	e.Every = 1
	why, _, _ := strings.Cut(noLog.Error(), "\n")
	return append(settings, connector.Setting{Key: "every", Value: "1h", Comment: "read whole, since its changes cannot be captured: " + why}), newTable(e, r).Err
}

// smallestUnique finds the smallest unique index on plain columns that allow no NULL.
const smallestUnique = `
select json_agg(a.attname order by k.place) from pg_index i
cross join unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) with ordinality as k (number, place)
join pg_attribute a on a.attrelid = i.indrelid and a.attnum = k.number
where i.indrelid = $1::oid and i.indisunique and i.indisvalid and i.indpred is null and i.indexprs is null
group by i.indexrelid having bool_and(a.attnotnull) order by count(*), i.indexrelid limit 1`

// unwritten stands for the settings of a stream that is in no file yet.
type unwritten struct{ connector.Settings }

func (unwritten) Where(...string) string             { return "this file" }
func (unwritten) Blame(err error, _ ...string) error { return err }
