package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawl/pawl/connector"
	"github.com/pawl/pawl/internal/pipeline"
)

// started is what `init` prints with --json.
type started struct {
	File    string             `json:"file"`
	Streams []string           `json:"streams"`
	Exports []connector.Export `json:"exports,omitempty"`
}

func (a *app) initCommand() *cobra.Command {
	var output, name, encoding string
	command := &cobra.Command{
		Use: "init SOURCE", Short: "Look at files, a URL or a database, and write a pipeline file for it", Args: cobra.ExactArgs(1),
		Example: "  pawl init orders.csv\n  pawl init 'exports/orders-*.csv'\n  pawl init https://api.example.com/prices\n  pawl init postgres://shop@localhost/shop",
		RunE: func(command *cobra.Command, args []string) error {
			if _, err := os.Lstat(output); err == nil {
				return exists(output)
			}
			folder, err := filepath.Abs(filepath.Dir(output))
			if err != nil {
				return err
			}
			kind, proposal, err := a.propose(command.Context(), connector.Location{Text: args[0], Folder: folder, Encoding: encoding})
			if err != nil {
				return err
			}
			proposal.Name = connector.Names{}.Stream(cmp.Or(name, proposal.Name))
			if err := writeNew(output, pipeline.Write(newPipeline(kind, proposal))); err != nil {
				return err
			}
			return a.sayStarted(started{File: output, Streams: pipeline.StreamNames(output), Exports: proposal.Exports})
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "pawl.yaml", "the file to write, which must not exist")
	command.Flags().StringVar(&name, "name", "", "the pipeline's name (default: from the source)")
	command.Flags().StringVar(&encoding, "encoding", "", "of text that is not UTF-8, such as windows-1252")
	return command
}

func (a *app) propose(ctx context.Context, at connector.Location) (kind string, proposal *connector.Proposal, err error) {
	for _, driver := range a.drivers {
		if driver.Propose == nil {
			continue
		}
		if proposal, err = driver.Propose(ctx, at); proposal != nil || err != nil {
			return driver.Name, proposal, err
		}
	}
	const hint = "\n  Give a file, a folder, a glob in quotes, an https:// URL or a postgres:// URL."
	if strings.ContainsAny(at.Text, ":@=") { // it may hold a password
		return "", nil, usage("that is no file, and no URL of a kind that `init` knows" + hint)
	}
	return "", nil, usage("there is no file %s"+hint, at.Text)
}

// newPipeline adds what makes a proposal run as it stands.
func newPipeline(kind string, proposal *connector.Proposal) []connector.Setting {
	return []connector.Setting{
		{Comment: "The comments say what `pawl init` guessed, and why. For completion in an editor: pawl json-schema > pawl.schema.json"},
		{Key: "name", Value: proposal.Name, Comment: "it starts the names of the topics"},
		{Key: "kafka", Below: []connector.Setting{{Key: "brokers", Value: "${KAFKA:-localhost:9092}", Comment: "`pawl try` needs none"}}},
		{Key: "source", Below: append([]connector.Setting{{Key: "type", Value: kind}}, proposal.Source...)},
		{Key: "destination", Comment: "or {type: postgres, url: \"${WAREHOUSE_URL}\"}", Below: []connector.Setting{
			{Key: "type", Value: "sqlite"}, {Key: "path", Value: proposal.Name + ".db"},
		}},
		{Key: "streams", Below: proposal.Streams},
	}
}

func exists(path string) error {
	return usage("%s exists, and is left as it is\n  Name another file with --output.", path)
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return exists(path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	return cmp.Or(err, file.Close())
}

func (a *app) sayStarted(s started) error {
	if a.json {
		return printJSON(a.stdout, s)
	}
	a.say("Wrote %s, for %s. Its comments say what was guessed.", s.File, strings.Join(s.Streams, ", "))
	for _, export := range s.Exports {
		a.say("It holds no secret, so first set %s to %s.", export.Name, export.Holds)
	}
	a.say("Next: `pawl try %s` needs no Kafka; `pawl check %[1]s` and `pawl run %[1]s` use the real one.", s.File)
	return nil
}

func (a *app) jsonSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "json-schema", Short: "Print the JSON Schema of the pipeline file, for editors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			outline, err := pipeline.Outline(a.drivers)
			if err != nil {
				return err
			}
			text, err := json.MarshalIndent(outline, "", "  ")
			if err == nil {
				_, err = fmt.Fprintf(a.stdout, "%s\n", text)
			}
			return err
		},
	}
}
