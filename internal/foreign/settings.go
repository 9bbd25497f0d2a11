// Package foreign reads the records of topics that others write.
package foreign

import (
	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// Settings is what an item of `streams` says of such a topic.
type Settings struct{}

// Check blames a wrong setting.
func (*Settings) Check(connector.Settings, schema.Spec) error { return nil }
