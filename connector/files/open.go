package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector/format"
)

// opened is a file's content as it was when it was listed, whatever has been appended since.
type opened struct {
	*format.Input
	stored
	unread *io.LimitedReader
}

func (f *follower) open(seen sighting, final bool) (*opened, error) {
	return f.openPart(seen, final, 0, math.MaxInt64)
}

// openPart starts at a stored byte, and gives at most so much content.
func (f *follower) openPart(seen sighting, final bool, from, most int64) (*opened, error) {
	file, err := f.store.open(f.ctx, seen, from)
	if err != nil {
		return nil, err
	}
	unread := &io.LimitedReader{R: file, N: seen.stamp.Size - from}
	text, err := f.options.Text(unread)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	o := &opened{format.NewInput(io.LimitReader(text, most), final), file, unread}
	if local, ok := file.(io.ReaderAt); ok {
		o.Stored = io.NewSectionReader(local, 0, seen.stamp.Size)
	}
	return o, nil
}

func (o *opened) close() {
	o.Input.Close()
	_ = o.stored.Close() // it was only read
}

// head hashes the first two lines, or 256 bytes. Whole is false if there is not that much yet.
func (o *opened) head() (hash string, whole bool) {
	const size = 256
	start := o.Peek(size)
	lines := bytes.SplitAfterN(start, []byte{'\n'}, 3)
	if whole = len(start) == size || len(lines) == 3; len(lines) == 3 {
		start = start[:len(start)-len(lines[2])]
	}
	return fmt.Sprintf("%016x", xxh3.Hash(start)), whole
}

// identify hashes a whole file if it could be, or could become, a copy of one that was read.
func (f *follower) identify(seen sighting, final bool) (whole content, suspect bool, err error) {
	if len(f.contents().heads) == 0 {
		return whole, false, nil
	}
	o, err := f.open(seen, final)
	if err != nil {
		return whole, false, err
	}
	defer o.close()
	head, known := o.head()
	if !f.contents().heads[head] {
		return whole, !known, o.Err()
	}
	o.Skip(math.MaxInt64)
	return content{Mark: o.Mark(), Head: head, Values: f.glob.identity(seen.path)}, true, o.Err()
}

// bookmark spares a large file that grows from being hashed whole at each growth. An edit that comes with
// a growth is found when the bookmark expires, or at the next start, since the position is not Reliable till then.
type bookmark struct {
	*format.Bookmark
	stamp   stamp
	expires time.Time
}

// A file of this size has a bookmark, for at least so long.
const (
	bookmarkedSize = 1 << 20
	bookmarkLife   = time.Minute
)

// trusts tells whether a file has a bookmark at its position.
func (f *follower) trusts(known *file) bool {
	b := f.bookmarks[known.rank]
	return b != nil && b.Bookmark != nil && b.Mark == known.Mark && time.Now().Before(b.expires)
}

// reach opens the file after what was read of it, and finds out whether that is still there.
func (v *visit) reach() (*opened, error) {
	if b := v.bookmarks[v.file.rank]; v.trusts(v.file) && b.FromEnd <= b.stamp.Size && (v.stamp == b.stamp || v.stamp.Inode == b.stamp.Inode && v.stamp.Size > b.stamp.Size) {
		if rest, err := v.openPart(v.sighting, v.final, b.stamp.Size-b.FromEnd, math.MaxInt64); err == nil {
			if v.trusting = rest.Resume(b.Bookmark); v.trusting {
				v.sound = true
				return rest, nil
			}
			rest.close() // it was rewritten, or its content is not its stored bytes
		}
	}
	delete(v.bookmarks, v.file.rank)
	rest, err := v.open(v.sighting, v.final)
	if err != nil {
		return nil, err
	}
	v.sound = v.file.Values == v.glob.identity(v.path) && rest.Reaches(v.file.Mark)
	if v.sound && v.file.Offset >= bookmarkedSize && v.stamp.Size > v.file.Stamp.Size {
		v.bookmarks[v.file.rank] = &bookmark{expires: time.Now().Add(max(bookmarkLife, restPerLook*time.Since(v.started)))}
	}
	return rest, nil
}

func (v *visit) keepBookmark(rest *opened) {
	if b := v.bookmarks[v.file.rank]; b != nil {
		b.Bookmark, b.stamp = rest.Bookmark(), v.stamp
	}
}
