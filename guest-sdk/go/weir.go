// Package weir is the SDK for writing Weir's plugins in Go.
//
// A plugin is a main package that registers plain functions as it starts:
//
//	type input struct{ Email *string }
//	type output struct{ Domain *string }
//
//	func domain(in input) (output, error) { ... }
//
//	func init() { weir.Register(weir.Map(domain)) }
//	func main() {}
//
// # Rows
//
// Each exported field of a row's struct is a column: CustomerID is customer_id or customerid, in
// any case. Tags say otherwise:
//
//	`weir:"_op"`            the column _op
//	`weir:"$column"`        the column that the option "column" names, or none if that is empty
//	`weir:"-"`              no column
//	`type:"DECIMAL(12,2)"`  the type of a written column, where the field's own does not tell
//
// A row may instead be a slice, such as []any, of the columns that [Setup.Read] or [Setup.Write] chose.
//
// # Values
//
// Fields are bool, signed integers, floats, string, []byte, [Decimal], [time.Time], slices, maps,
// slices of [Entry], structs and any. NULL is a nil pointer, slice, map or any, or a [Null] that
// is not valid. A row is rejected if it has NULL for another field, or if a written value does not
// fit its column exactly.
package weir

import (
	"reflect"

	"weir/internal/abi"
)

// A Part is a [Transform], a [Rule], a [Dedup] or a [SQLFunction].
type Part interface {
	register()
}

// A Stage is a part that runs in a flow, and so may have options and a set-up.
type Stage interface {
	Transform | Rule | Dedup
	role() abi.Role
	start(*Setup) error
}

// Register adds parts to the plugin: any number of functions, and one stage of each kind. Call it
// from init, because main never runs.
func Register(parts ...Part) {
	for _, part := range parts {
		part.register()
	}
}

// RegisterSetup adds a stage that setUp makes from the options and the input's columns.
//
// Each exported field of Options is an option, named in snake case: a string, bool, signed
// integer, float, [time.Duration], [Decimal] or other [encoding.TextUnmarshaler], a slice of these
// (separated by commas), or a pointer that is nil unless the option is given.
//
//	type options struct {
//		Column string `default:"email" help:"The column to read"`
//		Limit  int    `weir:"max,required"`
//	}
func RegisterSetup[Options any, S Stage](setUp func(Options, *Setup) (S, error)) {
	var kind S
	if plugin.stages[kind.role()] != nil {
		panic("weir: a plugin has only one " + reflect.TypeFor[S]().Name())
	}
	declared := declareOptions(reflect.TypeFor[Options]())
	plugin.stages[kind.role()] = &registration{declared, func(given []abi.Option, setup *Setup) (err error) {
		var options Options
		if setup.options, err = declared.parse(given, reflect.ValueOf(&options).Elem()); err != nil {
			return err
		}
		stage, err := setUp(options, setup)
		if err != nil {
			return err
		}
		return stage.start(setup)
	}}
}

func registerStage[S Stage](stage S) {
	RegisterSetup(func(struct{}, *Setup) (S, error) { return stage, nil })
}
