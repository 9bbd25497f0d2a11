package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/minio/minio-go/v7"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector/bucket"
	"github.com/pawl/pawl/connector/format"
)

// prefix is a store in a bucket.
type prefix struct{ *bucket.Bucket }

func (p prefix) String() string { return p.URL("") }

// objectStamp has the ETag for an inode. A list gives times more exactly than an object's own headers do.
func objectStamp(info minio.ObjectInfo) stamp {
	return stamp{Size: info.Size, Modified: info.LastModified.Truncate(time.Second).UnixNano(), Inode: xxh3.HashString(info.ETag)}
}

func (p prefix) list(ctx context.Context, base, pattern string) (listed []sighting, err error) {
	folder := p.Prefix
	if base != "." {
		folder += base + "/"
	}
	literal := pattern[:strings.IndexAny(pattern+"*", `*?[{\`)]
	options := minio.ListObjectsOptions{Prefix: folder + literal, Recursive: strings.Contains(pattern, "/") || strings.Contains(pattern, "**")}
	for info := range p.Client.ListObjectsIter(ctx, p.Name, options) {
		if info.Err != nil {
			return nil, p.Classify(info.Err)
		}
		name := strings.TrimPrefix(info.Key, folder)
		if name == path.Clean(name) && doublestar.MatchUnvalidated(pattern, name) && !isScratch(name, pattern) { // a folder ends in a slash
			listed = append(listed, sighting{strings.TrimPrefix(info.Key, p.Prefix), objectStamp(info)})
		}
	}
	return listed, context.Cause(ctx) // which ends a list early
}

func (p prefix) failure(err error) error {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	switch {
	case bucket.IsMissing(err):
		return fs.ErrNotExist
	case answer.Code == "InvalidObjectState": // this one is in an archive
		return err
	}
	return &format.Outage{Cause: p.Classify(err)}
}

func (p prefix) stat(ctx context.Context, path string) (stamp, error) {
	info, err := p.Client.StatObject(ctx, p.Name, p.Prefix+path, minio.StatObjectOptions{})
	if err != nil {
		return stamp{}, p.failure(err)
	}
	return objectStamp(info), nil
}

func (prefix) glance([]string) []stamp { return nil }

func (p prefix) open(ctx context.Context, seen sighting, from int64) (stored, error) {
	var options minio.GetObjectOptions
	if from > 0 {
		_ = options.SetRange(from, 0) // it takes any start above 0
	}
	body, info, _, err := minio.Core{Client: p.Client}.GetObject(ctx, p.Name, p.Prefix+seen.path, options)
	if err != nil {
		return nil, p.failure(err)
	}
	if objectStamp(info).Inode != seen.stamp.Inode {
		return nil, &format.Outage{Cause: errors.Join(errChanged(seen), body.Close())}
	}
	return object{body, p}, nil
}

// object is one answer, and so one version.
type object struct {
	io.ReadCloser
	prefix prefix
}

func (object) unchanged() error { return nil }

func (o object) Read(into []byte) (int, error) {
	n, err := o.ReadCloser.Read(into)
	if err != nil && err != io.EOF { // a wrapped one is a connection's end, not the object's
		err = &format.Outage{Cause: o.prefix.Classify(err)}
	}
	return n, err
}
