package postgres

import (
	"context"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
)

// Retention implements connector.Keeper.
func (s *source) Retention(ctx context.Context) (used float64, what string, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return 0, "", err
	}
	defer conn.close()
	row, err := conn.row(ctx, `select pg_current_wal_lsn() - restart_lsn, pg_size_bytes(current_setting('max_slot_wal_keep_size'))
		from pg_replication_slots where slot_name = $1 and restart_lsn is not null and not pg_is_in_recovery()`, s.slot())
	if row == nil {
		return 0, "", err
	}
	held, _ := strconv.ParseUint(row[0], 10, 64)
	limit, setting := s.maxWAL, "max_wal"
	if server, err := strconv.ParseUint(row[1], 10, 64); err == nil { // it is -1 for none
		limit, setting = max(server, 1), "the server's max_slot_wal_keep_size"
	}
	used = float64(held) / float64(limit)
	return used, fmt.Sprintf("slot %s holds %s of WAL, %.0f %% of %s (%s)", s.slot(), humanize.Bytes(held), 100*used, setting, humanize.Bytes(limit)), nil
}

// Destroy implements connector.Keeper.
func (s *source) Destroy(ctx context.Context, dry bool) (removes, leaves []string, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer conn.close()
	for _, made := range []struct{ what, given, exists, drop string }{
		{"replication slot ", s.Slot, "select from pg_replication_slots where slot_name = $1 and database = current_database()", "select pg_drop_replication_slot(" + literal(s.ownName) + ")"},
		{"publication ", s.Publication, "select from pg_publication where pubname = $1", "drop publication " + s.ownName},
	} {
		if made.given != "" {
			leaves = append(leaves, made.what+made.given+", which Pawl was given")
		}
		found, err := conn.query(ctx, made.exists, s.ownName)
		if err == nil && len(found) > 0 && made.given != s.ownName {
			if removes = append(removes, made.what+s.ownName); !dry {
				err = conn.exec(ctx, made.drop)
			}
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return removes, leaves, nil
}
