package topic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

var (
	// ErrNoRegistry means that the pipeline file names no schema registry.
	ErrNoRegistry = errors.New("the pipeline file has no `kafka.registry`")
	// ErrNotRegistered is the registry's own answer that it has no such schema.
	ErrNotRegistered = errors.New("the registry does not have it")
)

// ask makes requests of the registry. It marks as fatal what no retry can mend.
func (c *Cluster) ask(doing string, requests func(*sr.Client) error) error {
	address, err := c.settings.Registry.Resolve()
	if err != nil {
		return err
	} else if address == "" {
		return ErrNoRegistry
	}
	location, err := url.Parse(address)
	if err != nil || location.Host == "" {
		return connector.Fatalf(connector.BadSetting, "kafka.registry is not a URL").Hint("Write it as http://host:8081.")
	}
	options := c.registryOptions()
	if password, set := location.User.Password(); set {
		options = append(options, sr.BasicAuth(location.User.Username(), password))
	}
	location.User = nil // errors quote the URL
	registry, err := sr.NewClient(append(options, sr.URLs(location.String()))...)
	if err == nil {
		err = requests(registry)
	}
	switch status := refusalOf(err).StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return connector.Fatalf(connector.AccessDenied, "the schema registry refused %s: %w", doing, err).
			Hint("Give `kafka.registry_auth` a user who may do that.")
	case err != nil:
		return fmt.Errorf("%s at the schema registry %s: %w", doing, location.Host, err)
	}
	return nil
}

// refusalOf is the registry's answer in an error, or else zero.
func refusalOf(err error) sr.ResponseError {
	if refusal, answered := errors.AsType[*sr.ResponseError](err); answered {
		return *refusal
	}
	return sr.ResponseError{}
}

// PingRegistry tells whether the registry, if there is one, answers and accepts the credentials.
func (c *Cluster) PingRegistry(ctx context.Context) error {
	err := c.ask("listing subjects", func(registry *sr.Client) error {
		_, err := registry.Subjects(ctx)
		return err
	})
	if errors.Is(err, ErrNoRegistry) {
		return nil
	}
	return err
}

// register gives a schema to the registry, which returns the same id for the same schema.
func (c *Cluster) register(ctx context.Context, subject, avro string) (id int, err error) {
	err = c.ask("registering subject "+subject, func(registry *sr.Client) (err error) {
		id, err = registry.RegisterSchema(ctx, subject, sr.Schema{Schema: avro, Type: sr.TypeAvro}, -1, -1)
		return err
	})
	if refusal := refusalOf(err); refusal.StatusCode == http.StatusConflict || refusal.StatusCode == http.StatusUnprocessableEntity {
		return 0, connector.Fatalf(connector.SettingChanged, "the schema registry refused the new schema of %s: %w", subject, &refusal).
			Hint("Give new columns a type that allows null, or relax the subject's compatibility in the registry.")
	}
	return id, err
}

// SchemaID names a registered schema by its number or, if that is zero, by its GUID.
type SchemaID struct {
	Number uint32
	GUID   [16]byte
}

func (id SchemaID) String() string {
	if id.GUID == [16]byte{} {
		return strconv.FormatUint(uint64(id.Number), 10)
	}
	return string(schema.ReadBytes(schema.AppendUUID(nil, id.GUID)))
}

// Registered is a schema in the registry.
type Registered struct {
	Type sr.SchemaType
	Text string
	// References are the Avro schemas that it uses, each after those that it uses itself.
	References []string
}

// maxReferences bounds the requests that one schema can cause.
const maxReferences = 1000

// LookUp reads a schema. Of its errors, only ErrNoRegistry and ErrNotRegistered say something about the record that names it.
func (c *Cluster) LookUp(ctx context.Context, id SchemaID) (found Registered, err error) {
	err = c.ask("reading schema "+id.String(), func(registry *sr.Client) (err error) {
		var root sr.SubjectSchema
		if id.GUID == [16]byte{} {
			root.Schema, err = registry.SchemaByID(ctx, int(id.Number))
		} else {
			root, err = registry.SchemaByGUID(ctx, id.String())
		}
		switch {
		case refusalOf(err).ErrorCode == sr.ErrSchemaNotFound.Code: // a bare 404 may be a proxy's
			return ErrNotRegistered
		case err != nil:
			return err
		case root.Schema.Schema == "":
			return errors.New("its answer holds no schema")
		}
		if found = (Registered{Type: root.Type, Text: root.Schema.Schema}); root.Type != sr.TypeAvro {
			return nil
		}
		return found.follow(ctx, registry, root.References, map[sr.SchemaReference]bool{})
	})
	return found, err
}

func (r *Registered) follow(ctx context.Context, registry *sr.Client, references []sr.SchemaReference, seen map[sr.SchemaReference]bool) error {
	for _, reference := range references {
		if seen[reference] || len(seen) == maxReferences {
			continue
		}
		seen[reference] = true
		used, err := registry.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
		if err == nil {
			err = r.follow(ctx, registry, used.References, seen)
		}
		if err != nil {
			return err
		}
		r.References = append(r.References, used.Schema.Schema)
	}
	return nil
}
