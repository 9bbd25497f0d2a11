package offsets

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"

	"github.com/pawl/pawl/schema/jsonscan"
)

// Position is one entry of how far a source was read. A later entry with the same
// stream and key replaces it.
type Position struct {
	Stream string `json:"stream,omitempty"` // empty if all streams of the task share it
	Key    string `json:"key"`
	// Label is for people. Under a UnitKey it is the unit's name.
	Label string          `json:"label,omitempty"`
	Value json.RawMessage `json:"value"` // the source's own
	// Watermark, if the entry has one, says for people how far the stream has come.
	Watermark string `json:"watermark,omitempty"`

	// The engine fills in what the position is a position of, and checks it before each use.
	Source  string `json:"source"`
	TopicID string `json:"topic,omitempty"`
}

// set reads one member of a stored position.
func (p *Position) set(name, value []byte) (err error) {
	switch string(name) {
	case "stream":
		p.Stream, err = jsonscan.Text(value)
	case "key":
		p.Key, err = jsonscan.Text(value)
	case "label":
		p.Label, err = jsonscan.Text(value)
	case "value":
		p.Value = value[:len(value):len(value)]
	case "watermark":
		p.Watermark, err = jsonscan.Text(value)
	case "source":
		p.Source, err = jsonscan.Text(value)
	case "topic":
		p.TopicID, err = jsonscan.Text(value)
	}
	return err
}

// PositionFolder is where the state topic keeps a task's positions.
func PositionFolder(task string) string { return "position/" + task + "/" }

// StoredAs is the position's key in the state topic.
func (p Position) StoredAs(task string) string {
	return PositionFolder(task) + p.Stream + ":" + url.PathEscape(p.Key)
}

// Previous is the key under which the entry that a position replaced is kept.
func Previous(key string) string { return "previous-" + key }

// MainKey is the key of the position that has a stream's, or a log's, watermark.
const MainKey = "main"

// UnitKey is the key of the position of the unit with this rank.
func UnitKey(rank uint32) string { return strconv.FormatUint(uint64(rank), 10) }

// NewPosition makes a position that holds a source's own value.
func NewPosition[T any](stream, key, label string, value T) Position {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // stored types are plain data
	}
	return Position{Stream: stream, Key: key, Label: label, Value: data}
}

// ValueOf reads back what NewPosition was given.
func ValueOf[T any](p Position) (value T, err error) {
	if err := json.Unmarshal(p.Value, &value); err != nil {
		return value, fmt.Errorf("position %s of %s: %w: %w", p.Key, p.Stream, ErrCorrupt, err)
	}
	return value, nil
}

// Finished is where a stream's topic ended after its last complete read. Under `mode: overwrite`, delivery goes from one to the next.
type Finished struct {
	TopicID string  `json:"topic"`
	Ends    []int64 `json:"ends"` // by partition; each is past a transaction's marker, or 0
}

// FinishedKey is the key of a stream's Finished in the state topic.
func FinishedKey(stream string) string { return "finished/" + stream }
