// The rule my_plugin sends rows with too large a quantity to the quarantine.
package main

import "weir"

type options struct {
	Column string `default:"quantity" help:"The integer column to check"`
	Max    int64  `default:"100" help:"The largest value that passes"`
}

// The columns to read. A nil pointer is NULL.
type input struct {
	Quantity *int64 `weir:"$column"` // the column that the option names
}

func (o options) check(in input) error {
	if in.Quantity != nil && *in.Quantity > o.Max {
		return weir.Reject("%s is %d, which is over %d", o.Column, *in.Quantity, o.Max)
	}
	return nil
}

func init() {
	weir.RegisterSetup(func(o options, _ *weir.Setup) (weir.Rule, error) {
		return weir.Check(o.check), nil
	})
}

// Go requires main, but Weir never calls it.
func main() {}
