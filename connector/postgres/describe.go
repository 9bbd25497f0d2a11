package postgres

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// description is what Describe found.
type description struct {
	database string // which one it is
	tables   []*table
	digests  map[*entry]uint64
}

// table is one stream. If its Err is set, it may have nothing else.
type table struct {
	connector.Stream
	entry    *entry
	relation *relation
	columns  []attribute // by input
	decoders []decoder
}

func (s *source) describe(ctx context.Context, conn *session) (*description, error) {
	identity, err := conn.row(ctx, "select system_identifier, d.oid from pg_control_system(), pg_database d where d.datname = current_database()")
	if err != nil {
		return nil, err
	}
	d := &description{database: fmt.Sprintf("database %s of PostgreSQL system %s", identity[1], identity[0]), digests: map[*entry]uint64{}}
	found, err := s.relations(ctx, conn, s.entries)
	if err != nil {
		return nil, err
	}
	if err := s.checkPrivate(slices.Concat(found...)); err != nil {
		return nil, err
	}
	for i, e := range s.entries {
		if d.digests[e] = digestOf(found[i]); found[i] == nil {
			t := &table{Stream: connector.Stream{Name: e.Name, Entry: e.Name}, entry: e}
			t.Err = connector.Fatalf(connector.SourceUnfit, "the database has no table %s", e.From).Hint("Mend `from` (%s). The stream starts once there is one.", e.Settings.Where("from"))
			d.tables = append(d.tables, t)
		}
		for _, r := range found[i] {
			t := newTable(e, r)
			if at := slices.IndexFunc(d.tables, func(other *table) bool { return other.Name == t.Name }); at >= 0 {
				return nil, connector.Fatalf(connector.BadSetting, "%s and %s would both be the stream %s", d.tables[at].entry.From, r, t.Name).
					Hint("List one of the two tables as a stream of its own, under another name.")
			}
			d.tables = append(d.tables, t)
		}
	}
	return d, nil
}

// checkPrivate refuses an excluded or hashed name that no table has. If it is mistyped, or its column
// has been renamed, the values would be published as they are.
func (s *source) checkPrivate(all []*relation) error {
	names := map[string]bool{}
	for _, r := range all {
		for _, a := range r.Columns {
			names[schema.Fold(a.Name)] = true
		}
	}
	for _, e := range s.entries {
		for setting, listed := range map[string][]string{"exclude": e.Spec.Exclude, "hash": e.Spec.Hash} {
			for _, name := range listed {
				if len(all) > 0 && e.Spec.Inputs == nil && !names[schema.Fold(name)] {
					return connector.Fatalf(connector.BadSetting, "%w", e.Settings.Blame(fmt.Errorf("no table has a column %q", name), setting)).
						Hint("Mend the name, or take it out if the column is gone.")
				}
			}
		}
	}
	return nil
}

var notInStreamName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func newTable(e *entry, r *relation) *table {
	t := &table{Stream: connector.Stream{Name: e.Name, Entry: e.Name, Cursor: e.Cursor, Catalog: true}, entry: e, relation: r}
	if e.wildcard() {
		if t.Name, t.Table = notInStreamName.ReplaceAllString(r.Name, "_"), strings.ReplaceAll(r.Name, ".", "_"); t.Name != r.Name {
			t.Name += fmt.Sprintf("_%04x", uint16(xxh3.HashString(r.Name)))
		}
	}
	if t.Err = t.compile(); t.Err == nil && !e.polled() {
		t.Err = t.checkCapturable()
	}
	if t.Err != nil {
		t.Rules = nil
	}
	return t
}

func (t *table) unfit(format string, args ...any) *connector.Fatal {
	return connector.Fatalf(connector.SourceUnfit, "%s %s", t.relation, fmt.Sprintf(format, args...))
}

// orLeaveOut ends a hint.
func (t *table) orLeaveOut() string {
	if t.entry.wildcard() {
		return fmt.Sprintf(" To leave it out, add it to `except` (%s).", t.entry.Settings.Where("except"))
	}
	return ""
}

