package weir

import (
	"bytes"

	"weir/internal/abi"
)

// State is a key-value store private to one stage of one flow. It commits and rolls back with the
// flow's sync, and a call that fails changes nothing. [Setup.State] returns it.
//
// The zero State is an empty store in memory, for tests.
type State struct {
	// What this call has read or changed. A nil value is an absent key.
	known   map[string]stateEntry
	changed []string
	hosted  bool
	inCall  bool
}

type stateEntry struct {
	value   []byte
	changed bool
}

// StateKeyer may be implemented by the input of [Map], [FlatMap] or [Check]. The keys of a whole
// batch are then fetched in one call to the host, and not one by one.
type StateKeyer interface {
	StateKey() string
}

// Get returns a copy of the key's value, or nil if it has none. A key may hold any bytes.
func (s *State) Get(key string) []byte {
	entry, ok := s.known[key]
	if !ok {
		s.Prefetch(key)
		entry = s.known[key]
	}
	return bytes.Clone(entry.value)
}

// Put stores a copy of value.
func (s *State) Put(key string, value []byte) { s.set(key, append([]byte{}, value...)) }

// Delete removes the key.
func (s *State) Delete(key string) { s.set(key, nil) }

// Prefetch fetches keys in one call to the host, so that Get needs none for them in this batch.
func (s *State) Prefetch(keys ...string) {
	s.prepare()
	var missing []string
	for _, key := range keys {
		if _, ok := s.known[key]; !ok {
			s.known[key] = stateEntry{}
			missing = append(missing, key)
		}
	}
	if s.hosted && len(missing) > 0 {
		for i, value := range abi.Get(missing) {
			s.known[missing[i]] = stateEntry{value: value}
		}
	}
}

func (s *State) set(key string, value []byte) {
	s.prepare()
	if !s.known[key].changed {
		s.changed = append(s.changed, key)
	}
	s.known[key] = stateEntry{value, true}
}

func (s *State) prepare() {
	if s.hosted && !s.inCall {
		panic("weir: the state cannot be used during the set-up")
	}
	if s.known == nil {
		s.known = map[string]stateEntry{}
	}
}

func (s *State) open() { s.inCall = true }

func (s *State) save() {
	if len(s.changed) == 0 {
		return
	}
	entries := make([]abi.Entry, len(s.changed))
	for i, key := range s.changed {
		entries[i] = abi.Entry{Key: key, Value: s.known[key].value}
	}
	abi.Put(entries)
}

// close forgets everything, because the host may roll the store back between calls.
func (s *State) close() {
	clear(s.known)
	s.changed, s.inCall = nil, false
}
