package weir

import (
	"fmt"
	"reflect"
	"strings"
	"unicode"
)

// A member is a field of a Go struct that stands for a column, a member of a STRUCT or an option.
type member struct {
	name     string
	alias    string // also finds the column
	required bool
	goType   reflect.Type
	offset   uintptr
	index    []int
	tag      reflect.StructTag
}

// membersOf lists a struct's exported fields, with those of the structs that it embeds.
func membersOf(t reflect.Type) (members []member, err error) {
	if t.Kind() != reflect.Struct || !isPlainStruct(t) {
		return nil, fmt.Errorf("%s must be a struct with a field for each name", t)
	}
	for i := range t.NumField() {
		field := t.Field(i)
		name, flag, _ := strings.Cut(field.Tag.Get("weir"), ",")
		switch {
		case name == "-":
		case flag != "" && flag != "required":
			return nil, fmt.Errorf("the tag of %s.%s has the unknown flag %q", t, field.Name, flag)
		case field.Anonymous && name == "" && isPlainStruct(field.Type):
			embedded, err := membersOf(field.Type)
			if err != nil {
				return nil, err
			}
			for _, m := range embedded {
				m.offset, m.index = field.Offset+m.offset, append([]int{i}, m.index...)
				members = append(members, m)
			}
		case field.IsExported():
			alias := name
			if name == "" {
				name, alias = snakeCase(field.Name), field.Name
			}
			members = append(members, member{name, alias, flag != "", field.Type, field.Offset, field.Index, field.Tag})
		default:
			// Skipping it would leave it empty without a word.
			return nil, fmt.Errorf("%s.%s must begin with a capital, or have the tag `weir:\"-\"`", t, field.Name)
		}
	}
	return members, nil
}

// snakeCase makes customer_id of CustomerID, and http_status of HTTPStatus.
func snakeCase(name string) string {
	var snake []rune
	letters := []rune(name)
	for i, letter := range letters {
		if i > 0 && unicode.IsUpper(letter) && letters[i-1] != '_' {
			rest := string(letters[i+1:])
			beginsWord := rest != "" && rest != "s" && unicode.IsLower(letters[i+1])
			if beginsWord || !unicode.IsUpper(letters[i-1]) {
				snake = append(snake, '_')
			}
		}
		snake = append(snake, unicode.ToLower(letter))
	}
	return string(snake)
}
