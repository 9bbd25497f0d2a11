package foreign

import (
	"bytes"
	"strconv"

	"github.com/pawl/pawl/schema/avro"
)

// The parts of Debezium's envelope that are read.
const (
	opPart = iota
	sourcePart
	beforePart
	afterPart
	nanosPart
	microsPart
	millisPart
	parts
)

var partNames = [parts]string{"op", "source", "before", "after", "ts_ns", "ts_us", "ts_ms"}

var debeziumOps = map[string]Op{`"c"`: Create, `"r"`: Create, `"u"`: Update, `"d"`: Delete, `"t"`: Truncate, `"m"`: Nothing}

// event is what a record's value says.
type event struct {
	op        Op
	row       datum // of a delete, what is known of the row that it was
	enveloped bool
	source    datum
	made      int64 // in nanoseconds, or 0
}

// envelopes takes rows out of Debezium's envelope.
type envelopes struct {
	places map[*avro.Type]*[parts]int // each part's field, or -1; nil if the type is no envelope
	fields [][]byte
	text   []byte
}

// open reads a value, which need not be an envelope.
func (e *envelopes) open(value datum) (event, error) {
	var found [parts]datum
	var isEnvelope bool
	if value.avro == nil {
		isEnvelope = splitJSON(value.data, &found)
	} else if places := e.placesIn(value.avro); places != nil {
		if err := value.avro.Split(value.data, e.fields); err != nil {
			return event{}, unreadable("%v", err)
		}
		for part, field := range places {
			if field >= 0 {
				found[part] = avroDatum(value.avro.Fields[field].Type, e.fields[field])
			}
		}
		isEnvelope = true
	}
	if !isEnvelope {
		return event{op: Update, row: value}, nil
	}
	op, known := debeziumOps[string(e.json(found[opPart]))]
	opened := event{op: op, row: found[afterPart], enveloped: true, source: found[sourcePart]}
	for part, unit := nanosPart, int64(1); part <= millisPart && opened.made == 0; part, unit = part+1, unit*1000 {
		if !found[part].isNull() {
			count, _ := strconv.ParseInt(string(e.json(found[part])), 10, 64) // else the record's timestamp serves
			opened.made = count * unit
		}
	}
	switch {
	case !known:
		return opened, unreadable("its `op` is none that Debezium writes; if it is a row of its own, set `envelope: none`")
	case op == Delete:
		opened.row = found[beforePart]
	case op <= Update && (opened.row.avro == nil && !isObject(opened.row.data) || opened.row.avro != nil && !opened.row.avro.IsRecord()):
		return opened, unreadable("its `after` is not a row; for MongoDB, add Debezium's ExtractNewDocumentState to the connector")
	}
	return opened, nil
}

// json spells a datum that has been validated. It is valid until the next call.
func (e *envelopes) json(d datum) []byte {
	if d.avro == nil {
		return d.data
	}
	e.text, _ = d.avro.AppendJSON(e.text[:0], d.data)
	return e.text
}

func (e *envelopes) placesIn(t *avro.Type) *[parts]int {
	places, known := e.places[t]
	if known {
		return places
	}
	places = new([parts]int)
	for part, name := range partNames {
		if places[part] = t.Index(name); places[part] < 0 && part <= afterPart {
			places = nil
			break
		}
	}
	if len(e.fields) < len(t.Fields) {
		e.fields = make([][]byte, len(t.Fields))
	}
	remember(e.places, t, places)
	return places
}

// splitJSON finds the parts, and tells whether they make an envelope. Without a schema, only an `op` of Debezium's does.
func splitJSON(text []byte, found *[parts]datum) bool {
	if !isObject(text) || !bytes.Contains(text, []byte(`"source"`)) {
		return false
	}
	rows, others := false, false
	err := eachPart(text, func(name, value []byte) error {
		for part, wanted := range partNames {
			if string(name) == wanted {
				found[part], rows = jsonDatum(value), rows || part == beforePart || part == afterPart
				return nil
			}
		}
		others = others || string(name) != "transaction" && string(name) != "message"
		return nil
	})
	op, known := debeziumOps[string(found[opPart].data)]
	return err == nil && known && isObject(found[sourcePart].data) && (rows || op > Delete && !others)
}
