// Package web serves a pipeline's read-only page, its metrics and its probes.
package web

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/status"
)

//go:embed page
var files embed.FS

// Options says what to serve, and where.
type Options struct {
	// Address is HOST:PORT. Without a host it is on loopback.
	Address string
	// Hosts are further names under which the page may be asked for.
	Hosts   []string
	Monitor *status.Monitor
	Tally   *ledger.Tally // of the engine in this process, or nil
	Log     *slog.Logger
}

// Server serves until it is closed.
type Server struct {
	*http.Server
	URL string
}

// ErrAddress means that Options.Address is none.
var ErrAddress = errors.New("give a port, or a host and a port, as in 9464 or 0.0.0.0:9464")

// Serve starts to serve.
func Serve(options Options) (*Server, error) {
	host, port, err := net.SplitHostPort(options.Address)
	if err != nil {
		port = options.Address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, ErrAddress
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, fmt.Errorf("the page cannot be served: %w\n  Give --listen another address; port 0 takes any that is free.", err) //nolint:staticcheck // a hint is a sentence
	}
	bound := listener.Addr().(*net.TCPAddr)
	options.Hosts = append(slices.Clone(options.Hosts), "localhost", host)
	server := &Server{URL: "http://" + bound.String(), Server: &http.Server{
		Handler: handler(options, !bound.IP.IsLoopback()), ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	return server, nil
}

// handler routes requests. A server that is open to the network is scraped and probed under names that it cannot know.
func handler(options Options, networked bool) http.Handler {
	page, _ := fs.Sub(files, "page") // it is embedded
	a := &api{monitor: options.Monitor, turns: make(chan struct{}, maxReads)}
	private := http.NewServeMux()
	private.Handle("GET /", http.FileServerFS(page))
	private.Handle("GET /api/status", answer(a, a.status))
	private.Handle("GET /api/stream", answer(a, a.stream))
	private.Handle("GET /api/lineage", answer(a, a.lineage))
	private.Handle("GET /api/trace", answer(a, a.trace))

	all := http.NewServeMux()
	all.Handle("/", guarded(options.Hosts, private))
	for path, probe := range map[string]http.Handler{"/metrics": metrics(options), "/healthz": http.HandlerFunc(alive), "/readyz": http.HandlerFunc(a.ready)} {
		if !networked {
			probe = guarded(options.Hosts, probe)
		}
		all.Handle("GET "+path, probe)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		all.ServeHTTP(w, r)
	})
}

// guarded keeps other sites out. One that points its own name at this address (DNS rebinding)
// still sends that name, so only addresses and known names are answered.
func guarded(hosts []string, next http.Handler) http.Handler {
	nameOf := func(host string) string {
		return strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, site := nameOf(r.Host), r.Header.Get("Sec-Fetch-Site")
		_, notAddress := netip.ParseAddr(name)
		switch {
		case notAddress != nil && (name == "" || !slices.ContainsFunc(hosts, func(host string) bool { return nameOf(host) == name })):
			http.Error(w, "Pawl does not answer under this host name. Use its address, or start it with --allow-host and the name.", http.StatusForbidden)
		case strings.HasPrefix(r.URL.Path, "/api/") && (site == "cross-site" || site == "same-site"):
			http.Error(w, "Only Pawl's own page may ask this.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func alive(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

// ready fails while Kafka cannot be read or a stream cannot work. A pause that a user asked for is no fault.
func (a *api) ready(w http.ResponseWriter, r *http.Request) {
	s, err := a.monitor.Status(r.Context())
	if err != nil {
		http.Error(w, "the pipeline's state cannot be read from Kafka; `pawl status` says why", http.StatusServiceUnavailable)
		return
	}
	var faults []string
	for _, stream := range s.Streams {
		stopped := slices.ContainsFunc(s.Incidents, func(i ledger.Incident) bool { return i.Stops && i.Stream == stream.Stream })
		if stream.State.Halted() && (stream.State != status.Paused || stopped) {
			faults = append(faults, fmt.Sprintf("%s is %s", stream.Stream, stream.State))
		}
	}
	if faults != nil {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	alive(w, r)
}
