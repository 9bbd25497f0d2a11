package guess

import (
	"strings"
	"testing"

	"github.com/pawl/pawl/schema"
)

func TestTypes(t *testing.T) {
	for given, want := range map[string]string{
		"n: 1|-20|300":                              "long",
		"n: 100|200|007":                            "string",
		"n: +4930123|+4930124":                      "string",
		"n: 555 123 456":                            "string",
		"n: 12E3|45E1":                              "string",
		"n: 10.200.100.100":                         "string",
		"n: 1|9223372036854775808":                  "string",
		"n: 1.5|2.25|3":                             "decimal(18,2)",
		"n: 1,234.5|2":                              "decimal(18,1) 1,234.5",
		"n: 1 234,50|7,25":                          "decimal(18,2) 1.234,5",
		"n: 1,234|2,500":                            "string",
		"n: 1.5|2.5e-7":                             "double",
		"n: 1|NA|3":                                 "long NA",
		"id: 1.0|2.0":                               "long",
		"zip: 10115":                                "string",
		"country: NA|NO":                            "string",
		"country: NA":                               "string",
		"flag: Yes|no":                              "boolean",
		"size: T|F":                                 "string",
		"n: 20260115":                               "long",
		"order_date: 20260115":                      "date",
		"d: 01/02/2026|01/13/2026":                  "date MM/DD/YYYY",
		"d: 01/02/2026|03/04/2026":                  "string",
		"d: 13/01/2026|01/02/2026":                  "date DD/MM/YYYY",
		"at: 2026-01-15 09:30|2026-01-16":           "datetime",
		"at: 2026-01-15T09:30:00.123456789Z":        "timestamp",
		"at: 2026-01-15T09:30:00Z|2026-01-15 09:30": "string",
		"at: 09:30|17:00:05":                        "time",
		"u: 123e4567-e89b-12d3-a456-426614174000":   "uuid",
	} {
		name, values, _ := strings.Cut(given, ": ")
		s, c := newSurvey(name), column{}
		c.Type.Kind = schema.String
		for value := range strings.SplitSeq(values, "|") {
			s.add([]byte(value))
		}
		s.conclude(&c)
		c.Type.Nullable = false
		if got := strings.Join(strings.Fields(c.Type.String()+" "+c.Format+" "+strings.Join(c.Nulls, " ")), " "); got != want {
			t.Errorf("%s is taken for %s, not %s", given, got, want)
		}
	}
}
