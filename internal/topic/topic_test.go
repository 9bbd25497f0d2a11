package topic

import (
	"errors"
	"strings"
	"testing"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
)

func connect(t *testing.T) (*Cluster, map[string]Info) {
	settings := DefaultSettings()
	settings.Brokers = []connector.Secret{connector.NewSecret(testkit.Env(t, "KAFKA"), "")}
	cluster, err := Connect(testkit.Name(), settings)
	testkit.Must(t, err)
	t.Cleanup(cluster.Close)
	topics, err := cluster.Ensure(t.Context(), nil)
	testkit.Must(t, err)
	return cluster, topics
}

func TestAFencedPublisherCommitsNothing(t *testing.T) {
	cluster, topics := connect(t)
	batch := &Batch{Records: []Record{{cluster.RunsTopic(), "key", []byte("value")}}}
	var publishers [2]*Publisher
	for i := range publishers {
		var err error
		publishers[i], err = cluster.Fence(t.Context(), "task", topics)
		testkit.Must(t, err)
		defer publishers[i].Close()
		testkit.Must(t, publishers[i].Commit(t.Context(), batch))
	}
	if err := publishers[0].Commit(t.Context(), batch); !errors.Is(err, connector.ErrFenced) {
		t.Errorf("the earlier publisher got %v", err)
	}
	if records := testkit.Count(t, cluster.RunsTopic()); records != 2 {
		t.Errorf("%d records were committed, not 2", records)
	}
}

func TestOneFailedRecordFailsItsTransaction(t *testing.T) {
	cluster, topics := connect(t)
	publisher, err := cluster.Fence(t.Context(), "task", topics)
	testkit.Must(t, err)
	defer publisher.Close()
	err = publisher.Commit(t.Context(), &Batch{Records: []Record{
		{cluster.RunsTopic(), "small", []byte("value")}, {cluster.StateTopic(), "large", []byte(strings.Repeat("x", 2<<20))},
	}})
	if records := testkit.Count(t, cluster.RunsTopic()); err == nil || records != 0 {
		t.Errorf("%d records were committed, with error %v", records, err)
	}
}

func TestBalance(t *testing.T) {
	all := Share{"a": {0, 1, 2, 3}}
	shares := balance([]offer{{Wants: all}, {Wants: all, Holds: Share{"a": {1, 2, 3}}}})
	if !shares[0].Covers(Share{"a": {0, 3}}) || !shares[1].Covers(Share{"a": {1, 2}}) {
		t.Errorf("a holder should keep its fair part: %v", shares)
	}
	shares = balance([]offer{{Wants: Share{"a": {0}, "b": {0}}, Holds: all}, {Wants: all, GreedySince: 9}, {Wants: all, GreedySince: 5}})
	if !shares[2].Covers(all) || len(shares[1]) != 0 || len(shares[0]) != 1 {
		t.Errorf("the earliest greedy member should get all that it wants: %v", shares)
	}
}
