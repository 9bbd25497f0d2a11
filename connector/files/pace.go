package files

import (
	"context"
	"path"
	"slices"
	"time"
)

// Between two looks lies this many times as long as one takes, up to a limit, or the lesser number once something has stirred.
const (
	restPerLook     = 250
	restOnceStirred = 10
	longestRest     = 2 * time.Minute
)

// pacer looks at a large folder less often, so that doing so takes little of the machine. In between
// it glances at where the next change is likely: the newest file, and the folders above that.
type pacer struct {
	*follower
	every        time.Duration
	took, before time.Duration // the last two looks, of which one may have been held up
	likely       []string
	stamps       []stamp // of those, before the last look
}

// aim chooses what to glance at after the next look.
func (p *pacer) aim() {
	p.likely = append(p.likely[:0], p.glob.base)
	if len(p.files) > 0 {
		for at := p.files[len(p.files)-1].path; at != p.glob.base && at != path.Dir(at); at = path.Dir(at) {
			p.likely = append(p.likely, at)
		}
	}
}

func (p *pacer) look() ([]sighting, error) {
	p.stamps = p.store.glance(p.likely)
	started := time.Now()
	listed, err := p.list()
	p.took, p.before = time.Since(started), p.took
	return listed, err
}

func (p *pacer) pause() time.Duration {
	return max(p.every, min(restPerLook*min(p.took, p.before), longestRest))
}

// rest waits, and if it is alert ends early when something stirs.
func (p *pacer) rest(pause time.Duration, alert bool) error {
	defer p.aim()
	over := time.After(pause)
	for next := max(p.every, restOnceStirred*min(p.took, p.before)); ; next = max(p.every, p.took) {
		select {
		case <-p.ctx.Done():
			return context.Cause(p.ctx)
		case <-over:
			return nil
		case <-time.After(next):
			if alert && !slices.Equal(p.store.glance(p.likely), p.stamps) {
				return nil
			}
		}
	}
}
