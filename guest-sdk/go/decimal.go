package weir

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

const maxPrecision = 38

// A Decimal is an exact number of any size: an integer divided by ten to the power of its scale.
// It is immutable, and its zero value is 0. Only [Decimal.Round] and [DecimalFromRat] round.
type Decimal struct {
	_     [0]func() // forbids ==, by which 1.0 would differ from 1.00
	small int64
	large *big.Int // nil if small holds the integer
	scale int
}

// NewDecimal returns unscaled / 10^scale: NewDecimal(1999, 2) is 19.99.
func NewDecimal(unscaled int64, scale int) Decimal {
	return Decimal{small: unscaled, scale: scale}.widen(0)
}

// DecimalFromBig returns unscaled / 10^scale.
func DecimalFromBig(unscaled *big.Int, scale int) Decimal {
	return decimalOf(new(big.Int).Set(unscaled), scale).widen(0)
}

// DecimalFromRat returns r with scale places, halves rounded away from zero, and whether it is exact.
func DecimalFromRat(r *big.Rat, scale int) (d Decimal, exact bool) {
	dividend := new(big.Int).Mul(r.Num(), powerOfTen(max(scale, 0)))
	divisor := new(big.Int).Mul(r.Denom(), powerOfTen(max(-scale, 0)))
	whole, rest := new(big.Int).QuoRem(dividend, divisor, new(big.Int))
	exact = rest.Sign() == 0
	if rest.Lsh(rest, 1).CmpAbs(divisor) >= 0 {
		whole.Add(whole, big.NewInt(int64(r.Sign())))
	}
	return decimalOf(whole, scale).widen(0), exact
}

// ParseDecimal reads plain digits with an optional sign and point, such as -12.50.
func ParseDecimal(text string) (Decimal, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	unscaled, ok := new(big.Int).SetString(whole+fraction, 10)
	if !ok || strings.ContainsAny(fraction, "+-") {
		return Decimal{}, fmt.Errorf("%q is not a decimal number", text)
	}
	return decimalOf(unscaled, len(fraction)), nil
}

// Unscaled returns d × 10^d.Scale().
func (d Decimal) Unscaled() *big.Int { return new(big.Int).Set(d.integer()) }

// Scale returns the number of places after the point.
func (d Decimal) Scale() int { return d.scale }

// Rat returns d as a fraction.
func (d Decimal) Rat() *big.Rat {
	return new(big.Rat).SetFrac(d.integer(), powerOfTen(d.scale))
}

// Sign returns -1, 0 or 1.
func (d Decimal) Sign() int {
	if d.large != nil {
		return d.large.Sign()
	}
	return cmp.Compare(d.small, 0)
}

// Cmp returns -1, 0 or 1 as d is less than, equal to or greater than other.
func (d Decimal) Cmp(other Decimal) int { return d.Sub(other).Sign() }

// Neg returns -d.
func (d Decimal) Neg() Decimal {
	if d.large == nil && d.small != math.MinInt64 {
		return Decimal{small: -d.small, scale: d.scale}
	}
	return decimalOf(new(big.Int).Neg(d.integer()), d.scale)
}

// Add returns d + other, with the larger of their scales.
func (d Decimal) Add(other Decimal) Decimal {
	a, b := d.widen(other.scale), other.widen(d.scale)
	if sum := a.small + b.small; a.large == nil && b.large == nil && (sum > a.small) == (b.small > 0) {
		return Decimal{small: sum, scale: a.scale}
	}
	return decimalOf(new(big.Int).Add(a.integer(), b.integer()), a.scale)
}

// Sub returns d - other, with the larger of their scales.
func (d Decimal) Sub(other Decimal) Decimal { return d.Add(other.Neg()) }

// Mul returns d × other, with the sum of their scales.
func (d Decimal) Mul(other Decimal) Decimal {
	if d.large == nil && other.large == nil {
		if product, ok := multiply(d.small, other.small); ok {
			return Decimal{small: product, scale: d.scale + other.scale}
		}
	}
	return decimalOf(new(big.Int).Mul(d.integer(), other.integer()), d.scale+other.scale)
}

