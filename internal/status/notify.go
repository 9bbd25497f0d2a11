package status

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/internal/ledger"
)

// notice is the body of one call of the webhook.
type notice struct {
	ID       string          `json:"id"`    // the same if the event is sent again
	Event    string          `json:"event"` // opened or resolved
	Pipeline string          `json:"pipeline"`
	Text     string          `json:"text"` // for a chat service
	Incident ledger.Incident `json:"incident"`
}

// staleNews is how long after its end an incident that the webhook never heard of is still sent.
const staleNews = 24 * time.Hour

// chatText keeps a file's name from being a mention or a link.
var chatText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b")

// unsent lists what the webhook has not been told, in order.
func (m *Monitor) unsent() (notices []notice) {
	v := m.view
	for _, incident := range ledger.Incidents(v.State) {
		add := func(event, text string) {
			id := xxh3.HashString128(fmt.Sprint(v.Name, incident.Name(), incident.Opened.UnixMilli(), event))
			text = fmt.Sprintf("%s: %s on %s %s", v.Name, incident.Code, incident.Subject(), text)
			notices = append(notices, notice{ID: fmt.Sprintf("%x", id.Bytes()), Event: event, Pipeline: v.Name, Text: chatText.Replace(text), Incident: incident})
		}
		told := incident.Announced(v.State)
		if !told.Opened.Equal(incident.Opened) {
			if told = (ledger.Announcement{}); incident.Acknowledged != nil || !incident.Open() && time.Since(incident.Resolved) > staleNews {
				continue
			}
			add("opened", "has opened: "+incident.Cause+"\n"+incident.Next)
		}
		if !incident.Open() && !told.Resolved {
			add("resolved", "is resolved")
		}
	}
	return notices
}

// Notify tells the webhook, if there is one, of each stored incident that has opened or been resolved since it was last told.
// Only a crash or a lost answer between a call and its record sends an event twice.
func (m *Monitor) Notify(ctx context.Context) error {
	v := m.view
	if !v.Watch.Webhook.IsSet() {
		return nil
	}
	address, err := v.Watch.Address()
	if err == nil && address != "" {
		if err = v.State.RefreshFrom(ctx, v.Log(v.Cluster.StateTopic())); err == nil && m.unsent() != nil {
			err = m.alone(ctx, func(ctx context.Context) error { return m.send(ctx, address) })
		}
	}
	if err != nil {
		return fmt.Errorf("the webhook was not told of all incidents: %w\n  Check `webhook`. What is left is sent by the next run, or by `pawl status --notify`.", err) //nolint:staticcheck // a hint is a sentence
	}
	return nil
}

func (m *Monitor) send(ctx context.Context, address string) error {
	attempts := failsafe.With(retrypolicy.NewBuilder[struct{}]().WithMaxAttempts(3).WithBackoff(200*time.Millisecond, time.Second).ReturnLastFailure().Build()).WithContext(ctx)
	for _, n := range m.unsent() {
		sent := false // even if the context ended meanwhile
		err := attempts.Run(func() error {
			err := post(ctx, address, n)
			sent = err == nil
			return err
		})
		if !sent {
			return err
		}
		told := ledger.Announcement{Opened: n.Incident.Opened, Resolved: n.Event == "resolved"}
		if err := m.writeAnyway(ctx, n.Incident.Announce(m.view.Cluster.Names, told)); err != nil {
			return err
		}
	}
	return nil
}

// A redirect would turn the call into a GET, or take it to another host.
var webhookClient = &http.Client{Timeout: 10 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func post(ctx context.Context, address string, n notice) error {
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	// A call that has begun is finished, or nobody would know whether it had arrived.
	request, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"pawl"}, "Idempotency-Key": {n.ID}}
	response, err := webhookClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// withoutURL leaves out the address, whose path is often its password.
func withoutURL(err error) error {
	if failure, quotes := errors.AsType[*url.Error](err); quotes {
		return failure.Err
	}
	return err
}
