// Package tests drives the SDK natively, in place of the host.
package tests

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"weir"
	"weir/internal/abi"
)

type options struct {
	Column  string `default:"a" help:"A column"`
	Other   string
	MaxSize *int8
	Every   time.Duration
	Prices  []weir.Decimal
}

// A plugin has one transform, so each test puts its own here.
var setUp func(options, *weir.Setup) weir.Transform

func init() {
	weir.RegisterSetup(func(o options, s *weir.Setup) (weir.Transform, error) { return setUp(o, s), nil })
}

type table struct {
	fields []abi.Field
	abi.Output
	rows int
}

func run(transform weir.Transform, in table, given ...abi.Option) (table, error) {
	return runSetup(func(options, *weir.Setup) weir.Transform { return transform }, in, given...)
}

func runSetup(f func(options, *weir.Setup) weir.Transform, in table, given ...abi.Option) (table, error) {
	setUp = f
	plan, err := abi.Plugin.Init(abi.RoleTransform, abi.Setup{Options: given, Input: in.fields})
	if err != nil {
		return table{}, err
	}
	batch := abi.Batch{Rows: in.rows}
	for _, name := range plan.Reads {
		for i, field := range in.fields {
			if field.Name == name {
				batch.Columns = append(batch.Columns, in.Columns[i])
			}
		}
	}
	out, err := abi.Plugin.Apply(batch)
	if out.Rows != nil {
		in.rows = len(out.Rows)
	}
	return table{plan.Writes, out, in.rows}, err
}

func tableOf[Row any](t *testing.T, rows ...Row) table {
	t.Helper()
	next := -1
	out, err := run(weir.Map(func(struct{}) (Row, error) { next++; return rows[next], nil }), table{rows: len(rows)})
	succeeds(t, err)
	return out
}

func rowsOf[Row any](t *testing.T, in table) (rows []Row) {
	t.Helper()
	_, err := run(weir.Map(func(row Row) (struct{}, error) { rows = append(rows, row); return struct{}{}, nil }), in)
	succeeds(t, err)
	return rows
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
