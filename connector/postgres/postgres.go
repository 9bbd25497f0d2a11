// Package postgres is PostgreSQL as a source, by change capture or polling, and as a destination.
package postgres

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl/pawl/connector"
)

// Driver is `type: postgres`.
var Driver = connector.Driver{Name: "postgres", NewSource: newSource, NewSink: newSink, Propose: propose}

// sessionSettings pin how values are spelt as text, whatever the server's or the role's defaults.
var sessionSettings = map[string]string{
	"application_name": "pawl", "client_encoding": "UTF8", "DateStyle": "ISO, YMD", "IntervalStyle": "postgres",
	"TimeZone": "UTC", "bytea_output": "hex", "extra_float_digits": "3", "lc_monetary": "C",
	// So that the server ends a session whose process has vanished, with its locks and its snapshot, in a minute and not in two hours.
	"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3",
}

// maxSilence is how long a server's machine may answer nothing, not even a keep-alive, before its connection is given up.
const maxSilence = 20 * time.Second

// configure resolves and reads a URL. No error quotes it.
func configure(url connector.Secret) (*pgxpool.Config, error) {
	resolved, err := url.Resolve()
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(resolved)
	if err != nil {
		return nil, connector.Fatalf(connector.BadSetting, "the PostgreSQL url cannot be read").
			Hint("Write it as postgres://user:${PASSWORD}@host:5432/database, with any of @ : / ? # %% in the password percent-encoded.")
	}
	maps.Copy(config.ConnConfig.RuntimeParams, sessionSettings)
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 10 * time.Second
	}
	config.ConnConfig.DialFunc = (&net.Dialer{
		Timeout: config.ConnConfig.ConnectTimeout, Control: limitSilence,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: maxSilence / 4, Interval: maxSilence / 4, Count: 3},
	}).DialContext
	return config, nil
}

func majorVersion(conn *pgx.Conn) (major int) {
	_, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major)
	return major
}

func stateOf(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// classify marks as fatal the errors that no retry can mend. The code is that of a database that does not fit.
func classify(err error, unfit connector.Code) error {
	switch state := stateOf(err); {
	case err == nil || connector.AsFatal(err) != nil:
		return err
	case strings.HasPrefix(state, "28"):
		return connector.Fatalf(connector.AccessDenied, "PostgreSQL refused the login: %w", err).Hint("Check the user and password in `url`, and pg_hba.conf.")
	case state == "3D000":
		return connector.Fatalf(connector.BadSetting, "%w", err).Hint("Create the database, or mend its name in `url`.")
	case state == "42501":
		return connector.Fatalf(connector.AccessDenied, "PostgreSQL refused: %w", err).Hint("Grant that to the user in `url`; docs/postgres.md and docs/destinations.md list what Pawl needs.")
	case state == "42P01" || state == "42703" || state == "42P07": // a table has changed, and the next attempt looks at it again
	case strings.HasPrefix(state, "42") || strings.HasPrefix(state, "0A") || state == "2BP01" || state == "3F000":
		return connector.Fatalf(unfit, "PostgreSQL refused a statement: %w", err).Hint("Mend what the message names, and run again.")
	}
	return fmt.Errorf("PostgreSQL: %w", err)
}
