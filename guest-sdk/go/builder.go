package weir

import (
	"slices"
	"unsafe"

	"weir/internal/abi"
)

// A builder collects the values of one node of an output column's type. Its buffers serve batch
// after batch.
type builder struct {
	Type
	length   int
	nulls    []int // ascending rows
	offsets  []int32
	data     []byte // a byte for each boolean, until finish
	children []*builder
}

func newBuilder(t Type) *builder {
	b := &builder{Type: t}
	if t.Kind.hasOffsets() {
		b.offsets = []int32{0}
	}
	for _, field := range t.Fields {
		b.children = append(b.children, newBuilder(field.Type))
	}
	return b
}

// push adds a value of fixed width.
func push[T any](b *builder, value T) error {
	end, size := len(b.data), int(unsafe.Sizeof(value))
	if end+size > cap(b.data) {
		b.data = slices.Grow(b.data, size)
	}
	b.data = b.data[:end+size]
	*(*T)(unsafe.Pointer(&b.data[end])) = value
	b.length++
	return nil
}

func (b *builder) pushText(text string) error {
	b.data = append(b.data, text...)
	return b.pushOffset(len(b.data))
}

func (b *builder) pushBytes(data []byte) error {
	if data == nil {
		return b.pushNull()
	}
	b.data = append(b.data, data...)
	return b.pushOffset(len(b.data))
}

// pushOffset ends a value whose bytes or items have been added.
func (b *builder) pushOffset(end int) error {
	b.offsets = append(b.offsets, int32(end))
	b.length++
	return nil
}

func (b *builder) pushNull() error {
	b.nulls = append(b.nulls, b.length)
	switch {
	case b.offsets != nil:
		b.offsets = append(b.offsets, b.offsets[b.length])
	case b.Kind == KindStruct:
		for _, child := range b.children {
			child.pushNull()
		}
	default:
		b.data = append(b.data, make([]byte, b.Kind.width())...)
	}
	b.length++
	return nil
}

// truncate keeps the first values, and drops the rest with any that is half written.
func (b *builder) truncate(length int) {
	kept, _ := slices.BinarySearch(b.nulls, length)
	b.length, b.nulls = length, b.nulls[:kept]
	end := length * b.Kind.width()
	if b.offsets != nil {
		b.offsets = b.offsets[:length+1]
		end, length = int(b.offsets[length]), int(b.offsets[length])
	}
	if b.children == nil {
		b.data = b.data[:end]
	}
	for _, child := range b.children {
		child.truncate(length)
	}
}

// finish appends its arrays to column. They are valid until the builder changes.
func (b *builder) finish(column abi.Column) abi.Column {
	array := abi.Array{Length: b.length, Data: b.data}
	array.Offsets = unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(b.offsets))), 4*len(b.offsets))
	if len(b.nulls) > 0 {
		array.Validity = slices.Repeat([]byte{0xff}, (b.length+7)/8)
		for _, row := range b.nulls {
			array.Validity[row>>3] &^= 1 << (row & 7)
		}
	}
	if b.Kind == KindBoolean {
		array.Data = make([]byte, (b.length+7)/8)
		for row, bit := range b.data {
			array.Data[row>>3] |= bit << (row & 7)
		}
	}
	column = append(column, array)
	for _, child := range b.children {
		column = child.finish(column)
	}
	return column
}
