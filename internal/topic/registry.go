package topic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/connector"
)

// register gives a schema to the registry, which returns the same id for the same schema.
func (c *Cluster) register(ctx context.Context, subject, avro string) (id int, err error) {
	address, err := c.settings.Registry.Resolve()
	if err != nil {
		return 0, err
	}
	location, err := url.Parse(address)
	if err != nil || location.Host == "" {
		return 0, connector.Fatalf(connector.BadSetting, "kafka.registry is not a URL").Hint("Write it as http://host:8081.")
	}
	var options []sr.ClientOpt
	if password, set := location.User.Password(); set {
		options = append(options, sr.BasicAuth(location.User.Username(), password))
	}
	location.User = nil // errors quote the URL
	registry, err := sr.NewClient(append(options, sr.URLs(location.String()))...)
	if err == nil {
		id, err = registry.RegisterSchema(ctx, subject, sr.Schema{Schema: avro, Type: sr.TypeAvro}, -1, -1)
	}
	refusal, answered := errors.AsType[*sr.ResponseError](err)
	switch {
	case answered && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return 0, connector.Fatalf(connector.AccessDenied, "the schema registry refused subject %s: %w", subject, err).
			Hint("Give kafka.registry a user who may write it, as in https://user:${PASSWORD}@host.")
	case answered && (refusal.StatusCode == http.StatusConflict || refusal.StatusCode == http.StatusUnprocessableEntity):
		return 0, connector.Fatalf(connector.SettingChanged, "the schema registry refused the new schema of %s: %w", subject, err).
			Hint("Give new columns a type that allows null, or relax the subject's compatibility in the registry.")
	case err != nil:
		return 0, fmt.Errorf("registering %s at %s: %w", subject, location.Host, err)
	}
	return id, nil
}
