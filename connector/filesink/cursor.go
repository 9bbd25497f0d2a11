package filesink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pawl/pawl/schema"
)

// damagedError means that a file cannot be read as the table's.
type damagedError struct {
	where string
	cause error
}

func (e *damagedError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.where, e.cause) }

var errUnsorted = errors.New("the rows are not in the order of their keys")

// cursor goes through the rows that a file holds. After the last, or an error, its key is nil.
type cursor struct {
	*layout
	where  string
	reader rowReader
	// anyOrder lets through a row whose key is below the one before it.
	anyOrder bool

	row         schema.Fields
	key, before []byte // as appendOrder gives them
	err         error
}

// newCursor stands before the first row of a file. If that is nil, it has none.
func (l *layout) newCursor(file *os.File, where string) *cursor {
	c := &cursor{layout: l, where: where}
	if file == nil {
		return c
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		c.reader, err = l.format.newReader(io.NewSectionReader(file, 0, size))
	}
	if err != nil {
		c.fail(err)
	}
	return c
}

func (c *cursor) fail(err error) {
	if _, unread := errors.AsType[*fs.PathError](err); !unread {
		err = &damagedError{c.where, err}
	}
	c.err, c.key, c.reader = err, nil, nil
}

// advance tells whether there is another row.
func (c *cursor) advance() bool {
	if c.reader == nil {
		return false
	}
	var err error
	if c.row, err = c.reader.read(); err == io.EOF { //nolint:errorlint // one that is wrapped means that the file is cut short
		c.key, c.reader = nil, nil
		return false
	}
	for _, column := range c.stored.KeyColumns {
		if err == nil && c.row[column] == nil {
			err = fmt.Errorf("a row has no %s", c.stored.Columns[column].Name)
		}
	}
	if err != nil {
		c.fail(err)
		return false
	}
	if c.key, c.before = c.appendOrder(c.before[:0], c.row), c.key; !c.anyOrder && bytes.Compare(c.key, c.before) < 0 {
		c.err, c.key, c.reader = errUnsorted, nil, nil
	}
	return c.err == nil
}

// sortInto adds the rest of the rows to a sorter, for a file that someone has put in another order.
func (c *cursor) sortInto(rows *sorter) error {
	var body []byte
	for c.anyOrder = true; c.advance(); {
		body = c.stored.AppendBody(body[:0], c.row)
		if err := rows.add(nil, c.key, body); err != nil {
			return err
		}
	}
	return c.err
}

// sortedRows reads back what sortInto added.
type sortedRows struct {
	*schema.Schema
	entries *merger
	row     schema.Fields // nil before the first
}

func (s *sortedRows) read() (schema.Fields, error) {
	if s.row == nil {
		s.row = s.NewFields()
	} else {
		s.entries.advance()
	}
	switch {
	case s.entries.err != nil:
		return nil, s.entries.err
	case s.entries.key() == nil:
		return nil, io.EOF
	}
	return s.row, s.Split(s.entries.value(), s.row)
}
