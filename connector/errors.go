package connector

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pawl/pawl/offsets"
)

// Errors are of three kinds. A row error becomes a reject and the stream goes on: see
// [Writer.Put] and [Refusal]. A *[Fatal] stops the stream. Every other error is transient,
// and the same work is tried again.

// Code names a kind of incident.
type Code string

// The codes.
const (
	BadSetting         Code = "BAD_SETTING"
	AccessDenied       Code = "ACCESS_DENIED"
	PositionLost       Code = "POSITION_LOST"
	CheckpointCorrupt  Code = "CHECKPOINT_CORRUPT"
	NewerFormat        Code = "NEWER_FORMAT"
	SchemaChanged      Code = "SCHEMA_CHANGED"
	SettingChanged     Code = "SETTING_CHANGED"
	SourceUnfit        Code = "SOURCE_UNFIT"
	RetentionAtRisk    Code = "RETENTION_AT_RISK"
	RowsNowInvalid     Code = "ROWS_NOW_INVALID"
	TopicUnfit         Code = "TOPIC_UNFIT"
	SourceRefused      Code = "SOURCE_REFUSED"
	DestinationUnfit   Code = "DESTINATION_UNFIT"
	DestinationRefused Code = "DESTINATION_REFUSED"
	Superseded         Code = "SUPERSEDED"
	NewColumn          Code = "NEW_COLUMN"
	LogWaits           Code = "LOG_WAITS"
	DeletesHeld        Code = "DELETES_HELD"
)

// Pauses tells whether the stream stays stopped until `pawl resume`. After other errors, the next start tries again.
func (c Code) Pauses() bool {
	return c == PositionLost || c == CheckpointCorrupt || c == SchemaChanged || c == SourceRefused
}

// Fatal is an error that trying again cannot mend.
type Fatal struct {
	Code  Code
	Cause error
	Next  string // what the user should do
	// Stream, if Read sets it, is the only one that stops. The task is then read again without it.
	Stream string
}

// Fatalf makes a fatal error. Follow it with Hint.
func Fatalf(code Code, format string, args ...any) *Fatal {
	return &Fatal{Code: code, Cause: fmt.Errorf(format, args...)}
}

// Hint adds what the user should do.
func (e *Fatal) Hint(format string, args ...any) *Fatal {
	e.Next = fmt.Sprintf(format, args...)
	return e
}

// Of makes the error that of one stream.
func (e *Fatal) Of(stream string) *Fatal {
	e.Stream = stream
	return e
}

func (e *Fatal) Error() string {
	if e.Next == "" {
		return e.Cause.Error()
	}
	return e.Cause.Error() + "\n  " + strings.ReplaceAll(e.Next, "\n", "\n  ")
}

func (e *Fatal) Unwrap() error { return e.Cause }

// AsFatal finds the fatal error in err, or returns nil if err is transient.
func AsFatal(err error) *Fatal {
	fatal, ok := errors.AsType[*Fatal](err)
	switch {
	case ok:
		return fatal
	case errors.Is(err, offsets.ErrNewer):
		return Fatalf(NewerFormat, "%w", err).Hint("Run the newer Pawl again.")
	case errors.Is(err, offsets.ErrCorrupt):
		return Fatalf(CheckpointCorrupt, "%w", err).Hint(StartOver)
	}
	return nil
}

// StartOver is the hint for a stream whose topic or state cannot be used any more.
const StartOver = "To start over, give the stream a new name and keep its table with `to:`. " +
	"Pawl then reads the source into a new topic, and merges that into the table."

// ResetHint is the hint for a source whose position is lost.
const ResetHint = "Run `pawl reset --yes`, then `pawl resume`. Pawl reads the source again, publishes what differs, and replays."

// ErrFenced means that another process has claimed the partition since.
var ErrFenced = errors.New("another process has taken over")
