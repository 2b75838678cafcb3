package weir

import (
	"fmt"
	"reflect"
	"unsafe"

	"weir/internal/abi"
)

// An output encodes a plugin's struct or slice into columns.
type output[T any] struct {
	columns []outputColumn
	isSlice bool
	value   T
}

type outputColumn struct {
	label   string
	builder *builder
	offset  uintptr
	write   writer
	// For a Column: the size of a value, and whether values can be copied as they are.
	size    int
	inPlace bool
}

// newOutput works out the columns of T, and adds them to the plan.
func newOutput[T any](setup *Setup, shape shape) (*output[T], error) {
	var chosen []string
	for _, field := range setup.writes {
		chosen = append(chosen, field.Name)
	}
	members, err := setup.columnsOf(reflect.TypeFor[T](), chosen)
	out := &output[T]{isSlice: reflect.TypeFor[T]().Kind() == reflect.Slice}
	for i, m := range members {
		var replaced *Type
		if place := findField(setup.Input, m.name, m.alias); place >= 0 {
			m.name, replaced = setup.Input[place].Name, &setup.Input[place].Type
		}
		var t Type
		if out.isSlice {
			t = setup.writes[i].Type
		} else if t, err = shape.typeOf(m, replaced); err != nil {
			return nil, fmt.Errorf("column %s: %w", m.name, err)
		}
		if err := out.add("column "+m.name, t, m, shape); err != nil {
			return nil, err
		}
		setup.plan.Writes = append(setup.plan.Writes, abi.Field{Name: m.name, Type: t.nodes("")})
	}
	return out, err
}

func (s shape) typeOf(m member, replaced *Type) (Type, error) {
	value, err := s.valueType(m.goType)
	if err != nil {
		return Type{}, err
	}
	return typeFor(value, m.tag.Get("type"), replaced)
}

func (out *output[T]) add(label string, t Type, m member, shape shape) error {
	column := outputColumn{label: label, builder: newBuilder(t), offset: m.offset}
	value, err := shape.valueType(m.goType)
	if err == nil {
		column.write, err = newWriter(column.builder, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", label, err)
	}
	column.size, column.inPlace = int(value.Size()), hasLayout(value, t.Kind)
	out.columns = append(out.columns, column)
	return nil
}

func (out *output[T]) truncate(rows int) {
	for i := range out.columns {
		out.columns[i].builder.truncate(rows)
	}
}

// base is the address from which the offsets of the value's columns count.
func (out *output[T]) base() (unsafe.Pointer, error) {
	if !out.isSlice {
		return unsafe.Pointer(&out.value), nil
	}
	items := (*rawSlice)(unsafe.Pointer(&out.value))
	if items.len != len(out.columns) {
		return nil, fmt.Errorf("the function returned %d columns, but the set-up writes %d", items.len, len(out.columns))
	}
	return items.data, nil
}

// writeRow adds the value as a row. After a Rejection the output must be truncated.
func (out *output[T]) writeRow() error {
	base, err := out.base()
	if err != nil {
		return err
	}
	for i := range out.columns {
		column := &out.columns[i]
		if err := column.write(unsafe.Add(base, column.offset)); err != nil {
			return &Rejection{column.label + ": " + err.Error()}
		}
	}
	return nil
}

// writeColumns adds the value's columns, and rejects the rows whose values do not fit.
func (out *output[T]) writeColumns(batch *Batch) error {
	base, err := out.base()
	if err != nil {
		return err
	}
	for _, column := range out.columns {
		from, b := (*rawColumn)(unsafe.Add(base, column.offset)), column.builder
		rows := from.values.len
		if rows != batch.outputRows() || len(from.nulls) > rows {
			return fmt.Errorf("%s has %d values for %d rows", column.label, max(rows, len(from.nulls)), batch.outputRows())
		}
		if column.inPlace {
			b.data, b.length = append(b.data, unsafe.Slice((*byte)(from.values.data), rows*column.size)...), rows
			for row, isNull := range from.nulls {
				if isNull {
					b.nulls = append(b.nulls, row)
				}
			}
			continue
		}
		for row := range rows {
			if row < len(from.nulls) && from.nulls[row] {
				b.pushNull()
			} else if err := column.write(unsafe.Add(from.values.data, row*column.size)); err != nil {
				batch.Reject(batch.origin(row), "%s: %v", column.label, err)
				b.truncate(row)
				b.pushNull()
			}
		}
	}
	return nil
}

func (out *output[T]) finish() []abi.Column {
	columns := make([]abi.Column, len(out.columns))
	for i, column := range out.columns {
		columns[i] = column.builder.finish(nil)
	}
	return columns
}
