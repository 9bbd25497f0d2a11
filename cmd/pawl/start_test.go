package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/pawl/pawl/internal/testkit"
)

func TestInit(t *testing.T) { scripts(t, "sqlite", "start") }

func TestCheck(t *testing.T) {
	server := testkit.NewServer(t, "PAWL_TEST_POSTGRES_BIN").Init()
	server.Start("-c wal_level=replica")
	db := server.Database()
	db.SQL("create table orders (id int primary key, zip text); create role reader login password 'right'")
	rules := "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	testkit.Must(t, os.WriteFile(filepath.Clean(db.Text("show hba_file")), []byte(rules), 0o600))
	db.SQL("select pg_reload_conf()")
	extension{source: true, setup: func(env *testscript.Env) {
		env.Setenv("REPLICA_LEVEL", server.URL())
		env.Setenv("CLOSED", unusedAddress(t))
	}}.scripts(t, "postgres", "check")
}

// unusedAddress is one on loopback at which nothing listens.
func unusedAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func put(t *testing.T, folder, name, content string) {
	t.Helper()
	testkit.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
}

// inFolder runs a command that has to succeed, and returns what it printed.
func inFolder(t *testing.T, folder string, command ...string) string {
	t.Helper()
	process := exec.Command(command[0], command[1:]...)
	process.Dir, process.Env = folder, append(os.Environ(), "PAWL_CACHE="+t.TempDir())
	output, err := process.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, output)
	}
	return string(output)
}
