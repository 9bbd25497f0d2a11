// Package foreign reads the records of topics that others write: Avro from a registry, JSON with or without
// Kafka Connect's schemas, and Debezium's envelope around any of them. A [Decoder] opens a record (open.go), takes
// the row out of its envelope (debezium.go), learns any new columns (columns.go) and builds the row (plan.go).
package foreign

import (
	"errors"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Settings is what an item of `streams` says of such a topic.
type Settings struct {
	Envelope    string `yaml:"envelope" choices:"auto none"`
	Nested      string `yaml:"nested" choices:"flatten json"`
	KeyFormat   string `yaml:"key_format" choices:"auto string int long"`
	Unavailable string `yaml:"unavailable,literal"`
}

// Check blames a wrong setting.
func (s *Settings) Check(item connector.Settings, _ schema.Spec) error {
	if s.Envelope == "none" && s.Unavailable != "" {
		return item.Blame(errors.New("this is Debezium's placeholder, which `envelope: none` takes for a value"), "unavailable")
	}
	return nil
}

// Stream is all that the pipeline file says of one such topic.
type Stream struct {
	Name, Topic string
	Settings
	Spec    schema.Spec
	Mode    connector.Mode
	HashKey connector.Secret
}

// private tells whether records may hold values that must not be stored or shown.
func (s *Stream) private() bool { return s.listed() || len(s.Spec.Exclude)+len(s.Spec.Hash) > 0 }

// keyed tells whether a row's key is the record's.
func (s *Stream) keyed() bool { return s.Spec.Key == nil && !s.Spec.ByContent }
