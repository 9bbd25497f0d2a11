package connector

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Secret is a setting that may hold ${NAME}, ${NAME:-default} and ${file:path}. It is resolved each time
// that it is used, and prints as nothing of itself.
type Secret struct {
	text   string
	folder string
}

// NewSecret wraps a setting. A relative ${file:path} starts from the folder.
func NewSecret(text, folder string) Secret { return Secret{text: text, folder: folder} }

// IsSet tells whether the setting was given.
func (s Secret) IsSet() bool { return s.text != "" }

func (Secret) String() string { return "[secret]" }

var reference = regexp.MustCompile(`\$?\$\{[^}]*\}`)

// Resolve reads the environment and the files that the setting names. $${ stands for ${.
func (s Secret) Resolve() (string, error) {
	var failure error
	resolved := reference.ReplaceAllStringFunc(s.text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		name := match[2 : len(match)-1]
		path, isFile := strings.CutPrefix(name, "file:")
		if !isFile {
			name, fallback, optional := strings.Cut(name, ":-")
			value, set := os.LookupEnv(name)
			if optional && value == "" {
				return fallback
			}
			if !set {
				failure = Fatalf(BadSetting, "the environment variable %s is not set", name).Hint("Export it before you start Pawl.")
			}
			return value
		}
		content, err := os.ReadFile(InFolder(s.folder, path))
		if err != nil {
			failure = Fatalf(BadSetting, "%s cannot be read: %w", match, err).Hint("The path starts from the pipeline file's folder.")
		}
		return strings.TrimRight(string(content), "\r\n")
	})
	if failure != nil {
		return "", failure
	}
	return resolved, nil
}

// File is the path of a setting that is one ${file:path} and nothing else.
func (s Secret) File() (path string, ok bool) {
	path, ok = strings.CutPrefix(s.text, "${file:")
	if !ok || reference.FindString(s.text) != s.text {
		return "", false
	}
	return InFolder(s.folder, strings.TrimSuffix(path, "}")), true
}

// Format keeps the secret out of every verb of package fmt.
func (s Secret) Format(state fmt.State, _ rune) { _, _ = state.Write([]byte(s.String())) }

// InFolder resolves a path from the pipeline file.
func InFolder(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}
