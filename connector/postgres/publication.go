package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/connector"
)

// publication is one as the catalog has it.
type publication struct {
	oid      string // empty if there is none
	complete bool   // it has inserts, updates, deletes and truncates
	viaRoot  bool
	// members holds, by a table's oid, the oid of its own entry, or "" if it is there through its schema or parent.
	members  map[uint32]string
	narrowed map[uint32]bool   // by a row filter or a column list
	listed   map[uint32]string // the quoted names of those with an entry
}

func (c *capture) inspectPublication(ctx context.Context) (p publication, err error) {
	row, err := c.conn.row(ctx, "select oid, pubinsert and pubupdate and pubdelete and pubtruncate, pubviaroot from pg_publication where pubname = $1", c.publication())
	if row == nil {
		return p, err
	}
	p = publication{oid: row[0], complete: row[1] == "t", viaRoot: row[2] == "t", members: map[uint32]string{}, narrowed: map[uint32]bool{}, listed: map[uint32]string{}}
	rows, err := c.conn.query(ctx, `
		select relid::int8, '', false, '' from pg_get_publication_tables($1)
		union all
		select prrelid::int8, r.oid::text, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null, prrelid::regclass::text
		from pg_publication_rel r where prpubid = $2::oid order by 2`, c.publication(), p.oid)
	for _, row := range rows {
		oid, _ := strconv.ParseUint(row[0], 10, 32)
		if p.members[uint32(oid)], p.narrowed[uint32(oid)] = row[1], row[2] == "t"; row[3] != "" {
			p.listed[uint32(oid)] = row[3]
		}
	}
	return p, err
}

func (p publication) covers(r *relation) bool {
	_, whole := p.members[r.OID]
	return whole || len(r.Leaves) > 0 && !slices.ContainsFunc(r.Leaves, func(l leaf) bool { _, found := p.members[l.OID]; return !found })
}

// publish makes Pawl's own publication hold just the tables that can be captured, and checks that it has those being read.
func (c *capture) publish(ctx context.Context, p publication) (_ publication, err error) {
	name := pgx.Identifier{c.publication()}.Sanitize()
	if c.Publication == "" {
		if p, err = c.syncPublication(ctx, p, name); err != nil {
			return p, err
		}
	}
	return p, c.checkPublication(p)
}

// checkPublication fails unless the publication has every change of the tables being read.
func (c *capture) checkPublication(p publication) error {
	name := pgx.Identifier{c.publication()}.Sanitize()
	if p.oid == "" || !p.complete {
		return connector.Fatalf(connector.SourceUnfit, "there is no publication %s that publishes insert, update, delete and truncate", name).
			Hint("Create or alter it, or leave out `source.publication` to have Pawl make one.")
	}
	for _, t := range c.live {
		if !p.covers(t.relation) || p.narrowed[t.relation.OID] || slices.ContainsFunc(t.relation.Leaves, func(l leaf) bool { return p.narrowed[l.OID] }) {
			return t.unfit("is not in publication %s with all its rows and columns", name).Hint("Run: alter publication %s add table %s;", name, t.from()).Of(t.Name)
		}
	}
	return nil
}

// withdraw is all that is done when no stream is left to read: it takes the tables that cannot be captured out of Pawl's publication.
func (c *capture) withdraw(ctx context.Context) error {
	p, err := c.inspectPublication(ctx)
	if err == nil && p.oid != "" && c.Publication == "" {
		_, err = c.syncPublication(ctx, p, pgx.Identifier{c.publication()}.Sanitize())
	}
	return err
}

func (c *capture) syncPublication(ctx context.Context, p publication, name string) (publication, error) {
	if p.oid == "" {
		if err := c.conn.exec(ctx, "create publication "+name); err != nil {
			return p, err
		}
	}
	for oid, quoted := range p.listed { // one that has lost its replica identity can be updated again once it is out
		if !slices.ContainsFunc(c.description.tables, func(t *table) bool { return t.Err == nil && !t.entry.polled() && t.relation.OID == oid }) {
			if err := c.conn.exec(ctx, fmt.Sprintf("alter publication %s drop table only %s", name, quoted)); err != nil {
				return p, err
			}
		}
	}
	for _, t := range c.live {
		if p.listed[t.relation.OID] == "" && !slices.ContainsFunc(c.live[:slices.Index(c.live, t)], func(other *table) bool { return other.relation.OID == t.relation.OID }) {
			if err := c.conn.exec(ctx, fmt.Sprintf("alter publication %s add table %s", name, t.from())); err != nil {
				return p, ofTable(t, err)
			}
		}
	}
	return c.inspectPublication(ctx)
}
