package weir

import (
	"errors"
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"weir/internal/abi"
)

// A source is one node of an input column's type, and its array in the current batch.
type source struct {
	Type
	abi.Array
	children []*source
}

func newSource(t Type) *source {
	s := &source{Type: t}
	for _, field := range t.Fields {
		s.children = append(s.children, newSource(field.Type))
	}
	return s
}

// load takes its arrays from the front of column, and returns the rest.
func (s *source) load(column abi.Column) abi.Column {
	s.Array, column = column[0], column[1:]
	for _, child := range s.children {
		column = child.load(column)
	}
	return column
}

func (s *source) isNull(row int) bool {
	return len(s.Validity) > 0 && s.Validity[row>>3]>>(row&7)&1 == 0
}

func (s *source) span(row int) (start, end int) {
	return int(load[int32](s.Offsets, row)), int(load[int32](s.Offsets, row+1))
}

// bytes has no spare capacity, so that appending to it cannot reach the next value.
func (s *source) bytes(row int) []byte {
	start, end := s.span(row)
	return s.Data[start:end:end]
}

func (s *source) integer(row int) int64 {
	switch s.Kind.width() {
	case 1:
		return int64(int8(s.Data[row]))
	case 2:
		return int64(load[int16](s.Data, row))
	case 4:
		return int64(load[int32](s.Data, row))
	}
	return load[int64](s.Data, row)
}

// load returns a number from an array of them. WebAssembly is little-endian, as the contract is.
func load[T any](data []byte, index int) (value T) {
	return *(*T)(unsafe.Pointer(&data[index*int(unsafe.Sizeof(value))]))
}

// A reader decodes one value into zeroed memory of the Go type that it was made for. All
// reflection on types happens in making it.
type reader func(row int, to unsafe.Pointer) error

func newReader(s *source, t reflect.Type) (reader, error) {
	if isGeneric(t, "Null") {
		read, err := newValueReader(s, t.Field(0).Type)
		valid := t.Field(1).Offset
		return func(row int, to unsafe.Pointer) error {
			if s.isNull(row) {
				return nil
			}
			*(*bool)(unsafe.Add(to, valid)) = true
			return read(row, to)
		}, err
	}
	read, err := newValueReader(s, t)
	var onNull error
	if !isNilable(t) {
		onNull = fmt.Errorf("%s cannot hold NULL; use a pointer or weir.Null", t)
	}
	return func(row int, to unsafe.Pointer) error {
		if s.isNull(row) {
			return onNull
		}
		return read(row, to)
	}, err
}

// newValueReader makes a reader for rows that are not NULL.
func newValueReader(s *source, t reflect.Type) (reader, error) {
	switch kind := s.Kind; {
	case isGeneric(t, "Null"):
		return newReader(s, t)
	case t == anyType:
		return anyReader(s)
	case t.Kind() == reflect.Pointer:
		read, err := newValueReader(s, t.Elem())
		values := newSlab(t.Elem())
		return func(row int, to unsafe.Pointer) error {
			value := values.take(1)
			*(*unsafe.Pointer)(to) = value
			return read(row, value)
		}, err
	case kind == KindList && t.Kind() == reflect.Slice, kind == KindMap && isEntries(t):
		return sliceReader(s, t)
	case kind == KindMap && t.Kind() == reflect.Map:
		return mapReader(s, t)
	case kind == KindStruct && t == membersType:
		return membersReader(s)
	case kind == KindStruct && isPlainStruct(t):
		return structReader(s, t)
	}
	if read := scalarReader(s, t); read != nil {
		return read, nil
	}
	return nil, fmt.Errorf("%s cannot be read as %s; use %s", s.Type, t, kinds[s.Kind].natural)
}

// scalarReader returns nil unless t holds every value of the source exactly.
func scalarReader(s *source, t reflect.Type) reader {
	switch kind := s.Kind; {
	case kind == KindBoolean && t.Kind() == reflect.Bool:
		return func(row int, to unsafe.Pointer) error { return store(to, s.Data[row>>3]>>(row&7)&1 == 1) }
	case kind.isInteger() && isInteger(t) && int(t.Size()) >= kind.width():
		return integerReader(s, t.Size())
	case kind == KindFloat32 && t.Kind() == reflect.Float32:
		return func(row int, to unsafe.Pointer) error { return store(to, load[float32](s.Data, row)) }
	case kind == KindFloat32 && t.Kind() == reflect.Float64:
		return func(row int, to unsafe.Pointer) error { return store(to, float64(load[float32](s.Data, row))) }
	case kind == KindFloat64 && t.Kind() == reflect.Float64:
		return func(row int, to unsafe.Pointer) error { return store(to, load[float64](s.Data, row)) }
	case kind == KindDecimal && t == decimalType:
		return func(row int, to unsafe.Pointer) error { return store(to, decimalFromBytes(s.Data[row*16:], s.Scale)) }
	case kind.isInteger() && t == decimalType:
		return func(row int, to unsafe.Pointer) error { return store(to, Decimal{small: s.integer(row)}) }
	case kind == KindText && t.Kind() == reflect.String:
		// Nothing else may write to a text column's data, so strings can share it.
		return func(row int, to unsafe.Pointer) error {
			text := s.bytes(row)
			return store(to, unsafe.String(unsafe.SliceData(text), len(text)))
		}
	case kind == KindBinary && isBytes(t):
		return func(row int, to unsafe.Pointer) error { return store(to, s.bytes(row)) }
	case kind == KindDate && t == timeType:
		return func(row int, to unsafe.Pointer) error {
			return store(to, time.Unix(s.integer(row)*secondsPerDay, 0).UTC())
		}
	case kind.isTime() && t == timeType:
		return func(row int, to unsafe.Pointer) error { return store(to, time.UnixMicro(s.integer(row)).UTC()) }
	}
	return nil
}

