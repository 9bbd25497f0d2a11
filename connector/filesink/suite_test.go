package filesink

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/internal/testkit"
)

// shelf is a destination as others see it. It reads and edits files with none of the sink's code.
type shelf struct {
	t      *testing.T
	format string
	root   string      // a folder, or a prefix
	s3     *testkit.S3 // nil for a folder
}

func newShelf(t *testing.T, format string, s3 *testkit.S3) *shelf {
	if s3 != nil {
		return &shelf{t, format, testkit.Name() + "/", s3}
	}
	return &shelf{t, format, t.TempDir() + "/", nil}
}

func (s *shelf) settings() string {
	if s.s3 != nil {
		return fmt.Sprintf("{type: files, format: %s, %s}", s.format, s.s3.Settings(s.root))
	}
	return fmt.Sprintf("{type: files, format: %s, path: %q}", s.format, s.root)
}

// all lists every file, below the root.
func (s *shelf) all() (names []string) {
	if s.s3 != nil {
		for _, key := range s.s3.Keys(s.root) {
			names = append(names, strings.TrimPrefix(key, s.root))
		}
		return names
	}
	testkit.Must(s.t, fs.WalkDir(os.DirFS(s.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// glob lists what **/*.format matches.
func (s *shelf) glob() []string {
	return slices.DeleteFunc(s.all(), func(name string) bool { return filepath.Ext(name) != "."+s.format })
}

func (s *shelf) get(name string) []byte {
	if s.s3 != nil {
		return s.s3.Get(s.root + name)
	}
	content, err := os.ReadFile(s.root + name)
	testkit.Must(s.t, err)
	return content
}

func (s *shelf) put(name string, content []byte) {
	if s.s3 != nil {
		s.s3.Put(s.root+name, content)
	} else {
		testkit.Must(s.t, os.WriteFile(s.root+name, content, 0o600))
	}
}

func (s *shelf) remove(name string) {
	if s.s3 != nil {
		s.s3.Remove(s.root + name)
	} else {
		testkit.Must(s.t, os.Remove(s.root+name))
	}
}

// sheet is a file's rows as text, by column.
type sheet struct {
	rows []map[string]string
	// save spells the file with only some of its rows, in that order, and with the names that they now have.
	save func(rows []int) []byte
}

func (s *shelf) read(name string) *sheet {
	return map[string]func(*testing.T, []byte) *sheet{"parquet": readParquet, "csv": readCSV, "jsonl": readJSON}[s.format](s.t, s.get(name))
}

func readCSV(t *testing.T, content []byte) *sheet {
	records, err := csv.NewReader(bytes.NewReader(content)).ReadAll()
	testkit.Must(t, err)
	s := &sheet{}
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, name := range records[0] {
			row[name] = record[i]
		}
		s.rows = append(s.rows, row)
	}
	s.save = func(rows []int) []byte {
		var out bytes.Buffer
		kept := records[:1:1]
		for _, i := range rows {
			records[i+1][1] = s.rows[i]["name"]
			kept = append(kept, records[i+1])
		}
		testkit.Must(t, csv.NewWriter(&out).WriteAll(kept))
		return out.Bytes()
	}
	return s
}

func readJSON(t *testing.T, content []byte) *sheet {
	s, decoder := &sheet{}, json.NewDecoder(bytes.NewReader(content))
	var objects []map[string]any
	for decoder.UseNumber(); decoder.More(); {
		object, row := map[string]any{}, map[string]string{}
		testkit.Must(t, decoder.Decode(&object))
		for name, value := range object {
			if row[name] = ""; value != nil {
				row[name] = fmt.Sprint(value)
			}
		}
		objects, s.rows = append(objects, object), append(s.rows, row)
	}
	s.save = func(rows []int) []byte {
		var out bytes.Buffer
		for _, i := range rows {
			objects[i]["name"] = s.rows[i]["name"]
			testkit.Must(t, json.NewEncoder(&out).Encode(objects[i]))
		}
		return out.Bytes()
	}
	return s
}

func readParquet(t *testing.T, content []byte) *sheet {
	file, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)))
	testkit.Must(t, err)
	s, fields, values := &sheet{}, file.Schema().Fields(), parquet.NewRowBuffer[any](file.Schema())
	for _, group := range file.RowGroups() {
		_, err := parquet.CopyRows(values, group.Rows())
		testkit.Must(t, err)
	}
	records := make([]parquet.Row, values.NumRows())
	if _, err := values.Rows().ReadRows(records); !errors.Is(err, io.EOF) {
		testkit.Must(t, err)
	}
	for _, record := range records {
		row := map[string]string{}
		for i, value := range record {
			switch name, kind := fields[i].Name(), fields[i].Type().String(); {
			case value.IsNull():
				row[name] = ""
			case strings.HasPrefix(kind, "TIMESTAMP"):
				row[name] = time.UnixMicro(value.Int64()).UTC().Format("2006-01-02T15:04:05.000000Z")
			case strings.HasPrefix(kind, "DECIMAL"):
				row[name] = fmt.Sprintf("%d.%02d", value.Int64()/100, value.Int64()%100)
			default:
				row[name] = value.String()
			}
		}
		s.rows = append(s.rows, row)
	}
	s.save = func(rows []int) []byte {
		var out bytes.Buffer
		writer := parquet.NewWriter(&out, file.Schema())
		for _, i := range rows {
			if name := s.rows[i]["name"]; name != "" {
				records[i][1] = parquet.ValueOf(name).Level(0, 1, 1)
			}
			_, err := writer.WriteRows(records[i : i+1])
			testkit.Must(t, err)
		}
		testkit.Must(t, writer.Close())
		return out.Bytes()
	}
	return s
}

