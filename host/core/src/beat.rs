//! Moments that all idle threads share, since waking together costs a fraction of waking in turn.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time until the next beat of `period`, passing over one that is less than a twentieth away.
pub fn until_next(period: Duration) -> Duration {
    after(START.elapsed(), period)
}

fn after(elapsed: Duration, period: Duration) -> Duration {
    let least = period / 20;
    let past = (elapsed + least).as_nanos() % period.as_nanos().max(1);
    least + period - Duration::from_nanos(past as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_end_on_a_beat_and_are_never_tiny() {
        let wait = |elapsed| after(Duration::from_millis(elapsed), Duration::from_secs(1)).as_millis();
        assert_eq!([0, 3, 7400, 949, 950, 999].map(wait), [1000, 997, 600, 51, 1050, 1001]);
    }
}
