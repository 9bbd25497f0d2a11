package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/quick"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/format"
	"github.com/pawl/pawl/internal/testkit"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/schema"
)

// metered is a folder that counts the bytes that are read, and can break down after so many of a file.
type metered struct {
	folder
	read, breakAfter int64
	afterList        func()
}

func (m *metered) open(ctx context.Context, seen sighting, from int64) (stored, error) {
	file, err := m.folder.open(ctx, seen, from)
	var content io.Reader = file
	if m.breakAfter > 0 {
		content = io.MultiReader(io.LimitReader(file, m.breakAfter), iotest.ErrReader(&format.Outage{Cause: io.ErrUnexpectedEOF}))
	}
	return meteredFile{file, io.TeeReader(content, m)}, err
}

// earlier dates changes back, so that a stamp is reliable at once.
const earlier = int64(time.Hour)

func (m *metered) list(ctx context.Context, base, pattern string) ([]sighting, error) {
	listed, err := m.folder.list(ctx, base, pattern)
	for i := range listed {
		listed[i].stamp.Changed -= earlier
	}
	if m.afterList != nil {
		m.afterList()
	}
	return listed, err
}

func (m *metered) glance(paths []string) []stamp {
	stamps := m.folder.glance(paths)
	for i := range stamps {
		stamps[i].Changed -= earlier
	}
	return stamps
}

func (m *metered) Write(p []byte) (int, error) {
	m.read += int64(len(p))
	return len(p), nil
}

type meteredFile struct {
	stored
	content io.Reader
}

func (m meteredFile) Read(p []byte) (int, error) { return m.content.Read(p) }

// recorder is an engine that keeps the positions, and tells how units were read.
type recorder struct {
	connector.Output
	connector.Writer
	builder   *schema.Builder
	positions map[string]offsets.Position
	story     []string
	rows      int
}

func (r *recorder) Begin(unit connector.Unit) (connector.Writer, error) {
	r.story, r.rows = append(r.story, [...]string{"first", "onward", "again", "witness"}[unit.Reading]), 0
	return r, nil
}

func (r *recorder) Advance(positions ...offsets.Position) error {
	for _, position := range positions {
		r.positions[position.Key] = position
	}
	return nil
}

func (r *recorder) Put(connector.Op, connector.Origin) bool {
	r.builder.Reset()
	r.rows++
	return true
}

func (r *recorder) Settle(_ string, positions ...offsets.Position) error {
	return r.Advance(positions...)
}
func (r *recorder) End(connector.Outcome)      { r.story = append(r.story, fmt.Sprint(r.rows)) }
func (r *recorder) Refuse(*connector.Refused)  { r.story = append(r.story, "refused") }
func (r *recorder) Row() *schema.Builder       { return r.builder }
func (*recorder) Full() bool                   { return false }
func (*recorder) Keys() uint64                 { return 0 }
func (*recorder) Consumed(int64)               {}
func (*recorder) Expect(string, int64)         {}
func (*recorder) Holding(string) bool          { return false }
func (*recorder) Shows(string, []string) error { return nil }

// following starts on a folder, from the recorder's positions. Each call of look tells what it read.
func following(t *testing.T, store *metered, out *recorder, changes ...func(*stream)) (look func() string) {
	rules, err := schema.Compile(schema.Spec{Key: []string{"id"}, Inputs: []schema.Input{{Column: schema.Column{Name: "id", Type: schema.Type{Kind: schema.Long}}}}})
	testkit.Must(t, err)
	st := &stream{Stream: connector.Stream{Name: "t", Rules: rules}}
	st.glob, _ = newGlob("*", rules)
	for _, change := range changes {
		change(st)
	}
	var positions []offsets.Position
	for _, position := range out.positions {
		positions = append(positions, position)
	}
	out.builder = rules.NewBuilder()
	f := (&source{store: store}).follow(t.Context(), st, out)
	f.catalog, err = loadCatalog("t", positions)
	testkit.Must(t, err)
	return func() string {
		out.story, store.read = nil, 0
		listed, err := f.list()
		if err == nil {
			_, _, err = f.scan(listed, nil)
		}
		if err != nil {
			return err.Error()
		}
		return strings.Join(out.story, " ")
	}
}

