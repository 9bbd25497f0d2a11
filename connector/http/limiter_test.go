package http

import (
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

func TestLimitFollowsErrorsAndSuccesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, admitted := newLimiter(defaultSettings().Concurrency), make(chan *turn, 100)
		for range cap(admitted) {
			go func() {
				if turn, err := l.acquire(t.Context(), anyLanes); err == nil {
					admitted <- turn
				}
			}()
		}
		end := func(requests int, outcome func(), inFlight int) {
			t.Helper()
			for range requests {
				turn := <-admitted
				outcome()
				l.release(turn)
			}
			if synctest.Wait(); len(admitted) != inFlight {
				t.Fatalf("%d are in flight, not %d", len(admitted), inFlight)
			}
		}
		end(0, nil, 5)
		end(14, l.succeeded, 5)
		end(1, l.failed, 4)
		end(14, l.succeeded, 4)
		end(1, l.succeeded, 5)
		end(15, l.succeeded, 6)
		end(9, l.failed, 1)
	})
}

func TestStretchesAreASetOfDays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all stretches
		var model [30]bool
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			first := day(rapid.IntRange(0, 29).Draw(t, "first"))
			days, add := span{first, day(rapid.IntRange(int(first), 29).Draw(t, "last"))}, rapid.Bool().Draw(t, "add")
			if all = all.without(days); add {
				all = all.with(stretch{days, nothing})
			}
			for d := days.First; d <= days.Last; d++ {
				model[d] = add
			}
		}
		for d, has := range model {
			if gaps := all.gaps(span{day(d), day(d)}); has != (gaps == nil) {
				t.Fatalf("day %d of %v", d, all)
			}
		}
		for i := 1; i < len(all); i++ {
			if all[i].First <= all[i-1].Last+1 {
				t.Fatalf("%v touch", all)
			}
		}
	})
}
