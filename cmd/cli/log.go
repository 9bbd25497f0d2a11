package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"
)

// logLevel is --log-level.
var logLevel slog.Level

func addLogFlags(command *cobra.Command) {
	command.Flags().TextVar(&logLevel, "log-level", slog.LevelInfo, "log from this `level` up: debug, info, warn or error")
}

// logger writes lines for people or, with --json, objects.
func (a *app) logger(out io.Writer) *slog.Logger {
	if a.json {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: logLevel}))
	}
	return slog.New(&lineHandler{out: out, level: logLevel})
}

// lineHandler logs for people: "orders: the message".
type lineHandler struct {
	out    io.Writer
	level  slog.Level
	prefix string
}

func (h *lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level
}
func (h *lineHandler) WithGroup(string) slog.Handler { return h }

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	for _, attr := range attrs {
		with.prefix += attr.Value.String() + ": "
	}
	return &with
}

func (h *lineHandler) Handle(_ context.Context, record slog.Record) error {
	prefix := h.prefix
	for attr := range record.Attrs {
		prefix += attr.Value.String() + ": "
	}
	_, err := fmt.Fprintln(h.out, printable(prefix+record.Message))
	return err
}
