package files

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/offsets"
)

// Examine implements connector.Examiner. It lists the files, and reads the header of the newest.
func (s *source) Examine(ctx context.Context, task connector.Task, _ []offsets.Position) (connector.Examination, error) {
	st := s.streams[slices.IndexFunc(s.streams, func(st *stream) bool { return st.Name == task.Name })]
	catches := "New, growing and rewritten files are read, and a copy of one adds nothing."
	if !st.complete.IsSet() {
		catches += " A row that leaves the files is kept."
	}
	f := s.follow(ctx, st, nil)
	listed, err := f.list()
	if listed = slices.DeleteFunc(listed, func(seen sighting) bool { return seen.stamp.Size == 0 }); len(listed) == 0 && err == nil {
		catches += " No file matches yet."
	} else if err == nil {
		newest := slices.MaxFunc(listed, func(a, b sighting) int { return cmp.Compare(a.stamp.Modified, b.stamp.Modified) })
		err = f.examine(newest)
	}
	found := connector.Examination{Catches: map[string]string{st.Name: catches}}
	if fatal := connector.AsFatal(err); fatal != nil {
		found.Problems, err = []*connector.Fatal{fatal.Of(st.Name)}, nil
	}
	return found, err
}

func (f *follower) examine(seen sighting) error {
	settled := time.Since(time.Unix(0, seen.stamp.Modified)) >= f.settle
	in, err := f.open(seen, settled)
	if err == nil {
		defer in.close()
		_, err = format.Open(seen.path, in.Input, f.options, format.Target{Builder: f.Rules.NewBuilder(), Given: f.glob.values(seen.path), Where: f.where})
	}
	if refused, ok := errors.AsType[*connector.Refused](err); ok {
		return connector.Fatalf(connector.SourceRefused, "%s %s", seen.path, refused.Reason).Hint("%s", refused.Next)
	}
	if _, outage := errors.AsType[*format.Outage](err); outage {
		return err
	}
	if err != nil && settled && !errors.Is(err, format.ErrUnfinished) {
		return connector.Fatalf(connector.SourceRefused, "%s cannot be read: %w", seen.path, err).Hint("Mend the file or its permissions, or narrow `from`.")
	}
	return nil
}
