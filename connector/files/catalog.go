package files

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/offsets"
)

// content is what a file is known by.
type content struct {
	format.Mark
	Head   string `json:"head,omitempty"`   // a hash of its first bytes, which saves hashing all of a file that is plainly new
	Values string `json:"values,omitempty"` // those that its path gives
}

type contentID struct{ sum, values string }

func (c content) id() contentID { return contentID{c.Sum, c.Values} }

// file is the position of one file. Its key is its rank and its label is its path.
type file struct {
	rank uint32
	path string

	content // as far as it was read
	// Done says that this was the whole file.
	Done bool `json:"done,omitempty"`
	// Growing says that it was being appended to at the time.
	Growing bool `json:"growing,omitempty"`
	// Open says that more bytes could change the last row, so that growth is a rewrite.
	Open bool `json:"open,omitempty"`
	// Copy says that the file was not read, since another with the same content was.
	Copy    bool `json:"copy,omitempty"`
	Refused bool `json:"refused,omitempty"`
	// Spoiled says that it was refused after some of its rows were published, so that it has to be read from its top.
	Spoiled bool  `json:"spoiled,omitempty"`
	Stamp   stamp `json:"stamp"`
	// Reliable says that the same stamp proves the same content.
	Reliable bool   `json:"reliable,omitempty"`
	Keys     uint64 `json:"keys,string,omitempty"` // see connector.Writer
	// RejectedUnder is stream.reading as it was when the file had rejects.
	RejectedUnder string `json:"rejected_under,omitempty"`
}

// hasRows tells whether the topic may hold rows of this file.
func (f *file) hasRows() bool { return f.Offset > 0 && !f.Copy }

// formerPrefix starts the key of a content that some file once had.
const formerPrefix = "was "

// catalog is a stream's positions.
type catalog struct {
	stream string
	files  []*file // by rank
	byPath map[string]*file
	former []content     // that no file has any more
	index  *contentIndex // nil until a file has changed
}

// contentIndex knows the contents that were read to their end.
type contentIndex struct {
	whole map[contentID]*file // with the file if it still has it
	heads map[string]bool
}

func loadCatalog(stream string, positions []offsets.Position) (*catalog, error) {
	c := &catalog{stream: stream, byPath: make(map[string]*file, len(positions))}
	files := make([]file, len(positions))
	for i, position := range positions {
		f := &files[i]
		if err := f.load(position); err != nil {
			return nil, err
		}
		if strings.HasPrefix(position.Key, formerPrefix) {
			c.former = append(c.former, f.content)
			continue
		}
		rank, err := strconv.ParseUint(position.Key, 10, 32)
		if err != nil {
			return nil, err
		}
		f.rank, f.path = uint32(rank), position.Label
		c.files, c.byPath[f.path] = append(c.files, f), f
	}
	slices.SortFunc(c.files, func(a, b *file) int { return cmp.Compare(a.rank, b.rank) })
	return c, nil
}

func (c *catalog) contents() *contentIndex {
	if c.index == nil {
		c.index = &contentIndex{whole: make(map[contentID]*file, len(c.files)), heads: make(map[string]bool, len(c.files))}
		for _, whole := range c.former {
			c.index.remember(whole, nil)
		}
		for _, f := range c.files {
			if f.Done && !f.Copy {
				c.index.remember(f.content, f)
			}
		}
	}
	return c.index
}

func (c *contentIndex) remember(whole content, holder *file) {
	if c.heads[whole.Head] = true; holder != nil || c.whole[whole.id()] == nil {
		c.whole[whole.id()] = holder
	}
}

// add gives a path the next rank.
func (c *catalog) add(path string) *file {
	f := &file{rank: 1, path: path}
	if len(c.files) > 0 {
		f.rank = c.files[len(c.files)-1].rank + 1
	}
	c.files, c.byPath[path] = append(c.files, f), f
	return f
}

// move gives a file another path, and returns the positions that say so. Any file that had the path is left without one.
func (c *catalog) move(f *file, path string) (positions []offsets.Position) {
	if replaced := c.byPath[path]; replaced != nil {
		positions = c.move(replaced, fmt.Sprintf("%s/(replaced %d)", path, replaced.rank))
	}
	delete(c.byPath, f.path)
	f.path, c.byPath[path] = path, f
	return append(positions, c.positions(f, *f)...)
}

// leaves tells whether a change takes from a file a content that could be sent again.
// A log that is being written has countless lengths, and none of them is.
func (f *file) leaves(next file) bool {
	return f.Done && (!f.Growing || !next.Growing) && !f.Copy && f.id() != next.id()
}

// positions are those that record a change of a file.
func (c *catalog) positions(f *file, next file) []offsets.Position {
	positions := []offsets.Position{offsets.NewPosition(c.stream, offsets.UnitKey(next.rank), next.path, next)}
	if f.leaves(next) {
		positions = append(positions, offsets.NewPosition(c.stream, formerPrefix+f.Sum+" "+f.Values, "", f.content))
	}
	return positions
}

// change replaces what is known of a file, and returns the positions that say so.
func (c *catalog) change(f *file, next file) []offsets.Position {
	positions, index := c.positions(f, next), c.contents()
	if index.whole[f.id()] == f {
		delete(index.whole, f.id())
	}
	if f.leaves(next) {
		index.remember(f.content, nil)
	}
	if *f = next; f.Done && !f.Copy {
		index.remember(f.content, f)
	}
	return positions
}
