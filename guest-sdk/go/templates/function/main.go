// The SQL function my_plugin gives the initials of a name.
package main

import (
	"strings"
	"unicode"

	"weir"
)

// NULL gives NULL without a call. To see it, take a *string.
func initials(name string) (string, error) {
	var letters []rune
	for _, word := range strings.Fields(name) {
		letters = append(letters, unicode.ToUpper([]rune(word)[0]))
	}
	return string(letters), nil
}

func init() { weir.Register(weir.Function("my_plugin", initials)) }

// Go requires main, but Weir never calls it.
func main() {}
