package foreign

import (
	"bytes"
	"crypto/md5" //nolint:gosec // Java's name-based UUID, which guards nothing
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/schema"
)

// defaultPlaceholder is what Debezium writes for a large value that an update left alone, and that the log therefore lacks.
const defaultPlaceholder = "__debezium_unavailable_value"

// mark is a value that Debezium writes in place of another.
type mark struct {
	column int
	value  []byte
	means  []byte // nil if the value was not sent
}

// infinities are the numbers that Debezium has from PostgreSQL's JDBC driver, by the kind and the value that they stand for.
var infinities = map[schema.Kind][][2]int64{
	schema.Datetime: {{9223372036825200000, schema.InfiniteTime}, {-9223372036832400000, schema.NegativeInfiniteTime}},
	schema.Date:     {{2146033979, schema.InfiniteDate}, {-2147472692, schema.InfiniteDate}, {-2147472691, schema.NegativeInfiniteDate}},
}

// findMarks lists, for each column, the values that the placeholder becomes in it.
func findMarks(rules *schema.Rules, placeholder string) (marks []mark) {
	builder := rules.NewBuilder()
	for i, input := range rules.Inputs {
		if rules.Schema.IsKey(i) {
			continue
		}
		for _, value := range placeholders(builder, i, placeholder) {
			if !slices.ContainsFunc(marks, func(m mark) bool { return m.column == i && bytes.Equal(m.value, value) }) {
				marks = append(marks, mark{column: i, value: value})
			}
		}
		for _, infinity := range infinities[input.Type.Kind] {
			if !input.Type.Array {
				marks = append(marks, mark{i, schema.AppendLong(nil, infinity[0]), schema.AppendLong(nil, infinity[1])})
			}
		}
	}
	return marks
}

// placeholders tries each of the placeholder's spellings on a column. An array of text holds it as its one
// item, any other array has an item for each of its bytes, and an hstore has it as a key and its value.
func placeholders(builder *schema.Builder, input int, placeholder string) (values [][]byte) {
	id := md5.Sum([]byte(placeholder)) //nolint:gosec // see the import
	id[6], id[8] = id[6]&0x0f|0x30, id[8]&0x3f|0x80
	text, encoded := string(quote(placeholder)), string(quote(base64.StdEncoding.EncodeToString([]byte(placeholder))))
	numbers := strings.ReplaceAll(fmt.Sprintf("%d", []byte(placeholder)), " ", ",")
	for _, spelling := range []string{
		text, encoded, "[" + text + "]", "[" + encoded + "]", numbers, strings.NewReplacer(",", ".0,", "]", ".0]").Replace(numbers),
		fmt.Sprintf("[%q]", schema.ReadBytes(schema.AppendUUID(nil, id))), "{" + text + ":" + text + "}", string(quote("{" + text + ":" + text + "}")),
	} {
		builder.Reset()
		builder.JSON(input, []byte(spelling))
		if row, _ := builder.Finish(); row[input] != nil {
			values = append(values, bytes.Clone(row[input]))
		}
	}
	if t := builder.Rules().Inputs[input].Type; t.Array && t.Kind >= schema.Date && t.Kind <= schema.Datetime {
		for _, unit := range []int64{1, 1000} {
			var array []byte
			for _, char := range []byte(placeholder) {
				array = schema.AppendItem(array, schema.AppendLong(nil, int64(char)*unit), t)
			}
			values = append(values, schema.EndArray(array, 0, len(placeholder)))
		}
	}
	return values
}

// unmark replaces the marks in a row, and lists the columns that were not sent. It returns
// what is still wrong with the row: in a json column, the placeholder is not even valid.
func (p *plan) unmark(row schema.Fields, invalid *schema.Invalid) (unsent []int, _ *schema.Invalid) {
	for _, m := range p.marks {
		if bytes.Equal(row[m.column], m.value) {
			if row[m.column] = m.means; m.means == nil {
				unsent = append(unsent, m.column)
			}
		}
	}
	if invalid == nil || p.placeholder == "" {
		return unsent, invalid
	}
	saved := p.row.builder.Save()
	if saved == nil || string(saved.Failed[invalid.Column]) != p.placeholder {
		return unsent, invalid
	}
	for name, text := range saved.Failed {
		if string(text) != p.placeholder {
			return unsent, &schema.Invalid{Column: name, Reason: "its value does not fit the column's type"}
		}
		unsent = append(unsent, p.rules.Schema.Index(name))
	}
	slices.Sort(unsent)
	return unsent, nil
}
