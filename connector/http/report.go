package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
)

// This file ends a round, and tells the user what it could not do.

// named is how many ids an incident names.
const named = 5

type failedJob struct {
	job
	*failure
}

func (r *round) fail(j job, f *failure) {
	s := r.of(j)
	j.checks, j.lanes = false, anyLanes
	r.failed, s.strikes, s.failure = append(r.failed, failedJob{j, f}), s.strikes+1, f
	if f.kind < unfit {
		r.strikes, r.lastFailure = r.strikes+1, f
	}
}

func (r *round) pause(q query, f *failure) error {
	return connector.Fatalf(connector.SourceRefused, "%s", r.describe(q, f)).Hint("%s Then run `pawl resume --stream %s`.", f.next, r.Name)
}

func (r *round) describe(q query, f *failure) string {
	if q.id == "" && r.advance == whole || q.Days == (span{}) && r.advance == byDays {
		return strings.TrimPrefix(q.id+": "+f.reason, ": ")
	}
	return r.name(q) + ": " + f.reason
}

// end stores what the round has done, also if a refusal has cut it short, and brings the incidents up to date.
func (r *round) end(ctx context.Context, cause error) error {
	if ctx.Err() != nil || cause != nil && connector.AsFatal(cause) == nil {
		return cause
	}
	slices.SortFunc(r.failed, func(a, b failedJob) int { return cmp.Compare(b.Days.First, a.Days.First) })
	for _, s := range r.subjects {
		if s.failure = nil; cause == nil && (!r.backfill || r.advance != byDays || s.Done.gaps(span{s.all.First, min(s.all.Last, today()-1)}) == nil && s.Owed == nil) {
			s.Failure = ""
		}
	}
	for _, f := range r.failed {
		s := r.of(f.job)
		s.failure, s.Failure, s.Fetched = f.failure, r.describe(f.query, f.failure), false
		if f.onward && !r.reread {
			s.Done = s.Done.without(span{f.Days.First, s.all.Last})
		}
		if s.Done = s.Done.without(f.Days); r.advance == byDays && f.kind < refused && r.reread {
			s.owe(f.Days)
		}
	}
	if err := errors.Join(r.store(r.subjects), r.out.Settle(r.Name)); err != nil || cause != nil {
		return cmp.Or(err, cause)
	}
	if len(r.fields) > 0 && !r.reread { // old days may have columns that have long gone
		if err := r.out.Shows(r.Name, slices.Sorted(maps.Keys(r.fields))); err != nil {
			return err
		}
	}
	// Where no id has got an answer, the fault is the stream's.
	general := r.answers == 0 && len(r.failed) > 0 && !r.reread && !slices.ContainsFunc(r.listed, func(s *subject) bool { return s.failure == nil })
	if general && !slices.ContainsFunc(r.failed, func(f failedJob) bool { return f.kind != refused || f.missing() }) {
		return r.pause(r.failed[0].query, r.failed[0].failure)
	}
	err := errors.Join(r.report(FetchFailed, r.failures()), r.report(NeverSettled, r.neverSettled()), r.report(QuotaSpent, nil))
	if err != nil || !general || r.request.Follow {
		return err
	}
	first := r.failed[len(r.failed)-1]
	if first.kind >= unfit {
		return connector.Fatalf(FetchFailed, "%s", r.describe(first.query, first.failure)).Hint("%s", first.next)
	}
	return errors.New(r.describe(first.query, first.failure))
}

func (r *round) report(code connector.Code, incident *connector.Fatal) error {
	if incident == nil {
		delete(r.raised, code)
		return r.out.Resolve(r.Name, code)
	} else if r.raised[code] == incident.Error() {
		return nil
	}
	r.raised[code] = incident.Error()
	return r.out.Raise(r.Name, incident)
}

func (r *round) failures() *connector.Fatal {
	var causes []string
	var next string
	for _, s := range r.listed {
		if s.Failure != "" {
			causes = append(causes, s.Failure)
		}
		if s.failure != nil {
			next = cmp.Or(next, s.failure.next)
		}
	}
	if causes == nil {
		return nil
	}
	return connector.Fatalf(FetchFailed, "a fetch has failed: %s", listOf(causes)).
		Hint("%s", strings.TrimSpace(next+" Pawl asks again at each poll, and the watermark does not pass the gap."))
}

func (r *round) neverSettled() *connector.Fatal {
	var causes []string
	var command string
	for _, s := range r.listed {
		days := s.closedDays()
		if days == nil {
			continue
		}
		all := span{days[0], days[len(days)-1]}
		if causes = append(causes, r.name(query{id: s.id, Days: all})); command == "" {
			command = fmt.Sprintf("pawl backfill --stream %s --from %s --to %s", r.Name, all.First, max(all.Last, min(all.Last+r.window-1, today())))
			if s.id != "" {
				command += " --key " + shellWord(s.id)
			}
		}
	}
	if causes == nil {
		return nil
	}
	return connector.Fatalf(NeverSettled, "the watermark has passed days whose rows stayed empty or in the future: %s", listOf(causes)).
		Hint("`pawl rejects` shows the rows. Once the API has them, run `%s`.", command)
}

func listOf(causes []string) string {
	if len(causes) > named {
		causes = append(causes[:named], fmt.Sprintf("and %d more ids", len(causes)-named))
	}
	return strings.Join(causes, "; ")
}

var plainWord = regexp.MustCompile(`^[\w.:/@][\w.:/@-]*$`)

// shellWord keeps an id text in a command that the user may paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
