package sqlite

import (
	"context"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"strings"

	"github.com/pawl/pawl/connector/sqlsink"
	"github.com/pawl/pawl/schema"
)

// Load goes to the driver itself, since database/sql would copy and convert every argument again.
func (t *tx) Load(ctx context.Context, table string, columns []sqlsink.Binding, rows iter.Seq[schema.Fields]) error {
	const valuesPerStatement = 500
	row := "(?" + strings.Repeat(",?", len(columns)-1) + ")"
	insert := func(values int) string {
		return fmt.Sprintf("insert or abort into %s (%s) values %s", table, namesOf(columns), row+strings.Repeat(","+row, values/len(columns)-1))
	}
	return t.failed(t.conn.Raw(func(raw any) error {
		conn, _ := raw.(driver.Conn)
		l := &loader{conn: conn, insert: insert, args: make([]driver.NamedValue, 0, max(1, valuesPerStatement/len(columns))*len(columns))}
		defer l.close()
		for row := range rows {
			for i, value := range row {
				l.args = append(l.args, driver.NamedValue{Ordinal: len(l.args) + 1, Value: l.bind(value, &columns[i])})
			}
			if len(l.args) == cap(l.args) {
				if err := errors.Join(ctx.Err(), l.flush()); err != nil {
					return err
				}
			}
		}
		l.close()
		return l.flush()
	}))
}

type loader struct {
	binder
	conn      driver.Conn
	insert    func(values int) string
	statement driver.Stmt // for as many values as there were at the first flush
	args      []driver.NamedValue
}

func (l *loader) flush() (err error) {
	if len(l.args) == 0 {
		return nil
	}
	if l.statement == nil {
		if l.statement, err = l.conn.Prepare(l.insert(len(l.args))); err != nil {
			return err
		}
	}
	// With a context that can end, the driver would start a goroutine for each statement.
	statement, _ := l.statement.(driver.StmtExecContext)
	_, err = statement.ExecContext(context.Background(), l.args)
	l.args = l.args[:0]
	return err
}

func (l *loader) close() {
	if l.statement != nil {
		_ = l.statement.Close() // it repeats the last error, which has been returned
	}
	l.statement = nil
}

func namesOf(columns []sqlsink.Binding) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return strings.Join(names, ", ")
}

// binder turns values into the driver's.
type binder struct{ text []byte }

func (b *binder) bind(value []byte, column *sqlsink.Binding) driver.Value {
	switch kind := column.Type.Kind; {
	case value == nil:
		return nil
	case column.AsText || kind >= schema.Float && kind <= schema.Double && math.IsNaN(schema.ReadFloat(value)): // SQLite would store NULL
		b.text = schema.AppendText(b.text[:0], value, column.Type)
		return string(b.text)
	case kind == schema.Boolean && schema.ReadBool(value):
		return int64(1)
	case kind == schema.Boolean:
		return int64(0)
	case kind <= schema.Long:
		return schema.ReadLong(value)
	case kind <= schema.Double:
		return schema.ReadFloat(value)
	}
	return schema.ReadBytes(value)
}

func (d *dialect) Speller(column sqlsink.Binding) sqlsink.Speller {
	var b binder
	return func(dst, value []byte) []byte { return spell(dst, b.bind(value, &column)) }
}

// spell appends a value with its storage class. What the driver makes a time of equals no value that is bound.
func spell(dst []byte, value driver.Value) []byte {
	switch value := value.(type) {
	case int64:
		return binary.LittleEndian.AppendUint64(append(dst, 'i'), uint64(value))
	case float64:
		return binary.LittleEndian.AppendUint64(append(dst, 'r'), math.Float64bits(value))
	case string:
		return append(append(dst, 't'), value...)
	case []byte:
		return append(append(dst, 'b'), value...)
	}
	return append(dst, '?')
}

func (t *tx) Scan(ctx context.Context, table string, columns []sqlsink.Binding, limit int64, each func([][]byte)) error {
	return t.failed(t.conn.Raw(func(raw any) error {
		conn, _ := raw.(driver.QueryerContext)
		rows, err := conn.QueryContext(ctx, fmt.Sprintf("select %s from %s limit %d", namesOf(columns), table, limit), nil)
		if err != nil {
			return err
		}
		defer rows.Close()
		read, values, spelt := make([]driver.Value, len(columns)), make([][]byte, len(columns)), []byte(nil)
		for ctx.Err() == nil {
			if err := rows.Next(read); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			spelt = spelt[:0]
			for i, value := range read {
				if start := len(spelt); value == nil {
					values[i] = nil
				} else {
					spelt = spell(spelt, value)
					values[i] = spelt[start:]
				}
			}
			each(values)
		}
		return context.Cause(ctx)
	}))
}
