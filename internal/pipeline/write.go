package pipeline

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawl/pawl/connector"
)

// Write spells settings as a pipeline file. Whatever their text holds, it stays one value or one comment.
func Write(settings []connector.Setting) []byte {
	var out bytes.Buffer
	write(&out, settings, 0)
	return out.Bytes()
}

// columnDepth is where a column's settings are, which fit on its line.
const columnDepth = 3

func write(out *bytes.Buffer, settings []connector.Setting, depth int) {
	for _, s := range settings {
		line, nested := strings.Repeat("  ", depth), s.Below != nil && depth < columnDepth
		switch {
		case s.Key == "":
		case nested:
			line += quote(s.Key) + ":"
		default:
			line += inline(s)
		}
		if s.Key != "" && s.Comment != "" {
			line = fmt.Sprintf("%-38s  ", line)
		}
		if s.Comment != "" {
			line += "# " + strings.Join(strings.FieldsFunc(s.Comment, func(char rune) bool { return !unicode.IsPrint(char) }), " ")
		}
		if out.WriteString(line + "\n"); nested {
			write(out, s.Below, depth+1)
		}
	}
}

func inline(s connector.Setting) string {
	var parts []string
	for _, item := range s.List {
		parts = append(parts, quote(item))
	}
	for _, below := range s.Below {
		parts = append(parts, inline(below))
	}
	switch joined := strings.Join(parts, ", "); {
	case s.Below != nil:
		return quote(s.Key) + ": {" + joined + "}"
	case s.List != nil:
		return quote(s.Key) + ": [" + joined + "]"
	}
	return quote(s.Key) + ": " + quote(s.Value)
}

var bare = regexp.MustCompile(`^[\p{L}_/][\p{L}\p{N}_./*-]*$|^\d+[smhd]$`)

func quote(text string) string {
	if bare.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text) // YAML has Go's escapes
}
