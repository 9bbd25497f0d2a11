package connector

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"strings"
)

// TLS is a `tls` setting: true, false, or what the system's own trust does not give.
// CA, Cert and Key are each the path of a PEM file, or PEM itself.
type TLS struct {
	Enabled    *bool  `yaml:"enabled,short"`
	CA         Secret `yaml:"ca"`
	Cert       Secret `yaml:"cert"`
	Key        Secret `yaml:"key"`
	ServerName string `yaml:"server_name"`
}

// On tells whether TLS is used. A setting that says nothing follows the default.
func (t *TLS) On(byDefault bool) bool {
	if t == nil {
		return byDefault
	}
	return t.Enabled == nil || *t.Enabled
}

// Config reads the certificates as they are now, so that renewed ones need no restart.
func (t *TLS) Config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t == nil {
		return config, nil
	}
	ca, caErr := t.CA.pem("ca")
	cert, certErr := t.Cert.pem("cert")
	key, keyErr := t.Key.pem("key")
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, AsFatal(err)
	}
	if config.ServerName = t.ServerName; ca != nil {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, Fatalf(BadSetting, "tls.ca holds no certificate in PEM").Hint("Export one from a Java truststore with: keytool -exportcert -rfc -keystore FILE -alias NAME")
		}
	}
	if cert == nil && key == nil {
		return config, nil
	}
	if key == nil {
		key = cert // one file may hold both
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, Fatalf(BadSetting, "tls.cert and tls.key are no pair: %w", err).
			Hint("Give both in PEM, the key without a passphrase. From a keystore: openssl pkcs12 -nodes -in FILE.p12")
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// pem reads a setting that holds PEM or a path. No error quotes it, since it may be a key.
func (s Secret) pem(setting string) ([]byte, error) {
	text, err := s.Resolve()
	switch {
	case err != nil || text == "":
		return nil, err
	case strings.Contains(text, "-----BEGIN"):
		return []byte(text), nil
	}
	content, err := os.ReadFile(InFolder(s.folder, text))
	if err != nil {
		return nil, Fatalf(BadSetting, "the file in tls.%s cannot be read: %w", setting, errors.Unwrap(err)).Hint("Its path starts from the pipeline file's folder.")
	}
	return content, nil
}
