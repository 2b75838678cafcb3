package weir

import (
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"weir/internal/abi"
)

// A shape says whether a struct or slice holds one value of each column, or a whole Column of each.
type shape bool

const (
	byRow    shape = false
	byColumn shape = true
)

// valueType is the type of one value in a field.
func (s shape) valueType(field reflect.Type) (reflect.Type, error) {
	if s == byRow {
		return field, nil
	}
	if !isGeneric(field, "Column") {
		return nil, fmt.Errorf("%s must be a weir.Column", field)
	}
	return field.Field(0).Type.Elem(), nil
}

// columnsOf lists the members of a row's struct, or gives a slice an item for each chosen name.
func (s *Setup) columnsOf(t reflect.Type, chosen []string) (columns []member, err error) {
	if t.Kind() == reflect.Slice {
		for i, name := range chosen {
			columns = append(columns, member{name: name, alias: name, goType: t.Elem(), offset: uintptr(i) * t.Elem().Size()})
		}
		return columns, nil
	}
	if len(chosen) > 0 {
		return nil, fmt.Errorf("the set-up chose columns, so the function needs a slice in place of %s", t)
	}
	members, err := membersOf(t)
	for _, m := range members {
		if option, ok := strings.CutPrefix(m.name, "$"); ok {
			if m.name, ok = s.options[option]; !ok {
				return nil, fmt.Errorf("a tag of %s names the option %s, which is not declared", t, option)
			}
			m.alias = m.name
		}
		if m.name != "" {
			columns = append(columns, m)
		}
	}
	return columns, err
}

// An input decodes batches into a plugin's struct or slice.
type input[T any] struct {
	columns []inputColumn
	items   *slab // if T is a slice
	value   T
	state   *State // if T is a StateKeyer
}

type inputColumn struct {
	label  string
	source *source
	offset uintptr
	read   reader
	// For a Column: the type of its values, and whether they can be used as they arrive.
	sliceType reflect.Type
	inPlace   bool
}

// newInput finds the columns of T, and adds them to the plan.
func newInput[T any](setup *Setup, shape shape) (*input[T], error) {
	t := reflect.TypeFor[T]()
	members, err := setup.columnsOf(t, setup.reads)
	in := &input[T]{}
	if t.Kind() == reflect.Slice {
		in.items = newSlab(t.Elem())
	}
	if _, ok := any(&in.value).(StateKeyer); ok {
		in.state = setup.state
	}
	for _, m := range members {
		place := findField(setup.Input, m.name, m.alias)
		if place < 0 {
			_, err := setup.Column(m.name)
			return nil, err
		}
		field := setup.Input[place]
		if err := in.add("column "+field.Name, field.Type, m, shape); err != nil {
			return nil, err
		}
		setup.plan.Reads = append(setup.plan.Reads, field.Name)
	}
	return in, err
}

func (in *input[T]) add(label string, t Type, m member, shape shape) error {
	column := inputColumn{label: label, source: newSource(t), offset: m.offset}
	value, err := shape.valueType(m.goType)
	if err == nil {
		column.read, err = newReader(column.source, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", label, err)
	}
	column.sliceType, column.inPlace = reflect.SliceOf(value), hasLayout(value, t.Kind)
	in.columns = append(in.columns, column)
	return nil
}

func (in *input[T]) load(batch abi.Batch) {
	for i := range in.columns {
		in.columns[i].source.load(batch.Columns[i])
	}
}

// prefetch fetches the state of every row, where the rows tell their keys.
func (in *input[T]) prefetch(rows int) {
	if in.state == nil {
		return
	}
	keyer, keys := any(&in.value).(StateKeyer), make([]string, 0, rows)
	for row := range rows {
		if in.readRow(row) == nil {
			keys = append(keys, keyer.StateKey())
		}
	}
	in.state.Prefetch(keys...)
}

// fresh empties the value, and returns the address from which its columns' offsets count.
func (in *input[T]) fresh() unsafe.Pointer {
	if in.items == nil {
		var zero T
		in.value = zero
		return unsafe.Pointer(&in.value)
	}
	data := in.items.take(len(in.columns))
	*(*rawSlice)(unsafe.Pointer(&in.value)) = rawSlice{data, len(in.columns), len(in.columns)}
	return data
}

// readRow puts a row into the value, or returns a Rejection.
func (in *input[T]) readRow(row int) error {
	base := in.fresh()
	for i := range in.columns {
		column := &in.columns[i]
		if err := column.read(row, unsafe.Add(base, column.offset)); err != nil {
			return &Rejection{column.label + ": " + err.Error()}
		}
	}
	return nil
}

// readColumns puts the whole batch into the value, and rejects the rows that it cannot hold.
func (in *input[T]) readColumns(batch *Batch) {
	base := in.fresh()
	for _, column := range in.columns {
		to := (*rawColumn)(unsafe.Add(base, column.offset))
		from, rows, size := column.source, batch.Len, int(column.sliceType.Elem().Size())
		if len(from.Validity) > 0 {
			to.nulls = make([]bool, rows)
			for row := range rows {
				if to.nulls[row] = from.isNull(row); to.nulls[row] && column.inPlace {
					clear(from.Data[row*size:][:size])
				}
			}
		}
		if column.inPlace {
			to.values = rawSlice{unsafe.Pointer(unsafe.SliceData(from.Data)), rows, rows}
			continue
		}
		to.values = rawSlice{reflect.MakeSlice(column.sliceType, rows, rows).UnsafePointer(), rows, rows}
		for row := range rows {
			if from.isNull(row) {
				continue
			}
			if err := column.read(row, unsafe.Add(to.values.data, row*size)); err != nil {
				batch.Reject(row, "%s: %v", column.label, err)
			}
		}
	}
}
