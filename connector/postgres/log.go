package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// This file brings pgoutput's messages from the server. The replication protocol sends each in a packet
// of its own, which is prompt but slow, so a backlog is read through SQL, several times as fast.

const (
	// A backlog of at least minBacklog bytes of WAL is read through SQL, at most maxBacklog at a time,
	// since the server first writes the result to a temporary file.
	minBacklog = 32 << 20
	maxBacklog = 1 << 30

	statusEvery = time.Second
	// A reply is asked for this often, and a connection that stays silent for silenceLimit is given up.
	pingEvery    = 10 * time.Second
	silenceLimit = 2 * time.Minute
)

// acknowledged is the highest position that Kafka holds.
type acknowledged struct {
	lsn   atomic.Uint64
	moved chan struct{}
}

func (a *acknowledged) get() pglogrepl.LSN { return pglogrepl.LSN(a.lsn.Load()) }

func (a *acknowledged) set(lsn pglogrepl.LSN) {
	a.lsn.Store(uint64(lsn))
	select {
	case a.moved <- struct{}{}:
	default:
	}
}

func (c *capture) pluginOptions() [][2]string {
	return [][2]string{{"proto_version", "1"}, {"publication_names", pgx.Identifier{c.publication()}.Sanitize()}, {"messages", "true"}}
}

// readLog sends the log from a position on, until the context ends.
func (c *capture) readLog(ctx context.Context, from pglogrepl.LSN, to chan<- *block) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	s := newSender(ctx, to)
	for {
		row, err := conn.row(ctx, "select pg_current_wal_flush_lsn()")
		if err != nil {
			return err
		}
		end, _ := pglogrepl.ParseLSN(row[0])
		if end < from+minBacklog {
			break
		}
		end = min(end, from+maxBacklog)
		if err := c.peek(ctx, conn, s, end); stateOf(err) == "53400" { // temp_file_limit, before anything was sent
			break
		} else if err != nil {
			return err
		}
		for c.acknowledged.get() < end {
			select {
			case <-c.acknowledged.moved:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if from = end; c.finishing.Load() { // the slot is then moved once, at the end
			<-ctx.Done()
			return context.Cause(ctx)
		}
		if err := c.confirm(ctx, conn, from); err != nil {
			return err
		}
	}
	conn.close()
	return c.stream(ctx, s, from)
}

// peek sends the transactions that commit before a place. It starts where the slot is confirmed, and does not move that.
func (c *capture) peek(ctx context.Context, conn *session, s *sender, end pglogrepl.LSN) error {
	options := ""
	for _, option := range c.pluginOptions() {
		options += ", " + literal(option[0]) + ", " + literal(option[1])
	}
	_, err := conn.PgConn().CopyTo(ctx, unframer{s}, fmt.Sprintf("copy (select data from pg_logical_slot_peek_binary_changes(%s, %s, null%s)) to stdout binary",
		literal(c.slot()), literal(end.String()), options))
	if err != nil {
		return sourceFailed(err)
	}
	s.filling.upTo, s.filling.urgent = end, true
	return s.flush()
}

// unframer passes on the one field of each row of a binary COPY.
type unframer struct{ to io.Writer }

func (u unframer) Write(row []byte) (int, error) {
	const framing = 2 + 4 // the number of fields, and the field's length
	if message := bytes.TrimPrefix(row, []byte(copyHeader)); len(message) > framing {
		if _, err := u.to.Write(message[framing:]); err != nil {
			return 0, err
		}
	}
	return len(row), nil
}

func (c *capture) stream(ctx context.Context, s *sender, from pglogrepl.LSN) error {
	var options pglogrepl.StartReplicationOptions
	for _, option := range c.pluginOptions() {
		options.PluginArgs = append(options.PluginArgs, option[0]+" "+literal(option[1]))
	}
	if err := pglogrepl.StartReplication(ctx, c.replication, c.slot(), from, options); err != nil {
		return sourceFailed(err)
	}
	// The connection is read here and written by report, so that the server hears from Pawl even while Kafka is slow.
	ctx, stop := context.WithCancel(ctx)
	asked, reported := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(reported)
		c.report(ctx, asked)
		_ = c.replication.Conn().Close() // which ends the Receive below
	}()
	defer func() {
		stop()
		<-reported
	}()
	frontend := c.replication.Frontend()
	for {
		if frontend.ReadBufferLen() == 0 {
			if len(s.filling.data) > 0 && pglogrepl.MessageType(s.last) == pglogrepl.MessageTypeCommit || s.filling.upTo != 0 {
				if err := s.flush(); err != nil {
					return err
				}
			}
			_ = c.replication.Conn().SetReadDeadline(time.Now().Add(silenceLimit)) // Receive fails if this does
		}
		received, err := frontend.Receive()
		if err == nil {
			err = receive(received, s, asked)
		}
		if err != nil {
			return errors.Join(context.Cause(ctx), sourceFailed(err))
		}
	}
}

func receive(received pgproto3.BackendMessage, s *sender, asked chan<- struct{}) error {
	switch message := received.(type) {
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(message)
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return errors.New("the server has ended replication")
	case *pgproto3.CopyData:
		if len(message.Data) == 0 {
			return errMessage
		} else if message.Data[0] == pglogrepl.XLogDataByteID {
			data, err := pglogrepl.ParseXLogData(message.Data[1:])
			if err == nil {
				_, err = s.Write(data.WALData)
			}
			return err
		}
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(message.Data[1:])
		if s.filling.upTo = keepalive.ServerWALEnd; keepalive.ReplyRequested {
			select {
			case asked <- struct{}{}:
			default:
			}
		}
		return err
	}
	return nil
}

// report tells the server what Kafka holds, until the context ends or the connection fails.
func (c *capture) report(ctx context.Context, asked <-chan struct{}) {
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	var told pglogrepl.LSN
	for pinged := time.Now(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-asked:
		case <-ticker.C:
			if told == c.acknowledged.get() && time.Since(pinged) < pingEvery {
				continue
			}
		}
		status := pglogrepl.StandbyStatusUpdate{WALWritePosition: c.acknowledged.get(), ReplyRequested: time.Since(pinged) >= pingEvery}
		if told = status.WALWritePosition; status.ReplyRequested {
			pinged = time.Now()
		}
		_ = c.replication.Conn().SetWriteDeadline(time.Now().Add(pingEvery)) // the write fails if this does
		if pglogrepl.SendStandbyStatusUpdate(ctx, c.replication, status) != nil {
			return
		}
	}
}
