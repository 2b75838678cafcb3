// The deduplication policy my_plugin keeps a row only if its status differs from the last for its id.
package main

import (
	"strconv"

	"weir"
)

// The columns to read. A nil pointer is NULL.
type input struct {
	ID     *int64
	Status *string
}

// A row without a key is always kept.
func key(in input) ([]byte, error) {
	if in.ID == nil {
		return nil, nil
	}
	return strconv.AppendInt(nil, *in.ID, 10), nil
}

// stored is nil for a new key.
func decide(in input, stored []byte) (weir.Verdict, error) {
	status := "NULL"
	if in.Status != nil {
		status = strconv.Quote(*in.Status)
	}
	return weir.Verdict{Keep: status != string(stored), Store: []byte(status)}, nil
}

func init() { weir.Register(weir.Deduplicate(key, decide)) }

// Go requires main, but Weir never calls it.
func main() {}
