package weir

import (
	"reflect"
	"strings"
	"time"
	"unsafe"
)

// Null is a value or, as the zero Null is, NULL. It saves the allocation of a pointer.
type Null[T any] struct {
	Value T
	Valid bool
}

// Some returns a Null that has a value.
func Some[T any](value T) Null[T] { return Null[T]{value, true} }

// An Entry is a pair in a MAP. A slice of them keeps the map's order, which a Go map loses.
type Entry[K, V any] struct {
	Key   K
	Value V
}

// A Column has a value for each row of a batch.
type Column[T any] struct {
	// Values holds the zero value for NULL.
	Values []T
	// Nulls is true for each row that is NULL. Rows beyond its end are not, so it is often nil.
	Nulls []bool
}

// IsNull tells whether a row is NULL.
func (c Column[T]) IsNull(row int) bool { return row < len(c.Nulls) && c.Nulls[row] }

// Append adds a value.
func (c *Column[T]) Append(value T) { c.Values = append(c.Values, value) }

// AppendNull adds NULL.
func (c *Column[T]) AppendNull() {
	c.Nulls = append(append(c.Nulls, make([]bool, len(c.Values)-len(c.Nulls))...), true)
	c.Values = append(c.Values, *new(T))
}

// rawSlice has the layout of every slice, and rawColumn that of every Column.
type rawSlice struct {
	data     unsafe.Pointer
	len, cap int
}

type rawColumn struct {
	values rawSlice
	nulls  []bool
}

var (
	anyType     = reflect.TypeFor[any]()
	decimalType = reflect.TypeFor[Decimal]()
	timeType    = reflect.TypeFor[time.Time]()
	membersType = reflect.TypeFor[map[string]any]()
)

// isGeneric tells whether t is an instance of this package's generic type of that name.
func isGeneric(t reflect.Type, name string) bool {
	return t.PkgPath() == decimalType.PkgPath() && strings.HasPrefix(t.Name(), name+"[")
}

func isPlainStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != decimalType && t != timeType && !isGeneric(t, "Null") && !isGeneric(t, "Column")
}

func isInteger(t reflect.Type) bool { return reflect.Int <= t.Kind() && t.Kind() <= reflect.Int64 }

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func isEntries(t reflect.Type) bool { return t.Kind() == reflect.Slice && isGeneric(t.Elem(), "Entry") }

// isNilable tells whether the zero value of t is NULL.
func isNilable(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || t == anyType || isGeneric(t, "Null")
}

// hasLayout tells whether a Go type's bytes are those of a column's values.
func hasLayout(t reflect.Type, kind Kind) bool {
	sameClass := isInteger(t) && kind.isInteger() || t.Kind() == reflect.Float32 && kind == KindFloat32 ||
		t.Kind() == reflect.Float64 && kind == KindFloat64
	return sameClass && int(t.Size()) == kind.width()
}
