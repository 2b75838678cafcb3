// The deduplication policy similar_names drops a row whose name nearly equals that of an earlier row.
//
// It ignores case, accents on Latin letters, punctuation and word order, and allows one slip of
// the finger. In doubt it keeps the row: see isSlip. Deletes, and rows whose name or scope is NULL,
// are always kept.
package main

import (
	"fmt"
	"slices"
	"strings"

	"weir"
)

const (
	// A longer key is no name, so its row is kept.
	maxKeyBytes = 1024
	// Beyond this a key forgets its oldest names, which may let a duplicate through.
	maxStoredBytes = 2048
)

type options struct {
	Column string `default:"name" help:"The text column with the name"`
	Scope  string `help:"A column, such as a postcode or birth date, that must be equal too"`
	Typos  bool   `default:"true" help:"Whether to allow one swapped, doubled or missing letter"`
}

type row struct {
	Name  weir.Null[string] `weir:"$column"`
	Scope any               `weir:"$scope"`
	Op    string            `weir:"_op"`
}

func init() {
	weir.RegisterSetup(func(o options, setup *weir.Setup) (weir.Dedup, error) {
		if scope, err := setup.Column(o.Scope); err == nil && len(scope.Type.Fields) > 0 {
			return weir.Dedup{}, fmt.Errorf("the scope %s is %s, but must not be nested", scope.Name, scope.Type)
		}
		return weir.Deduplicate(o.key, o.decide), nil
	})
}

func main() {}

// key has what no slip changes, so that only names with the same key need comparing.
func (o options) key(r row) ([]byte, error) {
	words := normalize(r.Name.Value)
	if len(words) == 0 || r.Op == "delete" || o.Scope != "" && r.Scope == nil {
		return nil, nil
	}
	if len(strings.Join(words, " ")) > maxKeyBytes {
		return nil, nil
	}
	if o.Typos {
		for i, word := range words {
			words[i] = outline(word)
		}
		slices.Sort(words)
	}
	key := []byte(strings.Join(words, " "))
	if o.Scope != "" {
		key = fmt.Append(append(key, '\n'), r.Scope)
	}
	if len(key) > maxKeyBytes {
		return nil, nil
	}
	return key, nil
}

// decide stores a line for each kept name, the latest first. Dropped names are not stored, so a
// chain of slips cannot lead from one person to another.
func (o options) decide(r row, stored []byte) (weir.Verdict, error) {
	words := normalize(r.Name.Value)
	store := []byte(strings.Join(words, " ") + "\n")
	for line := range strings.Lines(string(stored)) {
		if isSimilar(words, strings.Fields(line)) {
			return weir.Verdict{}, nil
		}
		if len(store)+len(line) <= maxStoredBytes {
			store = append(store, line...)
		}
	}
	return weir.Verdict{Keep: true, Store: store}, nil
}
