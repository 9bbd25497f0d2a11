package guess

import (
	"cmp"
	"math/bits"
	"regexp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/schema"
)

const (
	keyColumns = 8      // that are considered
	keyWidth   = 4      // the most that a key is given
	sampleRows = 50_000 // that all keys are tried on, before one is tried on every row
	wholeTries = 5
)

var idName = regexp.MustCompile(`(^|_)(id|key|uuid|guid|code|sku|no|nr|ref|isbn|email|symbol|ticker|line|seq)$|_number$`)

// The cost of a column in a key. The cheapest key that is unique is proposed.
const (
	costID = 1 + iota
	costFirstID
	costOtherID
	costDate
	costFirst
	costText // never in a key by itself, since names and notes differ by chance
)

// keyCost is 0 for a column that cannot be in a key, such as a measure.
func keyCost(c column, place int) int {
	switch kind := c.Type.Kind; {
	case c.gaps || !c.Type.CanBeKey() || kind == schema.Boolean || kind == schema.Decimal && c.Type.Scale > 0:
		return 0
	case c.Name == "id":
		return costID
	case (idName.MatchString(c.Name) || kind == schema.UUID) && place == 0:
		return costFirstID
	case idName.MatchString(c.Name) || kind == schema.UUID:
		return costOtherID
	case place == 0:
		return costFirst
	case kind.Dated() || kind == schema.Time || slices.Contains([]string{"year", "quarter", "month", "week", "hour"}, c.Name):
		return costDate
	case kind == schema.String:
		return costText
	}
	return 0
}

// likelyKeys lists sets of columns, the cheapest first.
func likelyKeys(columns []column) (keys [][]int) {
	cost := func(key ...int) (sum int) {
		for _, i := range key {
			sum += keyCost(columns[i], i)
		}
		return sum
	}
	var usable []int
	for i := range columns {
		if cost(i) > 0 {
			usable = append(usable, i)
		}
	}
	slices.SortStableFunc(usable, func(a, b int) int { return cost(a) - cost(b) })
	usable = slices.Sorted(slices.Values(usable[:min(len(usable), keyColumns)]))
	for set := uint(1); set < 1<<len(usable); set++ {
		var key []int
		for bit, i := range usable {
			if set&(1<<bit) != 0 {
				key = append(key, i)
			}
		}
		// A key starts with the first column or has an id: a date or a name further on may be unique by chance.
		anchored := key[0] == 0 || slices.ContainsFunc(key, func(i int) bool { return cost(i) <= costOtherID })
		if bits.OnesCount(set) <= keyWidth && anchored {
			keys = append(keys, key)
		}
	}
	slices.SortStableFunc(keys, func(a, b []int) int { return cmp.Compare(cost(a...), cost(b...)) })
	return keys
}

// guessKey finds a key that no two rows share, or nil. Where rows have a version, it may come again in another file.
func (t *table) guessKey(columns []column, version int) ([]int, error) {
	keys := likelyKeys(columns)
	// try keeps the keys that are unique among the first rows.
	try := func(keys [][]int, limit int) (unique [][]int, whole bool, err error) {
		sums, rows := make([][]uint64, len(keys)), 0
		err = t.scan(columns, func(file int, row schema.Fields) bool {
			for k, key := range keys {
				sum := uint64(0)
				if version >= 0 && !slices.Contains(key, version) {
					sum = uint64(file)
				}
				for _, i := range key {
					sum = xxh3.HashSeed(row[i], sum)
				}
				sums[k] = append(sums[k], sum)
			}
			rows++
			return rows != limit
		}, func(*schema.Invalid) {})
		for k, key := range keys {
			if slices.Sort(sums[k]); len(slices.Compact(sums[k])) == rows {
				unique = append(unique, key)
			}
		}
		return unique, rows != limit, err
	}
	keys, whole, err := try(keys, sampleRows)
	for _, key := range keys[:min(len(keys), wholeTries)] {
		unique := [][]int{key}
		if err == nil && !whole {
			unique, _, err = try(unique, -1)
		}
		if err != nil || unique != nil {
			return key, err
		}
	}
	return nil, err
}
