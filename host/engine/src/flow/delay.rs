//! Whether a flow's syncs are late. The runner asks, because a flow that is late may be too busy to tell.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Default)]
pub struct Delay {
    pub threshold: Option<Duration>,
    /// When the sync that is under way was due.
    due: Option<Instant>,
    /// When the last sync ended, and whether that was in time.
    last: Option<(Instant, bool)>,
    pub is_late: bool,
}

impl Delay {
    pub fn expect_sync(&mut self, due: Instant) {
        self.due = Some(due);
    }

    pub fn end_sync(&mut self, now: Instant) {
        if let Some(due) = self.due.take() {
            self.last =
                Some((now, self.threshold.is_none_or(|most| now.saturating_duration_since(due) <= most)));
        }
    }

    /// Says whether `is_late` has changed.
    pub fn update(&mut self, now: Instant) -> bool {
        let is_late = self.threshold.is_some_and(|most| {
            let long_ago = |then: Instant| now.saturating_duration_since(then) > most;
            let was_late =
                |(ended, in_time): (Instant, bool)| !in_time && (self.due.is_some() || !long_ago(ended));
            self.due.is_some_and(long_ago) || self.last.is_some_and(was_late)
        });
        self.last.take_if(|_| !is_late);
        std::mem::replace(&mut self.is_late, is_late) != is_late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sync_counts_until_one_is_in_time_or_the_flow_has_rested() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut delay = Delay { threshold: Some(Duration::from_secs(10)), ..Delay::default() };
        let late = |delay: &mut Delay, seconds| {
            delay.update(at(seconds));
            delay.is_late
        };
        delay.expect_sync(at(5));
        assert_eq!([late(&mut delay, 15), late(&mut delay, 16)], [false, true]);
        delay.end_sync(at(20));
        delay.expect_sync(at(25));
        assert!(late(&mut delay, 31));
        delay.end_sync(at(32));
        assert!(!late(&mut delay, 32));
        delay.expect_sync(at(40));
        delay.end_sync(at(60));
        assert_eq!([late(&mut delay, 70), late(&mut delay, 71)], [true, false]);
    }
}
