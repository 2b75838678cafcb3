// The transform my_plugin adds the domain of an email address as a column.
package main

import (
	"strings"

	"weir"
)

// The columns to read. A nil pointer is NULL.
type input struct {
	Email *string
}

// The columns to add or replace. The others pass through.
type output struct {
	Domain *string
}

func addDomain(in input) (output, error) {
	if in.Email == nil {
		return output{}, nil
	}
	at := strings.LastIndex(*in.Email, "@")
	if at < 0 {
		return output{}, weir.Reject("the address has no @")
	}
	domain := strings.ToLower((*in.Email)[at+1:])
	return output{Domain: &domain}, nil
}

func init() { weir.Register(weir.Map(addDomain)) }

// Go requires main, but Weir never calls it.
func main() {}
