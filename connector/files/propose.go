package files

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/guess"
)

var (
	partitionValue = regexp.MustCompile(`=[^/]*/`)
	dataFile       = regexp.MustCompile(`(?i)\.(csv|tsv|json|jsonl|ndjson|parquet|avro|xlsx)(\.gz|\.zst)?$`)
	numbered       = regexp.MustCompile(`\d+([-_.T]\d+)*`)
	digit          = regexp.MustCompile(`\d`)
	// Spark, Arrow and DuckDB name the parts of a table so.
	uniqueID = regexp.MustCompile(`[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}`)
	partName = regexp.MustCompile(`^(part|data)?\PL*\*\PL*(c\PL+)?$`)
	globChar = regexp.MustCompile(`[*?\[\]{}\\]`)
)

// propose implements connector.Proposer. A file or a glob is one stream. In a folder, each family of files is.
func propose(_ context.Context, at connector.Location) (*connector.Proposal, error) {
	folder, patterns := findPatterns(at.Text)
	if patterns == nil {
		return nil, nil
	}
	absolute, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	path, err := filepath.Rel(at.Folder, absolute)
	if err != nil || strings.HasPrefix(path, "../..") {
		path = absolute
	}
	p := &connector.Proposal{Name: filepath.Base(absolute), Source: []connector.Setting{{Key: "path", Value: connector.Plain(path), Comment: "from this file's folder"}}}
	names := connector.Names{}
	for _, pattern := range patterns {
		stream, err := proposeStream(folder, pattern, at.Encoding)
		if err != nil && len(patterns) > 1 {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			p.Streams = append(p.Streams, connector.Setting{Comment: "Left out: " + cause})
			continue
		} else if err != nil {
			return nil, err
		}
		stem, _, _ := strings.Cut(filepath.Base(pattern), ".")
		if partName.MatchString(stem) {
			stem = filepath.Base(absolute)
		}
		name := names.Stream(numbered.ReplaceAllString(stem, ""))
		if p.Streams = append(p.Streams, connector.Setting{Key: name, Below: stream}); len(patterns) == 1 {
			p.Name = name
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has no data file that can be read\n  Give one file, to see why, or a glob such as '%[1]s/**/*.csv'", folder)
	}
	return p, nil
}

// findPatterns gives the globs that a location stands for, or nil if it is nothing on the disk.
func findPatterns(location string) (folder string, patterns []string) {
	info, err := os.Stat(location)
	switch {
	case err == nil && !info.IsDir():
		return filepath.Dir(location), []string{literal(filepath.Base(location))}
	case err != nil && (strings.Contains(location, "://") || !globChar.MatchString(location)):
		return "", nil
	case err != nil:
		folder, pattern := doublestar.SplitPattern(location)
		if len(matches(folder, pattern)) == 0 {
			return "", nil
		}
		return folder, []string{pattern}
	}
	return location, families(location)
}

func literal(name string) string { return globChar.ReplaceAllString(name, "?") }

// families gives a glob for each set of a folder's files whose paths differ only in numbers, ids and partitions.
func families(folder string) []string {
	members := map[string][]string{}
	for level := "*"; ; level = "*=*/" + level {
		for _, name := range matches(folder, level) {
			if dataFile.MatchString(name) {
				shape := uniqueID.ReplaceAllString(partitionValue.ReplaceAllString(literal(name), "=*/"), "*")
				family := numbered.ReplaceAllString(shape, "[0-9]*")
				members[family] = append(members[family], shape)
			}
		}
		if below, _ := doublestar.Glob(os.DirFS(folder), strings.TrimSuffix(level, "*")+"*=*"); len(below) == 0 {
			break
		}
	}
	patterns := []string{}
	for family, shapes := range members {
		if len(matches(folder, family)) <= len(shapes) {
			patterns = append(patterns, family)
			continue
		}
		for _, shape := range shapes { // sales-[0-9]*.csv would take sales-2026-returns.csv too
			patterns = append(patterns, digit.ReplaceAllString(shape, "[0-9]"))
		}
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

func matches(folder, pattern string) []string {
	names, _ := doublestar.Glob(os.DirFS(folder), pattern, doublestar.WithFilesOnly()) // a bad pattern matches nothing
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return isScratch(name, pattern) })
}

func proposeStream(folder, pattern, encoding string) ([]connector.Setting, error) {
	var contents []guess.Content
	for _, name := range matches(folder, pattern) {
		contents = append(contents, guess.Content{
			Name: name, Given: maps.Collect(partitions(name)), Open: func() (io.ReadCloser, error) { return os.Open(filepath.Join(folder, name)) },
		})
	}
	if contents == nil {
		return nil, fmt.Errorf("%s cannot be listed, or is no plain file", filepath.Join(folder, pattern))
	}
	settings, err := guess.Stream(contents, encoding)
	from := connector.Setting{Key: "from", Value: pattern, Comment: "a glob: with a * in it, later files are read as they come"}
	return append([]connector.Setting{from}, settings...), err
}
