// The conformance plugin: all four kinds, behaving as in every other language.
package main

import (
	"encoding/binary"
	"errors"
	"strings"

	"weir"
)

var errAsked = errors.New("asked to fail: é")

func init() {
	weir.RegisterSetup(setUpTransform)
	weir.RegisterSetup(setUpRule)
	weir.Register(
		weir.Deduplicate(keyOf, keepGreater),
		weir.Function("shout", func(text string) (string, error) { return text + "!", nil }),
		weir.Function2("add_cents(DECIMAL(12,2), BIGINT) -> DECIMAL(12,2)", addCents),
		weir.ColumnFunction("is_missing", isMissing),
		weir.Function("words", func(text string) ([]string, error) { return strings.Split(text, " "), nil }),
		weir.Function("checked", checked),
	)
}

func main() {}

type number struct{ N weir.Null[int64] }

type keyedNumber struct {
	Key weir.Null[string]
	N   weir.Null[int64]
}

func (k keyedNumber) StateKey() string { return k.Key.Value }

func encode(n int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }

func decode(stored []byte) int64 {
	if stored == nil {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(stored))
}

type ruleOptions struct {
	Max     int64 `weir:",required" help:"The largest n, or number of rows, that passes"`
	Counted bool  `help:"Whether to count rows"`
}

func setUpRule(o ruleOptions, setup *weir.Setup) (weir.Rule, error) {
	if !o.Counted {
		return weir.Check(func(in number) error {
			if in.N.Valid && in.N.Value > o.Max {
				return weir.Reject("%d is over %d", in.N.Value, o.Max)
			}
			return nil
		}), nil
	}
	state := setup.State()
	return weir.CheckColumns(func(batch *weir.Batch, _ struct{ N weir.Column[int64] }) error {
		seen := decode(state.Get("seen"))
		for row := range batch.Len {
			if seen++; seen > o.Max {
				batch.Reject(row, "too many")
			}
		}
		state.Put("seen", encode(seen))
		return nil
	}), nil
}

func keyOf(in keyedNumber) ([]byte, error) {
	if !in.Key.Valid {
		return nil, nil
	}
	return []byte(in.Key.Value), nil
}

func keepGreater(in keyedNumber, stored []byte) (weir.Verdict, error) {
	if stored != nil && in.N.Value <= decode(stored) {
		return weir.Verdict{}, nil
	}
	return weir.Verdict{Keep: true, Store: encode(in.N.Value)}, nil
}

func addCents(price weir.Decimal, cents int64) (weir.Decimal, error) {
	return price.Add(weir.NewDecimal(cents, 2)), nil
}

func isMissing(in struct{ N weir.Column[int64] }) (missing weir.Column[bool], _ error) {
	for row := range in.N.Values {
		missing.Append(in.N.IsNull(row))
	}
	return missing, nil
}

func checked(n int64) (int64, error) {
	if n == 13 {
		return 0, errAsked
	}
	return n, nil
}
