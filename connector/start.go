package connector

import (
	"context"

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

// Examiner is a Source that can tell `pawl check` more than Describe does.
type Examiner interface {
	// Examine finds what would stop a Read of a task from these positions. It changes nothing, and is
	// called after Describe. Streams that have an Err are left out of the task.
	Examine(ctx context.Context, task Task, positions []offsets.Position) (Examination, error)
}

// Examination is what Examine found.
type Examination struct {
	// Problems stop the stream that they name, or else all of the task.
	Problems []*Fatal
	// Catches says, for each stream, which of the source's changes reach its topic, and which cannot.
	Catches map[string]string
}
