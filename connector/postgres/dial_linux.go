package postgres

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitSilence covers a peer that vanishes with data on its way to it. No keep-alive is sent then, and Linux would try for a quarter of an hour.
func limitSilence(network, _ string, conn syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	failure := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(maxSilence.Milliseconds()))
	})
	return cmp.Or(failure, err)
}
