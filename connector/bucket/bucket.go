// Package bucket connects to an S3-compatible bucket, for the connectors that read or write one.
package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/pawl/pawl/connector"
)

const scheme = "s3://"

// Settings stand beside a `path`. A connector inlines them in its own.
type Settings struct {
	Endpoint     string           `yaml:"endpoint"`
	Region       string           `yaml:"region"`
	AccessKey    connector.Secret `yaml:"access_key"`
	SecretKey    connector.Secret `yaml:"secret_key"`
	SessionToken connector.Secret `yaml:"session_token"`
	InstanceRole bool             `yaml:"instance_role"`
}

// Bucket is the objects below a prefix.
type Bucket struct {
	Client *minio.Client
	Name   string
	Prefix string // empty, or ends in a slash
}

// Open checks the settings and connects to nothing. It returns nil if the path is a folder's.
// Mistakes are blamed on the mapping that holds `path` and the settings.
func (s Settings) Open(path string, in connector.Settings) (*Bucket, error) {
	if len(path) < len(scheme) || !strings.EqualFold(path[:len(scheme)], scheme) {
		switch {
		case strings.Contains(path, "://"):
			return nil, in.Blame(errors.New("this takes a folder or s3://bucket/prefix; a server's address goes in `endpoint`"), "path")
		case s != Settings{}:
			return nil, in.Blame(errors.New("this is a folder, but the settings beside it are a bucket's: write it as s3://bucket/prefix, or remove them"), "path")
		}
		return nil, nil
	}
	name, prefix, _ := strings.Cut(path[len(scheme):], "/")
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return nil, in.Blame(fmt.Errorf("this takes s3://bucket/prefix: %w", err), "path")
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	switch {
	case s.AccessKey.IsSet() != s.SecretKey.IsSet() || s.SessionToken.IsSet() && !s.AccessKey.IsSet():
		return nil, in.Blame(errors.New("give both access_key and secret_key, or neither"), "access_key")
	case s.InstanceRole && s.AccessKey.IsSet():
		return nil, in.Blame(errors.New("give either this or access_key"), "instance_role")
	}
	endpoint, err := url.Parse(cmp.Or(s.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, in.Blame(errors.New("this takes https://host or http://host:port, with no bucket, user or password"), "endpoint")
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: s.credentials(), Secure: endpoint.Scheme == "https",
		Region:     cmp.Or(s.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: 3, // the engine tries again too, and says that it does
	})
	if err != nil {
		return nil, in.Blame(err, "endpoint")
	}
	return &Bucket{Client: client, Name: name, Prefix: prefix}, nil
}

// URL names an object below the prefix, for people.
func (b *Bucket) URL(name string) string { return scheme + b.Name + "/" + b.Prefix + name }

// Classify names the bucket in an error of its client, and marks it as fatal if no retry can mend it.
func (b *Bucket) Classify(err error) error {
	if err == nil || connector.AsFatal(err) != nil {
		return err
	}
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	switch {
	case answer.Code == minio.NoSuchBucket:
		return connector.Fatalf(connector.BadSetting, "there is no bucket %q at %s", b.Name, b.Client.EndpointURL().Host).
			Hint("Create it, or mend `path` or `endpoint`.")
	case answer.Code == minio.AuthorizationHeaderMalformed || answer.StatusCode == http.StatusMovedPermanently:
		return connector.Fatalf(connector.BadSetting, "%s: %w", b.URL(""), err).Hint("Set `region` to the bucket's.")
	case answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized:
		return connector.Fatalf(connector.AccessDenied, "%s refused access: %w", b.URL(""), err).
			Hint("Check `access_key` and `secret_key`, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and the bucket's policy.\n" +
				"To use the machine's own role, set `instance_role: true`.")
	}
	return fmt.Errorf("%s: %w", b.URL(""), err)
}

// IsMissing tells whether an error says that there is no such object.
func IsMissing(err error) bool {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.Code == minio.NoSuchKey
}

// IsChanged tells whether a conditional request failed because the object is not, or is not about to be, as it demanded.
func IsChanged(err error) bool {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.StatusCode == http.StatusPreconditionFailed || answer.Code == "ConditionalRequestConflict"
}
