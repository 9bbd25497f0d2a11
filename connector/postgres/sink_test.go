package postgres_test

import (
	"testing"

	"github.com/pawl/pawl/connector/connectortest"
	"github.com/pawl/pawl/connector/postgres"
	"github.com/pawl/pawl/internal/testkit"
)

func TestSinkAcceptance(t *testing.T) {
	connectortest.Sink(t, postgres.Driver, func(t *testing.T) connectortest.Destination {
		return connectortest.SQL(testkit.NewDatabase(t, "postgres"))
	})
}
