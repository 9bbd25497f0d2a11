// Package watch notices what is wrong with the data of runs that succeeded.
package watch

import "github.com/pawl/pawl/connector"

// Pipeline is what the top of the pipeline file says of watching.
type Pipeline struct{}

// Check blames a wrong setting.
func (*Pipeline) Check(connector.Settings) error { return nil }

// Stream is what an item of `streams` says of watching.
type Stream struct{}

// Check blames a wrong setting. Relative paths start from the folder.
func (*Stream) Check(_ connector.Settings, _ string) error { return nil }
