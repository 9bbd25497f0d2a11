package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// route is the way from one relation of the log to one stream.
type route struct {
	*captured
	cells []int // for each input its place in a tuple, or -1 if the change is older than the column
}

var errMessage = errors.New("the server sent a change that cannot be read")

// decode handles one message of pgoutput.
func (c *capture) decode(ctx context.Context, message []byte) error {
	switch kind := pglogrepl.MessageType(message[0]); kind {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		if c.skips() {
			return nil
		}
		if err := c.applyChange(ctx, kind, message); err != nil {
			return err
		}
		if c.position.Changes = c.change; c.unplaced >= commitBytes {
			return c.commit()
		}
		return nil
	case pglogrepl.MessageTypeOrigin, pglogrepl.MessageTypeType:
		return nil
	}
	parsed, err := pglogrepl.Parse(message)
	switch m := parsed.(type) {
	case *pglogrepl.BeginMessage:
		c.inside, c.known, c.change = true, m.FinalLSN < c.position.LSN, 0
		if !c.known && m.FinalLSN != c.position.Commit {
			c.position.Commit, c.position.Changes = m.FinalLSN, 0
		}
	case *pglogrepl.CommitMessage:
		if c.inside = false; !c.known {
			c.position.LSN, c.position.Commit, c.position.Changes = m.TransactionEndLSN, 0, 0
		}
	case *pglogrepl.RelationMessage:
		return c.relate(ctx, m)
	case *pglogrepl.TruncateMessage:
		if !c.skips() {
			return c.truncate(m)
		}
	case *pglogrepl.LogicalDecodingMessage:
		if passed, ours := c.markers.LoadAndDelete(string(m.Content)); ours {
			then, _ := passed.(func() error)
			return then()
		}
	}
	return err
}

// skips counts a change, and tells whether it was published before.
func (c *capture) skips() bool {
	c.change++
	return c.known || c.change <= c.position.Changes
}

// relate learns a relation's columns as they were at this point of the log.
func (c *capture) relate(ctx context.Context, m *pglogrepl.RelationMessage) error {
	var routes []*route
	surprising := false
	for _, t := range c.tables {
		if t.relation.OID != m.RelationID && !slices.ContainsFunc(t.relation.Leaves, func(l leaf) bool { return l.OID == m.RelationID }) {
			continue
		}
		r := &route{captured: t}
		for _, column := range t.columns {
			r.cells = append(r.cells, slices.IndexFunc(m.Columns, func(sent *pglogrepl.RelationMessageColumn) bool { return sent.Name == column.Name }))
		}
		routes = append(routes, r)
		surprising = surprising || slices.Contains(r.cells, -1) || slices.ContainsFunc(m.Columns, func(sent *pglogrepl.RelationMessageColumn) bool {
			a := t.attribute(sent.Name)
			return a == nil || a.Type != sent.DataType || a.OwnModifier != sent.TypeModifier
		})
	}
	_, expected := c.published.members[m.RelationID]
	if c.relations[m.RelationID] = routes; c.known || !surprising && (routes != nil || expected) {
		return nil
	}
	// Either the table has changed since it was described, or the change is older than the description.
	err := c.checkCatalog(ctx, c.conn)
	if errors.Is(err, connector.ErrRedescribe) {
		return errors.Join(c.commit(), err)
	}
	return err
}

func (c *capture) applyChange(ctx context.Context, kind pglogrepl.MessageType, message []byte) error {
	if !c.last.read(message) {
		return errMessage
	}
	for _, r := range c.relations[c.last.relation] {
		if r.passesOver() {
			continue
		}
		c.unplaced += len(message)
		w, err := c.changesOf(r.captured)
		switch {
		case err != nil:
			return err
		case kind == pglogrepl.MessageTypeDelete:
			r.pick(w.texts, c.last.before)
			w.put(connector.Delete)
		case kind == pglogrepl.MessageTypeInsert:
			r.pick(w.texts, c.last.after)
			w.put(connector.Insert)
		default:
			if err := c.update(ctx, r, w); err != nil {
				return err
			}
		}
		if w.Full() {
			c.unplaced = commitBytes
		}
	}
	return nil
}

// pick takes the stream's columns from a tuple, and returns those that it lacks because they are unchanged.
func (r *route) pick(texts [][]byte, tuple []cell) (unchanged []int) {
	for input, at := range r.cells {
		if texts[input] = nil; at < 0 || at >= len(tuple) {
			continue
		}
		if texts[input] = tuple[at].text; tuple[at].unchanged {
			unchanged = append(unchanged, input)
		}
	}
	return unchanged
}

