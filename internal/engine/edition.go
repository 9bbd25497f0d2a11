package engine

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

const editionFolder = "edition/"

// declareEdition tells the groups which edition of the pipeline file this process runs, and stores it if it is new.
// Only the settings of the source, the destination and the streams count, without secrets and with ${…} unresolved.
func (e *engine) declareEdition(ctx context.Context) error {
	var settings []string
	for _, s := range e.Streams {
		settings = append(settings, s.Name+s.Config)
	}
	slices.Sort(settings)
	edition := topic.Edition{Digest: fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, settings))), Since: time.Now()}
	known, err := store.List[topic.Edition](e.state, editionFolder)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(known, func(k topic.Edition) bool { return k.Digest == edition.Digest }); at >= 0 {
		edition = known[at]
	} else {
		for _, earlier := range known {
			if !edition.Since.After(earlier.Since) { // another machine's clock is ahead
				edition.Since = earlier.Since.Add(time.Millisecond)
			}
		}
		err = e.cluster.Write(ctx, []topic.Record{{Topic: e.cluster.StateTopic(), Key: editionFolder + edition.Digest, Value: offsets.Seal(edition)}})
	}
	for _, member := range e.members {
		member.Runs(edition, e.Only == nil)
	}
	return err
}
