package topic

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/connector"
)

const dialTimeout = 5 * time.Second

// RegistryAuth is `kafka.registry_auth`.
type RegistryAuth struct {
	Login `yaml:",inline"`
	TLS   *connector.TLS `yaml:"tls"`
}

// Check finds mistakes in the logins. File is the whole pipeline file.
func (s Settings) Check(file connector.Settings) error {
	if s.SASL != nil {
		if setting, err := s.SASL.check(); err != nil {
			return file.Blame(err, "kafka", "sasl", setting)
		}
	}
	if setting, err := s.RegistryAuth.check(); err != nil {
		return file.Blame(err, "kafka", "registry_auth", setting)
	}
	return nil
}

// Scratch is the settings for one broker at an address, which has no registry and asks for no login.
func (s Settings) Scratch(address string) Settings {
	return Settings{
		Brokers:    []connector.Secret{connector.NewSecret(address, "")},
		Partitions: s.Partitions, Replication: 1, Retention: s.Retention, Compression: s.Compression,
	}
}

// security is how all of a cluster's clients connect. A login is sent over TLS unless that is turned off.
func (s Settings) security() (options []kgo.Opt) {
	if s.SASL != nil {
		options = append(options, kgo.SASL(s.SASL.mechanism()))
	}
	if !s.TLS.On(s.SASL != nil) {
		return append(options, kgo.DialTimeout(dialTimeout))
	}
	return append(options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		return dialTLS(ctx, s.TLS, network, address)
	}))
}

func dialTLS(ctx context.Context, settings *connector.TLS, network, address string) (net.Conn, error) {
	config, err := settings.Config()
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}).DialContext(ctx, network, address)
	return conn, explainDistrust(address, err)
}

func explainDistrust(address string, err error) error {
	if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); distrusted {
		return connector.Fatalf(connector.AccessDenied, "the certificate of %s is not trusted: %w", address, err).
			Hint("Give the authority that signed it in `tls.ca`. If it is for another name than the address, give that in `tls.server_name`.")
	}
	return err
}

// registryTransport makes a connection for each request, since the registry is seldom asked.
type registryTransport struct{ tls *connector.TLS }

func (t registryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	config, err := t.tls.Config()
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	return response, explainDistrust(request.URL.Host, err)
}

// registryOptions is how a client of the registry connects.
func (c *Cluster) registryOptions() []sr.ClientOpt {
	auth := &c.settings.RegistryAuth
	client := &http.Client{Timeout: dialTimeout, Transport: registryTransport{auth.TLS}}
	return []sr.ClientOpt{sr.HTTPClient(client), sr.PreReq(func(request *http.Request) error {
		switch {
		case auth.bearer():
			token, err := c.registryToken()
			request.Header.Set("Authorization", "Bearer "+token)
			return err
		case auth.Username.IsSet():
			user, password, err := auth.user()
			request.SetBasicAuth(user, password)
			return err
		}
		return nil
	})}
}

// refusedLogin explains an error that a broker gave before any request was served, or returns nil.
func refusedLogin(err error) *connector.Fatal {
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return connector.Fatalf(connector.AccessDenied, "Kafka refused the login: %w", err).Hint("Check the username and password, or the token, in `kafka.sasl`.")
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return connector.Fatalf(connector.AccessDenied, "Kafka refused the login: %w", err).Hint("Set `kafka.sasl.mechanism` to one of the listener's sasl.enabled.mechanisms.")
	case errors.Is(err, kerr.IllegalSaslState):
		return connector.Fatalf(connector.AccessDenied, "Kafka expects no login at this address: %w", err).Hint("Take out `kafka.sasl`, or give the port of a SASL listener in `kafka.brokers`.")
	case alert != nil && alert.Op == "remote error": // how crypto/tls reports an alert
		return connector.Fatalf(connector.AccessDenied, "Kafka refused the TLS connection: %w", err).Hint("Give a client certificate that the brokers trust in `kafka.tls.cert` and `kafka.tls.key`.")
	}
	return nil
}
