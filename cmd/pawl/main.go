// Pawl moves rows through Kafka into tables, so that any rerun fills a gap, corrects a value or changes nothing.
package main

import (
	"os"

	"github.com/pawl/pawl/cmd/cli"
	"github.com/pawl/pawl/connector/files"
	"github.com/pawl/pawl/connector/filesink"
	"github.com/pawl/pawl/connector/http"
	"github.com/pawl/pawl/connector/postgres"
	"github.com/pawl/pawl/connector/sqlite"
)

func main() {
	os.Exit(cli.Main(files.Driver, filesink.Driver, http.Driver, postgres.Driver, sqlite.Driver))
}
