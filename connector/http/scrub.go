package http

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl/connector"
)

// This file keeps secrets out of what Pawl repeats of a server's words.

var secretName = regexp.MustCompile(`(?i)key$|token$|secret|passw|pwd|^sig$|signature|credential|^auth|^app_?id$|^code$|^jwt$`)

// keysIn finds what may be a key in a longer text, such as a path, "Token KEY" or a list of cookies.
func keysIn(text string) []string {
	words := strings.FieldsFunc(text, func(char rune) bool { return strings.ContainsRune(` /?&=;,:"`, char) })
	return slices.DeleteFunc(words, func(word string) bool {
		return len(word) < 8 || len(word) < 12 && !strings.ContainsAny(word, "0123456789")
	})
}

// scrub hides the secrets that a server has quoted, in whole or by the key in them.
func scrub(text string, secrets []string) string {
	var hidden []string
	for _, secret := range secrets {
		if len(secret) >= 4 {
			hidden = append(append(hidden, secret, url.QueryEscape(secret), url.PathEscape(secret)), keysIn(secret)...)
		}
	}
	slices.SortFunc(hidden, func(a, b string) int { return len(b) - len(a) }) // one may start with another
	var pairs []string
	for _, secret := range hidden {
		pairs = append(pairs, secret, connector.Secret{}.String())
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func quote(text string, secrets []string) string {
	const shown = 200
	if text = strings.Join(strings.Fields(scrub(text, secrets)), " "); text == "" {
		return ""
	} else if len(text) > shown {
		text = text[:shown] + "…"
	}
	return ` ("` + strings.ToValidUTF8(text, "") + `")`
}
