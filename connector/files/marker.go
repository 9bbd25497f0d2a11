package files

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/pawl/pawl/connector/format"
)

// marker is a stream's `ready`: the name of a file, in a file's folder, that says that it is finished.
type marker string

// In a marker's name these stand for the file's, with and without its ending.
const (
	fileToken = "{file}"
	stemToken = "{stem}"
)

func (m marker) check() error {
	if before, after, _ := m.around(); m != "" && (before+after == "" || strings.ContainsAny(before+after, "/{}*?")) {
		return errors.New(`this names a file beside each one that is finished, such as "{file}.done", "{stem}.ok" or _SUCCESS`)
	}
	return nil
}

func (m marker) around() (before, after string, own bool) {
	return strings.Cut(strings.Replace(string(m), stemToken, fileToken, 1), fileToken)
}

// is tells whether a path is a marker's, and so no data.
func (m marker) is(listed string) bool {
	if m == "" {
		return false
	}
	before, after, own := m.around()
	name := path.Base(listed)
	return name == string(m) || own && strings.HasPrefix(name, before) && strings.HasSuffix(name, after)
}

func (m marker) of(listed string) string {
	folder, name := path.Split(listed)
	stem := strings.TrimSuffix(strings.TrimSuffix(name, ".gz"), ".zst")
	return folder + strings.NewReplacer(fileToken, name, stemToken, strings.TrimSuffix(stem, path.Ext(stem))).Replace(string(m))
}

// consultMarker tells whether the file may be looked at. A marker makes it final at once, unless it is left from an
// earlier content. Then the file has to settle, and where a pause in its writing would delete rows, even that is not enough.
func (v *visit) consultMarker() (ready bool, err error) {
	if v.marker == "" || v.file.Done && v.file.Stamp == v.stamp {
		return true, nil
	}
	name := v.marker.of(v.path)
	found, err := v.store.stat(v.ctx, name)
	message := fmt.Sprintf("%s waits for its marker %s", v.path, name)
	switch outage, isOutage := errors.AsType[*format.Outage](err); {
	case isOutage:
		return false, outage.Cause
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return false, err
	case found.Modified >= v.stamp.Modified || !v.complete.IsSet():
		v.final = v.final || found.Modified >= v.stamp.Modified
		delete(v.unmarked, v.path)
		return true, nil
	default:
		message += ", which is older than it\n  If the file is finished, write the marker again."
	}
	if v.final && !v.unmarked[v.path] {
		v.unmarked[v.path] = true
		v.out.Warn(v.Name, message)
	}
	return false, nil
}