func (t *table) compile() (err error) {
	e, r := t.entry, t.relation
	spec := e.Spec
	if !r.Readable {
		return connector.Fatalf(connector.AccessDenied, "%s may not be read", r).Hint("Run: grant select on %s to the user in `url`.%s", r.quoted(), t.orLeaveOut())
	}
	if spec.Inputs, err = t.inputs(); err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(spec.Inputs, func(in schema.Input) bool { return in.Name == name })
	}
	if e.wildcard() { // its settings are for those tables that have the columns
		spec.Hash = nil
		for _, in := range spec.Inputs {
			if slices.ContainsFunc(e.Spec.Hash, func(name string) bool { return schema.Fold(name) == schema.Fold(in.Name) }) {
				spec.Hash = append(spec.Hash, in.Name)
			}
		}
		if !has(spec.Date) {
			spec.Date = ""
		}
	}
	if spec.Key == nil {
		if r.Key == nil {
			return t.unfit("has no primary key").Hint("Give it one, or name the columns that identify a row in `key`.%s", t.orLeaveOut())
		}
		for _, name := range r.Key {
			if at := slices.IndexFunc(spec.Inputs, func(in schema.Input) bool { return in.Source() == name }); at >= 0 {
				name = spec.Inputs[at].Name
			}
			spec.Key = append(spec.Key, name)
		}
	}
	for i := range spec.Inputs { // some types cannot be a key, but their text can
		if in := &spec.Inputs[i]; slices.Contains(spec.Key, in.Name) && !in.Type.CanBeKey() {
			in.Column = t.attribute(in.Source()).asText(in.Name)
		}
	}
	if t.Rules, err = schema.Compile(spec); err != nil {
		return connector.Fatalf(connector.BadSetting, "%w", e.Settings.Blame(err))
	}
	for _, in := range t.Rules.Inputs {
		t.columns, t.decoders = append(t.columns, *t.attribute(in.Source())), append(t.decoders, decoderFor(in))
	}
	if at := t.Rules.Schema.Index(e.Cursor); e.Cursor != "" && (at < 0 || t.Rules.Hashed(at) || t.Rules.Schema.Columns[at].Type.Array) {
		return connector.Fatalf(connector.BadSetting, "%w", e.Settings.Blame(fmt.Errorf("name a plain column of the stream, which has %s", strings.Join(t.Rules.Schema.Names(), ", ")), "cursor"))
	} else if e.Lookback > 0 && !t.Rules.Schema.Columns[at].Type.Kind.Dated() {
		return connector.Fatalf(connector.BadSetting, "%w", e.Settings.Blame(fmt.Errorf("it is a length of time, and the cursor is no date or timestamp"), "lookback"))
	}
	return nil
}

func (t *table) attribute(name string) *attribute {
	if at := slices.IndexFunc(t.relation.Columns, func(a attribute) bool { return a.Name == name }); at >= 0 {
		return &t.relation.Columns[at]
	}
	return nil
}

// inputs are the listed columns, or else all. The log leaves out generated columns, so its snapshot does too.
func (t *table) inputs() ([]schema.Input, error) {
	e := t.entry
	inputs := slices.Clone(e.Spec.Inputs)
	for _, a := range t.relation.Columns {
		if e.Spec.Inputs == nil && (!a.Generated || e.polled()) {
			inputs = append(inputs, schema.Input{Column: schema.Column{Name: a.Name}, Untyped: true})
		}
	}
	for i := range inputs {
		in := &inputs[i]
		switch a := t.attribute(in.Source()); {
		case a == nil:
			return nil, t.unfit("has no column %q", in.Source()).Hint("Mend `columns` (%s).", e.Settings.Where("columns", in.Name))
		case a.Generated && !e.polled():
			return nil, t.unfit("generates column %q, which PostgreSQL leaves out of its log", a.Name).Hint("Take it out of `columns` and generate it in the destination, or poll with `cursor`.")
		case slices.Contains(e.AsText, in.Name):
			in.Column = a.asText(in.Name)
		case in.Untyped:
			in.Column = a.column(in.Name)
		}
		in.Untyped = false
	}
	return inputs, nil
}

// checkCapturable refuses a table whose updates would fail, or could not be followed, if it were published.
func (t *table) checkCapturable() error {
	r := t.relation
	if r.Kind != "r" && r.Kind != "p" || !r.Logged {
		return t.unfit("is not a logged table, so its changes are in no log").Hint("Poll it: give the stream a `cursor` column, or `every: 1h` to read it whole.")
	}
	const orPoll = " Or poll it, with `cursor` or `every`."
	if r.Deferrable && (t.entry.Spec.Key == nil || slices.Equal(t.entry.Spec.Key, r.Key)) {
		return t.unfit("has a deferrable primary key, so its changes could move a row onto another's key").Hint("Make the key immediate, or name another in `key`.%s%s", orPoll, t.orLeaveOut())
	}
	if r.Kind == "p" && r.Key == nil {
		return t.unfit("cannot be published without a primary key, since the updates of a new partition would then fail").Hint("Give it one.%s%s", orPoll, t.orLeaveOut())
	}
	for _, l := range r.Leaves {
		lacks := func(column int) bool { return !slices.Contains(l.Identity, t.columns[column].Name) }
		switch {
		case l.Full:
		case l.Identity == nil:
			return t.unfit("cannot be published, since %s has no replica identity and its updates would then fail", l.Quoted).
				Hint("Give it a primary key, or run: alter table %s replica identity full;%s", l.Quoted, t.orLeaveOut())
		case slices.ContainsFunc(t.Rules.Schema.KeyColumns, lacks):
			return t.unfit("has the replica identity (%s) in %s, so a delete would not carry the stream's key", strings.Join(l.Identity, ", "), l.Quoted).
				Hint("Use those columns as `key`, or run: alter table %s replica identity full;", l.Quoted)
		}
	}
	return nil
}

// selection lists the stream's columns for a query.
func (t *table) selection() string {
	names := make([]string, len(t.columns))
	for i, a := range t.columns {
		names[i] = pgx.Identifier{a.Name}.Sanitize()
	}
	return strings.Join(names, ", ")
}

// from names the table for a query. The rows of tables that inherit from it are those tables' own.
func (t *table) from() string {
	if t.relation.Kind == "r" {
		return "only " + t.relation.quoted()
	}
	return t.relation.quoted()
}