// Round returns d with scale places, halves rounded away from zero.
func (d Decimal) Round(scale int) Decimal {
	rounded, _ := d.rescale(scale)
	return rounded
}

// String returns plain digits with all of d's places.
func (d Decimal) String() string {
	digits := strconv.FormatInt(d.small, 10)
	if d.large != nil {
		digits = d.large.String()
	}
	if d.scale == 0 {
		return digits
	}
	digits, negative := strings.CutPrefix(digits, "-")
	digits = strings.Repeat("0", max(0, d.scale+1-len(digits))) + digits
	if negative {
		digits = "-" + digits
	}
	point := len(digits) - d.scale
	return digits[:point] + "." + digits[point:]
}

// MarshalText is [Decimal.String].
func (d Decimal) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is [ParseDecimal].
func (d *Decimal) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDecimal(string(text))
	return err
}

// decimalOf takes ownership of unscaled.
func decimalOf(unscaled *big.Int, scale int) Decimal {
	if unscaled.IsInt64() {
		return Decimal{small: unscaled.Int64(), scale: scale}
	}
	return Decimal{large: unscaled, scale: scale}
}

// integer must not be changed by the caller.
func (d Decimal) integer() *big.Int {
	if d.large != nil {
		return d.large
	}
	return big.NewInt(d.small)
}

// widen returns the same number with at least scale places.
func (d Decimal) widen(scale int) Decimal {
	if scale <= d.scale {
		return d
	}
	return d.Mul(decimalOf(powerOfTen(scale-d.scale), scale-d.scale))
}

func (d Decimal) rescale(scale int) (rounded Decimal, exact bool) {
	if scale >= d.scale {
		return d.widen(scale), true
	}
	divisor := powerOfTen(d.scale - scale)
	if d.large != nil || !divisor.IsInt64() || scale < 0 {
		return DecimalFromRat(d.Rat(), scale)
	}
	whole, rest := d.small/divisor.Int64(), d.small%divisor.Int64()
	if 2*max(rest, -rest) >= divisor.Int64() {
		whole += int64(d.Sign())
	}
	return Decimal{small: whole, scale: scale}, rest == 0
}

func multiply(a, b int64) (product int64, ok bool) {
	product = a * b
	return product, a == 0 || product/a == b && (a != -1 || b != math.MinInt64)
}

var powersOfTen [maxPrecision + 1]*big.Int

// powerOfTen must not be changed by the caller.
func powerOfTen(exponent int) *big.Int {
	if exponent < len(powersOfTen) {
		return powersOfTen[exponent]
	}
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

func init() {
	powersOfTen[0] = big.NewInt(1)
	for i := 1; i < len(powersOfTen); i++ {
		powersOfTen[i] = new(big.Int).Mul(powersOfTen[i-1], big.NewInt(10))
	}
}

// decimalFromBytes reads a little-endian integer of 128 bits.
func decimalFromBytes(data []byte, scale int) Decimal {
	low, high := binary.LittleEndian.Uint64(data), int64(binary.LittleEndian.Uint64(data[8:]))
	if high == int64(low)>>63 {
		return Decimal{small: int64(low), scale: scale}
	}
	large := big.NewInt(high)
	return Decimal{large: large.Lsh(large, 64).Add(large, new(big.Int).SetUint64(low)), scale: scale}
}

// words returns the 128 bits that stand for d in a column of type t.
func (d Decimal) words(t *Type) (low, high uint64, err error) {
	fitted, exact := d.rescale(t.Scale)
	if !exact {
		return 0, 0, fmt.Errorf("%s has more places than %s; round it", d, t)
	}
	if fitted.large == nil {
		if t.Precision > 18 || -powerOfTen(t.Precision).Int64() < fitted.small && fitted.small < powerOfTen(t.Precision).Int64() {
			return uint64(fitted.small), uint64(fitted.small >> 63), nil
		}
	} else if fitted.large.CmpAbs(powerOfTen(t.Precision)) < 0 {
		low = new(big.Int).And(fitted.large, new(big.Int).SetUint64(math.MaxUint64)).Uint64()
		return low, uint64(new(big.Int).Rsh(fitted.large, 64).Int64()), nil
	}
	return 0, 0, fmt.Errorf("%s does not fit %s", d, t)
}
