package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/pipeline"
	"github.com/pawl/pawl/internal/status"
	"github.com/pawl/pawl/internal/web"
)

// site is where the page and the metrics are served.
type site struct {
	listen string
	hosts  []string
}

func (s *site) addFlags(command *cobra.Command, address string) {
	command.Flags().StringVar(&s.listen, "listen", address, "serve the page, /metrics, /healthz and /readyz at HOST:PORT; a port alone is on loopback")
	command.Flags().StringSliceVar(&s.hosts, "allow-host", nil, "also serve the page under this host name; may be repeated")
}

func (s site) serve(monitor *status.Monitor, tally *ledger.Tally, log *slog.Logger) (*web.Server, error) {
	server, err := web.Serve(web.Options{Address: s.listen, Hosts: s.hosts, Monitor: monitor, Tally: tally, Log: log})
	if errors.Is(err, web.ErrAddress) {
		return nil, usage("--listen %s: %w", s.listen, err)
	} else if err != nil {
		return nil, err
	}
	log.Info("the page is at " + server.URL)
	return server, nil
}

func (a *app) uiCommand() *cobra.Command {
	var page site
	command := a.onPipeline("ui", "Serve a read-only page and metrics, without running the pipeline", func(ctx context.Context, p *pipeline.Pipeline) error {
		return connect(p, func(v *view) error {
			server, err := page.serve(status.NewMonitor(v.shared), nil, a.logger(os.Stderr))
			if err != nil {
				return err
			}
			<-ctx.Done()
			return server.Close()
		})
	})
	page.addFlags(command, "127.0.0.1:9464")
	return command
}
