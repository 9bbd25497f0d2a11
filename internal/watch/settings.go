// Package watch notices what is wrong with the data of runs that succeeded. Its judgement
// is a function of stored facts and a time, and reads nothing itself.
package watch

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
)

// The codes of the incidents that only watching finds.
const (
	RepeatedData  connector.Code = "REPEATED_DATA"
	DateGap       connector.Code = "DATE_GAP"
	VolumeAnomaly connector.Code = "VOLUME_ANOMALY"
	Stale         connector.Code = "STALE"
	RowsRejected  connector.Code = "ROWS_REJECTED"
	Lagging       connector.Code = "LAGGING"
	Stuck         connector.Code = "STUCK"
)

// Pipeline is what the top of the pipeline file says of watching.
type Pipeline struct {
	Webhook connector.Secret `yaml:"webhook"`
}

// Check blames a wrong setting. A variable that is not set yet is no mistake until it is used.
func (p *Pipeline) Check(settings connector.Settings) error {
	if _, err := p.Address(); errors.Is(err, errNoURL) {
		return settings.Blame(err, "webhook")
	}
	return nil
}

var errNoURL = errors.New("a webhook is a URL that starts with https:// or http://")

// Address is the webhook's URL, or "" if there is none. It is a secret.
func (p *Pipeline) Address() (string, error) {
	address, err := p.Webhook.Resolve()
	if address = strings.TrimSpace(address); address == "" {
		return "", err
	}
	if parsed, err := url.Parse(address); err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", errNoURL
	}
	return address, nil
}

// Stream is what an item of `streams` says of watching.
type Stream struct {
	Holidays   []string         `yaml:"holidays"`
	StaleAfter time.Duration    `yaml:"stale_after"` // 0: it is learnt
	MaxLag     time.Duration    `yaml:"max_lag"`
	Mute       []connector.Code `yaml:"mute"`

	calendar calendar
}

const defaultMaxLag = 5 * time.Minute

var mutable = []connector.Code{RepeatedData, DateGap, VolumeAnomaly, Stale, RowsRejected}

// Check blames a wrong setting. Relative paths start from the folder.
func (s *Stream) Check(settings connector.Settings, folder string) (err error) {
	s.MaxLag = cmp.Or(s.MaxLag, defaultMaxLag)
	for i, typed := range s.Mute {
		if s.Mute[i] = CodeOf(string(typed)); !slices.Contains(mutable, s.Mute[i]) {
			return settings.Blame(fmt.Errorf("%q cannot be muted; choose from %s", typed, mutable), "mute")
		}
	}
	if s.calendar, err = readCalendar(s.Holidays, folder); err != nil {
		return settings.Blame(err, "holidays")
	}
	return nil
}

// CodeOf reads a code as someone may type it, such as date-gap.
func CodeOf(typed string) connector.Code {
	return connector.Code(strings.ToUpper(strings.NewReplacer("-", "_", " ", "_").Replace(strings.TrimSpace(typed))))
}
