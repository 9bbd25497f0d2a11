package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/pipeline"
)

func (a *app) tryCommand() *cobra.Command {
	var watch bool
	var page site
	command := a.onPipeline("try", "Run the pipeline on an in-memory Kafka into a scratch SQLite file; change nothing real", func(ctx context.Context, p *pipeline.Pipeline) error {
		if p.Source == nil {
			return usage("%s has no `source`, so there is nothing to try", p.Path)
		}
		scratch, err := os.MkdirTemp("", "pawl-try-")
		if err != nil {
			return err
		}
		database, cache := filepath.Join(scratch, p.Name+".db"), filepath.Join(scratch, "cache")
		defer os.RemoveAll(cache)
		if err := p.Redirect(a.drivers, "sqlite", database); err != nil {
			return err
		}
		broker, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return err
		}
		defer broker.Close()
		address := broker.ListenAddrs()[0]
		p.Kafka, p.Watch.Webhook = p.Kafka.Scratch(address), connector.Secret{}
		if a.narrate = watch; watch {
			page.listen = cmp.Or(page.listen, "0") // any free port
			fmt.Fprintf(os.Stderr, "Kafka is at %s and the tables are in the SQLite file %s\n"+
				"Change the source to see it arrive, or read a topic: kcat -C -b %[1]s -t %[3]s\nCtrl-C stops.\n", address, database, p.Streams[0].Topic)
		}
		result, err := a.runAndServe(ctx, p, engine.Options{Once: !watch, Trial: true, Cache: cache}, page)
		if err != nil {
			return err
		}
		result.Database = database
		return a.conclude(result, "")
	})
	command.Flags().BoolVar(&watch, "watch", false, "keep running, with the page served and the broker open to other programs")
	page.addFlags(command, "")
	return command
}
