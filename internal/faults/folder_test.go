//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/parquet-go/parquet-go"
)

// folder is a destination of files, which is read by a plain glob.
type folder struct{ of *pipeline }

func (f folder) path() string { return filepath.Join(f.of.folder, "lake") }

func (f folder) settings() string {
	return fmt.Sprintf("{type: files, path: lake, format: %s, flush_every: 500ms}", f.of.destination)
}

func (f folder) read(s *stream) (rows []row, _ error) {
	paths, err := filepath.Glob(filepath.Join(f.path(), s.name, "*."+f.of.destination))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		found, err := f.parse(content)
		if err != nil {
			f.of.report("a partial file in the destination: %s: %v", path, err)
			return nil, err
		}
		rows = append(rows, found...)
	}
	return rows, err
}

func (f folder) parse(content []byte) (rows []row, _ error) {
	if f.of.destination == "parquet" {
		all, err := parquet.Read[any](bytes.NewReader(content), int64(len(content)))
		for _, fields := range all {
			rows = append(rows, rowOf(fields.(map[string]any)))
		}
		return rows, err
	}
	for line := range bytes.Lines(content) {
		r, err := decodeJSON(line)
		if err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	return rows, nil
}

// backUp freezes the processes while it copies, as a snapshot of the file system would seem to.
func (f folder) backUp() error {
	for _, m := range f.of.processes {
		m.signal(syscall.SIGSTOP)
		defer m.signal(syscall.SIGCONT)
		within(time.Second, m.frozen)
	}
	if err := os.RemoveAll(f.path() + ".backup"); err != nil {
		return err
	}
	return os.CopyFS(f.path()+".backup", os.DirFS(f.path()))
}

func (f folder) restore() error {
	for _, m := range f.of.processes {
		m.stop(syscall.SIGKILL)
		defer m.start()
	}
	if err := os.RemoveAll(f.path()); err != nil {
		return err
	}
	return os.Rename(f.path()+".backup", f.path())
}
