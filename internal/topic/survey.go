package topic

import (
	"context"
)

// EndsOf is Ends for many topics in one request. It leaves out a topic of which any partition could not be listed.
func (c *Cluster) EndsOf(ctx context.Context, topics []string) (map[string][]int64, error) {
	listed, err := c.admin.ListEndOffsets(ctx, topics...)
	if err != nil {
		return nil, c.failed("listing the topics' offsets", err)
	}
	found := map[string][]int64{}
	for name, partitions := range listed {
		var ends []int64
		for partition := range int32(len(partitions)) {
			if end, has := partitions[partition]; has && end.Err == nil {
				ends = append(ends, end.Offset)
			}
		}
		if len(ends) == len(partitions) {
			found[name] = ends
		}
	}
	return found, nil
}
