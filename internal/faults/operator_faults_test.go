//go:build linux

package faults

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func (a *attack) anyStream() *stream { return a.streams[a.IntN(len(a.streams))] }

// asking bounds a request of the harness's own.
func (a *attack) asking() context.Context {
	ctx, cancel := context.WithTimeout(a.t.Context(), 10*time.Second)
	a.t.Cleanup(cancel)
	return ctx
}

func (a *attack) replay() bool {
	made, _ := a.request(append([]string{"replay"}, [][]string{nil, {"--exact", "--yes"}, {"--from", "20s"}, {"--stream", a.anyStream().name}}[a.IntN(4)]...)...)
	return made
}

// reread types a command that reads the source again. Of files that were not read yet, only each key's last row is then published.
func reread(args ...string) func(*attack) bool {
	return func(a *attack) bool {
		var excuses []func()
		for _, s := range a.streams {
			if a.source == fromFiles {
				excuses = append(excuses, s.excuse())
			}
		}
		made, done := a.request(args...)
		// If the command gave up, its request may be done at any time.
		for _, end := range excuses {
			if done {
				end()
			}
		}
		return made
	}
}

// paused does something between a pause and a resume.
func (a *attack) paused(meanwhile func() bool, args ...string) bool {
	defer func() {
		if !within(2*patience, func() bool { made, _ := a.request("resume"); return made }) {
			a.report("pawl resume keeps failing")
		}
	}()
	return a.pawl(append([]string{"pause"}, args...)...) && meanwhile()
}

func (a *attack) pause() bool {
	wait := func() bool { a.last(a.upTo(2 * time.Second)); return true }
	return a.paused(wait, [][]string{nil, {"--stream", a.anyStream().name}}[a.IntN(2)]...)
}

// resetOffsets commits what Kafka's own tool would: offsets with no metadata, to a group with no members.
func (a *attack) resetOffsets() bool {
	return a.paused(func() bool {
		ends, err := a.servers.admin.ListEndOffsets(a.asking(), a.anyStream().topic)
		var offsets kadm.Offsets
		ends.Each(func(end kadm.ListedOffset) {
			offsets.Add(kadm.Offset{Topic: end.Topic, Partition: end.Partition, At: max(end.Offset, 0) * a.Int64N(3) / 2, LeaderEpoch: -1})
		})
		return err == nil && len(offsets) > 0 && a.servers.admin.CommitAllOffsets(a.asking(), "pawl."+a.name, offsets) == nil
	})
}

func (a *attack) addPartition() bool {
	added, err := a.servers.admin.CreatePartitions(a.asking(), 1, a.anyStream().topic)
	return err == nil && added.Error() == nil
}

func (a *attack) restoreBackup() bool {
	if a.table.backUp() != nil {
		return false
	}
	progress := func() (sum int64) {
		for _, s := range a.streams {
			sum += s.delivered.Load()
		}
		return sum
	}
	a.last(time.Second)
	if before := progress(); !within(6*time.Second, func() bool { return progress() > before }) {
		return false
	}
	a.restoring.Lock()
	defer a.restoring.Unlock()
	for _, s := range a.streams {
		s.restored()
	}
	return a.table.restore() == nil
}

// compact has Kafka compact the pipeline's state, and those topics that need not keep every change, until records have gone.
func (a *attack) compact() bool {
	topics := []string{a.own("state"), a.own("runs")}
	proof := topics[0]
	for _, s := range a.streams {
		if s.mode == "merge" || s.mode == "overwrite" {
			topics, proof = append(topics, s.topic), s.topic
			defer s.excuse()() // the harness's own reader may be overtaken
		}
	}
	set := func(lag, roll string) bool {
		altered, err := a.servers.admin.AlterTopicConfigs(a.asking(), []kadm.AlterConfig{
			{Name: "min.compaction.lag.ms", Value: &lag}, {Name: "segment.ms", Value: &roll}, {Name: "min.cleanable.dirty.ratio", Value: new("0")},
		}, topics...)
		return err == nil && !slices.ContainsFunc(altered, func(r kadm.AlterConfigsResponse) bool { return r.Err != nil })
	}
	ends, err := a.servers.admin.ListCommittedOffsets(a.asking(), proof)
	end, _ := ends.Lookup(proof, 0)
	before, counted := a.count(proof, end.Offset)
	if err != nil || !counted {
		return false
	}
	defer within(patience, func() bool { return set("604800000", "604800000") })
	return set("0", "1000") && within(10*time.Second, func() bool {
		a.last(time.Second)
		now, counted := a.count(proof, end.Offset)
		return counted && now < before
	})
}

// count is how many committed records a topic's first partition has below an offset.
func (a *attack) count(topic string, below int64) (records int, ok bool) {
	client := a.servers.client(a.t, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	for ctx := a.asking(); ctx.Err() == nil; {
		for record := range client.PollFetches(ctx).RecordsAll() {
			if record.Offset < below && !record.Attrs.IsControl() {
				records++
			}
			if record.Offset+1 >= below {
				return records, true
			}
		}
	}
	return 0, false
}

// killBroker kills the broker that has some role, and has it back in sync before it returns.
func killBroker(role func(*attack) int32) func(*attack) bool {
	return func(a *attack) bool {
		id := int(role(a))
		if id < 0 {
			return false
		}
		a.log.Printf("killing broker %d", id)
		fired := a.servers.killBroker(id)
		a.last(a.upTo(3 * time.Second))
		a.servers.startBroker(id)
		a.servers.awaitBroker(id)
		return fired
	}
}

func (a *attack) partitionLeader() int32 {
	topic := a.anyStream().topic
	topics, _ := a.servers.admin.ListTopics(a.asking(), topic)
	if partition, found := topics[topic].Partitions[a.Int32N(3)]; found {
		return partition.Leader
	}
	return -1
}

func coordinator(found kadm.FindCoordinatorResponses) int32 {
	for _, response := range found {
		if response.Err == nil {
			return response.NodeID
		}
	}
	return -1
}

func (a *attack) transactionCoordinator() int32 {
	listed, _ := a.servers.admin.ListTransactions(a.asking(), nil, nil)
	for _, id := range listed.TransactionalIDs() {
		if strings.HasPrefix(id, a.own("ingest")) {
			return coordinator(a.servers.admin.FindTxnCoordinators(a.asking(), id))
		}
	}
	return -1
}

func (a *attack) groupCoordinator() int32 {
	return coordinator(a.servers.admin.FindGroupCoordinators(a.asking(), []string{"pawl." + a.name, a.own("ingest")}[a.IntN(2)]))
}

// crashDatabase stops a server without a checkpoint, and fires if the pipeline was connected to it.
func crashDatabase(which string) func(*attack) bool {
	return func(a *attack) bool {
		server := a.servers.source
		if which == "DESTINATION" {
			server = a.servers.destination
		}
		connected := slices.ContainsFunc(a.processes, func(m *process) bool {
			return map[string]*link{"SOURCE": &m.toSource, "DESTINATION": &m.toTable}[which].each(func(*connection) {})
		})
		server.Crash()
		a.last(a.upTo(2 * time.Second))
		server.Start(postgresSettings)
		return connected
	}
}
