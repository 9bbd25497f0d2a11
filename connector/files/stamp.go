package files

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// stamp is what the file system says of a file. While it stays the same, so does the content,
// since every write moves the change time, which no program can set.
type stamp struct {
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // nanoseconds from 1970
	Changed  int64  `json:"changed"`
	Inode    uint64 `json:"inode"`
}

func stampOf(folder int, path string) (s stamp, regular bool, err error) {
	var info unix.Stat_t
	if err := unix.Fstatat(folder, path, &info, 0); err != nil {
		return s, false, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stamp{info.Size, info.Mtim.Nano(), info.Ctim.Nano(), info.Ino}, info.Mode&unix.S_IFMT == unix.S_IFREG, nil
}

// reliable tells whether any write after the moment is sure to change the stamp: the
// file system's clock must have ticked since the last. Some tick only every two seconds.
func (s stamp) reliable(at time.Time) bool {
	tick := 20 * time.Millisecond
	if s.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return at.Sub(time.Unix(0, s.Changed)).Abs() > tick
}
