package bucket

import (
	"errors"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// credentials asks a metadata service only if the user said so. With no keys anywhere, requests are anonymous.
func (s Settings) credentials() *credentials.Credentials {
	switch {
	case s.InstanceRole:
		return credentials.NewIAM("")
	case s.AccessKey.IsSet():
		return credentials.New(keys(s))
	}
	return credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
}

// keys resolves the settings for each request, so that a key in a file can be rotated.
type keys Settings

func (keys) IsExpired() bool { return true }

func (k keys) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}

func (k keys) Retrieve() (credentials.Value, error) {
	id, idErr := k.AccessKey.Resolve()
	secret, secretErr := k.SecretKey.Resolve()
	token, tokenErr := k.SessionToken.Resolve()
	value := credentials.Value{AccessKeyID: id, SecretAccessKey: secret, SessionToken: token, SignerType: credentials.SignatureV4}
	return value, errors.Join(idErr, secretErr, tokenErr)
}
