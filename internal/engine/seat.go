package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
	"github.com/zeebo/xxh3"

	"github.com/pawl/pawl/connector"
)

// seat is this process's place among those of its pipeline on this machine: the lowest that is free.
// A restart gets the same one, and with it its predecessor's index and its place in the groups.
type seat struct {
	instance string
	folder   string
	lock     *flock.Flock
}

func takeSeat(cache, pipeline string) (*seat, error) {
	host, err := os.Hostname()
	for number := 0; err == nil; number++ {
		folder := filepath.Join(cache, pipeline, strconv.Itoa(number))
		if err = os.MkdirAll(folder, 0o700); err != nil {
			break
		}
		lock := flock.New(filepath.Join(folder, "lock"))
		var taken bool
		if taken, err = lock.TryLock(); taken {
			// Machines can share a host name, and users a machine, but then they have folders of their own.
			return &seat{instance: fmt.Sprintf("pawl-%s-%08x", host, uint32(xxh3.HashString(folder))), folder: folder, lock: lock}, nil
		}
	}
	return nil, connector.Fatalf(connector.BadSetting, "the cache folder cannot be used: %w", err).Hint("Set PAWL_CACHE to a folder that Pawl may write.")
}

func (s *seat) leave() { _ = s.lock.Close() } // the process's end unlocks it too
