package testkit

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// Server is a PostgreSQL server that a test may stop and start.
type Server struct {
	t           testing.TB
	bin, folder string
	Port        int
}

// NewServer prepares a server on a free loopback port, from the programs in the folder that a variable names.
func NewServer(t testing.TB, variable string) *Server {
	t.Helper()
	folder, err := os.MkdirTemp("", "pawl-postgres-") // t.TempDir is closed to the user that it runs as
	Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	address, _ := listener.Addr().(*net.TCPAddr)
	Must(t, listener.Close())
	s := &Server{t: t, bin: Env(t, variable), folder: folder, Port: address.Port}
	if owner := s.owner(); owner != nil {
		Must(t, os.Chown(folder, int(owner.Uid), int(owner.Gid)))
	}
	t.Cleanup(func() {
		_ = s.command("pg_ctl", "-D", "data", "-m", "immediate", "stop").Run() // it may be stopped
		Must(t, os.RemoveAll(folder))
	})
	return s
}

// owner is nobody under root, as whom PostgreSQL refuses to run.
func (s *Server) owner() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	Must(s.t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(s.bin, program), args...)
	command.Dir, command.SysProcAttr = s.folder, &syscall.SysProcAttr{Credential: s.owner()}
	return command
}

// Run runs one of PostgreSQL's programs. The server's data is the folder "data".
func (s *Server) Run(program string, args ...string) {
	s.t.Helper()
	if output, err := s.command(program, args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// Init makes an empty cluster.
func (s *Server) Init() *Server {
	s.Run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N", "data")
	return s
}

// Start starts the server with these settings added.
func (s *Server) Start(settings string) {
	s.t.Helper()
	s.Run("pg_ctl", "-D", "data", "-l", "log", "-w", "start", "-o", fmt.Sprintf("-h 127.0.0.1 -p %d -k '' -c wal_level=logical %s", s.Port, settings))
}

// Crash stops the server without a checkpoint.
func (s *Server) Crash() { s.Run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop") }

// URL is the address of its first database.
func (s *Server) URL() string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable", s.Port)
}

// Database connects to that.
func (s *Server) Database() *Database {
	return open(s.t, "postgres", s.URL(), "pgx", s.URL()+connection)
}
