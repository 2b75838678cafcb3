package tests

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"weir"
	"weir/internal/abi"
)

type number struct{ N int64 }

func (n number) StateKey() string { return fmt.Sprint(n.N) }

func ignore[In any](In) (struct{}, error) { return struct{}{}, nil }

func TestARowIsKeptDroppedOrRejected(t *testing.T) {
	out, err := run(weir.Map(func(in number) (number, error) {
		return in, []error{weir.Drop, nil, fmt.Errorf("wrapped: %w", weir.Reject("no"))}[in.N]
	}), tableOf(t, number{0}, number{1}, number{2}))
	succeeds(t, err)
	equal(t, out.Rows, []uint32{1})
	equal(t, out.Rejected, []abi.Rejection{{Row: 2, Reason: "wrapped: no"}})
}

func TestColumnsMayRepeatRowsButMustBeAsLong(t *testing.T) {
	type columns struct{ N weir.Column[int64] }
	twice := func(rows ...int) weir.Transform {
		return weir.MapColumns(func(batch *weir.Batch, in columns) (columns, error) {
			batch.SetRows(rows)
			in.N.AppendNull()
			return in, nil
		})
	}
	out, err := run(twice(0, 0), tableOf(t, number{5}))
	succeeds(t, err)
	equal(t, rowsOf[struct{ N any }](t, out), []struct{ N any }{{int64(5)}, {nil}})
	_, err = run(twice(), tableOf(t, number{5}))
	fails(t, err, "column n has 2 values for 0 rows")
}

func TestColumnsAreFoundOrTheSetupSaysWhy(t *testing.T) {
	type named struct {
		Spaced int64 `weir:"HTTP_Status"`
		Joined int64 `weir:"CustomerId"`
		A      int64
	}
	type found struct {
		HTTPStatus, CustomerID int64
		Chosen                 int64 `weir:"$column"`
		Unset                  int64 `weir:"$other"`
	}
	in := tableOf(t, named{1, 2, 3})
	equal(t, rowsOf[found](t, in), []found{{1, 2, 3, 0}})
	_, err := run(weir.Map(ignore[number]), in)
	fails(t, err, "there is no column n; the columns are HTTP_Status, CustomerId, a")
	_, err = run(weir.Map(ignore[struct{ A int32 }]), in)
	fails(t, err, "column a: BIGINT cannot be read as int32; use int64")
	_, err = run(weir.Map(ignore[struct{ a int64 }]), in)
	fails(t, err, "must begin with a capital")
	_, err = run(weir.Map(func(struct{}) (out struct{ D weir.Decimal }, _ error) { return }), in)
	fails(t, err, "column d: weir.Decimal needs its type")
}

func TestOptionsAreParsedAndChecked(t *testing.T) {
	var got options
	start := func(name, value string) error {
		_, err := runSetup(func(o options, _ *weir.Setup) weir.Transform {
			got = o
			return weir.Map(ignore[struct{}])
		}, table{}, abi.Option{Name: name, Value: value})
		return err
	}
	succeeds(t, start("every", "90s"))
	equal(t, got, options{Column: "a", Every: 90 * time.Second})
	succeeds(t, start("prices", "1.50, 2"))
	equal(t, fmt.Sprint(got.Prices), "[1.50 2]")
	fails(t, start("max_size", "128"), `the option max_size cannot be "128"`)
	fails(t, start("colum", "a"), "unknown option colum; the options are column, other, max_size, every, prices")
	equal(t, abi.Plugin.Describe().Options[0].Help, "A column (default: a)")
}

func TestAFailedCallLeavesTheStateAlone(t *testing.T) {
	count := func(_ options, setup *weir.Setup) weir.Transform {
		state := setup.State()
		return weir.Map(func(in number) (number, error) {
			if in.N < 0 {
				return in, errors.New("negative")
			}
			seen := append(state.Get(in.StateKey()), 0)
			state.Put(in.StateKey(), seen)
			return number{int64(len(seen))}, nil
		})
	}
	abi.Put([]abi.Entry{{Key: "1", Value: []byte{0}}})
	_, err := runSetup(count, tableOf(t, number{1}, number{-1}))
	fails(t, err, "negative")
	out, err := runSetup(count, tableOf(t, number{1}, number{1}))
	succeeds(t, err)
	equal(t, rowsOf[number](t, out), []number{{2}, {3}})
	equal(t, abi.Get([]string{"1"}), [][]byte{{0, 0, 0}})
}

func TestTheZeroStateServesInTests(t *testing.T) {
	var state weir.State
	state.Put("empty", nil)
	state.Put("gone", []byte{1})
	state.Delete("gone")
	equal(t, [][]byte{state.Get("empty"), state.Get("gone"), state.Get("new")}, [][]byte{{}, nil, nil})
}

func TestAWrongSignatureSaysWhatItNeeds(t *testing.T) {
	for signature, want := range map[string]string{
		"f":                           "with a signature like",
		"f(DECIMAL(5,2))":             "it needs the types of 1 arguments",
		"f() -> DECIMAL(5,2)":         "it needs the types of 1 arguments",
		"f(TEXT) -> DECIMAL(5,2)":     "argument 1 of f: TEXT cannot be read as weir.Decimal",
		"f(DECIMAL(5,2)) -> DECIMALS": `"DECIMALS" is not a type`,
	} {
		func() {
			defer func() { fails(t, fmt.Errorf("%v", recover()), want) }()
			weir.Function(signature, func(d weir.Decimal) (weir.Decimal, error) { return d, nil })
		}()
	}
}
