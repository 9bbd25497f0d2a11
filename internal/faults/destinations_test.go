//go:build linux

package faults

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/testkit"
)

// destination is read as its users would read it.
type destination interface {
	settings() string
	read(*stream) ([]row, error)
	// backUp and restore copy the rows together with their checkpoints.
	backUp() error
	restore() error
}

func newDestination(p *pipeline) destination {
	switch p.destination {
	case "sqlite":
		return database{testkit.NewDatabase(p.t, "sqlite"), p}
	case "postgres":
		db := testkit.NewPostgres(p.t, p.servers.destination.URL())
		p.urls["DESTINATION"] = db.Address
		return database{db, p}
	}
	return folder{p}
}

type database struct {
	*testkit.Database
	of *pipeline
}

func (d database) settings() string {
	if d.Type == "postgres" {
		return "{type: postgres, url: '${DESTINATION}'}"
	}
	return d.Settings()
}

func (d database) read(s *stream) ([]row, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	extra := map[string]string{"history": "false, cast(_valid_from as text), coalesce(cast(_valid_to as text), '')", "append": "_op = 'd', '', ''"}[s.mode]
	if extra == "" {
		extra = "false, '', ''"
	}
	result, err := d.QueryContext(ctx, fmt.Sprintf("select id, coalesce(seq, 0), coalesce(note, ''), %s from %s", extra, s.name))
	if err != nil {
		return nil, err
	}
	defer result.Close()
	var rows []row
	for result.Next() {
		var r row
		if err := result.Scan(&r.id, &r.seq, &r.text, &r.deleted, &r.from, &r.to); err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	return rows, result.Err()
}

// eachTable runs statements, in which %[1]s is the table, on all of Pawl's tables in one transaction.
func (d database) eachTable(isolation sql.IsolationLevel, first, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	tx, err := d.BeginTx(ctx, &sql.TxOptions{Isolation: isolation})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it may be committed
	all := []string{first, fmt.Sprintf(statements, "_pawl_checkpoints")}
	for _, s := range d.of.streams {
		all = append(all, fmt.Sprintf(statements, s.name))
	}
	if _, err := tx.ExecContext(ctx, strings.Join(all, ";")); err != nil {
		return err
	}
	return tx.Commit()
}

// takeLock makes SQLite's transaction one that writes.
const takeLock = "update _pawl_checkpoints set fence = fence where false"

func (d database) backUp() error {
	return d.eachTable(sql.LevelRepeatableRead, takeLock, "drop table if exists backup_%[1]s; create table backup_%[1]s as select * from %[1]s")
}

func (d database) restore() error {
	first := takeLock
	if d.Type == "postgres" { // as when the server is replaced
		first = "select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and application_name = 'pawl';" +
			"lock _pawl_checkpoints in exclusive mode"
	}
	return d.eachTable(sql.LevelDefault, first, "delete from %[1]s; insert into %[1]s select * from backup_%[1]s")
}

// fill has PostgreSQL answer as it does when its disk is full, and tells whether it had to.
func (d database) fill(lasts func(met func() bool)) (met bool) {
	_, err := d.Exec(`create sequence if not exists refusals; select setval('refusals', 1);
		create or replace function full_disk() returns trigger language plpgsql as $$
			begin perform nextval('refusals'); raise disk_full using message = 'could not extend file: No space left on device'; end $$;
		set local lock_timeout = '3s'; create or replace trigger full_disk before update on _pawl_checkpoints execute function full_disk()`)
	if err == nil {
		lasts(func() bool {
			refused, _ := d.Try("select last_value > 1 from refusals")
			met = met || refused == "true"
			return met
		})
	}
	// Replacing the function needs no lock on the table, for which a lost connection's transaction could make it wait.
	within(patience, func() bool {
		_, err := d.Exec("create or replace function full_disk() returns trigger language plpgsql as $$ begin return null; end $$")
		return err == nil
	})
	return met
}
