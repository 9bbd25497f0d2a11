package filesink

import (
	"context"
	"iter"
	"os"
)

// ownFolder, in a table's folder, holds all that is not rows. Readers of a whole folder pass over such a name.
const ownFolder = "_pawl/"

// store is a folder or a bucket. A home is a table's folder in it, and a name is that of a file below the home.
type store interface {
	// where names a file for people.
	where(home, name string) string
	list(ctx context.Context, home string) iter.Seq2[string, error]
	// open returns nil if there is no such file.
	open(ctx context.Context, home, name string) (*os.File, error)

	// load reads the table's state and its version. Both are empty if there is none.
	load(ctx context.Context, home string) (content []byte, version string, err error)
	// swap replaces the state if it still has that version, and else fails with connector.ErrFenced.
	swap(ctx context.Context, home, version string, content []byte) (string, error)

	// draft has write fill a file, which is durable but which no reader sees.
	draft(ctx context.Context, home, name string, write func(*os.File) error) (draft, error)
	// removal turns a draft that has no rows into one that removes its file, if that can be fenced as well.
	removal(home string, d draft) (draft, error)
	// publish puts a draft in the place of its file in one step. It fails if the draft has been discarded.
	publish(ctx context.Context, home string, d draft) error
	// discard removes a draft, unless it has been published or removed.
	discard(ctx context.Context, home string, d draft) error
	// sweep removes what it can find of drafts that no state lists.
	sweep(home string) error
}

// draft is the next content of a file.
type draft struct {
	Name string `json:"name"`
	ID   string `json:"id"`

	removes bool
	parts   []string // in a bucket, the tags of the upload's parts
}

// scratch makes a temporary file that vanishes when it is closed, or with the process.
func scratch() (*os.File, error) {
	file, err := os.CreateTemp("", "pawl-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close() // nothing was written
		return nil, err
	}
	return file, nil
}
