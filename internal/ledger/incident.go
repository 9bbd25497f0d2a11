package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/topic"
	"github.com/pawl/pawl/offsets"
	"github.com/pawl/pawl/offsets/store"
)

const (
	incidentFolder        = "incident/"
	acknowledgementFolder = "acknowledged/"
	announcementFolder    = "announced/"
)

// Data is the phase of an incident that is about what a stream holds, and not about either loop.
const Data Phase = "data"

// Incident is something wrong with a stream, until it is resolved. A stream has one of each code and phase: the latest.
type Incident struct {
	Stream   string         `json:"stream"` // empty if it is the source's as a whole
	Phase    Phase          `json:"phase"`
	Code     connector.Code `json:"code"`
	Cause    string         `json:"cause"`
	Next     string         `json:"next,omitempty"` // what ends it
	Critical bool           `json:"critical,omitempty"`
	// Stops says that the stream does not run while the cause lasts.
	Stops    bool      `json:"stops,omitempty"`
	Opened   time.Time `json:"opened"`
	Met      time.Time `json:"met,omitzero"` // when its cause was last found; zero if it is not stored yet
	Resolved time.Time `json:"resolved,omitzero"`
	// Days are the data days that it is about, and Newest is the time of its newest reject or repeat.
	Days   []string  `json:"days,omitempty"`
	Newest time.Time `json:"newest,omitzero"`
	// Acknowledged is stored apart, so that it and the incident cannot overwrite each other.
	Acknowledged *Acknowledgement `json:"acknowledged,omitempty"`
}

// Acknowledgement says that someone knows of one opening of an incident.
type Acknowledgement struct {
	Opened time.Time `json:"opened"`
	Time   time.Time `json:"time"`
	Note   string    `json:"note,omitempty"`
}

// Announcement is what the webhook has been told of an incident.
type Announcement struct {
	Opened   time.Time `json:"opened"`
	Resolved bool      `json:"resolved,omitempty"`
}

// IncidentOf is the incident of a fatal error.
func IncidentOf(stream string, phase Phase, fatal *connector.Fatal) Incident {
	return Incident{Stream: stream, Phase: phase, Code: fatal.Code, Cause: fatal.Cause.Error(), Next: fatal.Next, Critical: true, Stops: true}
}

// Open tells whether the incident is not resolved.
func (i Incident) Open() bool { return !i.Opened.IsZero() && i.Resolved.IsZero() }

// Name is the same for each opening of an incident.
func (i Incident) Name() string { return i.Stream + ":" + string(i.Phase) + ":" + string(i.Code) }

// Subject names, for people, what the incident is about.
func (i Incident) Subject() string { return cmp.Or(i.Stream, "the "+string(i.Phase)) }

func (i Incident) key() string { return incidentFolder + i.Name() }

// Record stores the incident as it is.
func (i Incident) Record(names topic.Names) topic.Record {
	i.Acknowledged = nil
	return topic.Record{Topic: names.StateTopic(), Key: i.key(), Value: offsets.Seal(i)}
}

// Acknowledge gives the record that acknowledges this opening of the incident.
func (i Incident) Acknowledge(names topic.Names, note string) topic.Record {
	return topic.Record{Topic: names.StateTopic(), Key: acknowledgementFolder + i.Name(), Value: offsets.Seal(Acknowledgement{Opened: i.Opened, Time: now(), Note: note})}
}

// Announced finds what the webhook has been told. If that is damaged, it is told again.
func (i Incident) Announced(state *store.Store) Announcement {
	announced, _, _ := store.Get[Announcement](state, announcementFolder+i.Name())
	return announced
}

// Announce gives the record that stores what the webhook has been told.
func (i Incident) Announce(names topic.Names, told Announcement) topic.Record {
	return topic.Record{Topic: names.StateTopic(), Key: announcementFolder + i.Name(), Value: offsets.Seal(told)}
}

// Stored finds the incident with this one's stream, phase and code. It is zero if there is none.
func (i Incident) Stored(state *store.Store) Incident {
	stored, _, _ := store.Get[Incident](state, i.key()) // a damaged one is written again if its cause lasts
	return stored
}

// Raise gives the records that open the incident, or bring the open one up to date. Each new column opens it anew.
func (i Incident) Raise(state *store.Store, names topic.Names) []topic.Record {
	stored := i.Stored(state)
	if i.Opened, i.Met = now(), now(); stored.Open() && (i.Code != connector.NewColumn || i.Cause == stored.Cause) {
		i.Opened = stored.Opened
	}
	return []topic.Record{i.Record(names)}
}

// Resolve gives the record that resolves the incident.
func (i Incident) Resolve(names topic.Names) topic.Record {
	i.Opened, i.Resolved = cmp.Or(i.Opened, now()), now()
	return i.Record(names)
}

// Incidents lists them all, oldest first.
func Incidents(state *store.Store) (incidents []Incident) {
	for _, key := range state.Keys(incidentFolder) {
		if incident, _, err := store.Get[Incident](state, key); err == nil {
			if seen, _, _ := store.Get[*Acknowledgement](state, acknowledgementFolder+incident.Name()); seen != nil && seen.Opened.Equal(incident.Opened) {
				incident.Acknowledged = seen
			}
			incidents = append(incidents, incident)
		}
	}
	slices.SortFunc(incidents, func(a, b Incident) int { return cmp.Or(a.Opened.Compare(b.Opened), cmp.Compare(a.key(), b.key())) })
	return incidents
}

// Recovered gives the records that resolve what had stopped a phase of a stream, now that it runs.
func Recovered(state *store.Store, names topic.Names, stream string, phase Phase) (records []topic.Record) {
	for _, incident := range Incidents(state) {
		if incident.Open() && incident.Stops && incident.Stream == stream && incident.Phase == phase {
			records = append(records, incident.Resolve(names))
		}
	}
	return records
}
