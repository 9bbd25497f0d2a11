package connectortest

import (
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/testkit"
)

// Policies are all that a stream can have.
var Policies = []connector.Policy{
	{Mode: connector.Merge, Deletes: connector.Hard}, {Mode: connector.Merge, Deletes: connector.Soft}, {Mode: connector.Merge, Deletes: connector.Ignore},
	{Mode: connector.History, Deletes: connector.Hard}, {Mode: connector.Append, Deletes: connector.Hard}, {Mode: connector.Overwrite, Deletes: connector.Hard},
}

// SQL is the Destination for an empty SQL database.
func SQL(db *testkit.Database) Destination {
	return Destination{
		Settings: db.Settings(), Policies: Policies, Guards: true, Inherits: true,
		Stored: func() []Stored {
			rows, err := readThings(db)
			if err != nil {
				return []Stored{{Row: Row{Name: err.Error()}}}
			}
			return rows
		},
		Damage: func(remove, change int64) {
			db.SQL(fmt.Sprintf("delete from things where id = %d; update things set name = upper(name) where id = %d", remove, change))
		},
		Drop: func() { db.SQL("drop table things") },
	}
}

func readThings(db *testkit.Database) (stored []Stored, err error) {
	rows, err := db.Query("select * from things")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, _ := rows.Columns()
	for rows.Next() {
		values, columns := make([]any, len(names)), map[string]string{}
		for i := range values {
			values[i] = new(sql.NullString)
		}
		if err := rows.Scan(values...); err != nil {
			return nil, err
		}
		for i, value := range values {
			columns[names[i]] = value.(*sql.NullString).String
		}
		stored = append(stored, storedOf(columns))
	}
	return stored, rows.Err()
}

func storedOf(columns map[string]string) Stored {
	id, _ := strconv.ParseInt(columns["id"], 10, 64)
	row := Stored{Row{id, columns["name"], columns["amount"]}, map[string]string{}}
	for name, text := range columns {
		if at, err := time.Parse(time.RFC3339Nano, text); err == nil {
			text = instant(at.UnixMicro())
		}
		if strings.HasPrefix(name, "_") {
			row.Own[name] = text
		}
	}
	return row
}
