//go:build linux

package faults

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

// moment is a kind of request that a fault can wait for.
type moment int

const (
	ordinary   moment = iota
	producing         // to Kafka, inside a transaction or not
	endingTxn         // at Kafka
	beginning         // a transaction at the destination
	committing        // there
	moments
)

// traps hands a request, before it is forwarded, to the fault that is waiting for its kind, if one is.
type traps [moments]chan caught

type caught struct {
	*connection
	request []byte
	release func()
}

// link is the proxies between one process and one system.
type link struct {
	owner *process
	traps *traps
	kafka bool
	// renames puts the proxies in place of the brokers in Kafka's replies. An address keeps its length.
	renames [][2][]byte

	delay   atomic.Int64 // of each message
	hold    sync.RWMutex // while it is locked, nothing is forwarded
	carried atomic.Int64 // messages

	mu   sync.Mutex
	open map[*connection]bool
}

type connection struct {
	*link
	client, server net.Conn
	silent         atomic.Bool
	loss           atomic.Pointer[loss]
}

// loss is a reply that is to be dropped, and its connection with it.
type loss struct {
	request []byte
	reply   chan []byte
}

// newLink starts a proxy for each server, and returns their addresses.
func newLink(t *testing.T, l *link, servers ...string) (proxies []string) {
	l.open = map[*connection]bool{}
	wire := func(address string) []byte {
		parsed := netip.MustParseAddrPort(address)
		return binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port()))
	}
	var listeners []net.Listener
	for i, server := range servers {
		listeners = append(listeners, listen(t))
		proxies = append(proxies, listeners[i].Addr().String())
		l.renames = append(l.renames, [2][]byte{wire(server), wire(proxies[i])})
	}
	for i, server := range servers {
		go l.accept(listeners[i], server)
	}
	t.Cleanup(func() { l.each((*connection).close) })
	return proxies
}

func (l *link) accept(listener net.Listener, address string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			_ = client.Close()
			continue
		}
		c := &connection{link: l, client: client, server: server}
		l.mu.Lock()
		l.open[c] = true
		l.mu.Unlock()
		go c.pump(client, server, c.onRequest)
		go c.pump(server, client, c.onReply)
	}
}

// each does something to every connection that is open, and tells whether any of them was alive.
func (l *link) each(do func(*connection)) (alive bool) {
	l.mu.Lock()
	var open []*connection
	for c := range l.open {
		open, alive = append(open, c), alive || !c.silent.Load()
	}
	l.mu.Unlock()
	for _, c := range open {
		do(c)
	}
	return alive
}

func (c *connection) close() {
	_, _ = c.client.Close(), c.server.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, c)
}

// cut resets a connection. One that is silent stays so.
func (c *connection) cut() {
	if !c.silent.Load() {
		_ = c.client.(*net.TCPConn).SetLinger(0)
		c.close()
	}
}

// silence leaves both ends open for good. The filter drops every packet, so not even the kernel answers.
func (c *connection) silence() {
	c.silent.Store(true)
	for _, end := range []net.Conn{c.client, c.server} {
		_ = end.(*net.TCPConn).SetKeepAlive(false)
		if raw, err := end.(*net.TCPConn).SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}})
			})
		}
	}
}

// read returns one of Kafka's frames, or else what has arrived.
func (c *connection) read(from net.Conn, buffer []byte) ([]byte, error) {
	if !c.kafka {
		n, err := from.Read(buffer)
		return buffer[:n], err
	}
	if _, err := io.ReadFull(from, buffer[:4]); err != nil {
		return nil, err
	}
	size := 4 + int(binary.BigEndian.Uint32(buffer))
	if size > len(buffer) {
		buffer = append(make([]byte, 0, size), buffer[:4]...)
	}
	_, err := io.ReadFull(from, buffer[4:size])
	return buffer[:size], err
}

func (c *connection) pump(from, to net.Conn, pass func([]byte) []byte) {
	for buffer := make([]byte, 16<<10); ; {
		message, err := c.read(from, buffer)
		if err == nil {
			message = pass(message)
		}
		c.hold.RLock()
		c.carried.Add(1)
		c.hold.RUnlock()
		time.Sleep(time.Duration(c.delay.Load()))
		if c.silent.Load() {
			return
		}
		if err == nil && message != nil {
			_, err = to.Write(message)
		}
		if err != nil || message == nil {
			if from == c.server || c.loss.Load() == nil { // else the reply is still to be seen
				c.close()
			}
			return
		}
	}
}

func (c *connection) onRequest(request []byte) []byte {
	if c.traps == nil {
		return request
	}
	kind := ordinary
	switch {
	case c.kafka:
		kind = map[kmsg.Key]moment{kmsg.Produce: producing, kmsg.EndTxn: endingTxn}[kmsg.Key(binary.BigEndian.Uint16(request[4:]))]
	case bytes.Contains(request, []byte("begin ")):
		kind = beginning
	case bytes.HasSuffix(request, []byte("commit\x00")):
		kind = committing
	}
	released := make(chan struct{})
	select {
	case c.traps[kind] <- caught{c, request, sync.OnceFunc(func() { close(released) })}:
		<-released
	default:
	}
	return request
}

func (c *connection) onReply(reply []byte) []byte {
	// Kafka's replies carry the number of their request.
	if lost := c.loss.Load(); lost != nil && (!c.kafka || bytes.Equal(reply[4:8], lost.request[8:12])) {
		lost.reply <- bytes.Clone(reply)
		return nil
	}
	for _, rename := range c.renames {
		if bytes.Contains(reply, rename[0]) {
			reply = bytes.ReplaceAll(reply, rename[0], rename[1])
		}
	}
	return reply
}

// loseReply forwards the request, and returns the reply that the process will not get, or nil.
func (c caught) loseReply() []byte {
	lost := &loss{bytes.Clone(c.request), make(chan []byte, 1)}
	c.loss.Store(lost)
	c.release()
	select {
	case reply := <-lost.reply:
		return reply
	case <-time.After(5 * time.Second):
		c.cut()
		return nil
	}
}

// committed tells whether a reply says that the commit was made.
func (c caught) committed(reply []byte) bool {
	if !c.kafka {
		return bytes.Contains(reply, []byte("COMMIT\x00"))
	}
	const errorCode = 4 + 4 + 1 + 4 // after the size, the request's number, its tags and the throttle time
	return len(reply) >= errorCode+2 && binary.BigEndian.Uint16(reply[errorCode:]) == 0
}
