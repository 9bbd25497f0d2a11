package topic

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// EndsOf is Ends for many topics in one request. It leaves out a topic of which any partition could not be listed.
func (c *Cluster) EndsOf(ctx context.Context, topics []string) (map[string][]int64, error) {
	return c.listAll(ctx, topics, c.admin.ListEndOffsets)
}

// StableEndsOf is EndsOf short of any open transaction.
func (c *Cluster) StableEndsOf(ctx context.Context, topics []string) (map[string][]int64, error) {
	return c.listAll(ctx, topics, c.admin.ListCommittedOffsets)
}

func (c *Cluster) listAll(ctx context.Context, topics []string, ask func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[string][]int64, error) {
	if len(topics) == 0 { // which would ask for all
		return nil, nil
	}
	listed, err := ask(ctx, topics...)
	if err != nil {
		return nil, c.failed("listing the topics' offsets", err)
	}
	found := map[string][]int64{}
	for name, partitions := range listed {
		if ends := inOrder(partitions); len(ends) == len(partitions) {
			found[name] = ends
		}
	}
	return found, nil
}
