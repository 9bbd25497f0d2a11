package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl/connector/sqlsink"
	"github.com/pawl/pawl/schema"
)

// Types as format_type spells them.
const (
	timestamptz = "timestamp with time zone"
	timestamp   = "timestamp without time zone"
	timeOfDay   = "time without time zone"
)

// native is the type in which each kind is loaded, and the other types that take its values exactly or fail.
var native = [...]struct {
	name   string
	oid    uint32
	others []string
}{
	schema.Boolean:   {"boolean", pgtype.BoolOID, nil},
	schema.Int:       {"integer", pgtype.Int4OID, []string{"smallint", "bigint", "numeric", "double precision"}},
	schema.Long:      {"bigint", pgtype.Int8OID, []string{"smallint", "integer", "numeric"}},
	schema.Float:     {"real", pgtype.Float4OID, []string{"double precision"}},
	schema.Double:    {"double precision", pgtype.Float8OID, nil},
	schema.Decimal:   {"numeric", pgtype.NumericOID, []string{"smallint", "integer", "bigint"}},
	schema.String:    {"text", pgtype.TextOID, nil},
	schema.Bytes:     {"bytea", pgtype.ByteaOID, nil},
	schema.Date:      {"date", pgtype.DateOID, []string{timestamp}},
	schema.Time:      {timeOfDay, pgtype.TimeOID, nil},
	schema.Timestamp: {timestamptz, pgtype.TimestamptzOID, nil},
	schema.Datetime:  {timestamp, pgtype.TimestampOID, nil},
	schema.UUID:      {"uuid", pgtype.UUIDOID, nil},
	schema.JSON:      {"text", pgtype.TextOID, []string{"json", "jsonb"}}, // as text, so that only a statement can fail on it
}

var (
	textTypes = []string{"text", "character varying", "bpchar"}
	// lossyFromText are the types that round, cut or guess when they read text.
	lossyFromText = []string{"date", timestamptz, timestamp, timeOfDay, "real", "double precision", "money", "bytea", "name", `"char"`,
		"smallint", "integer", "bigint", "numeric", "boolean"}
)

// nativeSyntax is how format_type spells a built-in type. Nothing else from a topic goes into a statement.
var nativeSyntax = regexp.MustCompile(`^("char"|[a-z][a-z0-9_ ]*)(\(\d+(,-?\d+)?\))?[a-z ]*(\[\])?$`)

func (d *dialect) Declare(column schema.Column) string {
	if column.Native != "" && nativeSyntax.MatchString(column.Native) {
		return column.Native
	}
	t := column.Type
	name := native[t.Kind].name
	switch t.Kind {
	case schema.Decimal:
		name = fmt.Sprintf("numeric(%d,%d)", t.Precision, t.Scale)
	case schema.JSON:
		name = "jsonb"
	}
	if t.Array {
		name += "[]"
	}
	return name
}

func (d *dialect) Bind(column schema.Column, existing sqlsink.Column) (sqlsink.Binding, error) {
	t := column.Type
	base, isArray := strings.CutSuffix(existing.Base, "[]")
	b := sqlsink.Binding{Staged: native[t.Kind].name}
	switch {
	case t.Kind == schema.String && !t.Array:
		if slices.Contains(lossyFromText, base) && existing.Declared != column.Native {
			return b, errors.New("text could be rounded or misread on the way in")
		}
	case !isArray && (slices.Contains(textTypes, base) || t.Array && strings.HasPrefix(base, "json")):
		b.AsText, b.Staged = true, "text"
	case isArray != t.Array || t.Kind != schema.String && base != b.Staged && !slices.Contains(native[t.Kind].others, base):
		return b, errors.New("not every value would arrive as it is")
	case decimalsOf(base, existing.Modifier) < decimalsIn(t):
		return b, errors.New("its decimals would be rounded")
	case t.Array:
		b.Staged += "[]"
	}
	// The cast is to the type without its length, since an explicit cast would cut what an assignment refuses.
	if b.Direct = b.Staged == existing.Base || existing.Base == "character varying"; !b.Direct {
		b.Cast = "::" + existing.Base
	}
	if t.Kind == schema.String || t.Kind == schema.JSON || b.AsText { // a type may have no equality, or a loose one
		b.Compare = `::text collate "C"`
	} else if isArray { // an array of a domain cannot be compared with one of its base type
		b.Compare = "::" + existing.Base
	}
	b.Vet = vetFor(t, b.AsText)
	return b, nil
}

// decimalsOf is how many decimals a column keeps.
func decimalsOf(base string, modifier int) int {
	switch {
	case base == "smallint" || base == "integer" || base == "bigint":
		return 0
	case modifier >= 0 && base == "numeric":
		return numericScale(modifier)
	case modifier >= 0 && strings.HasPrefix(base, "time"):
		return modifier
	}
	return schema.MaxPrecision
}

// numericScale reads the scale in a numeric's type modifier: eleven bits, with a sign.
func numericScale(modifier int) int { return ((modifier-4)&0x7ff ^ 1024) - 1024 }

func decimalsIn(t schema.Type) int {
	if t.Kind == schema.Time || t.Kind == schema.Timestamp || t.Kind == schema.Datetime {
		return 6
	}
	return t.Scale
}

// PostgreSQL counts from 2000-01-01, and reaches from 4714 BC to 5874897 AD.
const (
	epochDays   = 10_957
	epochMicros = epochDays * 24 * 3600 * 1e6
	firstDay    = -2_440_588
	lastDay     = 2_145_042_905
)

var errOutOfRange = errors.New("PostgreSQL's calendar does not reach that far")

func vetFor(t schema.Type, asText bool) func([]byte) error {
	var vet func([]byte) error
	switch {
	case t.Kind == schema.String || t.Kind == schema.JSON:
		vet = vetText
	case asText:
	case t.Kind == schema.Date:
		vet = func(value []byte) error {
			if day := schema.ReadLong(value); (day < firstDay || day > lastDay) && day != schema.InfiniteDate && day != schema.NegativeInfiniteDate {
				return errOutOfRange
			}
			return nil
		}
	case t.Kind == schema.Timestamp || t.Kind == schema.Datetime:
		vet = func(value []byte) error {
			if micros := schema.ReadLong(value); micros < firstDay*24*3600*1e6 && micros != schema.NegativeInfiniteTime {
				return errOutOfRange
			}
			return nil
		}
	}
	if vet == nil || !t.Array {
		return vet
	}
	return func(array []byte) (err error) {
		for item := range schema.Items(array, t) {
			if item != nil && err == nil {
				err = vet(item)
			}
		}
		return err
	}
}

func vetText(value []byte) error {
	if text := schema.ReadBytes(value); bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) {
		return errors.New("PostgreSQL's text cannot hold the NUL character; make the column bytes, with `format: text`")
	}
	return nil
}
