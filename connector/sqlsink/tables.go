package sqlsink

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

const tablesTable = "_pawl_tables"

// entry is a table's row of the tables table: how it is written, and in what format the tables beside it are.
type entry struct {
	listed bool
	connector.Policy
	scope, topicID string
	// generation counts what filled the table before this topic: earlier topics, and rows of unknown origin.
	generation int64
	adopting   bool // an overwrite has such rows to remove

	list, name         string // the tables table, and this one's name in it
	marks, late, parts string
}

func (e entry) inherited() bool { return e.generation > 0 }

// lock is the statement after which no other transaction that has run it is under way.
func (e entry) lock() string {
	return "update " + e.list + " set format = format where side_tables = '" + suffix(e.name) + "'"
}

// suffix ends the names of the tables beside one, whose own may be too long for that.
func suffix(table string) string { return fmt.Sprintf("%016x", xxh3.HashString(table)) }

func policyOf(table connector.Table) connector.Policy {
	return connector.Policy{Mode: cmp.Or(table.Mode, connector.Merge), Deletes: cmp.Or(table.Deletes, connector.Hard)}
}

func scopeOf(table connector.Table) string { return strings.Join(table.Scope, ",") }

// own is the full name of one of Pawl's own tables.
func (s *Sink) own(name string) string {
	name, _ = s.dialect.Table(name) // it is a good name
	return name
}

func (s *Sink) readEntry(ctx context.Context, tx Tx, table string) (entry, error) {
	e := entry{
		list: s.own(tablesTable), name: table,
		marks: s.own("_pawl_versions_" + suffix(table)), late: s.own("_pawl_late_" + suffix(table)), parts: s.own("_pawl_parts_" + suffix(table)),
	}
	if present, err := tx.Present(ctx, []string{e.list}); err != nil || len(present) == 0 {
		return e, err
	}
	formats, err := tx.Query(ctx, "select format from "+e.list+" where table_name = $1", table)
	if err != nil || len(formats) == 0 {
		return e, err
	}
	if atoi(formats[0][0]) > offsets.Format {
		return e, fmt.Errorf("a row of %s cannot be used: %w", e.list, offsets.ErrNewer)
	}
	rows, err := tx.Query(ctx, "select mode, deletes, scope, topic_id, generation from "+e.list+" where table_name = $1", table)
	for _, row := range rows {
		e.listed, e.Mode, e.Deletes, e.scope, e.topicID, e.generation = true, connector.Mode(row[0]), connector.Deletes(row[1]), row[2], row[3], atoi(row[4])
	}
	return e, err
}

// checkPolicy refuses a table that was written in another way.
func (d *definition) checkPolicy() error {
	was, now := d.entry.Policy, d.table.Policy
	if _, found := d.find(connector.TopicIDColumn); !d.entry.listed && found && d.table.Schema.Index(connector.TopicIDColumn) < 0 {
		if _, windows := d.find(connector.ValidFrom); windows {
			was.Mode = connector.History
		} else {
			was.Mode = connector.Append
		}
	}
	if was.Mode != "" && was.Mode != now.Mode {
		next := fmt.Sprintf("Go back to `mode: %s`, or name a new table with `to:`, or drop this one. A new table is filled from what the topic still holds.", was.Mode)
		if !was.Mode.KeepsChanges() && !now.Mode.KeepsChanges() {
			next += fmt.Sprintf("\nTo keep the table and change its mode, run:\n  delete from %s where side_tables = '%s';", d.entry.list, suffix(d.table.Name))
		}
		return connector.Fatalf(connector.SettingChanged, "table %s was written with `mode: %s`, and the stream now has `mode: %s`", d.name, was.Mode, now.Mode).Hint("%s", next)
	}
	if _, marked := d.find(connector.DeletedAt); marked && was.Deletes == connector.Soft && now.Deletes != connector.Soft {
		return connector.Fatalf(connector.SettingChanged, "table %s was written with `deletes: soft`, and the stream now has `deletes: %s`, which would leave its marks wrong", d.name, now.Deletes).
			Hint("Go back to `deletes: soft`, or remove the marked rows if they are to go, and run:\n  alter table %s drop column %s;", d.name, connector.DeletedAt)
	}
	return nil
}

// enter brings the table's entry up to date. It tells whether the table has rows that an overwrite must now check from the start.
func (d *definition) enter(ctx context.Context, tx Tx, created bool) (anew bool, err error) {
	was, e := d.entry, &d.entry
	e.listed, e.Policy, e.scope, e.topicID = true, d.table.Policy, scopeOf(d.table), d.table.TopicID
	first := created || !was.listed
	var drop []string
	if first {
		e.generation, drop = 0, []string{e.marks, e.late}
	}
	if first || was.topicID != e.topicID || was.scope != e.scope {
		filled, err := d.hasRows(ctx, tx)
		if err != nil {
			return false, err
		}
		if filled && first || !first && was.topicID != e.topicID {
			e.generation++
		}
		drop, anew = append(drop, e.parts), filled && e.Mode == connector.Overwrite
	}
	for _, name := range drop {
		if _, err := tx.Exec(ctx, "drop table if exists "+name); err != nil {
			return false, err
		}
	}
	if *e != was {
		err = e.write(ctx, tx)
	}
	if err == nil && e.Mode == connector.Overwrite {
		var present []string
		present, err = tx.Present(ctx, []string{e.parts})
		e.adopting = anew || len(present) > 0
	}
	return anew, err
}

func (e entry) write(ctx context.Context, tx Tx) error {
	err := createMissing(ctx, tx, e.list, []string{
		"table_name text not null", "mode text not null", "deletes text not null", "scope text not null",
		"topic_id text not null", "generation bigint not null", "side_tables text not null", "format integer not null",
	}, []string{"table_name"})
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`insert into %s (table_name, mode, deletes, scope, topic_id, side_tables, generation, format) values ($1, $2, $3, $4, $5, $6, %d, %d)
		on conflict (table_name) do update set mode = $2, deletes = $3, scope = $4, topic_id = $5, generation = %[2]d`, e.list, e.generation, offsets.Format),
		e.name, string(e.Mode), string(e.Deletes), e.scope, e.topicID, suffix(e.name))
	return err
}

func createMissing(ctx context.Context, tx Tx, table string, columns, key []string) error {
	if present, err := tx.Present(ctx, []string{table}); err != nil || len(present) > 0 {
		return err
	}
	return tx.Create(ctx, table, columns, key)
}

// beside defines a column of a table beside this one, which holds values as they are staged, even after the stream's type widens.
func (p *plan) beside(c column) string {
	wide := ""
	if c.Type.Kind == schema.Int && !c.Type.Array && c.Staged == p.dialect.Declare(schema.Column{Type: c.Type}) {
		wide = p.dialect.Declare(schema.Column{Type: schema.Type{Kind: schema.Long}})
	}
	return c.Name + " " + cmp.Or(wide, c.Staged) + " not null"
}
