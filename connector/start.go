package connector

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/pawl/pawl/offsets"
)

// Proposer looks at a file, a URL or a database for `pawl init`, and changes nothing there.
// It returns nil and no error for a location that is not of its kind.
type Proposer func(ctx context.Context, at Location) (*Proposal, error)

// Location is what the user gave to `pawl init`.
type Location struct {
	// Text may hold a password, so no error quotes it.
	Text string
	// Folder is where the pipeline file will be, which its relative paths start from.
	Folder string
	// Encoding is that of text files, if they are not UTF-8.
	Encoding string
}

// Proposal is the part of a new pipeline file that depends on the source. It holds no secret.
type Proposal struct {
	Name    string    // that would suit the pipeline
	Source  []Setting // all but `type`
	Streams []Setting
	// Exports are the environment variables that stand for secrets, with what each has to hold.
	Exports []Export
}

// Export is an environment variable that the user has to set.
type Export struct {
	Name  string `json:"name"`
	Holds string `json:"holds"`
}

// Setting is one key of a pipeline file, with one of a value, a list and further settings.
// One that has no key is only a comment.
type Setting struct {
	Key     string
	Value   string
	List    []string
	Below   []Setting
	Comment string // why it was guessed so
}

// Plain spells text for a setting in which ${…} would be resolved.
func Plain(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// Names makes names for a pipeline, its streams or their columns out of any text, each only once.
type Names map[string]bool

var (
	wordStart = regexp.MustCompile(`([\p{Ll}\d])(\p{Lu})`)
	nonWord   = regexp.MustCompile(`[^\p{L}\p{M}\p{N}]+`)
	nonASCII  = regexp.MustCompile(`[^ -~]`)
)

// Column gives a name in lower case with underscores, or the fallback if the text has no letter or digit.
func (n Names) Column(text, fallback string) string {
	const longest = 56 // bytes, which leaves room for a number within PostgreSQL's 63
	base := nonWord.ReplaceAllString(strings.ToLower(wordStart.ReplaceAllString(text, "${1}_$2")), "_")
	base = cmp.Or(strings.Trim(strings.ToValidUTF8(base[:min(len(base), longest)], ""), "_"), fallback)
	name := base
	for count := 2; n[name]; count++ {
		name = base + "_" + strconv.Itoa(count)
	}
	n[name] = true
	return name
}

// Stream is Column for a name that becomes part of a topic's, and so has only ASCII.
func (n Names) Stream(text string) string {
	return n.Column(nonASCII.ReplaceAllString(norm.NFD.String(text), ""), "data")
}

// Variable is the name of an environment variable for a secret, as in SHOP_URL.
func Variable(name, holds string) string {
	return strings.ToUpper(Names{}.Stream(strings.TrimLeft(name+"_"+holds, "0123456789")))
}

// Examiner is a Source that can tell `pawl check` more than Describe does.
type Examiner interface {
	// Examine finds what would stop a Read of a task from these positions. It changes nothing, and is
	// called after Describe. Streams that have an Err are left out of the task. Unless it is a Log, it is given only some of its positions.
	Examine(ctx context.Context, task Task, positions []offsets.Position) (Examination, error)
}

// Examination is what Examine found.
type Examination struct {
	// Problems stop the stream that they name, or else all of the task.
	Problems []*Fatal
	// Catches says, for each stream, which of the source's changes reach its topic, and which cannot.
	Catches map[string]string
}
