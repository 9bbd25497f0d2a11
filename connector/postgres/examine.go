package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
)

// Examine implements connector.Examiner.
func (s *source) Examine(ctx context.Context, task connector.Task, positions []offsets.Position) (connector.Examination, error) {
	found := connector.Examination{Catches: map[string]string{}}
	conn, err := s.connect(ctx)
	if err != nil {
		return found, err
	}
	defer conn.close()
	sees, err := conn.seesTransactions(ctx)
	if err != nil {
		return found, err
	}
	c := &capture{reading: &reading{source: s, description: s.described, conn: conn}}
	defer c.closeReplication(ctx)
	for _, t := range c.description.tables {
		if slices.ContainsFunc(task.Streams, func(stream connector.Stream) bool { return stream.Name == t.Name }) {
			c.live, found.Catches[t.Name] = append(c.live, t), t.catches(sees)
		}
	}
	if !task.Log {
		return found, nil
	}
	published, err := c.inspectPublication(ctx)
	if err != nil {
		return found, err
	}
	problems := []error{c.reachLog(ctx)}
	if problems[0] == nil {
		problems = append(problems, c.examineSlot(ctx, positions, published))
	}
	if c.Publication != "" {
		problems = append(problems, c.checkPublication(published))
	} else {
		for _, t := range c.live {
			problems = append(problems, c.mayPublish(ctx, t, published))
		}
	}
	for _, problem := range problems {
		if fatal := connector.AsFatal(problem); fatal != nil {
			found.Problems = append(found.Problems, fatal)
		} else {
			err = cmp.Or(err, problem)
		}
	}
	return found, err
}

// catches says which changes of a table reach its topic.
func (t *table) catches(seesTransactions bool) string {
	e := t.entry
	const unseen = " Deletes, and updates that leave the cursor as it was, are only found by `pawl reconcile`."
	switch {
	case !e.polled() && e.Gentle.Snapshot == "never":
		return "Every insert, update and delete since the stream began is read from the log, in order. Older rows are not."
	case !e.polled():
		return "After a snapshot, every insert, update and delete is read from the log, in order."
	case e.Cursor == "":
		return "The table is read whole each time, which finds deletes too. A change that is undone between two reads is not seen."
	case seesTransactions:
		return fmt.Sprintf("Rows are read as %s rises, behind open transactions, so a late commit is not missed if the database sets the cursor.", e.Cursor) + unseen
	}
	return fmt.Sprintf("Rows are read as %s rises. Open transactions cannot be seen, on a replica or without the role pg_read_all_stats, so only `lookback` protects against a late commit.", e.Cursor) + unseen
}

// reachLog opens a replication connection, if the server and the user allow change capture.
func (c *capture) reachLog(ctx context.Context) error {
	if err := c.checkServer(ctx); err != nil {
		return err
	}
	err := c.connectReplication(ctx)
	if stateOf(err) == "42501" {
		return connector.Fatalf(connector.AccessDenied, "the user may not read the server's log").Hint("Run: alter role %s replication;", c.user())
	}
	return err
}

func (c *capture) user() string { return pgx.Identifier{c.conn.Config().User}.Sanitize() }

func (c *capture) closeReplication(ctx context.Context) {
	if c.replication != nil {
		_ = c.replication.Close(ctx) // the socket is closed whatever it returns
	}
}

func (c *capture) examineSlot(ctx context.Context, positions []offsets.Position, published publication) error {
	slot, err := c.inspectSlot(ctx)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(positions, func(p offsets.Position) bool { return p.Stream == "" && p.Key != capturedKey }); at >= 0 {
		return c.examinePosition(ctx, positions[at], slot, published)
	}
	free, err := c.conn.row(ctx, "select count(*) < current_setting('max_replication_slots')::int from pg_replication_slots")
	switch {
	case err != nil:
		return err
	case slot.exists && !slot.ours:
		return connector.Fatalf(connector.SourceUnfit, "another database or plugin has a slot named %s", c.slot()).Hint("Name another in `source.slot`, or drop that one.")
	case !slot.exists && free[0] != "t":
		return connector.Fatalf(connector.SourceUnfit, "all of the server's replication slots are taken").Hint("Raise max_replication_slots, or drop a slot that is not used.")
	}
	return nil
}

func (c *capture) examinePosition(ctx context.Context, position offsets.Position, slot slotState, published publication) error {
	stored, err := offsets.ValueOf[*logPosition](position)
	if err != nil {
		return err
	}
	system, err := pglogrepl.IdentifySystem(ctx, c.replication)
	if err != nil {
		return sourceFailed(err)
	}
	if slot.holder != "" { // a running Pawl has moved it on since the position was read
		slot.confirmed = stored.LSN
	}
	gap, err := c.whyLost(ctx, stored, slot, system, published)
	if gap != "" {
		return connector.Fatalf(connector.PositionLost, "%s", gap).Hint(connector.ResetHint)
	}
	return err
}

// mayPublish tells whether the user may add a table to Pawl's own publication.
func (c *capture) mayPublish(ctx context.Context, t *table, own publication) error {
	may, err := c.conn.row(ctx, "select pg_has_role(relowner, 'usage'), has_database_privilege(current_database(), 'create') from pg_class where oid = $1::oid", fmt.Sprint(t.relation.OID))
	switch {
	case may == nil || own.listed[t.relation.OID] != "":
		return err
	case may[0] != "t":
		return connector.Fatalf(connector.AccessDenied, "only the owner of %s may add it to a publication", t.relation).
			Hint("Have its owner run `create publication NAME for table %s` and name that in `source.publication`.", t.from()).Of(t.Name)
	case may[1] != "t" && own.oid == "":
		return connector.Fatalf(connector.AccessDenied, "the user may not create a publication").
			Hint("Run: grant create on database %s to %s;", pgx.Identifier{c.conn.Config().Database}.Sanitize(), c.user())
	}
	return nil
}
