package cli

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/pawl/pawl/internal/ledger"
)

// summary puts a stream's totals in one line. The main figures are there even when they are zero.
func summary(t ledger.Totals, ingested, delivered bool) string {
	var parts []string
	add := func(always bool, count int64, what string) {
		if always || count != 0 {
			parts = append(parts, humanize.Comma(count)+" "+what)
		}
	}
	add(ingested, t.Read, "read")
	add(ingested, t.Published, "published")
	add(false, t.Deleted, "of them deletes")
	add(false, t.Unchanged, "unchanged")
	add(false, t.Older, "dropped as older")
	add(ingested, t.Rejected, "rejected")
	add(false, t.Conflicts, "in conflict on their key")
	add(false, t.Repeats, plural(t.Repeats, "file")+" skipped as already read")
	add(false, t.Refused, plural(t.Refused, "file")+" refused")
	add(delivered, t.Merged, "merged")
	add(t.Replayed, t.Restored, "restored")
	add(t.Replayed, t.Corrected, "corrected")
	add(t.Replayed, t.Matched, "left alone")
	add(false, t.Undelivered, "refused by the destination")
	if t.Error != "" {
		parts = append(parts, "stopped")
	}
	return strings.Join(parts, ", ")
}

func plural(count int64, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

// printable escapes what a terminal would obey, so that text from a file stays text. Newlines and tabs pass.
func printable(text string) string {
	var safe strings.Builder
	for _, char := range text {
		if unicode.IsControl(char) && char != '\n' && char != '\t' || unicode.Is(unicode.Bidi_Control, char) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(char), "'"))
		} else {
			safe.WriteRune(char)
		}
	}
	return safe.String()
}
