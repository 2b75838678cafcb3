package weir

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
	"unsafe"
)

const (
	secondsPerDay = 24 * 60 * 60
	// The years 1 to 9999, in seconds since 1970.
	firstSecond = -719_162 * secondsPerDay
	endSecond   = 2_932_897 * secondsPerDay
)

// A writer adds one value of the Go type that it was made for to a builder. After an error the
// builder must be truncated.
type writer func(from unsafe.Pointer) error

func newWriter(b *builder, t reflect.Type) (writer, error) {
	switch kind := b.Kind; {
	case t == anyType:
		return anyWriter(b), nil
	case isGeneric(t, "Null"):
		write, err := newWriter(b, t.Field(0).Type)
		valid := t.Field(1).Offset
		return func(from unsafe.Pointer) error {
			if !*(*bool)(unsafe.Add(from, valid)) {
				return b.pushNull()
			}
			return write(from)
		}, err
	case t.Kind() == reflect.Pointer:
		write, err := newWriter(b, t.Elem())
		return func(from unsafe.Pointer) error {
			if value := *(*unsafe.Pointer)(from); value != nil {
				return write(value)
			}
			return b.pushNull()
		}, err
	case kind == KindList && t.Kind() == reflect.Slice, kind == KindMap && isEntries(t):
		return sliceWriter(b, t)
	case kind == KindMap && t.Kind() == reflect.Map:
		return mapWriter(b, t)
	case kind == KindStruct && t == membersType:
		return membersWriter(b), nil
	case kind == KindStruct && isPlainStruct(t):
		return structWriter(b, t)
	}
	if write := scalarWriter(b, t); write != nil {
		return write, nil
	}
	return nil, fmt.Errorf("%s cannot be written as %s", t, b.Type)
}

func scalarWriter(b *builder, t reflect.Type) writer {
	switch kind := b.Kind; {
	case kind == KindBoolean && t.Kind() == reflect.Bool:
		return func(from unsafe.Pointer) error { return push(b, *(*bool)(from)) }
	case hasLayout(t, kind) && t.Size() == 8:
		return func(from unsafe.Pointer) error { return push(b, *(*uint64)(from)) }
	case hasLayout(t, kind) && t.Size() == 4:
		return func(from unsafe.Pointer) error { return push(b, *(*uint32)(from)) }
	case kind.isInteger() && isInteger(t):
		size := t.Size()
		return func(from unsafe.Pointer) error { return b.pushInteger(integerAt(from, size)) }
	case kind == KindFloat64 && t.Kind() == reflect.Float32:
		return func(from unsafe.Pointer) error { return push(b, float64(*(*float32)(from))) }
	case kind == KindFloat32 && t.Kind() == reflect.Float64:
		return func(from unsafe.Pointer) error {
			value := *(*float64)(from)
			if float64(float32(value)) != value && !math.IsNaN(value) {
				return fmt.Errorf("%v does not fit REAL exactly; convert it to float32", value)
			}
			return push(b, float32(value))
		}
	case kind == KindDecimal && t == decimalType:
		return func(from unsafe.Pointer) error { return b.pushDecimal(*(*Decimal)(from)) }
	case kind == KindDecimal && isInteger(t):
		size := t.Size()
		return func(from unsafe.Pointer) error { return b.pushDecimal(Decimal{small: integerAt(from, size)}) }
	case kind == KindText && t.Kind() == reflect.String:
		return func(from unsafe.Pointer) error {
			if text := *(*string)(from); utf8.ValidString(text) {
				return b.pushText(text)
			}
			return errors.New("the text is not valid UTF-8")
		}
	case kind == KindBinary && isBytes(t):
		return func(from unsafe.Pointer) error { return b.pushBytes(*(*[]byte)(from)) }
	case kind.isTime() && t == timeType:
		return func(from unsafe.Pointer) error { return b.pushTime(*(*time.Time)(from)) }
	}
	return nil
}

func integerAt(from unsafe.Pointer, size uintptr) int64 {
	switch size {
	case 1:
		return int64(*(*int8)(from))
	case 2:
		return int64(*(*int16)(from))
	case 4:
		return int64(*(*int32)(from))
	}
	return *(*int64)(from)
}

func (b *builder) pushInteger(value int64) error {
	switch {
	case b.Kind == KindInt8 && value == int64(int8(value)):
		return push(b, int8(value))
	case b.Kind == KindInt16 && value == int64(int16(value)):
		return push(b, int16(value))
	case b.Kind == KindInt32 && value == int64(int32(value)):
		return push(b, int32(value))
	case b.Kind == KindInt64:
		return push(b, value)
	}
	return fmt.Errorf("%d does not fit %s", value, b.Type)
}

func (b *builder) pushDecimal(value Decimal) error {
	low, high, err := value.words(&b.Type)
	if err != nil {
		return err
	}
	return push(b, [2]uint64{low, high})
}

