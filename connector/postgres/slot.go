package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl/pawl/connector"
)

func (s *source) slot() string        { return cmp.Or(s.Slot, s.ownName) }
func (s *source) publication() string { return cmp.Or(s.Publication, s.ownName) }

// logPosition is the position that all captured streams share. Its task's identity names the database and the slot.
type logPosition struct {
	// LSN is the end of the last transaction that was read whole.
	LSN pglogrepl.LSN `json:"lsn"`
	// Changes is how many have been read of the next one, which commits at Commit.
	Commit      pglogrepl.LSN `json:"commit,omitempty"`
	Changes     int64         `json:"changes,omitempty"`
	Timeline    int32         `json:"timeline"`
	Publication string        `json:"publication"` // its oid
}

type slotState struct {
	exists, ours, lost bool
	confirmed          pglogrepl.LSN
	holder             string // the pid of another Pawl that is using it
}

func (c *capture) inspectSlot(ctx context.Context) (slotState, error) {
	row, err := c.conn.row(ctx, `select database = current_database() and plugin = 'pgoutput', wal_status = 'lost' or to_jsonb(s) ->> 'invalidation_reason' is not null, confirmed_flush_lsn,
		(select pid from pg_stat_activity where pid = active_pid and application_name = 'pawl') from pg_replication_slots s where slot_name = $1`, c.slot())
	if row == nil {
		return slotState{}, err
	}
	confirmed, _ := pglogrepl.ParseLSN(row[2]) // it has none while it is being made
	return slotState{exists: true, ours: row[0] == "t", lost: row[1] == "t", confirmed: confirmed, holder: row[3]}, nil
}

// takeSlot ends the session of a predecessor that still holds the slot. That one is fenced already.
func (c *capture) takeSlot(ctx context.Context) (slotState, error) {
	for {
		slot, err := c.inspectSlot(ctx)
		if err != nil || slot.holder == "" || !slot.ours {
			return slot, err
		}
		if err := c.conn.exec(ctx, "select pg_terminate_backend($1::int), pg_sleep(0.005)", slot.holder); err != nil {
			return slot, err
		}
	}
}

// openLog makes sure that the log can be read on from the stored position, or else, where that is allowed,
// from a new one. It returns why the changes before that are unknown, or "" if none are.
func (c *capture) openLog(ctx context.Context, stored *logPosition, moved bool) (gap string, err error) {
	if err := c.checkServer(ctx); err != nil {
		return "", err
	}
	if err := c.connectReplication(ctx); err != nil {
		return "", err
	}
	system, err := pglogrepl.IdentifySystem(ctx, c.replication)
	if err != nil {
		return "", sourceFailed(err)
	}
	slot, err := c.takeSlot(ctx)
	if err != nil {
		return "", err
	}
	if slot.exists && !slot.ours {
		return "", connector.Fatalf(connector.SourceUnfit, "slot %s is another database's, or not one of pgoutput", c.slot()).Hint("Drop it, or name another in `source.slot`.")
	}
	published, err := c.inspectPublication(ctx)
	if err != nil {
		return "", err
	}
	if c.Slot != "" && slot.exists && published.oid == "" && slices.ContainsFunc(c.live, func(t *table) bool { return t.entry.Gentle.Snapshot == "never" }) && !c.Fresh {
		return "", connector.Fatalf(connector.SourceUnfit, "what slot %s holds can only be read through a publication that is as old", c.slot()).
			Hint("Name that one in `source.publication`, or allow a snapshot.")
	}
	if gap = "the position was given up"; stored != nil && !moved {
		if gap, err = c.whyLost(ctx, stored, slot, system, published); err != nil {
			return "", err
		} else if gap != "" && !c.Fresh {
			return "", connector.Fatalf(connector.PositionLost, "%s", gap).Hint(connector.ResetHint)
		}
	}
	if c.published, err = c.publish(ctx, published); err != nil {
		return "", err
	}
	if gap == "" {
		c.position, c.position.Timeline = *stored, system.Timeline
		return "", nil
	}
	// Decoding fails on WAL from before the publication, so a slot that has some is moved past it.
	c.position = logPosition{Timeline: system.Timeline, Publication: c.published.oid}
	c.position.LSN, err = c.renewSlot(ctx, slot, published.oid == "" || stored != nil)
	return gap, err
}

