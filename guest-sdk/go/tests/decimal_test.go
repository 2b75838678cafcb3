package tests

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"weir"
)

func TestArithmeticAgreesWithMathBig(t *testing.T) {
	var values []weir.Decimal
	for _, unscaled := range []int64{0, 1, -1, 5, -15, 149, 1 << 32, math.MaxInt64, math.MinInt64} {
		for _, scale := range []int{-2, 0, 1, 18, 19, 40} {
			d := weir.NewDecimal(unscaled, scale)
			values = append(values, d, d.Mul(d))
		}
	}
	for _, a := range values {
		equal(t, decimal(a.String()).Cmp(weir.DecimalFromBig(a.Unscaled(), a.Scale())), 0)
		for places := range 21 {
			want := a.Rat().FloatString(places)
			if strings.Trim(want, "-0.") == "" {
				want = strings.TrimPrefix(want, "-")
			}
			equal(t, a.Round(places).String(), want)
		}
		for _, b := range values {
			equal(t, a.Add(b).Rat().Cmp(new(big.Rat).Add(a.Rat(), b.Rat())), 0)
			equal(t, a.Mul(b).Rat().Cmp(new(big.Rat).Mul(a.Rat(), b.Rat())), 0)
			equal(t, a.Cmp(b), a.Rat().Cmp(b.Rat()))
		}
	}
}

func TestAFractionSaysWhetherItWasRounded(t *testing.T) {
	d, exact := weir.DecimalFromRat(big.NewRat(-2, 3), 2)
	equal(t, []any{d.String(), exact}, []any{"-0.67", false})
	d, exact = weir.DecimalFromRat(big.NewRat(1, 8), 3)
	equal(t, []any{d.String(), exact}, []any{"0.125", true})
	equal(t, decimal("1250").Round(-2).String(), "1300")
}

func TestOnlyPlainDigitsParse(t *testing.T) {
	for _, text := range []string{"", ".", "-", ".-5", "1e3", "1_000", "1.2.3", " 1", "0x10"} {
		_, err := weir.ParseDecimal(text)
		fails(t, err, "not a decimal")
	}
}
