package filesink

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// enough is how many rows Newest returns, for one of them to be valid.
const enough = 10_000

// ranking keeps the highest rows that it is shown.
type ranking struct {
	connector.Top
	*schema.Schema
	columns     []int  // of Top.Columns, or -1
	only        int    // the column of Top.Only
	limit, text []byte // the first as appendSortable gives it
	rows        []ranked
	floor       []byte // no row at or below it is among the highest
}

type ranked struct {
	order []byte
	texts []*string
}

// Newest implements connector.Sink. It reads every file.
func (s *sink) Newest(ctx context.Context, top connector.Top) (rows [][]*string, err error) {
	home := homeOf(top.Table)
	known, _, err := s.loadState(ctx, home)
	if err != nil || known.Shape.Index(top.Columns[0]) < 0 || top.Only.Column != "" && known.Shape.Index(top.Only.Column) < 0 {
		return nil, err
	}
	stored, err := schema.New(known.Shape)
	if err != nil {
		return nil, err
	}
	r, err := newRanking(top, stored)
	if err != nil {
		return nil, err
	}
	l := &layout{stored: stored, format: formats[s.Format](stored, s.settings)}
	for name, err := range files(ctx, s.store, home) {
		if err == nil {
			err = r.read(ctx, s.store, l, home, name)
		}
		if err != nil {
			return nil, err
		}
	}
	r.trim()
	for _, row := range r.rows {
		rows = append(rows, row.texts)
	}
	return rows, nil
}

func newRanking(top connector.Top, stored *schema.Schema) (*ranking, error) {
	r := &ranking{Top: top, Schema: stored, only: stored.Index(top.Only.Column)}
	for _, name := range top.Columns {
		r.columns = append(r.columns, stored.Index(name))
	}
	if top.Limit != "" {
		builder := stored.Plain().NewBuilder()
		builder.Canonical(r.columns[0], []byte(top.Limit))
		row, invalid := builder.Finish()
		if invalid != nil {
			return nil, fmt.Errorf("the files of %s have another type in %w", top.Table, invalid)
		}
		r.limit = r.orderOf(nil, row)
	}
	return r, nil
}

func (r *ranking) orderOf(dst []byte, row schema.Fields) []byte {
	return appendSortable(dst, row[r.columns[0]], r.Schema.Columns[r.columns[0]].Type.Kind)
}

func (r *ranking) textOf(row schema.Fields, column int) []byte {
	r.text = schema.AppendText(r.text[:0], row[column], r.Schema.Columns[column].Type)
	return r.text
}

// read passes over what is damaged: a watermark that is too low costs only a longer read.
func (r *ranking) read(ctx context.Context, from store, l *layout, home, name string) error {
	file, err := from.open(ctx, home, name)
	if file == nil {
		return err
	}
	defer file.Close()
	var order []byte
	rows := l.newCursor(file, from.where(home, name))
	for rows.anyOrder = true; rows.advance(); {
		row := rows.row
		if row[r.columns[0]] == nil || r.only >= 0 && (row[r.only] == nil || string(r.textOf(row, r.only)) != r.Only.Value) {
			continue
		}
		if order = r.orderOf(order[:0], row); bytes.Compare(order, r.floor) <= 0 || r.limit != nil && bytes.Compare(order, r.limit) > 0 {
			continue
		}
		texts := make([]*string, len(r.columns))
		for i, column := range r.columns {
			if column >= 0 && row[column] != nil {
				texts[i] = new(string(r.textOf(row, column)))
			}
		}
		if r.rows = append(r.rows, ranked{slices.Clone(order), texts}); len(r.rows) == 2*enough {
			r.trim()
		}
	}
	return context.Cause(ctx)
}

func (r *ranking) trim() {
	slices.SortFunc(r.rows, func(a, b ranked) int { return bytes.Compare(b.order, a.order) })
	if len(r.rows) > enough {
		r.rows, r.floor = r.rows[:enough], r.rows[enough-1].order
	}
}
