package sqlite_test

import (
	"testing"

	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/sqlite"
	"github.com/pawl/pawl/internal/testkit"
)

func TestSinkAcceptance(t *testing.T) {
	connectortest.Sink(t, sqlite.Driver, func(t *testing.T) connectortest.Destination {
		return connectortest.SQL(testkit.NewDatabase(t, "sqlite"))
	})
}
