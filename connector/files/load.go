package files

import (
	"bytes"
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
	switch truth := value[0] == 't'; string(name) {
	case "offset":
		f.Offset, err = strconv.ParseInt(string(value), 10, 64)
	case "lines":
		f.Lines, err = strconv.ParseInt(string(value), 10, 64)
	case "sum":
		f.Sum, err = jsonscan.Text(value)
	case "head":
		f.Head, err = jsonscan.Text(value)
	case "values":
		f.Values, err = jsonscan.Text(value)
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
		f.Keys, err = strconv.ParseUint(string(bytes.Trim(value, `"`)), 10, 64)
	case "rejected_under":
		f.RejectedUnder, err = jsonscan.Text(value)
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
