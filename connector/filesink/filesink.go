// Package filesink writes tables as Parquet, CSV or JSON Lines files, in a folder or a bucket.
package filesink

import "github.com/pawl/pawl/connector"

// Driver is `type: files` as a destination.
var Driver = connector.Driver{Name: "files"}