func TestAGrowingFileIsNotHashedWholeEachTime(t *testing.T) {
	store, out := &metered{folder: folder(t.TempDir())}, &recorder{positions: map[string]offsets.Position{}}
	file, err := os.Create(filepath.Join(string(store.folder), "log.csv"))
	testkit.Must(t, err)
	defer file.Close()
	row := "1," + strings.Repeat("x", 997) + "\n"
	var written int64
	write := func(text string, at int64) {
		if written++; text != "" { // each write has a time of its own, however coarse the file system's clock
			_, err := file.WriteAt([]byte(text), at)
			testkit.Must(t, errors.Join(err, os.Chtimes(file.Name(), time.Time{}, time.Unix(written, 0))))
		}
	}
	size, look := int64(0), following(t, store, out)
	grow := func(text, want string, mostRead int64) {
		t.Helper()
		write(text, size)
		size += int64(len(text))
		if got := look(); got != want || store.read > mostRead {
			t.Fatalf("it read %d bytes, as %q and not %q", store.read, got, want)
		}
	}
	const little, all = 1 << 20, 20 << 20
	grow("\ufeffid,text\n"+strings.Repeat(row, 4000), "first 4000", all)
	grow(row, "onward 1", all)
	grow(row+row, "onward 2", little)
	grow("", "", 0)
	look = following(t, store, out) // the position has the hash of all of it
	grow("", "", all)
	grow(row, "onward 1", all)

	write("y", size-10) // near its end, an edit is found at once
	grow(row, "again 4005", all)
	grow(row, "onward 1", all)
	write("y", size/2) // so is one without growth
	grow("", "again 4006", all)
	grow(row, "onward 1", all)
	write("z", size/2) // and any other at the latest by the next start
	grow(row, "onward 1", little)
	look = following(t, store, out)
	grow("", "again 4008", all)
}

// Other files may take long to read, so by a file's turn its listing is old, and its marker may have come.
func TestAFileThatGrewSinceItWasListedIsNotFinished(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(*stream)
		first, second string
	}{
		"plain":    {func(*stream) {}, "first 1", "onward 2"},
		"complete": {func(st *stream) { st.complete.Table = true }, "", "first 3"},
		"marked":   {func(st *stream) { st.complete.Table, st.marker = true, "done" }, "", "first 3"},
	} {
		store := &metered{folder: folder(t.TempDir())}
		write := func(name, text string) { testkit.Must(t, os.WriteFile(store.locate(name), []byte(text), 0o600)) }
		write("a.csv", "id\n11\n2")
		store.afterList = func() {
			write("a.csv", "id\n11\n22\n33\n")
			write("done", "")
			store.afterList = nil
		}
		look := following(t, store, &recorder{positions: map[string]offsets.Position{}}, c.change)
		if first, second := look(), look(); first != c.first || second != c.second {
			t.Errorf("%s: it was read as %q and then %q", name, first, second)
		}
	}
}

func TestAStoreThatBreaksDownRefusesNoFileAndEndsNone(t *testing.T) {
	store, out := &metered{folder: folder(t.TempDir())}, &recorder{positions: map[string]offsets.Position{}}
	testkit.Must(t, os.WriteFile(filepath.Join(string(store.folder), "a.csv"), []byte("id\n"+strings.Repeat("123456789\n", 50_000)), 0o600))
	for _, store.breakAfter = range []int64{2, 1000, 400_003} {
		if got := following(t, store, out)(); got != io.ErrUnexpectedEOF.Error() {
			t.Fatalf("after %d bytes: %s", store.breakAfter, got)
		}
	}
	if store.breakAfter = 0; following(t, store, out)() != "first 50000" {
		t.Fatal(out.story)
	}
}

func TestAPositionIsLoadedAsItWasStored(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	var fill func(reflect.Value)
	fill = func(value reflect.Value) {
		for _, field := range value.Fields() {
			if field.Kind() == reflect.Struct {
				fill(field)
			} else if field.CanSet() {
				some, _ := quick.Value(field.Type(), random)
				field.Set(some)
			}
		}
	}
	for range 20 {
		var stored, loaded file
		fill(reflect.ValueOf(&stored).Elem())
		stored.Values += "&"
		position := offsets.NewPosition("t", "1", "a.csv", stored)
		if err := loaded.load(position); err != nil || loaded != stored {
			t.Fatalf("%s gave %+v, %v", position.Value, loaded, err)
		}
	}
	if err := new(file).load(offsets.Position{Value: []byte(`{"sum":1}`)}); !errors.Is(err, offsets.ErrCorrupt) {
		t.Error(err)
	}
}

func TestANewFileEndsALongRest(t *testing.T) {
	store := folder(t.TempDir())
	testkit.Must(t, os.Mkdir(store.locate("day=1"), 0o700))
	testkit.Must(t, os.Chtimes(store.locate("day=1"), time.Time{}, time.Unix(1, 0)))
	known, _ := loadCatalog("t", nil)
	known.add("day=1/a.csv")
	st := &stream{glob: &glob{base: ".", pattern: "*/*", rules: &schema.Rules{}}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p := pacer{follower: &follower{ctx: ctx, stream: st, catalog: known, store: store}, every: time.Millisecond}
	p.aim()
	_, err := p.look()
	testkit.Must(t, errors.Join(err, os.WriteFile(store.locate("day=1/b.csv"), nil, 0o600)))
	testkit.Must(t, p.rest(time.Hour, true))
}
