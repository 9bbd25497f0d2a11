package http

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
)

// The incidents of this source.
const (
	FetchFailed  connector.Code = "FETCH_FAILED"
	QuotaSpent   connector.Code = "QUOTA_SPENT"
	NeverSettled connector.Code = "NEVER_SETTLED"
)

// kind says what can mend a failure.
type kind uint8

const (
	faulty       kind = iota // the same request again
	inconsistent             // the same fetch again, from its first page
	throttled                // waiting, which uses up no attempt
	unfit                    // another answer from the API or another setting; asking again at once is no use
	refused                  // nothing: the API will not answer this request
	denied                   // other credentials
)

// failure is a request or a fetch that gave no answer. Its text holds no address and no secret.
type failure struct {
	kind   kind
	reason string
	next   string
	status int
	onward bool          // it puts the answers for all later days in doubt too
	wait   time.Duration // that the API has asked for
}

func failf(k kind, format string, args ...any) *failure {
	return &failure{kind: k, reason: fmt.Sprintf(format, args...)}
}

func (f *failure) hint(format string, args ...any) *failure {
	f.next = fmt.Sprintf(format, args...)
	return f
}

func (f *failure) Error() string { return f.reason }

func asFailure(err error) *failure {
	f, _ := errors.AsType[*failure](err)
	return f
}

func is(err error, k kind) bool {
	f := asFailure(err)
	return f != nil && f.kind == k
}

// missing tells whether the API says that there is no such thing.
func (f *failure) missing() bool {
	return f != nil && (f.status == http.StatusNotFound || f.status == http.StatusGone)
}

func (f *failure) badRequest() bool { return f != nil && f.status == http.StatusBadRequest }

// statusFailure judges a response that is no success. Said is the server's own account of it.
func statusFailure(response *http.Response, said string) *failure {
	status := response.StatusCode
	f := failf(refused, "the API answered %s%s", strings.TrimSpace(fmt.Sprint(status, " ", http.StatusText(status))), said)
	f.status = status
	wait, told := waitAsked(response.Header, time.Now())
	switch {
	case status == http.StatusTooManyRequests || told && status == http.StatusForbidden:
		f.kind, f.wait = throttled, wait
		return f.hint("If this lasts, set `rate` on the source to what the API allows.")
	case status == http.StatusUnauthorized:
		f.kind = denied
		return f.hint("Mend the source's `auth`, or the account that it names.")
	case status >= 500 || status < 400 || status == http.StatusRequestTimeout || status == http.StatusConflict || status == http.StatusLocked || status == http.StatusTooEarly:
		f.kind, f.wait = faulty, wait
		return f
	case status == http.StatusForbidden || status == http.StatusPaymentRequired: // either may be about one id
		return f.hint("Mend the source's `auth`, or the rights of the account that it names.")
	case f.missing():
		return f.hint("Check the stream's `from`, and the id if it has one. If this is how the API says that it has no rows, set `not_found: empty`.")
	}
	return f.hint("Check the stream's request, its `start`, `end` and `window` against the API's manual.")
}

// maxWait bounds what a server can make Pawl wait before it asks again.
const maxWait = 24 * time.Hour

// waitAsked reads Retry-After, or else when a spent quota renews. Times are taken by the server's own clock.
func waitAsked(header http.Header, now time.Time) (wait time.Duration, told bool) {
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	if wait, told = readWait(header.Get("Retry-After"), now); told {
		return wait, true
	}
	for _, prefix := range []string{"X-RateLimit-", "RateLimit-", "X-Rate-Limit-"} {
		if header.Get(prefix+"Remaining") == "0" {
			return readWait(header.Get(prefix+"Reset"), now)
		}
	}
	return 0, false
}

// readWait takes a date, a number of seconds, or a Unix time in seconds or milliseconds.
func readWait(text string, now time.Time) (time.Duration, bool) {
	seconds, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		at, err := http.ParseTime(text)
		if err != nil {
			if at, err = time.Parse(time.RFC3339, text); err != nil {
				return 0, false
			}
		}
		seconds = at.Sub(now).Seconds()
	case !(seconds >= 0):
		return 0, false
	case seconds > 1e11:
		seconds = (seconds - float64(now.UnixMilli())) / 1e3
	case seconds > 1e8:
		seconds -= float64(now.Unix())
	}
	return time.Duration(min(max(seconds, 0), maxWait.Seconds()) * float64(time.Second)), true
}
