package filesink

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/bucket"
)

// objects is a store in a bucket, in which a draft is a multipart upload that has not been completed.
//
// A conditional PUT of the file would be no fence: its tag is a hash of its content, which can
// come back to what a frozen writer last saw. An upload that has been aborted stays so.
type objects struct{ *bucket.Bucket }

// partSize, times the 10,000 parts that S3 allows, bounds a file.
const partSize = 64 << 20

func (o objects) core() minio.Core { return minio.Core{Client: o.Client} }

func (o objects) where(home, name string) string { return o.URL(home + name) }

func (o objects) list(ctx context.Context, home string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for object := range o.Client.ListObjectsIter(ctx, o.Name, minio.ListObjectsOptions{Prefix: o.Prefix + home, Recursive: true}) {
			if !yield(strings.TrimPrefix(object.Key, o.Prefix+home), o.Classify(object.Err)) {
				return
			}
		}
		if ctx.Err() != nil { // which ends a listing without a word
			yield("", context.Cause(ctx))
		}
	}
}

// get copies an object and returns its tag, which is empty if there is none.
func (o objects) get(ctx context.Context, name string, into io.Writer) (string, error) {
	body, info, _, err := o.core().GetObject(ctx, o.Name, o.Prefix+name, minio.GetObjectOptions{})
	if bucket.IsMissing(err) {
		return "", nil
	} else if err != nil {
		return "", o.Classify(err)
	}
	defer body.Close()
	_, err = io.Copy(into, body)
	return `"` + info.ETag + `"`, o.Classify(err)
}

func (o objects) open(ctx context.Context, home, name string) (*os.File, error) {
	file, err := scratch()
	if err != nil {
		return nil, err
	}
	if tag, err := o.get(ctx, home+name, file); err != nil || tag == "" {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (o objects) load(ctx context.Context, home string) ([]byte, string, error) {
	var content bytes.Buffer
	tag, err := o.get(ctx, home+stateFile, &content)
	return content.Bytes(), tag, err
}

func (o objects) swap(ctx context.Context, home, version string, content []byte) (string, error) {
	options := minio.PutObjectOptions{DisableMultipart: true}
	if version == "" {
		options.SetMatchETagExcept("*")
	} else {
		options.SetMatchETag(strings.Trim(version, `"`))
	}
	info, err := o.Client.PutObject(ctx, o.Name, o.Prefix+home+stateFile, bytes.NewReader(content), int64(len(content)), options)
	switch {
	case bucket.IsChanged(err) || bucket.IsMissing(err):
		return "", connector.ErrFenced
	case minio.ToErrorResponse(err).StatusCode == http.StatusNotImplemented:
		return "", unconditional(o.URL(""))
	}
	return `"` + info.ETag + `"`, o.Classify(err)
}

func (o objects) draft(ctx context.Context, home, name string, write func(*os.File) error) (draft, error) {
	d, key := draft{Name: name}, o.Prefix+home+name
	file, err := scratch()
	if err != nil {
		return d, err
	}
	defer file.Close()
	if err := write(file); err != nil {
		return d, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return d, err
	}
	if d.ID, err = o.core().NewMultipartUpload(ctx, o.Name, key, minio.PutObjectOptions{}); err != nil {
		return d, o.Classify(err)
	}
	for at := int64(0); at < size || at == 0; at += partSize {
		length := min(partSize, size-at)
		part, err := o.core().PutObjectPart(ctx, o.Name, key, d.ID, len(d.parts)+1, io.NewSectionReader(file, at, length), length, minio.PutObjectPartOptions{})
		if err != nil {
			abandon(ctx, o, home, d)
			return d, o.Classify(err)
		}
		d.parts = append(d.parts, part.ETag)
	}
	return d, nil
}

// removal leaves the file empty, since nothing could stop a frozen writer's DELETE on every server.
func (objects) removal(_ string, d draft) (draft, error) { return d, nil }

func (o objects) publish(ctx context.Context, home string, d draft) error {
	parts := make([]minio.CompletePart, len(d.parts))
	for i, tag := range d.parts {
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: tag}
	}
	_, err := o.core().CompleteMultipartUpload(ctx, o.Name, o.Prefix+home+d.Name, d.ID, parts, minio.PutObjectOptions{})
	return o.Classify(err)
}

func (o objects) discard(ctx context.Context, home string, d draft) error {
	err := o.core().AbortMultipartUpload(ctx, o.Name, o.Prefix+home+d.Name, d.ID)
	if minio.ToErrorResponse(err).Code == minio.NoSuchUpload {
		return nil
	}
	return o.Classify(err)
}

// sweep leaves uploads to the bucket's lifecycle rule, since not every server lists them by prefix.
func (objects) sweep(string) error { return nil }
