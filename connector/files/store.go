package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/pawl/pawl/connector"
)

// store is where files lie. A file that is not there is fs.ErrNotExist, and a failure of the store itself a *format.Outage.
type store interface {
	fmt.Stringer
	// list finds the files below base that match a pattern and are no scratch.
	list(ctx context.Context, base, pattern string) ([]sighting, error)
	stat(ctx context.Context, path string) (stamp, error)
	// glance stamps some files or folders, if that costs next to nothing.
	glance(paths []string) []stamp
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
	root, err := os.Open(f.locate(base))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer root.Close()
	err = doublestar.GlobWalk(os.DirFS(root.Name()), pattern, func(name string, _ fs.DirEntry) error {
		if !isScratch(name, pattern) {
			listed = append(listed, sighting{path: name})
		}
		return nil
	}, doublestar.WithFailOnIOErrors())
	var shares sync.WaitGroup
	for share := range slices.Chunk(listed, max(1000, len(listed)/runtime.GOMAXPROCS(0)+1)) {
		shares.Go(func() { stampAll(int(root.Fd()), base, share) })
	}
	shares.Wait()
	return slices.DeleteFunc(listed, func(seen sighting) bool { return seen.path == "" }), err
}

// stampAll stamps files that are named from a folder, and names them from its base. What is no file loses its name.
func stampAll(folder int, base string, listed []sighting) {
	for i, seen := range listed {
		found, regular, err := stampOf(folder, seen.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			found.Size, regular = 1, true // opening it fails too, which refuses it alone
		}
		if listed[i] = (sighting{}); regular {
			listed[i] = sighting{path.Join(base, seen.path), found}
		}
	}
}

func (f folder) stat(_ context.Context, path string) (stamp, error) {
	s, _, err := stampOf(unix.AT_FDCWD, f.locate(path))
	return s, err
}

func (f folder) glance(paths []string) []stamp {
	stamps := make([]stamp, len(paths))
	for i, path := range paths {
		stamps[i], _, _ = stampOf(unix.AT_FDCWD, f.locate(path)) // one that is missing has the zero stamp
	}
	return stamps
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
