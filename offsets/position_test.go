package offsets_test

import (
	"reflect"
	"testing"

	"github.com/pawl/pawl/offsets"
)

func TestEveryFieldOfAPositionIsUnsealed(t *testing.T) {
	sealed := offsets.NewPosition("", "", "", map[string]int{"}": 1})
	for field, value := range reflect.ValueOf(&sealed).Elem().Fields() {
		if value.Kind() == reflect.String {
			value.SetString(field.Name + " <é\"\n😀")
		}
	}
	if got, err := offsets.Unseal[offsets.Position](offsets.Seal(sealed)); err != nil || !reflect.DeepEqual(got, sealed) {
		t.Errorf("got %+v and %v", got, err)
	}
}
