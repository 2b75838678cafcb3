package weir

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"weir/internal/abi"
)

type option struct {
	member
	fallback, help string
}

type optionSet []option

func declareOptions(t reflect.Type) (set optionSet) {
	members, err := membersOf(t)
	if err != nil {
		panic("weir: the options: " + err.Error())
	}
	for _, m := range members {
		set = append(set, option{m, m.tag.Get("default"), m.tag.Get("help")})
	}
	return set
}

func (o option) describe() string {
	switch {
	case o.required:
		return strings.TrimSpace(o.help + " (required)")
	case o.fallback != "":
		return strings.TrimSpace(o.help + " (default: " + o.fallback + ")")
	}
	return o.help
}

// parse fills the struct, and returns the text of every declared option.
func (set optionSet) parse(given []abi.Option, into reflect.Value) (map[string]string, error) {
	texts := map[string]string{}
	for _, g := range given {
		if !slices.ContainsFunc(set, func(o option) bool { return o.name == g.Name }) {
			return nil, fmt.Errorf("unknown option %s; %s", g.Name, set.known())
		}
		texts[g.Name] = g.Value
	}
	for _, o := range set {
		text, isGiven := texts[o.name]
		if !isGiven {
			if o.required {
				return nil, fmt.Errorf("the option %s is required", o.name)
			}
			text, texts[o.name] = o.fallback, o.fallback
		}
		if isGiven || text != "" {
			if err := parseOption(text, into.FieldByIndex(o.index)); err != nil {
				return nil, fmt.Errorf("the option %s cannot be %q: %w", o.name, text, err)
			}
		}
	}
	return texts, nil
}

func (set optionSet) known() string {
	if len(set) == 0 {
		return "the plugin has no options"
	}
	names := make([]string, len(set))
	for i, o := range set {
		names[i] = o.name
	}
	return "the options are " + strings.Join(names, ", ")
}

func parseOption(text string, into reflect.Value) (err error) {
	switch target := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		*target, err = time.ParseDuration(text)
		return err
	}
	switch kind := into.Kind(); {
	case kind == reflect.String:
		into.SetString(text)
	case kind == reflect.Bool:
		value, err := strconv.ParseBool(text)
		if err != nil {
			return errors.New("it must be true or false")
		}
		into.SetBool(value)
	case into.CanInt():
		value, err := strconv.ParseInt(text, 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("it must be a whole number of at most %d bits", into.Type().Bits())
		}
		into.SetInt(value)
	case into.CanFloat():
		value, err := strconv.ParseFloat(text, into.Type().Bits())
		if err != nil {
			return errors.New("it must be a number")
		}
		into.SetFloat(value)
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return parseOption(text, into.Elem())
	case kind == reflect.Slice:
		items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
		for i, item := range items {
			if err := parseOption(strings.TrimSpace(item), into.Index(i)); err != nil {
				return err
			}
		}
	default:
		return fmt.Errorf("%s is not a type for options", into.Type())
	}
	return nil
}
