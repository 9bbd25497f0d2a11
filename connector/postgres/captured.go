package postgres

import (
	"context"
	"reflect"
	"slices"
	"strconv"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// tablePosition is one captured stream's own position.
type tablePosition struct {
	// Rank is that of its changes. A snapshot has the one below, so that the log always wins, and both rise with each snapshot.
	Rank     uint32            `json:"rank"`
	Catalog  fingerprint       `json:"catalog"`
	Snapshot *snapshotPosition `json:"snapshot,omitempty"` // one that is due or under way
}

// rankStep is by how much a snapshot raises the rank. A gap raises it once more, since a healed position may be a snapshot behind.
const rankStep = 2

type snapshotPosition struct {
	Reason string `json:"reason,omitempty"`
	// Blind says that changes are passed over until it starts, since the topic could not make sense of them.
	Blind bool `json:"blind,omitempty"`
	// Whole and Certain are as in connector.Unit. A whole snapshot has to meet every key, and so starts over if it is cut short.
	Whole   bool `json:"whole,omitempty"`
	Certain bool `json:"certain,omitempty"`
	Started bool `json:"started,omitempty"`
	// It goes on in the leaf with this oid, from this page if the leaf still has this file.
	Leaf uint32 `json:"leaf,omitempty"`
	File uint32 `json:"file,omitempty"`
	Page int64  `json:"page,omitempty"`

	reread bool // a request asks for it, and remembers it
}

// captured is a table in a session.
type captured struct {
	*table
	position tablePosition
	jobs     []snapshotPosition
	changes  *rowWriter // nil until it has any in this run
	snapshot *rowWriter // while one is under way
}

func (t *captured) passesOver() bool {
	return t.position.Snapshot != nil && t.position.Snapshot.Blind && !t.position.Snapshot.Started
}

// admit decides whether a table needs a snapshot. The gap, if not empty, says why its changes were not followed.
func (c *capture) admit(ctx context.Context, described *table, stored tablePosition, known bool, gap string, first bool) error {
	t := &captured{table: described, position: stored}
	t.position.Catalog = c.fingerprint(described)
	reason, blind, err := "", false, error(nil)
	if known && gap == "" {
		reason, blind, err = c.unlogged(ctx, stored.Catalog, t.position.Catalog)
	}
	switch earlier, exposed := stored.Snapshot, stored.Catalog.exposed(t.position.Catalog); {
	case err != nil:
		return err
	case exposed != "" && !slices.Contains(c.Resumed, t.Name):
		return connector.Fatalf(connector.SchemaChanged, "a column that was excluded or hashed is now named %q, under which it would be published", exposed).
			Hint("Add that name to `exclude` or `hash`. Then run `pawl resume --stream %s`.", t.Name).Of(t.Name)
	case !known && t.entry.Gentle.Snapshot == "never" && (first || !t.entry.wildcard()): // a new table has rows from before it was published
		t.position.Rank = rankStep
	case !known:
		t.position.Snapshot = &snapshotPosition{Blind: true}
	case gap != "":
		t.position.Rank, t.position.Snapshot = stored.Rank+rankStep, &snapshotPosition{Reason: gap, Blind: true, Whole: true}
	case reason != "":
		t.position.Snapshot = &snapshotPosition{Reason: reason, Blind: blind || earlier != nil && earlier.Blind && !earlier.Started, Whole: true}
	}
	if due := t.position.Snapshot; due != nil {
		if t.jobs = append(t.jobs, *due); due.Reason != "" && !due.Started && !c.Fresh {
			c.out.Warn(t.Name, due.Reason+"; reading the table again")
		}
	}
	if slices.Contains(c.Reread, t.Name) {
		if c.Fresh && len(t.jobs) > 0 {
			t.jobs[0] = snapshotPosition{Reason: t.jobs[0].Reason, Blind: t.jobs[0].Blind, Whole: true, reread: true}
		} else {
			t.jobs = append(t.jobs, snapshotPosition{Whole: true, reread: true})
		}
	}
	if c.tables = append(c.tables, t); c.Fresh || !reflect.DeepEqual(t.position, stored) {
		c.place(t)
	}
	return nil
}

func (t *captured) stored() offsets.Position {
	position := offsets.NewPosition(t.Name, offsets.MainKey, t.relation.String(), t.position)
	if t.position.Snapshot != nil {
		position.Watermark = "in a snapshot"
	}
	return position
}

func (c *capture) place(t *captured) { c.positions = append(c.positions, t.stored()) }

func (c *capture) changesOf(t *captured) (_ *rowWriter, err error) {
	if t.changes == nil {
		t.changes, err = c.begin(t.table, connector.Unit{Rank: t.position.Rank, Reading: connector.Log})
	}
	return t.changes, err
}

// fingerprint is what can change a table's rows without any event in the log.
type fingerprint struct {
	OID     uint32                       `json:"oid"`
	Member  string                       `json:"member"` // the oid of its entry in the publication
	Files   map[uint32]uint32            `json:"files"`  // by leaf
	Columns map[string]columnFingerprint `json:"columns"`
	// Hidden says that the publication does not tell of a partition's TRUNCATE.
	Hidden bool `json:"hidden,omitempty"`
	// Unread lists, by number, the table's columns that are not the stream's.
	Unread []int `json:"unread,omitempty"`
	// Private holds, by number, the names of the columns that are excluded or hashed.
	Private map[int]string `json:"private,omitempty"`
}

type columnFingerprint struct {
	Number  int      `json:"number"`
	Version string   `json:"version"`
	Filled  bool     `json:"filled,omitempty"`
	Labels  []string `json:"labels,omitempty"`
}

func (c *capture) fingerprint(t *table) fingerprint {
	r := t.relation
	f := fingerprint{
		OID: r.OID, Member: c.published.members[r.OID], Hidden: c.published.viaRoot && r.Kind == "p",
		Files: map[uint32]uint32{}, Columns: map[string]columnFingerprint{},
	}
	for _, l := range r.Leaves {
		f.Files[l.OID] = l.File
	}
	for _, a := range r.Columns {
		if slices.ContainsFunc(slices.Concat(t.entry.Spec.Exclude, t.entry.Spec.Hash), func(name string) bool { return schema.Fold(name) == schema.Fold(a.Name) }) {
			if f.Private == nil {
				f.Private = map[int]string{}
			}
			f.Private[a.Number] = a.Name
		}
		if !slices.ContainsFunc(t.columns, func(read attribute) bool { return read.Number == a.Number }) {
			f.Unread = append(f.Unread, a.Number)
			continue
		}
		f.Columns[a.Name] = columnFingerprint{Number: a.Number, Version: a.Version, Filled: a.Filled, Labels: append([]string(nil), a.Labels...)}
	}
	return f
}

// exposed finds a private column that a rename has made one of the stream's.
func (f fingerprint) exposed(now fingerprint) string {
	for name, column := range now.Columns {
		if was, private := f.Private[column.Number]; private && f.OID == now.OID && was != name && now.Private[column.Number] == "" {
			return name
		}
	}
	return ""
}

// unlogged says why rows may have changed without an event, or returns "". Blind says that earlier events no longer fit the table.
func (c *capture) unlogged(ctx context.Context, before, now fingerprint) (reason string, blind bool, err error) {
	switch {
	case before.OID != now.OID:
		return "another table has taken its name", true, nil
	case before.Member != now.Member:
		return "the table was out of the publication", true, nil
	}
	rewritten := false
	for oid, file := range before.Files {
		if _, stays := now.Files[oid]; !stays {
			reason = "a partition was detached or dropped"
		} else if file != now.Files[oid] {
			rewritten = true
		}
	}
	for oid := range now.Files {
		if _, known := before.Files[oid]; !known && reason == "" {
			row, err := c.conn.row(ctx, "select pg_relation_size($1::oid) > 0", strconv.Itoa(int(oid)))
			if err != nil {
				return "", false, err
			} else if row[0] == "t" {
				reason = "a partition was attached"
			}
		}
	}
	if rewritten && now.Hidden {
		reason = "a partition may have been truncated"
	}
	numbers := map[int]bool{}
	for _, column := range before.Columns {
		numbers[column.Number] = true
	}
	for name, column := range now.Columns {
		earlier, known := before.Columns[name]
		switch {
		case known && earlier.Number != column.Number || !known && numbers[column.Number]:
			return "column " + name + " was renamed or replaced", true, nil
		case !known && (column.Filled || rewritten || slices.Contains(before.Unread, column.Number)):
			reason = "column " + name + " was added with values"
		case known && rewritten && earlier.Version != column.Version:
			reason = "column " + name + " was converted"
		case slices.ContainsFunc(earlier.Labels, func(label string) bool { return !slices.Contains(column.Labels, label) }):
			reason = "a label of column " + name + " was renamed"
		}
	}
	return reason, false, nil
}
