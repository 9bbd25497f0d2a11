package postgres_test

import (
	"encoding/json"
	"testing"

	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/postgres"
	"github.com/pawl/pawl/internal/testkit"
)

func TestSourceAcceptance(t *testing.T) {
	for name, stream := range map[string]string{"captured": "", "polled": ", cursor: changed, every: 20ms", "read whole": ", every: 20ms"} {
		t.Run(name, func(t *testing.T) {
			connectortest.Source(t, postgres.Driver, func(t *testing.T) connectortest.System {
				db := testkit.NewDatabase(t, "postgres")
				db.SQL("create table things (id bigint primary key, name text, amount numeric(12,2), changed timestamptz default now())")
				return connectortest.System{
					Source: db.Settings(), Stream: "from: things" + stream,
					Put: func(rows []connectortest.Row) {
						list, _ := json.Marshal(rows)
						_, err := db.Exec(`insert into things select id, name, amount from json_populate_recordset(null::things, $1)
							on conflict (id) do update set name = excluded.name, amount = excluded.amount, changed = now() where things.name <> excluded.name`, string(list))
						testkit.Must(t, err)
					},
				}
			})
		})
	}
}