func (s *shelf) stored() (stored []connectortest.Stored) {
	for _, name := range s.glob() {
		for _, row := range s.read(name).rows {
			id, _ := strconv.ParseInt(row["id"], 10, 64)
			found := connectortest.Stored{Row: connectortest.Row{ID: id, Name: row["name"], Amount: row["amount"]}, Own: map[string]string{}}
			for column, text := range row {
				if column[0] == '_' {
					found.Own[column] = text
				}
			}
			stored = append(stored, found)
		}
	}
	return stored
}

// damage also reverses the files that it edits, as sorting them in a spreadsheet might.
func (s *shelf) damage(remove, change int64) {
	for _, name := range s.glob() {
		sheet, edited := s.read(name), false
		var kept []int
		for i, row := range slices.Backward(sheet.rows) {
			id, _ := strconv.ParseInt(row["id"], 10, 64)
			if edited = edited || id == remove || id == change; id == change {
				row["name"] = strings.ToUpper(row["name"])
			}
			if id != remove {
				kept = append(kept, i)
			}
		}
		if edited {
			s.put(name, sheet.save(kept))
		}
	}
}

func suite(t *testing.T, format string, s3 *testkit.S3) {
	driver := Driver // with few files, since each costs a write two syncs
	driver.NewSink = func(config connector.Config, entries []connector.Entry) (connector.Sink, error) {
		made, err := newSink(config, entries)
		if s, ok := made.(*sink); ok {
			p := s.streams["things"]
			p.Buckets = min(p.Buckets, 3)
			s.streams["things"] = p
		}
		return made, err
	}
	connectortest.Sink(t, driver, func(t *testing.T) connectortest.Destination {
		s := newShelf(t, format, s3)
		return connectortest.Destination{
			Settings: s.settings(), Policies: connectortest.Policies, Inherits: true, Stored: s.stored, Damage: s.damage,
			Drop: func() {
				for _, name := range s.glob() {
					s.remove(name)
				}
			},
		}
	})
}

// The bucket comes last, which gives its server time to warm up.
func TestDestinations(t *testing.T) {
	s3 := testkit.NewS3(t)
	t.Run("parquet in a folder", func(t *testing.T) { suite(t, "parquet", nil) })
	t.Run("csv in a folder", func(t *testing.T) { suite(t, "csv", nil) })
	t.Run("commits in a folder", func(t *testing.T) { commits(t, nil) })
	t.Run("jsonl in a bucket", func(t *testing.T) { suite(t, "jsonl", s3) })
	t.Run("commits in a bucket", func(t *testing.T) { commits(t, s3) })
	t.Run("a server that ignores conditions is refused", func(t *testing.T) { serverThatIgnoresConditionsIsRefused(t, s3) })
}
