//! A sum of floats that is rounded only when it is read, so that taking a value back leaves no trace.

/// Values above this are summed apart, scaled down, so that no partial sum overflows.
const LARGE: f64 = 1e270;
/// 2 to the power of 128.
const SCALE: f64 = 340_282_366_920_938_463_463_374_607_431_768_211_456.0;

#[derive(Default, Clone)]
pub struct ExactSum {
    /// How many values are infinity, its negative, and NaN.
    pub special: [i64; 3],
    /// For the usual and the large values: floats that share no bits, smallest first, whose sum is exact.
    pub parts: [Vec<f64>; 2],
}

/// The rounded sum, and what rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (sum, (large, small)) = (a + b, if a.abs() < b.abs() { (b, a) } else { (a, b) });
    (sum, small - (sum - large))
}

fn grow(parts: &mut Vec<f64>, mut value: f64) {
    parts.retain_mut(|part| {
        (value, *part) = two_sum(value, *part);
        *part != 0.0
    });
    parts.extend((value != 0.0).then_some(value));
}

/// The float nearest to their sum.
fn round(parts: &[f64]) -> f64 {
    let (mut rest, mut sum) = (parts.iter().rev(), 0.0);
    while let Some(&part) = rest.next() {
        let lost;
        (sum, lost) = two_sum(sum, part);
        if lost != 0.0 {
            // What looked like a tie is none if the smaller parts pull the same way.
            let (other, pulls) =
                (sum + 2.0 * lost, rest.next().is_some_and(|it| it.signum() == lost.signum()));
            return if pulls && other - sum == 2.0 * lost { other } else { sum };
        }
    }
    sum
}

impl ExactSum {
    pub fn add(&mut self, value: f64, weight: i64) {
        if !value.is_finite() {
            self.special[if value.is_nan() { 2 } else { usize::from(value < 0.0) }] += weight;
            return;
        }
        let is_large = value.abs() > LARGE;
        let (parts, value) =
            (&mut self.parts[usize::from(is_large)], if is_large { value / SCALE } else { value });
        let product = value * weight as f64;
        grow(parts, product);
        if weight.abs() > 2 {
            grow(parts, value.mul_add(weight as f64, -product));
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.special.iter_mut().zip(other.special).for_each(|(own, more)| *own += more);
        for (own, more) in self.parts.iter_mut().zip(&other.parts) {
            more.iter().for_each(|&part| grow(own, part));
        }
    }

    pub fn value(&self) -> f64 {
        match self.special {
            [0, 0, 0] => round(&self.parts[1]) * SCALE + round(&self.parts[0]),
            [_, 0, 0] => f64::INFINITY,
            [0, _, 0] => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_taken_back_leaves_no_trace() {
        let mut sum = ExactSum::default();
        sum.add(0.1, 1);
        let others = [(1e20, 3), (f64::MAX, 7), (f64::NAN, 1), (f64::INFINITY, 2), (1.0 / 3.0, 1_000_003)];
        others.iter().for_each(|&(value, weight)| sum.add(value, weight));
        assert!(sum.value().is_nan());
        others
            .iter()
            .for_each(|&(value, weight)| [-1, 1 - weight].into_iter().for_each(|it| sum.add(value, it)));
        assert_eq!(sum.value(), 0.1);
    }

    #[test]
    fn a_sum_is_rounded_once() {
        let mut sum = ExactSum::default();
        [1e16, 1.0, 1e-16].into_iter().for_each(|value| sum.add(value, 1));
        assert_eq!(sum.value(), 1e16 + 2.0);
    }
}
