//go:build !wasip1

package abi

import (
	"bytes"
	"fmt"
	"os"
)

// Outside WebAssembly there is no host: the state is a map, and the log is standard error.
var state = map[string][]byte{}

// Get returns the value of each key, or nil.
func Get(keys []string) [][]byte {
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = bytes.Clone(state[key])
	}
	return values
}

// Put stores or deletes entries.
func Put(entries []Entry) {
	for _, entry := range entries {
		state[entry.Key] = entry.Value
	}
}

// Log writes a message.
func Log(level Level, message string) {
	fmt.Fprintln(os.Stderr, [...]string{"DEBUG", "INFO", "WARN", "ERROR"}[level], message)
}