// pushTime gives a column without a zone what the clock shows in the value's own location.
func (b *builder) pushTime(value time.Time) error {
	seconds, nanoseconds := value.Unix(), int64(value.Nanosecond())
	if b.Kind != KindTimestampTZ {
		_, offset := value.Zone()
		seconds += int64(offset)
	}
	switch {
	case seconds < firstSecond || seconds >= endSecond:
		return fmt.Errorf("%s is outside the years 1 to 9999", value)
	case b.Kind == KindDate && (seconds%secondsPerDay != 0 || nanoseconds != 0):
		return fmt.Errorf("%s does not fit DATE, as it is not midnight", value)
	case b.Kind == KindDate:
		return push(b, int32(seconds/secondsPerDay))
	case nanoseconds%1000 != 0:
		return fmt.Errorf("%s is finer than %s; use Truncate(time.Microsecond)", value, b.Type)
	}
	return push(b, seconds*1_000_000+nanoseconds/1000)
}

// anyWriter makes a writer for each type as it first meets it.
func anyWriter(b *builder) writer {
	type typed struct {
		value   reflect.Value
		address unsafe.Pointer
		write   writer
	}
	var known []typed
	return func(from unsafe.Pointer) error {
		value := reflect.ValueOf(*(*any)(from))
		if !value.IsValid() {
			return b.pushNull()
		}
		t := value.Type()
		i := slices.IndexFunc(known, func(k typed) bool { return k.value.Type() == t })
		if i < 0 {
			write, err := newWriter(b, t)
			if err != nil {
				return err
			}
			variable, address := newVariable(t)
			i, known = len(known), append(known, typed{variable, address, write})
		}
		known[i].value.Set(value)
		return known[i].write(known[i].address)
	}
}

func sliceWriter(b *builder, t reflect.Type) (writer, error) {
	write, err := newWriter(b.children[0], t.Elem())
	size := int(t.Elem().Size())
	return func(from unsafe.Pointer) error {
		items := *(*rawSlice)(from)
		if items.data == nil {
			return b.pushNull()
		}
		for i := range items.len {
			if err := write(unsafe.Add(items.data, i*size)); err != nil {
				return err
			}
		}
		return b.endItems()
	}, err
}

// endItems ends a list or a map.
func (b *builder) endItems() error {
	items := b.children[0]
	if b.Kind == KindMap && len(items.children[0].nulls) > 0 {
		return errors.New("a key of the map is NULL")
	}
	return b.pushOffset(items.length)
}

// mapWriter sorts the keys, so that the same map always gives the same value.
func mapWriter(b *builder, t reflect.Type) (writer, error) {
	entries := b.children[0]
	writeKey, keyErr := newWriter(entries.children[0], t.Key())
	writeValue, valueErr := newWriter(entries.children[1], t.Elem())
	key, keyAddress := newVariable(t.Key())
	value, valueAddress := newVariable(t.Elem())
	return func(from unsafe.Pointer) error {
		whole := reflect.NewAt(t, from).Elem()
		if whole.IsNil() {
			return b.pushNull()
		}
		pairs := make([][2]reflect.Value, 0, whole.Len())
		for pair := whole.MapRange(); pair.Next(); {
			pairs = append(pairs, [2]reflect.Value{pair.Key(), pair.Value()})
		}
		slices.SortFunc(pairs, func(a, b [2]reflect.Value) int { return compareKeys(a[0], b[0]) })
		for _, pair := range pairs {
			key.Set(pair[0])
			value.Set(pair[1])
			if err := firstError(writeKey(keyAddress), writeValue(valueAddress)); err != nil {
				return err
			}
			entries.length++
		}
		return b.endItems()
	}, firstError(keyErr, valueErr)
}

func compareKeys(a, b reflect.Value) int {
	switch {
	case a.Kind() == reflect.String:
		return cmp.Compare(a.String(), b.String())
	case a.CanInt():
		return cmp.Compare(a.Int(), b.Int())
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}

// membersWriter writes NULL for a member that the map lacks.
func membersWriter(b *builder) writer {
	writers := make([]writer, len(b.children))
	for i, child := range b.children {
		writers[i] = anyWriter(child)
	}
	values := make([]any, len(writers))
	return func(from unsafe.Pointer) error {
		members := *(*map[string]any)(from)
		if members == nil {
			return b.pushNull()
		}
		clear(values)
		for name, value := range members {
			place := slices.IndexFunc(b.Fields, func(field Field) bool { return field.Name == name })
			if place < 0 {
				return fmt.Errorf("%s has no member %s", b.Type, name)
			}
			values[place] = value
		}
		for i, write := range writers {
			if err := write(unsafe.Pointer(&values[i])); err != nil {
				return err
			}
		}
		b.length++
		return nil
	}
}

func structWriter(b *builder, t reflect.Type) (writer, error) {
	members, err := membersOf(t)
	if err != nil {
		return nil, err
	}
	writers, offsets := make([]writer, len(b.children)), make([]uintptr, len(b.children))
	for i, m := range members {
		place, err := placeOf(m, i, t, b.Type)
		if err != nil {
			return nil, err
		}
		if writers[place], err = newWriter(b.children[place], m.goType); err != nil {
			return nil, err
		}
		offsets[place] = m.offset
	}
	if len(members) != len(writers) || slices.ContainsFunc(writers, func(w writer) bool { return w == nil }) {
		return nil, fmt.Errorf("%s must have one field for each member of %s", t, b.Type)
	}
	return func(from unsafe.Pointer) error {
		for i, write := range writers {
			if err := write(unsafe.Add(from, offsets[i])); err != nil {
				return err
			}
		}
		b.length++
		return nil
	}, nil
}
