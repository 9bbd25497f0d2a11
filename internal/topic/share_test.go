package topic

import (
	"reflect"
	"testing"
	"time"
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

func TestALaterEditionHasWhatItCouldRun(t *testing.T) {
	first, second := Edition{"first", time.Unix(1, 0)}, Edition{"second", time.Unix(2, 0)}
	both := Share{"a": {0}, "b": {0}}
	for name, c := range map[string]struct {
		later offer
		want  []Share
	}{
		"one stream":            {offer{Wants: Share{"a": {0}}, Edition: second}, []Share{{"b": {0}}, {"a": {0}}}},
		"a file that dropped b": {offer{Wants: Share{"a": {0}}, Edition: second, AllStreams: true}, []Share{{}, {"a": {0}}}},
		"the same file":         {offer{Wants: both, Edition: Edition{"first", second.Since}, AllStreams: true}, []Share{{"a": {0}}, {"b": {0}}}},
	} {
		offers, _ := yield([]offer{{Wants: both, Holds: both, Edition: first, AllStreams: true}, c.later})
		if shares := balance(offers); !reflect.DeepEqual(shares, c.want) {
			t.Errorf("%s: the shares are %v, not %v", name, shares, c.want)
		}
	}
}
