package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"weir"
)

type options struct {
	Case     string `weir:",required" help:"The behaviour to show"`
	How      string `help:"The fault to make"`
	When     *int64 `help:"The n at which to fail"`
	File     string `help:"A file to try to read"`
	Port     int    `help:"A local port to try to connect to"`
	Variable string `help:"An environment variable to look for"`
}

func (o options) isDue(n weir.Null[int64]) bool {
	return o.When != nil && n.Valid && n.Value == *o.When
}

func setUpTransform(o options, setup *weir.Setup) (weir.Transform, error) {
	switch o.Case {
	case "echo":
		chooseAll(setup)
		return weir.Map(func(row []any) ([]any, error) { return row, nil }), nil
	case "echo_columns":
		chooseAll(setup)
		return weir.MapColumns(same[[]weir.Column[any]]), nil
	case "compute":
		return weir.Map(compute), nil
	case "repeat":
		return weir.FlatMap(repeat), nil
	case "total":
		return weir.Map(totals{o, setup.State()}.add), nil
	case "fault":
		return weir.Map(o.fault), nil
	case "log":
		return weir.Map(logRow), nil
	case "identity":
		return weir.MapColumns(same[amounts]), nil
	case "mask":
		return weir.Map(mask), nil
	case "reach":
		return weir.Map(o.reach), nil
	}
	return weir.Transform{}, fmt.Errorf("unknown case %s", o.Case)
}

func chooseAll(setup *weir.Setup) {
	for _, column := range setup.Input {
		if !strings.HasPrefix(column.Name, "_") {
			setup.Read(column.Name)
			setup.Write("out_"+column.Name, column.Type)
		}
	}
}

type amounts struct {
	ID     weir.Column[int64]
	Amount weir.Column[float64]
}

func same[Columns any](_ *weir.Batch, in Columns) (Columns, error) { return in, nil }

type operands struct {
	N       *int64
	D       *weir.Decimal
	T       *string
	Day, At *time.Time
}

type computed struct {
	NNext     weir.Null[int64]
	DText     weir.Null[string]
	DNegated  weir.Null[weir.Decimal] `type:"DECIMAL(38,10)"`
	TLength   weir.Null[int32]
	TReversed weir.Null[string]
	DayText   weir.Null[string]
	AtLater   weir.Null[time.Time]
	AtText    weir.Null[string]
}

func compute(in operands) (out computed, _ error) {
	if in.N != nil {
		out.NNext = weir.Some(*in.N + 1)
	}
	if in.D != nil {
		out.DText, out.DNegated = weir.Some(in.D.String()), weir.Some(in.D.Neg())
	}
	if in.T != nil {
		points := []rune(*in.T)
		slices.Reverse(points)
		out.TLength, out.TReversed = weir.Some(int32(len(points))), weir.Some(string(points))
	}
	if in.Day != nil {
		out.DayText = weir.Some(in.Day.Format(time.DateOnly))
	}
	if in.At != nil {
		out.AtLater = weir.Some(in.At.Add(time.Second))
		out.AtText = weir.Some(in.At.Format("2006-01-02T15:04:05.000000Z"))
	}
	return out, nil
}

type numbered struct{ Copy int32 }

func repeat(in number) (copies []numbered, _ error) {
	if in.N.Value < 0 {
		return nil, weir.Reject("négatif: %d", in.N.Value)
	}
	for i := range in.N.Value {
		copies = append(copies, numbered{int32(i)})
	}
	return copies, nil
}

type totals struct {
	options
	state *weir.State
}

type total struct{ Total *int64 }

func (t totals) add(in keyedNumber) (total, error) {
	if !in.N.Valid {
		t.state.Delete(in.StateKey())
		return total{}, nil
	}
	sum := decode(t.state.Get(in.StateKey())) + in.N.Value
	t.state.Put(in.StateKey(), encode(sum))
	if t.isDue(in.N) {
		return total{}, errAsked
	}
	return total{&sum}, nil
}

type priced struct {
	Note  string
	Price weir.Decimal `type:"DECIMAL(5,2)"`
}

var hoard [][]byte

func (o options) fault(in number) (priced, error) {
	out := priced{"ok", weir.NewDecimal(100, 2)}
	if !o.isDue(in.N) {
		return out, nil
	}
	switch o.How {
	case "error":
		return out, errAsked
	case "panic":
		explode()
	case "loop":
		for {
		}
	case "memory":
		for {
			hoard = append(hoard, make([]byte, 16<<20))
		}
	case "too_large":
		out.Price = weir.NewDecimal(100000, 2)
	case "too_fine":
		out.Price = weir.NewDecimal(1005, 3)
	}
	return out, nil
}

func explode() { panic("asked to panic: é") }

type noted struct{ Note string }

func logRow(in struct{ T *string }) (noted, error) {
	if in.T != nil {
		weir.Infof("saw %s", *in.T)
	}
	return noted{"ok"}, nil
}

type address struct{ Email weir.Null[string] }

func mask(in address) (address, error) {
	if !in.Email.Valid {
		return in, nil
	}
	email := in.Email.Value
	at := strings.LastIndexByte(email, '@')
	if at < 0 {
		return address{weir.Some("***")}, nil
	}
	_, first := utf8.DecodeRuneInString(email[:at])
	return address{weir.Some(email[:first] + "***" + email[at:])}, nil
}

type reached struct{ File, Network, Variable string }

func (o options) reach(struct{}) (reached, error) {
	// Go cannot open a socket under wasip1.
	out := reached{"denied", "denied", "denied"}
	if _, err := os.ReadFile(o.File); err == nil {
		out.File = "reached"
	}
	if _, found := os.LookupEnv(o.Variable); found {
		out.Variable = "reached"
	}
	return out, nil
}
