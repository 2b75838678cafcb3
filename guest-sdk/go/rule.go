package weir

import "weir/internal/abi"

// A Rule is a validation: it names the rows that break it. [Check] and [CheckColumns] make one.
type Rule struct {
	bind func(*Setup) error
}

func (r Rule) register()                { registerStage(r) }
func (r Rule) role() abi.Role           { return abi.RoleRule }
func (r Rule) start(setup *Setup) error { return r.bind(setup) }

// Check makes a rule of a function over one row, which returns nil or [Reject].
func Check[In any](f func(In) error) Rule {
	return newRule(byRow, func(rows int, in *input[In]) (rejected []abi.Rejection, _ error) {
		in.prefetch(rows)
		for row := range rows {
			err := in.readRow(row)
			if err == nil {
				err = f(in.value)
			}
			if err == nil {
				continue
			}
			if !isRejection(err) {
				return nil, err
			}
			rejected = append(rejected, abi.Rejection{Row: row, Reason: err.Error()})
		}
		return rejected, nil
	})
}

// CheckColumns makes a rule of a function over a batch, which calls [Batch.Reject]. In is a struct
// or slice of [Column].
func CheckColumns[In any](f func(*Batch, In) error) Rule {
	return newRule(byColumn, func(rows int, in *input[In]) ([]abi.Rejection, error) {
		batch := &Batch{Len: rows}
		in.readColumns(batch)
		err := f(batch, in.value)
		return batch.rejections(), err
	})
}

func newRule[In any](shape shape, check func(int, *input[In]) ([]abi.Rejection, error)) Rule {
	return Rule{func(setup *Setup) error {
		in, err := newInput[In](setup, shape)
		plugin.check = func(batch abi.Batch) ([]abi.Rejection, error) {
			in.load(batch)
			return check(batch.Rows, in)
		}
		return err
	}}
}
