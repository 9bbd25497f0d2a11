package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/pawl/pawl/connector"
)

// store is where files lie. A file that is not there is fs.ErrNotExist, and a failure of the store itself a *format.Outage.
type store interface {
	fmt.Stringer
	// list finds the files below base that match a pattern and are no scratch.
	list(ctx context.Context, base, pattern string) ([]sighting, error)
	stat(ctx context.Context, path string) (stamp, error)
	open(ctx context.Context, seen sighting, from int64) (stored, error)
}

// stored is the bytes of a file.
type stored interface {
	io.ReadCloser
	// unchanged fails, and so has the task start again, if the file was overwritten while it was being read.
	unchanged() error
}

func errChanged(seen sighting) error {
	return fmt.Errorf("%s changed while it was being read", seen.path)
}

// folder is a store on the disk.
type folder string

var errNoFolder = errors.New("there is no folder")

func (f folder) String() string { return string(f) }

func (f folder) locate(listed string) string { return connector.InFolder(string(f), listed) }

func (f folder) list(_ context.Context, base, pattern string) (listed []sighting, err error) {
	if info, err := os.Stat(string(f)); err != nil || !info.IsDir() {
		return nil, connector.Fatalf(connector.BadSetting, "%w %s", errNoFolder, f).Hint("Create it, or mend `source.path`, which starts from the pipeline file's folder.")
	}
	err = doublestar.GlobWalk(os.DirFS(f.locate(base)), pattern, func(name string, _ fs.DirEntry) error {
		if isScratch(name, pattern) {
			return nil
		}
		seen := sighting{path: path.Join(base, name)}
		var regular bool
		var err error
		if seen.stamp, regular, err = stampOf(f.locate(seen.path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			seen.stamp.Size, regular = 1, true // opening it fails too, which refuses it alone
		}
		if regular {
			listed = append(listed, seen)
		}
		return nil
	}, doublestar.WithFailOnIOErrors())
	return listed, err
}

func (f folder) stat(_ context.Context, path string) (stamp, error) {
	s, _, err := stampOf(f.locate(path))
	return s, err
}

func (f folder) open(_ context.Context, seen sighting, from int64) (stored, error) {
	file, err := os.Open(f.locate(seen.path))
	if err != nil {
		return nil, err
	}
	return localFile{io.NewSectionReader(file, from, seen.stamp.Size-from), file, seen}, nil
}

type localFile struct {
	*io.SectionReader
	file *os.File
	seen sighting
}

func (l localFile) Close() error { return l.file.Close() }

func (l localFile) unchanged() error {
	info, err := l.file.Stat()
	if was := l.seen.stamp; err == nil && info.Size() <= was.Size && (info.Size() < was.Size || info.ModTime().UnixNano() != was.Modified) {
		return errChanged(l.seen)
	}
	return err
}
