package files

import (
	"errors"
	"slices"

	"github.com/pawl/pawl/connector/format"
)

// promoteCopies makes a copy the file itself once the original has gone, as if that had been renamed.
func (p *pass) promoteCopies() error {
	for _, known := range p.files {
		if !known.Copy || !p.has(known) || p.contents().whole[known.id()] == nil {
			continue
		}
		original := p.contents().whole[known.id()]
		if !p.has(original) {
			if err := p.out.Advance(p.move(original, known.path)...); err != nil {
				return err
			}
		}
	}
	return nil
}

// followRenames moves each file that has left its path to the new path that has its content, so that it keeps its rank.
func (p *pass) followRenames(listed []sighting) error {
	if len(listed) == 0 {
		return nil
	}
	byInode, unfinished, anyLeft := map[uint64]*file{}, []*file(nil), false
	for _, known := range p.files {
		now, present := p.find(known.path)
		if known.Offset == 0 || present && now.Inode == known.Stamp.Inode {
			continue
		}
		if byInode[known.Stamp.Inode], anyLeft = known, true; !present && !known.Done {
			unfinished = append(unfinished, known)
		}
	}
	for _, seen := range listed {
		there := p.byPath[seen.path]
		if !anyLeft || there != nil && (there.Offset == 0 || there.Stamp.Inode == seen.stamp.Inode) {
			continue
		}
		moved, err := p.origin(seen, append([]*file{byInode[seen.stamp.Inode]}, unfinished...))
		if outage, ok := errors.AsType[*format.Outage](err); ok {
			return outage.Cause
		}
		if err != nil || moved == nil || moved == there { // a file that cannot be read is refused when its turn comes
			continue
		}
		delete(byInode, moved.Stamp.Inode)
		unfinished = slices.DeleteFunc(unfinished, func(f *file) bool { return f == moved })
		if err := p.out.Advance(p.move(moved, seen.path)...); err != nil {
			return err
		}
	}
	return nil
}

// origin finds the known file that a new path holds: one of the likely ones, perhaps grown, or any missing one, unchanged.
func (p *pass) origin(seen sighting, likely []*file) (*file, error) {
	for _, known := range likely {
		if known != nil && p.complete.IsSet() && (known.Stamp.Inode != seen.stamp.Inode || known.Stamp.Modified != seen.stamp.Modified) {
			continue
		}
		if known == nil || known.Values != p.glob.identity(seen.path) {
			continue
		}
		opened, err := p.open(seen, true)
		if err != nil {
			return nil, err
		}
		same := opened.Reaches(known.Mark)
		if opened.close(); same {
			return known, nil
		}
	}
	if p.complete.IsSet() { // the same content, sent again, is the state of a later time
		return nil, nil
	}
	whole, _, err := p.identify(seen, true)
	if holder := p.contents().whole[whole.id()]; holder != nil && !p.has(holder) {
		return holder, err
	}
	return nil, err
}
