package weir

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"weir/internal/abi"
)

// Kind is the outermost part of a column's type.
type Kind uint8

// The kinds, in the order of the contract.
const (
	KindBoolean Kind = iota
	KindInt8
	KindInt16
	KindInt32
	KindInt64
	KindFloat32
	KindFloat64
	KindDecimal
	KindText
	KindBinary
	KindDate
	KindTimestamp
	KindTimestampTZ
	KindList
	KindStruct
	KindMap
)

var kinds = [...]struct {
	name    string
	width   int          // of a value in a builder; 0 if it varies
	natural reflect.Type // what an any holds
}{
	KindBoolean:     {"BOOLEAN", 1, reflect.TypeFor[bool]()},
	KindInt8:        {"TINYINT", 1, reflect.TypeFor[int8]()},
	KindInt16:       {"SMALLINT", 2, reflect.TypeFor[int16]()},
	KindInt32:       {"INT", 4, reflect.TypeFor[int32]()},
	KindInt64:       {"BIGINT", 8, reflect.TypeFor[int64]()},
	KindFloat32:     {"REAL", 4, reflect.TypeFor[float32]()},
	KindFloat64:     {"DOUBLE", 8, reflect.TypeFor[float64]()},
	KindDecimal:     {"DECIMAL", 16, reflect.TypeFor[Decimal]()},
	KindText:        {"TEXT", 0, reflect.TypeFor[string]()},
	KindBinary:      {"BYTEA", 0, reflect.TypeFor[[]byte]()},
	KindDate:        {"DATE", 4, reflect.TypeFor[time.Time]()},
	KindTimestamp:   {"TIMESTAMP", 8, reflect.TypeFor[time.Time]()},
	KindTimestampTZ: {"TIMESTAMPTZ", 8, reflect.TypeFor[time.Time]()},
	KindList:        {"LIST", 0, reflect.TypeFor[[]any]()},
	KindStruct:      {"STRUCT", 0, reflect.TypeFor[map[string]any]()},
	KindMap:         {"MAP", 0, reflect.TypeFor[[]Entry[any, any]]()},
}

func (k Kind) String() string   { return kinds[k].name }
func (k Kind) width() int       { return kinds[k].width }
func (k Kind) isInteger() bool  { return KindInt8 <= k && k <= KindInt64 }
func (k Kind) isTime() bool     { return KindDate <= k && k <= KindTimestampTZ }
func (k Kind) hasOffsets() bool { return k.width() == 0 && k != KindStruct }

// Type is the type of a column.
type Type struct {
	Kind             Kind
	Precision, Scale int // of a decimal
	// Fields has a struct's members, a list's item, or a map's struct of key and value.
	Fields []Field
}

// A Field is a column, or a part of a nested type.
type Field struct {
	Name string
	Type Type
}

func listOf(item Type) Type { return Type{Kind: KindList, Fields: []Field{{Type: item}}} }

func mapOf(key, value Type) Type {
	entry := Type{Kind: KindStruct, Fields: []Field{{"key", key}, {"value", value}}}
	return Type{Kind: KindMap, Fields: []Field{{Type: entry}}}
}

// String returns the type as SQL writes it.
func (t Type) String() string {
	switch t.Kind {
	case KindDecimal:
		return fmt.Sprintf("DECIMAL(%d,%d)", t.Precision, t.Scale)
	case KindList:
		return t.Fields[0].Type.String() + "[]"
	case KindMap:
		entry := t.Fields[0].Type.Fields
		return fmt.Sprintf("MAP<%s, %s>", entry[0].Type, entry[1].Type)
	case KindStruct:
		members := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			members[i] = field.Name + " " + field.Type.String()
		}
		return "STRUCT<" + strings.Join(members, ", ") + ">"
	}
	return t.Kind.String()
}

// ParseType reads a type such as BIGINT, DECIMAL(12,2), DATE[], STRUCT<a INT> or MAP<TEXT, INT>.
func ParseType(text string) (Type, error) {
	if t, ok := parseType(text); ok {
		return t, nil
	}
	return Type{}, fmt.Errorf("%q is not a type, such as BIGINT, DECIMAL(12,2), TIMESTAMPTZ or TEXT[]", strings.TrimSpace(text))
}

func parseType(text string) (Type, bool) {
	text = strings.TrimSpace(text)
	if item, ok := strings.CutSuffix(text, "[]"); ok {
		t, ok := parseType(item)
		return listOf(t), ok
	}
	name, parts := splitBrackets(text)
	switch name = strings.ToUpper(name); {
	case name == "DECIMAL" && len(parts) == 2:
		precision, _ := strconv.Atoi(parts[0])
		scale, err := strconv.Atoi(parts[1])
		ok := err == nil && 1 <= precision && precision <= maxPrecision && 0 <= scale && scale <= precision
		return Type{Kind: KindDecimal, Precision: precision, Scale: scale}, ok
	case name == "MAP" && len(parts) == 2:
		key, keyOK := parseType(parts[0])
		value, valueOK := parseType(parts[1])
		return mapOf(key, value), keyOK && valueOK
	case name == "STRUCT" && len(parts) > 0:
		t := Type{Kind: KindStruct}
		for _, part := range parts {
			name, rest, _ := strings.Cut(part, " ")
			member, ok := parseType(rest)
			if !ok {
				return t, false
			}
			t.Fields = append(t.Fields, Field{name, member})
		}
		return t, true
	}
	for kind := range KindList {
		if kind != KindDecimal && strings.EqualFold(text, kind.String()) {
			return Type{Kind: kind}, true
		}
	}
	return Type{}, false
}

