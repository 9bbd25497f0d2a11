package topic

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Share is units of work by name: a topic with its partitions, or a task with the one unit 0.
type Share map[string][]int32

// Whole asks for all of a topic's partitions or none, when it is added to those that are wanted.
// It is never in a share that is given.
const Whole int32 = -1

// Covers tells whether the share holds every unit of another.
func (s Share) Covers(other Share) bool {
	for name, units := range other {
		for _, unit := range units {
			if unit != Whole && !slices.Contains(s[name], unit) {
				return false
			}
		}
	}
	return true
}

// offer is what a member tells the group's leader.
type offer struct {
	Wants       Share   `json:"wants"`
	Edition     Edition `json:"edition"`
	AllStreams  bool    `json:"all_streams,omitempty"`
	Holds       Share   `json:"holds,omitempty"`
	GreedySince int64   `json:"greedy_since,omitempty"`
	Nonce       int     `json:"nonce"`
}

// encode uses the consumer protocol's form, so that Kafka's tools can describe the group.
func (o offer) encode() []byte {
	metadata := kmsg.ConsumerMemberMetadata{Topics: slices.Sorted(maps.Keys(o.Wants))}
	metadata.UserData, _ = json.Marshal(o) // plain data
	return metadata.AppendTo(nil)
}

func decodeAssignment(encoded []byte) (share Share, yielded []string) {
	var assignment kmsg.ConsumerMemberAssignment
	_ = assignment.ReadFrom(encoded) // an empty assignment has no bytes
	_ = json.Unmarshal(assignment.UserData, &yielded)
	share = Share{}
	for _, t := range assignment.Topics {
		share[t.Topic] = t.Partitions
	}
	return share, yielded
}

// assign is the leader's work. Other members are sent no offers, and assign nothing.
func assign(members []kmsg.JoinGroupResponseMember) []kmsg.SyncGroupRequestGroupAssignment {
	offers := make([]offer, len(members))
	for i, member := range members {
		var metadata kmsg.ConsumerMemberMetadata
		if metadata.ReadFrom(member.ProtocolMetadata) == nil {
			_ = json.Unmarshal(metadata.UserData, &offers[i]) // what cannot be read wants nothing
		}
	}
	var assignments []kmsg.SyncGroupRequestGroupAssignment
	offers, yielded := yield(offers)
	for i, share := range balance(offers) {
		var assignment kmsg.ConsumerMemberAssignment
		assignment.UserData, _ = json.Marshal(yielded[i]) // plain data
		for name, units := range share {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: units})
		}
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return assignments
}

// unit is what is given out in one piece.
type unit struct {
	name   string
	number int32
}

// in lists what the unit stands for in a share.
func (u unit) in(s Share) []int32 {
	return slices.DeleteFunc(slices.Clone(s[u.name]), func(n int32) bool { return n == Whole || u.number != Whole && n != u.number })
}

// candidates lists the members that want each unit. A topic is one unit if any member wants it whole.
func candidates(offers []offer) map[unit][]int {
	found := map[unit][]int{}
	for i, o := range offers {
		for name, numbers := range o.Wants {
			if slices.ContainsFunc(offers, func(o offer) bool { return slices.Contains(o.Wants[name], Whole) }) {
				numbers = []int32{Whole}
			}
			for _, number := range numbers {
				found[unit{name, number}] = append(found[unit{name, number}], i)
			}
		}
	}
	return found
}

// balance gives each unit to the earliest greedy member that wants it. Failing that, it stays
// with its holder while the holder has no more than a fair part, else goes to the least busy.
func balance(offers []offer) []Share {
	wanted := candidates(offers)
	shares, loads := make([]Share, len(offers)), make([]int, len(offers))
	for i := range shares {
		shares[i] = Share{}
	}
	units := slices.SortedFunc(maps.Keys(wanted), func(a, b unit) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.number, b.number))
	})
	willing := len(slices.DeleteFunc(slices.Clone(offers), func(o offer) bool { return len(o.Wants) == 0 }))
	fair := (len(units) + willing - 1) / max(1, willing)
	give := func(u unit, members []int, order func(a, b int) int) bool {
		if len(members) > 0 {
			i := slices.MinFunc(members, order)
			shares[i][u.name] = append(shares[i][u.name], u.in(offers[i].Wants)...)
			loads[i]++
		}
		return len(members) > 0
	}
	among := func(u unit, keep func(int) bool) []int {
		return slices.DeleteFunc(slices.Clone(wanted[u]), func(i int) bool { return !keep(i) })
	}
	earliest := func(a, b int) int { return cmp.Compare(offers[a].GreedySince, offers[b].GreedySince) }
	idlest := func(a, b int) int { return cmp.Compare(loads[a], loads[b]) }
	units = slices.DeleteFunc(units, func(u unit) bool {
		return give(u, among(u, func(i int) bool { return offers[i].GreedySince != 0 }), earliest) ||
			give(u, among(u, func(i int) bool { return loads[i] < fair && len(u.in(offers[i].Holds)) > 0 }), idlest)
	})
	for _, u := range units {
		give(u, wanted[u], idlest)
	}
	return shares
}
