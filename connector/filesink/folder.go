package filesink

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/pawl/pawl/connector"
)

// folder is a store on a file system, in which a draft is a file that is renamed.
type folder string

const draftsFolder = ownFolder + "drafts/"

func (f folder) where(home, name string) string { return filepath.Join(string(f), home, name) }

func classify(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS):
		return connector.Fatalf(connector.AccessDenied, "%w", err).Hint("Let the user that Pawl runs as write there, or choose another `path`.")
	case errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENAMETOOLONG):
		return connector.Fatalf(connector.DestinationUnfit, "%w", err).Hint("`path` has to name a folder, in which each table gets one of its own. Move what is in the way, or change `path` or `to`.")
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return classify(err)
}

func (f folder) list(_ context.Context, home string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := fs.WalkDir(os.DirFS(f.where(home, "")), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !yield(name, nil) {
				return fs.SkipAll
			}
			return unlessMissing(err)
		})
		if err != nil {
			yield("", err)
		}
	}
}

func (f folder) open(_ context.Context, home, name string) (*os.File, error) {
	file, err := os.Open(f.where(home, name))
	return file, unlessMissing(err)
}

// load gives the content as its own version. A mark in front tells an empty file from none.
func (f folder) load(_ context.Context, home string) ([]byte, string, error) {
	content, err := os.ReadFile(f.where(home, stateFile))
	if err != nil {
		return nil, "", unlessMissing(err)
	}
	return content, "=" + string(content), nil
}

// swap holds its lock only to compare and rename, so that a process is unlikely to freeze with it.
func (f folder) swap(ctx context.Context, home, version string, content []byte) (string, error) {
	next, err := f.draft(ctx, home, stateFile, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
	if err != nil {
		return "", err
	}
	lock := flock.New(f.where(home, ownFolder+"lock"))
	if _, err = lock.TryLockContext(ctx, 10*time.Millisecond); err == nil {
		var current string
		if _, current, err = f.load(ctx, home); err == nil && current != version {
			err = connector.ErrFenced
		} else if err == nil {
			err = os.Rename(f.where(home, draftsFolder+next.ID), f.where(home, stateFile))
		}
		err = cmp.Or(err, lock.Unlock())
	}
	if err != nil {
		return "", classify(errors.Join(err, f.discard(ctx, home, next)))
	}
	return "=" + string(content), syncFolder(f.where(home, ownFolder))
}

func (f folder) draft(ctx context.Context, home, name string, write func(*os.File) error) (draft, error) {
	d := draft{Name: name, ID: rand.Text()}
	if err := makeFolder(f.where(home, draftsFolder)); err != nil {
		return d, classify(err)
	}
	file, err := os.Create(f.where(home, draftsFolder+d.ID))
	if err != nil {
		return d, classify(err)
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = f.discard(ctx, home, d) // or the next claim does
	}
	return d, err
}

// removal makes the draft a folder for the file to be moved into.
func (f folder) removal(home string, d draft) (draft, error) {
	bin := f.where(home, draftsFolder+d.ID)
	d.removes = true
	return d, cmp.Or(os.Remove(bin), os.Mkdir(bin, 0o777))
}

func (f folder) remove(ctx context.Context, home string, d draft) error {
	target := f.where(home, d.Name)
	if err := os.Rename(target, f.where(home, draftsFolder+d.ID+"/removed")); err != nil {
		return classify(err)
	}
	if err := unlessMissing(syncFolder(filepath.Dir(target))); err != nil {
		return err
	}
	for parent := path.Dir(d.Name); parent != "." && syscall.Rmdir(f.where(home, parent)) == nil; { // until one is not empty
		parent = path.Dir(parent)
	}
	return f.discard(ctx, home, d)
}

func (f folder) publish(ctx context.Context, home string, d draft) error {
	if d.removes {
		return f.remove(ctx, home, d)
	}
	target := f.where(home, d.Name)
	if err := makeFolder(filepath.Dir(target)); err != nil {
		return classify(err)
	}
	if err := os.Rename(f.where(home, draftsFolder+d.ID), target); err != nil {
		return classify(err)
	}
	return syncFolder(filepath.Dir(target))
}

func (f folder) discard(_ context.Context, home string, d draft) error {
	return classify(os.RemoveAll(f.where(home, draftsFolder+string(appendEscaped(nil, []byte(d.ID), ".")))))
}

func (f folder) sweep(home string) error {
	return classify(os.RemoveAll(f.where(home, draftsFolder)))
}

// makeFolder is os.MkdirAll, with each folder that it makes durable.
func makeFolder(name string) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(name))
}

func syncFolder(name string) error {
	opened, err := os.Open(name)
	if err != nil {
		return err
	}
	return cmp.Or(opened.Sync(), opened.Close())
}
