package topic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/pawl/pawl/connector"
)

// Login is who Pawl is to a broker or a registry: a user, a token, or an OAuth client that fetches tokens.
type Login struct {
	Username     connector.Secret `yaml:"username"`
	Password     connector.Secret `yaml:"password"`
	Token        connector.Secret `yaml:"token"`
	TokenURL     connector.Secret `yaml:"token_url"`
	ClientID     connector.Secret `yaml:"client_id"`
	ClientSecret connector.Secret `yaml:"client_secret"`
	Scopes       []string         `yaml:"scopes"`
}

// SASL is `kafka.sasl`.
type SASL struct {
	Mechanism  string `yaml:"mechanism" choices:"plain scram-sha-256 scram-sha-512 oauthbearer"`
	Login      `yaml:",inline"`
	Extensions map[string]string `yaml:"extensions"`
}

func (l *Login) bearer() bool { return l.Token.IsSet() || l.TokenURL.IsSet() }

// check finds a login that is half given, or given in two ways.
func (l *Login) check() (setting string, err error) {
	switch {
	case l.Username.IsSet() && !l.Password.IsSet():
		return "password", errors.New("a username needs one, as in `password: ${KAFKA_PASSWORD}`")
	case l.Password.IsSet() && !l.Username.IsSet():
		return "username", errors.New("a password needs one")
	case l.TokenURL.IsSet() != l.ClientID.IsSet() || l.TokenURL.IsSet() != l.ClientSecret.IsSet():
		return "token_url", errors.New("token_url, client_id and client_secret go together")
	case l.Username.IsSet() && l.bearer() || l.Token.IsSet() && l.TokenURL.IsSet():
		return "token", errors.New("give only one of username, token and token_url")
	}
	return "", nil
}

func (s *SASL) check() (setting string, err error) {
	switch setting, err = s.Login.check(); {
	case err != nil:
	case s.Mechanism == "":
		return "mechanism", errors.New("choose from plain, scram-sha-256, scram-sha-512, oauthbearer")
	case s.Mechanism == "oauthbearer" && !s.bearer():
		return "token", errors.New("oauthbearer takes a `token`, or `token_url`, `client_id` and `client_secret`")
	case s.Mechanism != "oauthbearer" && !s.Username.IsSet():
		return "username", fmt.Errorf("%s takes a `username` and a `password`", s.Mechanism)
	}
	return setting, err
}

// mechanism resolves the secrets for each new connection.
func (s *SASL) mechanism() sasl.Mechanism {
	byScram := func(context.Context) (scram.Auth, error) {
		user, password, err := s.user()
		return scram.Auth{User: user, Pass: password}, err
	}
	switch s.Mechanism {
	case "scram-sha-256":
		return scram.Sha256(byScram)
	case "scram-sha-512":
		return scram.Sha512(byScram)
	case "plain":
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			user, password, err := s.user()
			return plain.Auth{User: user, Pass: password}, err
		})
	}
	tokens := s.tokens()
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		token, err := tokens()
		return oauth.Auth{Token: token, Extensions: s.Extensions}, err
	})
}

func (l *Login) user() (name, password string, err error) {
	if name, err = l.Username.Resolve(); err == nil {
		password, err = l.Password.Resolve()
	}
	return name, password, err
}

// tokens makes a function that gives the bearer token. One that was fetched is kept in memory until it expires.
func (l *Login) tokens() func() (string, error) {
	if !l.TokenURL.IsSet() {
		return l.Token.Resolve
	}
	source := oauth2.ReuseTokenSource(nil, tokenEndpoint{l})
	return func() (string, error) {
		token, err := source.Token()
		if err != nil {
			return "", err
		}
		return token.AccessToken, nil
	}
}

type tokenEndpoint struct{ *Login }

// Token implements oauth2.TokenSource. No error quotes the address or the answer, either of which can hold a secret.
func (e tokenEndpoint) Token() (*oauth2.Token, error) {
	address, addressErr := e.TokenURL.Resolve()
	id, idErr := e.ClientID.Resolve()
	secret, secretErr := e.ClientSecret.Resolve()
	if err := errors.Join(addressErr, idErr, secretErr); err != nil {
		return nil, connector.AsFatal(err)
	}
	client := &http.Client{Timeout: dialTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	config := clientcredentials.Config{TokenURL: address, ClientID: id, ClientSecret: secret, Scopes: e.Scopes}
	token, err := config.Token(context.WithValue(context.Background(), oauth2.HTTPClient, client))
	if refusal, answered := errors.AsType[*oauth2.RetrieveError](err); answered {
		answer := strings.TrimSpace(refusal.Response.Status + " " + refusal.ErrorCode)
		if status := refusal.Response.StatusCode; status < http.StatusInternalServerError && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout {
			return nil, connector.Fatalf(connector.AccessDenied, "token_url gave no token: %s", answer).Hint("Check token_url, client_id, client_secret and scopes.")
		}
		return nil, errors.New("token_url gave no token: " + answer)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("asking token_url: %w", failure.Err)
	}
	return token, err
}
