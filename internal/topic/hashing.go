package topic

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/schema"
)

// HashKey resolves a stream's `hash_key`.
func HashKey(setting connector.Secret) ([]byte, error) {
	const shortest = 16
	secret, err := setting.Resolve()
	if err == nil && len(secret) < shortest {
		err = connector.Fatalf(connector.BadSetting, "its hash_key is shorter than %d characters, so hashed values could be guessed", shortest).
			Hint("Make one with `openssl rand -hex 32`.")
	}
	return []byte(secret), err
}

// KeyHashing is what a Layout holds of the secret: enough to tell it from others, if keys depend on it.
func KeyHashing(rules *schema.Rules, secret []byte) string {
	if len(secret) == 0 || !rules.ByContent && !slices.ContainsFunc(rules.Schema.KeyColumns, rules.Hashed) {
		return ""
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("pawl layout"))
	return "under the secret " + hex.EncodeToString(mac.Sum(nil)[:4])
}