func (c *capture) whyLost(ctx context.Context, stored *logPosition, slot slotState, system pglogrepl.IdentifySystemResult, published publication) (string, error) {
	switch {
	case !slot.exists:
		return fmt.Sprintf("replication slot %s is gone", c.slot()), nil
	case slot.lost:
		return fmt.Sprintf("the server has invalidated replication slot %s", c.slot()), nil
	case slot.confirmed > stored.LSN: // the server would skip forward with no error
		return fmt.Sprintf("replication slot %s is at %s, past the position %s, so it was recreated or read by something else", c.slot(), slot.confirmed, stored.LSN), nil
	case system.XLogPos < stored.LSN:
		return fmt.Sprintf("the server's log ends at %s, before the position %s, so it was restored or failed over", system.XLogPos, stored.LSN), nil
	case published.oid != stored.Publication:
		return fmt.Sprintf("publication %s was dropped", c.publication()), nil
	case system.Timeline == stored.Timeline:
		return "", nil
	}
	var history pglogrepl.TimelineHistoryResult
	if system.Timeline > stored.Timeline {
		var err error
		if history, err = pglogrepl.TimelineHistory(ctx, c.replication, system.Timeline); err != nil {
			return "", sourceFailed(err)
		}
	}
	for line := range strings.Lines(string(history.Content)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == strconv.Itoa(int(stored.Timeline)) {
			if end, _ := pglogrepl.ParseLSN(fields[1]); end >= stored.LSN && end > stored.Commit {
				return "", nil
			}
		}
	}
	return fmt.Sprintf("the server has failed over to one that lacks changes before %s, which were published", stored.LSN), nil
}

// renewSlot makes the slot if need be, and returns where it starts.
func (c *capture) renewSlot(ctx context.Context, slot slotState, skip bool) (pglogrepl.LSN, error) {
	statement := "select lsn from pg_create_logical_replication_slot($1, 'pgoutput')"
	if c.conn.version >= 17 {
		statement = "select lsn from pg_create_logical_replication_slot($1, 'pgoutput', failover => true)"
	}
	switch {
	case slot.lost:
		if err := c.conn.exec(ctx, "select pg_drop_replication_slot($1)", c.slot()); err != nil {
			return 0, err
		}
	case slot.exists && !skip:
		return slot.confirmed, nil
	case slot.exists:
		statement = "select end_lsn from pg_replication_slot_advance($1, pg_current_wal_flush_lsn())"
	}
	slow := time.AfterFunc(5*time.Second, func() {
		c.out.Warn(c.Task.Label(), "making the replication slot waits for the server's open transactions to end")
	})
	defer slow.Stop()
	row, err := c.conn.row(ctx, statement, c.slot())
	if stateOf(err) == "53400" {
		return 0, connector.Fatalf(connector.SourceUnfit, "%w", err).Hint("Drop a slot that is not used, or raise max_replication_slots.")
	} else if err != nil {
		return 0, err
	}
	return pglogrepl.ParseLSN(row[0])
}

func (c *capture) connectReplication(ctx context.Context) error {
	config, err := configure(c.URL)
	if err != nil {
		return err
	}
	config.ConnConfig.RuntimeParams["replication"] = "database"
	c.replication, err = pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
	return sourceFailed(err)
}

// confirm moves the slot, which nothing may be reading, up to a position that Kafka holds. One pass frees WAL only
// up to the first restart point that was not yet confirmed, so after a backlog a second pass frees the rest.
func (c *capture) confirm(ctx context.Context, conn *session, lsn pglogrepl.LSN) error {
	const advance = "select pg_replication_slot_advance(slot_name, $2) from pg_replication_slots where slot_name = $1 and confirmed_flush_lsn <= $2::pg_lsn"
	if err := conn.exec(ctx, advance, c.slot(), lsn.String()); err != nil {
		return err
	}
	return conn.exec(ctx, fmt.Sprintf("%s and confirmed_flush_lsn - restart_lsn > %d", advance, minBacklog), c.slot(), lsn.String())
}

// checkServer fails if the server cannot give a log of rows.
func (c *capture) checkServer(ctx context.Context) error {
	server, err := c.conn.row(ctx, "select current_setting('wal_level'), pg_is_in_recovery()")
	switch {
	case err != nil:
		return err
	case server[0] != "logical":
		return connector.Fatalf(connector.SourceUnfit, "the server has wal_level = %s, and so logs no rows", server[0]).
			Hint("Run `alter system set wal_level = logical` and restart it, or poll with `cursor`.")
	case server[1] == "t":
		return fmt.Errorf("the server is a standby, and change capture needs the primary; a replica can be polled with `cursor`")
	}
	return nil
}
