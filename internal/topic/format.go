package topic

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/offsets"
)

// formatHeader comes last on a row's record, and gives the version of the other headers.
var formatHeader = kgo.RecordHeader{Key: "pawl", Value: []byte(strconv.Itoa(offsets.Format))}

// readable fails if a later build published any of the records.
func readable(records []*kgo.Record) error {
	for _, r := range records {
		last := len(r.Headers) - 1
		if last < 0 || r.Headers[last].Key != formatHeader.Key || bytes.Equal(r.Headers[last].Value, formatHeader.Value) {
			continue
		}
		if format, _ := strconv.Atoi(string(r.Headers[last].Value)); format > offsets.Format {
			return fmt.Errorf("offset %d of partition %d of %s cannot be used: %w (in format %d; this one reads up to %d)",
				r.Offset, r.Partition, r.Topic, offsets.ErrNewer, format, offsets.Format)
		}
	}
	return nil
}
