package ledger

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkIsStuckUntilItShowsOtherwise(t *testing.T) {
	for _, work := range []Work{{"a", Source}, {"", Source}} {
		synctest.Test(t, func(t *testing.T) {
			tally := &Tally{}
			effort := tally.Begin(work)
			expect := func(when string, stuck, sound bool) {
				t.Helper()
				if health := tally.Health(10 * time.Second)[work]; (health.Stuck != nil) != stuck || health.Sound != sound {
					t.Fatalf("%v, %s: %+v", work, when, health)
				}
			}
			expect("at first", false, false)
			effort.Failed(errors.New("down"))
			time.Sleep(11 * time.Second)
			expect("after one failure", false, false)
			for range 10 {
				effort.Failed(errors.New("down"))
				tally.Update("other", func(t *Totals) { t.Published++ })
				tally.Update("a", func(t *Totals) { t.Read++ })
				time.Sleep(10 * time.Second)
				expect("while only others get on", true, false)
			}
			time.Sleep(calm)
			expect("after a calm", false, true)
			effort.End(errors.New("gave up"))
			expect("once given up", true, false)
		})
	}
}
