package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit"
)

// repeated is a start, and then a piece so many times.
type repeated struct {
	start, piece string
	times        int
}

func (r repeated) write(w io.Writer) error {
	_, err := io.WriteString(w, r.start)
	for n := 0; n < r.times && err == nil; n++ {
		_, err = io.WriteString(w, r.piece)
	}
	return err
}

// avroFile has one block of one row, which claims a size.
func avroFile(size int64, row string) string {
	long := func(n int64) string { return string(binary.AppendVarint(nil, n)) }
	text := func(s string) string { return long(int64(len(s))) + s }
	schema, sync := `{"type":"record","name":"r","fields":[{"name":"id","type":"long"},{"name":"a","type":"string"}]}`, strings.Repeat("s", 16)
	return "Obj\x01" + long(1) + text("avro.schema") + text(schema) + long(0) + sync + long(1) + long(size) + row + sync
}

// Each input would take far more than the 512 MB that the kernel allows the process, if it were taken at its word.
func TestInputPastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	megabyte := func(char string) string { return strings.Repeat(char, 1<<20) }
	hugeText := "\x02" + string(binary.AppendVarint(nil, 1<<40))
	for name, c := range map[string]struct {
		content repeated
		says    string
	}{
		"line.jsonl":   {repeated{`{"id":1,"a":"`, megabyte("x"), 600}, `16 MiB`},
		"field.csv":    {repeated{"id,a\n1,\"", megabyte("x"), 600}, `16 MiB`},
		"columns.csv":  {repeated{"id,a\n1,x\n2", megabyte(","), 15}, `fields`},
		"depth.jsonl":  {repeated{`{"id":1,"a":`, megabyte("["), 15}, `nested more than 200 deep`},
		"bomb.csv.gz":  {repeated{testkit.Gzipped("id,a\n1,"), testkit.Gzipped(megabyte("x")), 1000}, `500 times`},
		"block.avro":   {repeated{start: avroFile(1<<40, "")}, `64 MiB`},
		"string.avro":  {repeated{start: avroFile(int64(len(hugeText)), hugeText)}, `cannot be read`},
		"api/endless":  {repeated{`[{"id":1,"a":"`, megabyte("x"), 1 << 20}, `max_response`},
		"api/unpacked": {repeated{testkit.Gzipped(`[{"id":1,"a":"`), testkit.Gzipped(megabyte("x")), 1 << 20}, `max_response|500 times`},
	} {
		t.Run(name, func(t *testing.T) {
			folder, source, from := t.TempDir(), "{type: files, path: ., settle: 50ms}", name
			if path, served := strings.CutPrefix(name, "api"); served {
				api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if w.Header().Set("Content-Type", "application/json"); path == "/unpacked" {
						w.Header().Set("Content-Encoding", "gzip")
					}
					_ = c.content.write(w) // Pawl hangs up
				}))
				t.Cleanup(api.Close)
				source, from = fmt.Sprintf("{type: http, url: %q}", api.URL), path
			} else {
				file, err := os.Create(filepath.Join(folder, name))
				testkit.Must(t, err)
				testkit.Must(t, c.content.write(file))
				testkit.Must(t, file.Close())
			}
			yaml := fmt.Sprintf("name: %s\nkafka: {brokers: [%q]}\nsource: %s\nstreams: {t: {from: %s, key: [id], columns: {id: long, a: string}}}",
				testkit.Name(), testkit.Env(t, "KAFKA"), source, from)
			testkit.Must(t, os.WriteFile(filepath.Join(folder, "pawl.yaml"), []byte(yaml), 0o600))
			p := start(t, folder, "sh", "-c", "ulimit -d 500000 && exec pawl run --once")
			<-p.exited
			if code := p.ProcessState.ExitCode(); code != 1 && code != 3 || !regexp.MustCompile(c.says).MatchString(p.String()) {
				t.Errorf("it exited with %d, and should have said %q", code, c.says)
			}
		})
	}
}
