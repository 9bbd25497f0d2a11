package http

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/failsafe-go/failsafe-go/ratelimiter"

	"github.com/pawl/pawl/connector"
)

// settings are those of `source`. All its streams share the server, and so these limits.
type settings struct {
	URL         connector.Secret            `yaml:"url"`
	Headers     map[string]connector.Secret `yaml:"headers"`
	Auth        authSettings                `yaml:"auth"`
	TLS         *connector.TLS              `yaml:"tls"`
	Concurrency concurrency                 `yaml:"concurrency"`
	Attempts    int                         `yaml:"attempts"`
	Wait        time.Duration               `yaml:"wait"` // before the second attempt
	Timeout     time.Duration               `yaml:"timeout"`
	Rate        string                      `yaml:"rate"`
	MaxResponse string                      `yaml:"max_response"`
}

type concurrency struct {
	Start      int `yaml:"start"`
	Min        int `yaml:"min"`
	Max        int `yaml:"max"`
	RaiseAfter int `yaml:"raise_after"`
}

const maxConcurrency = 200

func defaultSettings() settings {
	return settings{
		Concurrency: concurrency{Start: 5, Min: 1, Max: 100, RaiseAfter: 15},
		Attempts:    3, Wait: 500 * time.Millisecond, Timeout: 10 * time.Second, MaxResponse: "128MiB",
	}
}

func (s *settings) check(at connector.Settings) error {
	c := s.Concurrency
	switch {
	case !s.URL.IsSet():
		return at.Blame(errors.New("give the API's address, as in `url: https://api.example.com`"), "url")
	case c.Min < 1 || c.Max < c.Min || c.Max > maxConcurrency || c.RaiseAfter < 1:
		return at.Blame(fmt.Errorf("min and raise_after are at least 1, and max lies from min to %d", maxConcurrency), "concurrency")
	case s.Attempts < 1:
		return at.Blame(errors.New("a request needs at least 1 attempt"), "attempts")
	case s.Wait <= 0:
		return at.Blame(errors.New("give a time above zero, such as 500ms"), "wait")
	case s.Timeout <= 0:
		return at.Blame(errors.New("give a time above zero, such as 10s"), "timeout")
	}
	if _, err := parseRate(s.Rate); err != nil {
		return at.Blame(err, "rate")
	}
	if _, err := parseSize(s.MaxResponse); err != nil {
		return at.Blame(err, "max_response")
	}
	for name := range s.Headers {
		if err := checkHeaderName(name); err != nil {
			return at.Blame(err, "headers", name)
		}
	}
	return s.Auth.check(at)
}

var (
	ratePattern = regexp.MustCompile(`^([1-9]\d{0,8}) ?/ ?([1-9]\d{0,3})?(s|sec|second|m|min|minute|h|hour|d|day)$`)
	rateUnits   = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}
)

// parseRate makes a limiter that spaces requests evenly, or nil for no limit.
func parseRate(text string) (ratelimiter.RateLimiter[struct{}], error) {
	if text == "" {
		return nil, nil
	}
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil {
		return nil, fmt.Errorf("this takes requests in a time, such as 10/s, 300/m, 100/15m, 5000/h or 500/d, not %q", text)
	}
	requests, _ := strconv.Atoi(parts[1])
	units, _ := strconv.Atoi(parts[2])
	return ratelimiter.NewSmooth[struct{}](uint(requests), time.Duration(max(units, 1))*rateUnits[parts[3][0]]), nil
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt32 {
		return 0, fmt.Errorf("this takes a size below 2GiB, such as 256MiB, not %q", text)
	}
	return int64(size), nil
}
