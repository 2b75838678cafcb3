package weir

import (
	"errors"

	"weir/internal/abi"
)

// A Transform adds or replaces columns, and may drop, repeat or reject rows. Columns that it does
// not write pass through. [Map], [FlatMap] and [MapColumns] make one.
type Transform struct {
	bind func(*Setup) error
}

func (t Transform) register()                { registerStage(t) }
func (t Transform) role() abi.Role           { return abi.RoleTransform }
func (t Transform) start(setup *Setup) error { return t.bind(setup) }

// Map makes a transform of a function over one row, which may return [Reject] or [Drop].
func Map[In, Out any](f func(In) (Out, error)) Transform {
	return rowTransform(func(in *input[In], out *output[Out]) (written int, err error) {
		if out.value, err = f(in.value); err != nil {
			return 0, err
		}
		return 1, out.writeRow()
	})
}

// FlatMap makes a transform of a function that gives any number of rows for one.
func FlatMap[In, Out any](f func(In) ([]Out, error)) Transform {
	return rowTransform(func(in *input[In], out *output[Out]) (int, error) {
		rows, err := f(in.value)
		for i := 0; err == nil && i < len(rows); i++ {
			out.value = rows[i]
			err = out.writeRow()
		}
		return len(rows), err
	})
}

// MapColumns makes a transform of a function over a batch. In and Out are structs or slices of [Column].
func MapColumns[In, Out any](f func(*Batch, In) (Out, error)) Transform {
	return newTransform(byColumn, func(rows int, in *input[In], out *output[Out]) (_ abi.Output, err error) {
		batch := &Batch{Len: rows}
		in.readColumns(batch)
		if out.value, err = f(batch, in.value); err == nil {
			err = out.writeColumns(batch)
		}
		return abi.Output{Rows: batch.origins, Rejected: batch.rejections()}, err
	})
}

func rowTransform[In, Out any](step func(*input[In], *output[Out]) (written int, err error)) Transform {
	origins := []uint32{}
	return newTransform(byRow, func(rows int, in *input[In], out *output[Out]) (result abi.Output, _ error) {
		in.prefetch(rows)
		origins = origins[:0]
		oneForOne := true
		for row := range rows {
			written, err := 0, in.readRow(row)
			if err == nil {
				written, err = step(in, out)
			}
			if err != nil {
				if isRejection(err) {
					result.Rejected = append(result.Rejected, abi.Rejection{Row: row, Reason: err.Error()})
				} else if !errors.Is(err, Drop) {
					return result, err
				}
				written = 0
				out.truncate(len(origins))
			}
			oneForOne = oneForOne && written == 1
			for range written {
				origins = append(origins, uint32(row))
			}
		}
		if !oneForOne {
			result.Rows = origins
		}
		return result, nil
	})
}

func newTransform[In, Out any](shape shape, apply func(int, *input[In], *output[Out]) (abi.Output, error)) Transform {
	return Transform{func(setup *Setup) error {
		in, err := newInput[In](setup, shape)
		if err != nil {
			return err
		}
		out, err := newOutput[Out](setup, shape)
		plugin.apply = func(batch abi.Batch) (abi.Output, error) {
			in.load(batch)
			out.truncate(0)
			result, err := apply(batch.Rows, in, out)
			if err == nil {
				result.Columns = out.finish()
			}
			return result, err
		}
		return err
	}}
}
