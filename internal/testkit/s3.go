package testkit

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The only keys that an S3 accepts, and its region.
const (
	S3AccessKey = "tester"
	S3SecretKey = "only-for-tests"
	S3Region    = "us-east-1"
)

// S3 is a SeaweedFS server on loopback, with one empty bucket. Let subtests share it: version 4.18
// holds back all writes but the first until it has run for 15 s.
type S3 struct {
	t        testing.TB
	Client   *minio.Client
	Endpoint string // http://127.0.0.1:port
	Bucket   string
}

// NewS3 starts a server that ends with the test.
func NewS3(t testing.TB) *S3 {
	t.Helper()
	folder := t.TempDir()
	identities := fmt.Sprintf(`{"identities": [{"name": "tester", "credentials": [{"accessKey": %q, "secretKey": %q}],
		"actions": ["Admin", "Read", "List", "Tagging", "Write"]}]}`, S3AccessKey, S3SecretKey)
	Must(t, os.WriteFile(filepath.Join(folder, "s3.json"), []byte(identities), 0o600))
	args := []string{"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=100MiB", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	var log bytes.Buffer
	server := exec.Command(Env(t, "PAWL_TEST_WEED"), args...)
	server.Dir, server.Stdout, server.Stderr, server.Env = folder, &log, &log, []string{"HOME=" + folder}
	Must(t, server.Start())
	ready := false
	t.Cleanup(func() {
		_ = server.Process.Kill() // it may have ended
		if _ = server.Wait(); !ready {
			t.Log(log.String())
		}
	})
	address := fmt.Sprintf("127.0.0.1:%d", ports[0])
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(S3AccessKey, S3SecretKey, ""), Region: S3Region, MaxRetries: 1})
	Must(t, err)
	s := &S3{t: t, Client: client, Endpoint: "http://" + address, Bucket: "lake"}
	Await(t, "SeaweedFS to store an object", func() bool {
		_ = client.MakeBucket(t.Context(), s.Bucket, minio.MakeBucketOptions{}) // an earlier attempt may have
		_, err := client.PutObject(t.Context(), s.Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err == nil
	})
	s.Remove("ready")
	ready = true
	return s
}

func freePorts(t testing.TB, count int) (ports []int) {
	t.Helper()
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		defer listener.Close() // only once all are chosen, so that they differ
		address, _ := listener.Addr().(*net.TCPAddr)
		ports = append(ports, address.Port)
	}
	return ports
}

// Settings is a prefix of the bucket as the keys of a `source` or `destination`, to go between braces.
func (s *S3) Settings(prefix string) string {
	return fmt.Sprintf("path: 's3://%s/%s', endpoint: '%s', region: %s, access_key: %s, secret_key: %s",
		s.Bucket, prefix, s.Endpoint, S3Region, S3AccessKey, S3SecretKey)
}

// Put stores an object.
func (s *S3) Put(key string, content []byte) {
	s.t.Helper()
	_, err := s.Client.PutObject(s.t.Context(), s.Bucket, key, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	Must(s.t, err)
}

// Get reads an object.
func (s *S3) Get(key string) []byte {
	s.t.Helper()
	object, err := s.Client.GetObject(s.t.Context(), s.Bucket, key, minio.GetObjectOptions{})
	Must(s.t, err)
	defer object.Close()
	content, err := io.ReadAll(object)
	Must(s.t, err)
	return content
}

// Remove deletes an object.
func (s *S3) Remove(key string) {
	s.t.Helper()
	Must(s.t, s.Client.RemoveObject(s.t.Context(), s.Bucket, key, minio.RemoveObjectOptions{}))
}

// Keys lists the objects below a prefix.
func (s *S3) Keys(prefix string) (keys []string) {
	s.t.Helper()
	for object := range s.Client.ListObjectsIter(s.t.Context(), s.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		Must(s.t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}