// update publishes the whole new row. If its key has changed, it deletes the old one first.
func (c *capture) update(ctx context.Context, r *route, w *rowWriter) error {
	before, after := c.last.before, c.last.after
	for at := range min(len(before), len(after)) {
		if after[at].unchanged && (c.last.full || before[at].text != nil) {
			after[at] = before[at]
		}
	}
	unchanged, op := r.pick(w.texts, after), connector.Upsert
	if len(before) == 0 && unchanged == nil {
		w.put(op)
		return nil
	}
	oldKey := make([][]byte, len(w.texts))
	for _, input := range r.Rules.Schema.KeyColumns {
		at := r.cells[input]
		if oldKey[input] = w.texts[input]; at >= 0 && at < len(before) && !bytes.Equal(before[at].text, w.texts[input]) {
			oldKey[input], op = before[at].text, connector.Insert
		}
	}
	var last schema.Fields
	exists := true
	if unchanged != nil {
		var err error
		if last, exists, err = c.complete(ctx, r.captured, w, oldKey, unchanged); err != nil {
			return err
		}
	}
	if op == connector.Insert {
		w.set(w.Row(), oldKey)
		w.Put(connector.Delete, w.origin)
	}
	if !exists { // the row has gone since, so a later change deletes it or moves it on
		return nil
	}
	for _, input := range unchanged {
		if last != nil {
			w.Row().Published(input, last[input])
		}
	}
	w.put(op)
	return nil
}

// complete finds the unchanged values of a row: it returns the key's last row if that can be trusted, and else reads them into the texts.
func (c *capture) complete(ctx context.Context, t *captured, w *rowWriter, oldKey [][]byte, unchanged []int) (last schema.Fields, exists bool, err error) {
	w.set(w.Row(), oldKey)
	key, invalid := w.Row().FinishKey()
	var rank uint32
	if invalid == nil {
		last, rank, err = w.Last(key)
	}
	w.Row().Reset()
	// While a snapshot is due, an earlier row may be one that the snapshot is there to correct.
	stale := t.position.Snapshot != nil && (!t.position.Snapshot.Started || rank < t.position.Rank-1)
	// And it may be from before the column was there, was hashed, or stopped being hashed.
	unfit := func(input int) bool {
		return last[input] == nil || t.Rules.Schema.Columns[input].Type.Kind == schema.String && schema.IsHash(last[input]) != t.Rules.Hashed(input)
	}
	if err != nil || last != nil && !stale && !slices.ContainsFunc(unchanged, unfit) {
		return last, true, err
	}
	var columns, conditions []string
	var values [][]byte
	for _, input := range unchanged {
		columns = append(columns, pgx.Identifier{t.columns[input].Name}.Sanitize())
	}
	for _, input := range t.Rules.Schema.KeyColumns {
		values = append(values, w.texts[input])
		conditions = append(conditions, fmt.Sprintf("%s = $%d", pgx.Identifier{t.columns[input].Name}.Sanitize(), len(values)))
	}
	statement := fmt.Sprintf("select %s from %s where %s", strings.Join(columns, ", "), t.from(), strings.Join(conditions, " and "))
	result := c.conn.PgConn().ExecParams(ctx, statement, values, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) == 0 {
		return nil, false, ofTable(t.table, sourceFailed(result.Err))
	}
	for i, input := range unchanged {
		w.texts[input] = result.Rows[0][i]
	}
	return nil, true, nil
}

// truncate deletes every key of a table. If only some partitions were emptied, a snapshot has to find which keys those held.
func (c *capture) truncate(m *pglogrepl.TruncateMessage) error {
	if err := c.commit(); err != nil {
		return err
	}
	var restart error
	for _, t := range c.tables {
		emptied := 0
		for _, l := range t.relation.Leaves {
			if slices.Contains(m.RelationIDs, l.OID) {
				emptied++
			}
		}
		switch all := slices.Contains(m.RelationIDs, t.relation.OID) || emptied > 0 && emptied == len(t.relation.Leaves); {
		case t.passesOver():
		case all:
			w, err := c.changesOf(t)
			if err == nil {
				err = w.Clear()
			}
			if err != nil {
				return err
			}
		case emptied > 0:
			t.position.Snapshot, restart = &snapshotPosition{Whole: true, Certain: true, Reason: "a partition was truncated"}, connector.ErrRedescribe
			c.place(t)
		}
	}
	c.position.Changes = c.change
	return errors.Join(c.commit(), restart)
}
