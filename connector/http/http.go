// Package http reads JSON and CSV APIs.
package http

import "github.com/pawl/pawl/connector"

// Driver is `type: http`.
var Driver = connector.Driver{Name: "http"}
