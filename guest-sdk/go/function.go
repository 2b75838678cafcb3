package weir

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"weir/internal/abi"
)

// A SQLFunction is a scalar function for SQL. It must give the same result for the same arguments.
// [Function], [Function2], [FunctionN] and [ColumnFunction] make one, and panic if its types are wrong.
//
// Its signature is its name, if Go's types tell those of SQL, or else it spells them out:
//
//	add_cents(DECIMAL(12,2), BIGINT) -> DECIMAL(12,2)
//
// NULL for an argument that cannot hold it gives NULL, without a call.
type SQLFunction struct {
	signature abi.Signature
	call      func(abi.Batch) (abi.Column, error)
}

func (f SQLFunction) register() { plugin.functions = append(plugin.functions, f) }

// Function makes a SQL function of one argument.
func Function[A, R any](signature string, f func(A) (R, error)) SQLFunction {
	return FunctionN(signature, func(in struct{ First A }) (R, error) { return f(in.First) })
}

// Function2 makes a SQL function of two arguments.
func Function2[A, B, R any](signature string, f func(A, B) (R, error)) SQLFunction {
	type pair struct {
		First  A
		Second B
	}
	return FunctionN(signature, func(in pair) (R, error) { return f(in.First, in.Second) })
}

// FunctionN makes a SQL function whose arguments are the fields of a struct, in order.
func FunctionN[Arguments, R any](signature string, f func(Arguments) (R, error)) SQLFunction {
	return newFunction(signature, byRow, func(rows int, in *input[Arguments], out *output[R], strict []*source) error {
	nextRow:
		for row := range rows {
			for _, argument := range strict {
				if argument.isNull(row) {
					out.columns[0].builder.pushNull()
					continue nextRow
				}
			}
			err := in.readRow(row)
			if err == nil {
				out.value, err = f(in.value)
			}
			if err == nil {
				err = out.writeRow()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// ColumnFunction makes a SQL function over a batch. Arguments is a struct with a [Column] for each.
func ColumnFunction[Arguments, R any](signature string, f func(Arguments) (Column[R], error)) SQLFunction {
	return newFunction(signature, byColumn, func(rows int, in *input[Arguments], out *output[Column[R]], _ []*source) (err error) {
		batch := &Batch{Len: rows}
		if in.readColumns(batch); len(batch.rejected) == 0 {
			if out.value, err = f(in.value); err == nil {
				err = out.writeColumns(batch)
			}
		}
		if len(batch.rejected) > 0 {
			return errors.New(batch.rejected[0].Reason)
		}
		return err
	})
}

// newFunction gives run the arguments that cannot hold NULL as strict.
func newFunction[In, Out any](text string, shape shape, run func(rows int, in *input[In], out *output[Out], strict []*source) error) SQLFunction {
	check := func(err error) {
		if err != nil {
			panic(fmt.Sprintf("weir: the function %s: %v", text, err))
		}
	}
	arguments, err := membersOf(reflect.TypeFor[In]())
	check(err)
	result := member{goType: reflect.TypeFor[Out]()}
	name, types, err := signatureOf(text, append(arguments, result), shape)
	check(err)

	returns := types[len(arguments)]
	signature := abi.Signature{Name: name, Returns: returns.nodes("")}
	in, out := &input[In]{}, &output[Out]{}
	var strict []*source
	for i, m := range arguments {
		check(in.add(fmt.Sprintf("argument %d of %s", i+1, name), types[i], m, shape))
		signature.Arguments = append(signature.Arguments, types[i].nodes(""))
		if !isNilable(m.goType) {
			strict = append(strict, in.columns[i].source)
		}
	}
	check(out.add("the result of "+name, returns, result, shape))

	return SQLFunction{signature, func(batch abi.Batch) (abi.Column, error) {
		in.load(batch)
		out.truncate(0)
		if err := run(batch.Rows, in, out, strict); err != nil {
			return nil, err
		}
		return out.finish()[0], nil
	}}
}

// signatureOf returns a function's name, and the types of its arguments and then its result.
func signatureOf(text string, members []member, shape shape) (name string, types []Type, err error) {
	const example = "f(DECIMAL(12,2), BIGINT) -> DATE"
	call, returns, hasArrow := strings.Cut(text, "->")
	name, spelled := splitBrackets(strings.TrimSpace(call))
	if hasArrow || strings.Contains(text, "(") {
		if spelled = append(spelled, returns); !hasArrow || len(spelled) != len(members) {
			return "", nil, fmt.Errorf("it needs the types of %d arguments and a result, as in %s", len(members)-1, example)
		}
	}
	types = make([]Type, len(members))
	for i, m := range members {
		if hasArrow {
			types[i], err = ParseType(spelled[i])
		} else if types[i], err = shape.typeOf(m, nil); err != nil {
			err = fmt.Errorf("%w, or with a signature like %s", err, example)
		}
		if err != nil {
			return "", nil, err
		}
	}
	return name, types, nil
}
