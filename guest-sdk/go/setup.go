package weir

import (
	"fmt"
	"strings"

	"weir/internal/abi"
)

// Setup is what a stage may see and choose before its first row.
type Setup struct {
	// Input has the row's columns, then _op, _position, _commit_time, _source_table and, where the
	// flow has a record key, _key.
	Input []Field

	options map[string]string
	reads   []string
	writes  []Field
	state   *State
	plan    abi.Plan
}

// Column finds a column of the input, whatever its case.
func (s *Setup) Column(name string) (Field, error) {
	if i := findField(s.Input, name); i >= 0 {
		return s.Input[i], nil
	}
	return Field{}, fmt.Errorf("there is no column %s; the columns are %s", name, fieldNames(s.Input))
}

// Read adds columns to the input of a function that takes a slice, such as []any.
func (s *Setup) Read(names ...string) { s.reads = append(s.reads, names...) }

// Write adds a column to the output of a function that returns a slice, such as []any.
func (s *Setup) Write(name string, t Type) { s.writes = append(s.writes, Field{name, t}) }

// State makes a transform or rule stateful: it has one instance, and sees rows in source order.
// The store may be used once rows arrive.
func (s *Setup) State() *State {
	if s.state == nil {
		s.state = &State{hosted: true}
	}
	return s.state
}

// findField tries each name in turn, exactly and then in any case. It returns -1 if none is there.
func findField(fields []Field, names ...string) int {
	for _, name := range names {
		found := -1
		for i, field := range fields {
			if field.Name == name {
				return i
			}
			if found < 0 && strings.EqualFold(field.Name, name) {
				found = i
			}
		}
		if found >= 0 {
			return found
		}
	}
	return -1
}

func fieldNames(fields []Field) string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
	}
	return strings.Join(names, ", ")
}
