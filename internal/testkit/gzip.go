package testkit

import (
	"bytes"
	"compress/gzip"
	"io"
)

// Gzipped compresses text.
func Gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text) // a buffer takes everything
	_ = w.Close()
	return packed.String()
}