func store[T any](to unsafe.Pointer, value T) error {
	*(*T)(to) = value
	return nil
}

func integerReader(s *source, size uintptr) reader {
	switch size {
	case 1:
		return func(row int, to unsafe.Pointer) error { return store(to, int8(s.integer(row))) }
	case 2:
		return func(row int, to unsafe.Pointer) error { return store(to, int16(s.integer(row))) }
	case 4:
		return func(row int, to unsafe.Pointer) error { return store(to, int32(s.integer(row))) }
	}
	return func(row int, to unsafe.Pointer) error { return store(to, s.integer(row)) }
}

func anyReader(s *source) (reader, error) {
	natural := kinds[s.Kind].natural
	read, err := newValueReader(s, natural)
	value, address := newVariable(natural)
	return func(row int, to unsafe.Pointer) error {
		value.SetZero()
		err := read(row, address)
		*(*any)(to) = value.Interface()
		return err
	}, err
}

func sliceReader(s *source, t reflect.Type) (reader, error) {
	read, err := newReader(s.children[0], t.Elem())
	items := newSlab(t.Elem())
	return func(row int, to unsafe.Pointer) error {
		start, end := s.span(row)
		data := items.take(end - start)
		*(*rawSlice)(to) = rawSlice{data, end - start, end - start}
		for i := range end - start {
			if err := read(start+i, unsafe.Add(data, i*items.size)); err != nil {
				return err
			}
		}
		return nil
	}, err
}

func mapReader(s *source, t reflect.Type) (reader, error) {
	entries := s.children[0]
	readKey, keyErr := newReader(entries.children[0], t.Key())
	readValue, valueErr := newReader(entries.children[1], t.Elem())
	key, keyAddress := newVariable(t.Key())
	value, valueAddress := newVariable(t.Elem())
	return func(row int, to unsafe.Pointer) error {
		start, end := s.span(row)
		whole := reflect.MakeMapWithSize(t, end-start)
		for i := start; i < end; i++ {
			key.SetZero()
			value.SetZero()
			if err := firstError(readKey(i, keyAddress), readValue(i, valueAddress)); err != nil {
				return err
			}
			whole.SetMapIndex(key, value)
		}
		if whole.Len() < end-start {
			return errors.New("the map repeats a key; use a slice of weir.Entry")
		}
		return store(to, whole.UnsafePointer())
	}, firstError(keyErr, valueErr)
}

func membersReader(s *source) (reader, error) {
	readers := make([]reader, len(s.children))
	for i, child := range s.children {
		readers[i], _ = newReader(child, anyType) // an any holds every type
	}
	value := new(any)
	return func(row int, to unsafe.Pointer) error {
		members := make(map[string]any, len(readers))
		for i, read := range readers {
			*value = nil
			if err := read(row, unsafe.Pointer(value)); err != nil {
				return err
			}
			members[s.Fields[i].Name] = *value
		}
		return store(to, members)
	}, nil
}

func structReader(s *source, t reflect.Type) (reader, error) {
	members, err := membersOf(t)
	readers := make([]reader, len(members))
	for i, m := range members {
		place, err := placeOf(m, i, t, s.Type)
		if err != nil {
			return nil, err
		}
		if readers[i], err = newReader(s.children[place], m.goType); err != nil {
			return nil, err
		}
	}
	return func(row int, to unsafe.Pointer) error {
		for i, read := range readers {
			if err := read(row, unsafe.Add(to, members[i].offset)); err != nil {
				return err
			}
		}
		return nil
	}, err
}

// placeOf finds a Go struct's member among those of a STRUCT: by name, or by position for an Entry.
func placeOf(m member, position int, owner reflect.Type, t Type) (int, error) {
	if isGeneric(owner, "Entry") && len(t.Fields) == 2 {
		return position, nil
	}
	if place := findField(t.Fields, m.name, m.alias); place >= 0 {
		return place, nil
	}
	return 0, fmt.Errorf("%s has no member %s", t, m.name)
}

func firstError(a, b error) error {
	if a != nil {
		return a
	}
	return b
}

func newVariable(t reflect.Type) (reflect.Value, unsafe.Pointer) {
	pointer := reflect.New(t)
	return pointer.Elem(), pointer.UnsafePointer()
}

// A slab hands out zeroed values of one type, many from each allocation.
type slab struct {
	sliceType  reflect.Type
	size       int
	data       unsafe.Pointer
	used, room int
}

func newSlab(t reflect.Type) *slab { return &slab{sliceType: reflect.SliceOf(t), size: int(t.Size())} }

func (s *slab) take(count int) unsafe.Pointer {
	// One value always stays spare, so that an empty slice points into the allocation too.
	if s.used+count >= s.room {
		s.used, s.room = 0, max(count+1, 256)
		s.data = reflect.MakeSlice(s.sliceType, s.room, s.room).UnsafePointer()
	}
	s.used += count
	return unsafe.Add(s.data, (s.used-count)*s.size)
}
