package postgres

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl/connector/sqlsink"
	"github.com/pawl/pawl/schema"
)

// copyHeader starts COPY's binary format: its signature, no flags and no extension.
const copyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

var be = binary.BigEndian

// encoder appends a value in PostgreSQL's binary form.
type encoder = sqlsink.Speller

func (t *tx) Load(ctx context.Context, table string, columns []sqlsink.Binding, rows iter.Seq[schema.Fields]) error {
	names, encoders := make([]string, len(columns)), make([]encoder, len(columns))
	for i, column := range columns {
		names[i], encoders[i] = column.Name, encoderOf(column)
	}
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(writeCopy(writer, encoders, rows))
	}()
	_, err := t.conn.Conn().PgConn().CopyFrom(ctx, reader, fmt.Sprintf("copy %s (%s) from stdin binary", table, strings.Join(names, ", ")))
	reader.CloseWithError(io.ErrClosedPipe)
	<-written
	return failed(err)
}

// Speller serves the columns whose values can be read in the type in which they are loaded, with nothing rounded on the way.
func (d *dialect) Speller(column sqlsink.Binding) sqlsink.Speller {
	if !column.Direct && column.Staged != "text" {
		return nil
	}
	return encoderOf(column)
}

func (t *tx) Scan(ctx context.Context, table string, columns []sqlsink.Binding, limit int64, each func([][]byte)) error {
	values := make([]string, len(columns))
	for i, column := range columns {
		values[i] = column.Name + "::" + column.Staged
	}
	query := fmt.Sprintf("select %s from %s limit %d", strings.Join(values, ", "), table, limit)
	rows := t.conn.Conn().PgConn().ExecParams(ctx, query, nil, nil, nil, []int16{pgtype.BinaryFormatCode})
	for rows.NextRow() {
		each(rows.Values())
	}
	_, err := rows.Close()
	return failed(err)
}

func writeCopy(w io.Writer, encoders []encoder, rows iter.Seq[schema.Fields]) error {
	const chunk = 60 << 10 // pgx sends up to 64 KiB at a time
	data := []byte(copyHeader)
	for row := range rows {
		data = be.AppendUint16(data, uint16(len(row)))
		for i, value := range row {
			data = appendField(data, value, encoders[i])
		}
		if len(data) >= chunk {
			if _, err := w.Write(data); err != nil {
				return err
			}
			data = data[:0]
		}
	}
	_, err := w.Write(append(data, 0xff, 0xff))
	return err
}

// appendField appends a value after its length, which is -1 for NULL.
func appendField(dst, value []byte, encode encoder) []byte {
	if dst = append(dst, 0xff, 0xff, 0xff, 0xff); value == nil {
		return dst
	}
	start := len(dst)
	dst = encode(dst, value)
	be.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func encoderOf(column sqlsink.Binding) encoder {
	if column.AsText {
		return func(dst, value []byte) []byte { return schema.AppendText(dst, value, column.Type) }
	}
	return encoderFor(column.Type)
}

func encoderFor(t schema.Type) encoder {
	if t.Array {
		return arrayEncoder(t)
	}
	switch t.Kind {
	case schema.Boolean:
		return func(dst, value []byte) []byte { return schema.AppendBool(dst, schema.ReadBool(value)) }
	case schema.Int:
		return func(dst, value []byte) []byte { return be.AppendUint32(dst, uint32(schema.ReadLong(value))) }
	case schema.Long, schema.Time:
		return func(dst, value []byte) []byte { return be.AppendUint64(dst, uint64(schema.ReadLong(value))) }
	case schema.Float, schema.Double:
		return appendReversed
	case schema.Decimal:
		return func(dst, value []byte) []byte {
			var room [48]byte
			return appendNumeric(dst, schema.AppendText(room[:0], value, t))
		}
	case schema.Date:
		return func(dst, value []byte) []byte {
			day := schema.ReadLong(value)
			if day != schema.InfiniteDate && day != schema.NegativeInfiniteDate {
				day -= epochDays
			}
			return be.AppendUint32(dst, uint32(day))
		}
	case schema.Timestamp, schema.Datetime:
		return func(dst, value []byte) []byte {
			micros := schema.ReadLong(value)
			if micros != schema.InfiniteTime && micros != schema.NegativeInfiniteTime {
				micros -= epochMicros
			}
			return be.AppendUint64(dst, uint64(micros))
		}
	case schema.UUID:
		return func(dst, value []byte) []byte {
			id, _ := schema.UUIDBytes(schema.ReadBytes(value))
			return append(dst, id[:]...)
		}
	}
	return func(dst, value []byte) []byte { return append(dst, schema.ReadBytes(value)...) }
}

// appendReversed turns a float between Avro's byte order and PostgreSQL's.
func appendReversed(dst, value []byte) []byte {
	dst = append(dst, value...)
	slices.Reverse(dst[len(dst)-len(value):])
	return dst
}

func arrayEncoder(t schema.Type) encoder {
	item := encoderFor(t.Item())
	return func(dst, array []byte) []byte {
		count := uint32(schema.CountItems(array))
		dst = be.AppendUint32(be.AppendUint32(be.AppendUint32(dst, min(count, 1)), 0), native[t.Kind].oid) // dimensions, flags, type
		if count > 0 {
			dst = be.AppendUint32(be.AppendUint32(dst, count), 1) // length, first index
		}
		for value := range schema.Items(array, t) {
			dst = appendField(dst, value, item)
		}
		return dst
	}
}

const numericNegative = 0x4000

// appendNumeric turns a decimal's text into groups of four digits, aligned at the point. As the server does, it leaves out zeros around them.
func appendNumeric(dst, text []byte) []byte {
	sign := uint16(0)
	if text[0] == '-' {
		sign, text = numericNegative, text[1:]
	}
	whole, fraction, _ := bytes.Cut(text, []byte{'.'})
	before, after := (len(whole)+3)/4, (len(fraction)+3)/4
	dst = be.AppendUint16(be.AppendUint16(append(dst, 0, 0, 0, 0), sign), uint16(len(fraction)))
	start, end, weight := len(dst), len(dst), before-1
	group, filled := uint16(0), 4*before-len(whole)
	for at := range len(whole) + 4*after {
		digit := byte('0')
		if at < len(whole) {
			digit = whole[at]
		} else if at-len(whole) < len(fraction) {
			digit = fraction[at-len(whole)]
		}
		if group, filled = group*10+uint16(digit-'0'), filled+1; filled < 4 {
			continue
		}
		if group == 0 && len(dst) == start {
			weight--
		} else if dst = be.AppendUint16(dst, group); group != 0 {
			end = len(dst)
		}
		group, filled = 0, 0
	}
	if end > start {
		be.PutUint16(dst[start-8:], uint16((end-start)/2))
		be.PutUint16(dst[start-6:], uint16(weight))
	}
	return dst[:end]
}
