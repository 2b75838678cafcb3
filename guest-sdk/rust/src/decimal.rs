//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

/// The number `unscaled / 10^scale`. Comparisons are numeric: 1.50 equals 1.5.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub unscaled: i128,
    pub scale: u8,
}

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
    fn prints_every_digit_of_its_scale() {
        assert_eq!(Decimal::new(-5, 3).to_string(), "-0.005");
        assert_eq!(Decimal::new(1250, 2).to_string(), "12.50");
        assert_eq!(Decimal::new(1200, 2).normalize().to_string(), "12");
    }
}
