package topic

import (
	"reflect"
	"testing"
)

func TestATopicThatIsWantedWholeHasOneHolder(t *testing.T) {
	wants := Share{"a": {0, 1, 2, Whole}, "b": {0, 1, 2}}
	shares := balance([]offer{{Wants: wants, Holds: Share{"b": {0, 1}}}, {Wants: Share{"a": {0, 1, 2}, "b": {0, 1, 2}}, Holds: Share{"a": {1}}}})
	if want := []Share{{"b": {0, 1}}, {"a": {0, 1, 2}, "b": {2}}}; !reflect.DeepEqual(shares, want) {
		t.Errorf("the shares are %v, not %v", shares, want)
	}
	if share := balance([]offer{{Wants: wants}})[0]; !share.Covers(wants) {
		t.Errorf("a member on its own has only %v", share)
	}
}
