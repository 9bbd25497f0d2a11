// Package store reads a compacted Kafka topic as a map. Writing is not its job: an
// entry goes into the transaction of the work that it describes.
package store

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/pawl/pawl/offsets"
)

// Log is a topic of one partition.
type Log interface {
	// ReadFrom passes on every committed record from an offset to the log's end, waiting
	// for open transactions, and returns the end. A nil value is a delete.
	ReadFrom(ctx context.Context, offset int64, each func(key string, value []byte) error) (end int64, err error)
}

// Store is the topic as of the last Refresh. It may be shared.
type Store struct {
	log     Log
	reading sync.Mutex // guards next
	next    int64

	mu      sync.RWMutex
	folders map[string]map[string][]byte // by the key up to its last slash, then by the rest
}

// New makes a store that is empty until Refresh.
func New(log Log) *Store { return &Store{log: log, folders: map[string]map[string][]byte{}} }

// Refresh reads what was committed since the last call.
func (s *Store) Refresh(ctx context.Context) error { return s.RefreshFrom(ctx, s.log) }

// RefreshFrom is Refresh through another view of the same topic.
func (s *Store) RefreshFrom(ctx context.Context, log Log) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	end, err := log.ReadFrom(ctx, s.next, func(key string, value []byte) error {
		folder, name := split(key)
		s.mu.Lock()
		defer s.mu.Unlock()
		if value == nil {
			delete(s.folders[folder], name)
			return nil
		}
		if s.folders[folder] == nil {
			s.folders[folder] = map[string][]byte{}
		}
		s.folders[folder][name] = append([]byte(nil), value...)
		return nil
	})
	if err == nil {
		s.next = max(s.next, end)
	}
	return err
}

func split(key string) (folder, name string) {
	at := strings.LastIndexByte(key, '/') + 1
	return key[:at], key[at:]
}

// Sealed is an entry as it is stored, or nil.
func (s *Store) Sealed(key string) []byte {
	folder, name := split(key)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.folders[folder][name]
}

// Get reads one entry. It fails with offsets.ErrCorrupt or offsets.ErrNewer.
func Get[T any](s *Store, key string) (value T, found bool, err error) {
	sealed := s.Sealed(key)
	if sealed != nil {
		if value, err = offsets.Unseal[T](sealed); err != nil {
			err = unusable(key, err)
		}
	}
	return value, sealed != nil, err
}

// List reads, in no order, the entries directly under a folder, which ends in a slash.
func List[T any](s *Store, folder string) ([]T, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values := make([]T, 0, len(s.folders[folder]))
	for name, sealed := range s.folders[folder] {
		value, err := offsets.Unseal[T](sealed)
		if err != nil {
			return nil, unusable(folder+name, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func unusable(key string, err error) error {
	return fmt.Errorf("the stored entry %s cannot be used: %w", key, err)
}

// Keys lists, in no order, the entries directly under a folder.
func (s *Store) Keys(folder string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	keys := make([]string, 0, len(s.folders[folder]))
	for name := range s.folders[folder] {
		keys = append(keys, folder+name)
	}
	return keys
}
