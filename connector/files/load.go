package files

import (
	"fmt"
	"strconv"

	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema/jsonscan"
)

// load is offsets.ValueOf for a file. Each start reads the position of every file there ever was,
// and with encoding/json that takes longer than looking at the files.
func (f *file) load(position offsets.Position) error {
	err := jsonscan.Members(position.Value, f.set)
	if err != nil {
		return fmt.Errorf("position %s of %s: %w: %w", position.Key, position.Stream, offsets.ErrCorrupt, err)
	}
	return nil
}

func (f *file) set(name, value []byte) (err error) {
	text := func() string {
		var room [64]byte
		var inside []byte
		if inside, err = nil, jsonscan.ErrSyntax; value[0] == '"' {
			inside, err = jsonscan.Unescape(room[:0], value[1:len(value)-1])
		}
		return string(inside)
	}
	switch truth := value[0] == 't'; string(name) {
	case "offset":
		f.Offset, err = strconv.ParseInt(string(value), 10, 64)
	case "lines":
		f.Lines, err = strconv.ParseInt(string(value), 10, 64)
	case "sum":
		f.Sum = text()
	case "head":
		f.Head = text()
	case "values":
		f.Values = text()
	case "done":
		f.Done = truth
	case "growing":
		f.Growing = truth
	case "open":
		f.Open = truth
	case "copy":
		f.Copy = truth
	case "refused":
		f.Refused = truth
	case "spoiled":
		f.Spoiled = truth
	case "reliable":
		f.Reliable = truth
	case "keys":
		f.Keys, err = strconv.ParseUint(text(), 10, 64)
	case "rejected_under":
		f.RejectedUnder = text()
	case "stamp":
		err = jsonscan.Members(value, f.Stamp.set)
	}
	return err
}

func (s *stamp) set(name, value []byte) (err error) {
	switch string(name) {
	case "size":
		s.Size, err = strconv.ParseInt(string(value), 10, 64)
	case "modified":
		s.Modified, err = strconv.ParseInt(string(value), 10, 64)
	case "changed":
		s.Changed, err = strconv.ParseInt(string(value), 10, 64)
	case "inode":
		s.Inode, err = strconv.ParseUint(string(value), 10, 64)
	}
	return err
}