// splitBrackets splits name(a, b) or name<a, b>. Other text is all name, with nil parts.
func splitBrackets(text string) (name string, parts []string) {
	open, last := strings.IndexAny(text, "(<"), len(text)-1
	if open < 0 || !strings.ContainsAny(text[last:], ")>") {
		return text, nil
	}
	parts = []string{}
	start, depth := open+1, 0
	for i := start; i <= last; i++ {
		switch c := text[i]; {
		case i == last || c == ',' && depth == 0:
			if part := strings.TrimSpace(text[start:i]); part != "" || start != open+1 || i != last {
				parts = append(parts, part)
			}
			start = i + 1
		case c == '(' || c == '<':
			depth++
		case c == ')' || c == '>':
			depth--
		}
	}
	return strings.TrimSpace(text[:open]), parts
}

// typeFor is the type in a tag or, if that is empty, the one that a Go type stands for. Where Go's
// type does not tell, it is that of the column being replaced, if any. enclosing catches recursion.
func typeFor(t reflect.Type, tag string, replaced *Type, enclosing ...reflect.Type) (Type, error) {
	if tag != "" {
		return ParseType(tag)
	}
	if slices.Contains(enclosing, t) {
		return Type{}, fmt.Errorf("%s contains itself", t)
	}
	enclosing = append(enclosing, t)
	switch {
	case t.Kind() == reflect.Pointer:
		return typeFor(t.Elem(), "", replaced, enclosing...)
	case isGeneric(t, "Null"):
		return typeFor(t.Field(0).Type, "", replaced, enclosing...)
	case replaced != nil && (t == anyType || t == decimalType && replaced.Kind == KindDecimal || t == timeType && replaced.Kind.isTime()):
		return *replaced, nil
	case t == anyType || t == decimalType:
		return Type{}, fmt.Errorf("%s needs its type spelled out, such as with the tag `type:\"DECIMAL(12,2)\"`", t)
	case t == timeType:
		return Type{Kind: KindTimestampTZ}, nil
	case t.Kind() == reflect.Int:
		return Type{Kind: KindInt64}, nil
	case isBytes(t):
		return Type{Kind: KindBinary}, nil
	case isEntries(t):
		return mapTypeFor(t.Elem().Field(0).Type, t.Elem().Field(1).Type, enclosing)
	case t.Kind() == reflect.Map:
		return mapTypeFor(t.Key(), t.Elem(), enclosing)
	case t.Kind() == reflect.Slice:
		if replaced != nil && replaced.Kind == KindList {
			replaced = &replaced.Fields[0].Type
		} else {
			replaced = nil
		}
		item, err := typeFor(t.Elem(), "", replaced, enclosing...)
		return listOf(item), err
	case t.Kind() == reflect.Struct:
		return structTypeFor(t, enclosing)
	}
	for kind := range KindBinary {
		if kinds[kind].natural.Kind() == t.Kind() {
			return Type{Kind: kind}, nil
		}
	}
	return Type{}, fmt.Errorf("no column holds %s", t)
}

func mapTypeFor(goKey, goValue reflect.Type, enclosing []reflect.Type) (Type, error) {
	key, err := typeFor(goKey, "", nil, enclosing...)
	if err != nil {
		return Type{}, err
	}
	value, err := typeFor(goValue, "", nil, enclosing...)
	return mapOf(key, value), err
}

func structTypeFor(t reflect.Type, enclosing []reflect.Type) (Type, error) {
	members, err := membersOf(t)
	whole := Type{Kind: KindStruct}
	for _, m := range members {
		part, err := typeFor(m.goType, m.tag.Get("type"), nil, enclosing...)
		if err != nil {
			return Type{}, err
		}
		whole.Fields = append(whole.Fields, Field{m.name, part})
	}
	return whole, err
}

// typeFromNodes takes one type from the front of nodes.
func typeFromNodes(nodes *[]abi.TypeNode) Type {
	node := (*nodes)[0]
	*nodes = (*nodes)[1:]
	t := Type{Kind: Kind(node.Kind), Precision: int(node.Precision), Scale: int(node.Scale)}
	if t.Kind == KindList || t.Kind == KindMap {
		node.Members = 1
	}
	for range node.Members {
		name := (*nodes)[0].Name
		t.Fields = append(t.Fields, Field{name, typeFromNodes(nodes)})
	}
	return t
}

func (t Type) nodes(name string) []abi.TypeNode {
	nodes := []abi.TypeNode{{Name: name, Kind: uint8(t.Kind), Precision: uint8(t.Precision), Scale: uint8(t.Scale)}}
	if t.Kind == KindStruct {
		nodes[0].Members = uint32(len(t.Fields))
	}
	for _, field := range t.Fields {
		nodes = append(nodes, field.Type.nodes(field.Name)...)
	}
	return nodes
}
