package guess

import (
	"strings"
	"testing"
)

func TestTheHeaderIsFoundAmongTitlesAndRows(t *testing.T) {
	for given, want := range map[string]string{
		"Report,March,|Shop,North,|sku,name,units|a,Ann,3": "sku,name,units",
		",sku,units|0,a,3|1,b,4":                           ",sku,units",
		",name,city|a,Ann,Oslo|b,Bob,Rome":                 ",name,city",
		",,sku,name,units|0,0,a,Ann,3":                     ",,sku,name,units",
		"sku,name,|a,Ann,|b,Bob,see above|c,Cy,":           "sku,name,",
	} {
		var lines [][]string
		for line := range strings.SplitSeq(given, "|") {
			lines = append(lines, strings.Split(line, ","))
		}
		if got := strings.Join(headerLine(lines), ","); got != want {
			t.Errorf("%s has the header %s", given, got)
		}
	}
}
