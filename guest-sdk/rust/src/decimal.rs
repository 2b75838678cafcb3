//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Neg;
use std::str::FromStr;

use crate::{Error, Result};

/// The number `unscaled / 10^scale`. Comparisons are numeric: 1.50 equals 1.5.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub unscaled: i128,
    pub scale: u8,
}

/// A `decimal(PRECISION, SCALE)`, as a [`plain`](crate::plain) function returns it or takes it from SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fixed<const PRECISION: u8, const SCALE: u8>(pub Decimal);

impl Decimal {
    pub const fn new(unscaled: i128, scale: u8) -> Self {
        Self { unscaled, scale }
    }

    /// The same number at another scale, unless that would lose a digit or overflow.
    pub fn rescale(self, scale: u8) -> Option<Self> {
        if scale == self.scale || self.unscaled == 0 {
            return Some(Self::new(self.unscaled, scale));
        }
        let factor = 10_i128.checked_pow(scale.abs_diff(self.scale).into())?;
        let unscaled = if scale > self.scale {
            self.unscaled.checked_mul(factor)?
        } else {
            (self.unscaled % factor == 0).then(|| self.unscaled / factor)?
        };
        Some(Self::new(unscaled, scale))
    }

    /// The exact sum, at the larger scale, unless it overflows.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        Some(Self::new(self.rescale(scale)?.unscaled.checked_add(other.rescale(scale)?.unscaled)?, scale))
    }

    /// The exact product, at the sum of the scales, unless it overflows.
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        Some(Self::new(self.unscaled.checked_mul(other.unscaled)?, self.scale.checked_add(other.scale)?))
    }

    /// The nearest number with at most `scale` places. A half goes away from zero.
    pub fn round(self, scale: u8) -> Self {
        if scale >= self.scale {
            return self;
        }
        let Some(factor) = 10_i128.checked_pow((self.scale - scale).into()) else {
            return Self::new(0, scale);
        };
        let carry = (self.unscaled % factor).abs() >= factor / 2;
        Self::new(self.unscaled / factor + self.unscaled.signum() * i128::from(carry), scale)
    }

    /// The same number at the smallest scale that holds it.
    pub fn normalize(mut self) -> Self {
        while self.scale > 0 && self.unscaled % 10 == 0 {
            self = Self::new(self.unscaled / 10, self.scale - 1);
        }
        self
    }

    /// The unscaled value in a column of this precision and scale, if that holds the number exactly.
    pub(crate) fn fit(self, precision: u8, scale: u8) -> Option<i128> {
        let unscaled = self.rescale(scale)?.unscaled;
        let limit = 10_u128.checked_pow(precision.into());
        limit.is_none_or(|limit| unscaled.unsigned_abs() < limit).then_some(unscaled)
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self::new(number.into(), 0)
    }
}

/// Reads plain digits, such as `-12.50`.
impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (whole, places) = text.split_once('.').unwrap_or((text, ""));
        match (format!("{whole}{places}").parse(), places.len().try_into()) {
            (Ok(unscaled), Ok(scale)) if !places.starts_with(['+', '-']) => Ok(Self::new(unscaled, scale)),
            _ => Err("expected a number of at most 38 digits, such as 12.50".into()),
        }
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(self.unscaled.checked_neg().expect("the number has at most 38 digits"), self.scale)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        // Only the one with the smaller scale can overflow, and then it is the farther from zero.
        match (self.rescale(scale), other.rescale(scale)) {
            (Some(left), Some(right)) => left.unscaled.cmp(&right.unscaled),
            (None, _) => self.unscaled.cmp(&0),
            (_, None) => 0.cmp(&other.unscaled),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let mut digits = format!("{:01$}", self.unscaled.unsigned_abs(), scale + 1);
        if scale > 0 {
            digits.insert(digits.len() - scale, '.');
        }
        f.pad_integral(self.unscaled >= 0, "", &digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_fits_only_exactly() {
        assert_eq!(Decimal::new(15, 1).fit(4, 2), Some(150));
        assert_eq!(Decimal::new(-99_990, 3).fit(4, 2), Some(-9999));
        assert_eq!(Decimal::new(1, 3).fit(4, 2), None);
        assert_eq!(Decimal::new(-100, 0).fit(4, 2), None);
        assert_eq!(Decimal::new(i128::MAX, 0).fit(38, 1), None);
    }

    #[test]
    fn comparisons_are_numeric() {
        assert_eq!(Decimal::new(150, 2), Decimal::new(15, 1));
        assert!(Decimal::new(2, 0) > Decimal::new(199, 2));
        assert!(Decimal::new(i128::MAX, 0) > Decimal::new(1, 38));
        assert!(Decimal::new(1, 38) > Decimal::new(i128::MIN, 0));
    }

    #[test]
    fn arithmetic_is_exact_until_it_is_asked_to_round() {
        let number = |text: &str| text.parse::<Decimal>().unwrap();
        assert_eq!(number("0.1").checked_add(-number("2.25")).unwrap().to_string(), "-2.15");
        assert_eq!(number("19.99").checked_mul(number("1.2")).unwrap().to_string(), "23.988");
        assert_eq!(Decimal::new(i128::MAX, 0).checked_add(1.into()), None);
        for (exact, rounded) in [("1.005", "1.01"), ("-1.005", "-1.01"), ("1.0049", "1.00"), ("7", "7")] {
            assert_eq!(number(exact).round(2).to_string(), rounded);
        }
        assert!(["", ".", ".-5", "1.2.3", "1e3"].iter().all(|text| text.parse::<Decimal>().is_err()));
    }

    #[test]
    fn prints_every_digit_of_its_scale() {
        assert_eq!(Decimal::new(-5, 3).to_string(), "-0.005");
        assert_eq!(Decimal::new(1250, 2).to_string(), "12.50");
        assert_eq!(Decimal::new(1200, 2).normalize().to_string(), "12");
    }
}
