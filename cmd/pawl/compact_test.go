package main

import (
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pawl/pawl/internal/testkit"
)

// compact has Kafka compact a topic at once, and waits until so many records are left. Kafka leaves
// a log's last segment alone, so the topic has to have been written again since an earlier call.
func compact(t testing.TB, topic, left string) {
	altered, err := kadm.NewClient(testkit.Kafka(t)).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{
		{Name: "min.compaction.lag.ms", Value: new("0")}, {Name: "segment.ms", Value: new("1")}, {Name: "min.cleanable.dirty.ratio", Value: new("0")},
	}, topic)
	testkit.Must(t, err)
	testkit.Must(t, altered[0].Err)
	testkit.Await(t, "compaction", func() bool { return strconv.Itoa(testkit.Count(t, topic)) == left })
}
