package postgres

import (
	"context"
	"sync"

	"github.com/jackc/pglogrepl"
)

const blockSize = 256 << 10

// block carries messages or rows from the goroutine that reads a connection to the one that writes the output.
type block struct {
	data []byte // each after its length
	// upTo, in a block of the log, says that every transaction that committed before it has now been sent.
	upTo   pglogrepl.LSN
	urgent bool // the sender waits for Kafka to hold that
	// then, if not nil, is called by the receiver after the rows.
	then func() error
}

var blocks = sync.Pool{New: func() any { return new(block) }}

// sender fills blocks. As an io.Writer it takes one message for each call, which is how pgx passes on COPY's rows.
type sender struct {
	ctx     context.Context
	to      chan<- *block
	filling *block
	limit   int
	last    byte // the first of the last message, which in the log is its kind
}

func newSender(ctx context.Context, to chan<- *block) *sender {
	return &sender{ctx: ctx, to: to, filling: newBlock(), limit: blockSize}
}

func newBlock() *block {
	b, _ := blocks.Get().(*block)
	*b = block{data: b.data[:0]}
	return b
}

func (s *sender) Write(message []byte) (int, error) {
	if len(message) == 0 {
		return 0, errMessage
	}
	s.last = message[0]
	s.filling.data = append(be.AppendUint32(s.filling.data, uint32(len(message))), message...)
	if len(s.filling.data) >= s.limit {
		return len(message), s.flush()
	}
	return len(message), nil
}

func (s *sender) flush() error {
	select {
	case s.to <- s.filling:
		s.filling = newBlock()
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
}

// call has the receiver run a function once it has taken all that was written.
func (s *sender) call(then func() error) error {
	s.filling.then = then
	return s.flush()
}

// each passes on the messages, calls then, and recycles the block.
func (b *block) each(handle func([]byte) error) error {
	defer blocks.Put(b)
	for data := b.data; len(data) > 0; {
		end := 4 + int(be.Uint32(data))
		if err := handle(data[4:end]); err != nil {
			return err
		}
		data = data[end:]
	}
	if b.then != nil {
		return b.then()
	}
	return nil
}
