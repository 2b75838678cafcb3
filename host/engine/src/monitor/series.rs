//! A flow's recent past, for charts: an hour in steps of five seconds, and a day in minutes.

use std::collections::VecDeque;

use super::model::Series;

pub const LONGEST_SECONDS: u32 = 86_400;
const FINE_SECONDS: u32 = 3600;
/// A rate is that of the present step, and of so many before it.
const RATE_STEPS: i64 = 2;

/// What happened in some time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub read: f64,
    pub quarantined: f64,
    /// The largest, if any was known.
    pub lag: Option<f32>,
}

/// It is not stored, so a flow at rest takes no room.
const QUIET: Sample = Sample { read: 0.0, quarantined: 0.0, lag: Some(0.0) };

/// Samples by the number of their step since 1970, ascending.
#[derive(Debug, Default)]
struct Steps<const SECONDS: u32, const SPAN: u32>(VecDeque<(i64, Sample)>);

impl<const SECONDS: u32, const SPAN: u32> Steps<SECONDS, SPAN> {
    fn number(seconds: f64) -> i64 {
        (seconds / f64::from(SECONDS)) as i64
    }

    fn add(&mut self, now: f64, sample: Sample) {
        let step = Self::number(now);
        while self.0.pop_front_if(|(old, _)| *old < step - i64::from(SPAN / SECONDS)).is_some() {}
        match self.0.back_mut() {
            // The clock may have been put back.
            Some((last, known)) if *last >= step => {
                known.read += sample.read;
                known.quarantined += sample.quarantined;
                known.lag = known.lag.into_iter().chain(sample.lag).reduce(f32::max);
            }
            _ => self.0.extend((sample != QUIET).then_some((step, sample))),
        }
    }

    fn get(&self, step: i64) -> Sample {
        self.0.binary_search_by_key(&step, |it| it.0).map_or(QUIET, |at| self.0[at].1)
    }

    /// The steps that have ended.
    fn series(&self, since: f64, now: f64) -> Series {
        let (steps, length) = (Self::number(since)..Self::number(now), f64::from(SECONDS));
        let samples = || steps.clone().map(|step| self.get(step));
        Series {
            step: SECONDS,
            at: steps.clone().map(|step| (step + 1) * i64::from(SECONDS)).collect(),
            rate: samples().map(|it| it.read / length).collect(),
            quarantine_rate: samples().map(|it| it.quarantined / length).collect(),
            lag: samples().map(|it| it.lag).collect(),
        }
    }
}

/// Times are seconds since 1970.
#[derive(Debug, Default)]
pub struct Past {
    began: Option<f64>,
    fine: Steps<5, FINE_SECONDS>,
    coarse: Steps<60, LONGEST_SECONDS>,
}

impl Past {
    pub fn add(&mut self, now: f64, sample: Sample) {
        self.began.get_or_insert(now);
        self.fine.add(now, sample);
        self.coarse.add(now, sample);
    }

    /// The changes that were lately read and quarantined, each in a second.
    pub fn rates(&self, now: f64) -> (f64, f64) {
        let present = Steps::<5, FINE_SECONDS>::number(now);
        let since = ((present - RATE_STEPS) as f64 * 5.0).max(self.began.unwrap_or(now));
        let rate = |count: fn(Sample) -> f64| {
            let sum: f64 = (present - RATE_STEPS..=present).map(|step| count(self.fine.get(step))).sum();
            sum / (now - since).max(1.0)
        };
        (rate(|it| it.read), rate(|it| it.quarantined))
    }

    pub fn series(&self, now: f64, seconds: u32) -> Series {
        let since = (now - f64::from(seconds)).max(self.began.unwrap_or(now));
        if now - since <= f64::from(FINE_SECONDS) {
            self.fine.series(since, now)
        } else {
            self.coarse.series(since, now)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_samples_takes_bounded_room_and_keeps_rates_and_peaks() {
        let (mut past, end) = (Past::default(), 200_040);
        for second in 0..end {
            let lag = Some(if second == end - 7 { 9.0 } else { 1.0 });
            past.add(f64::from(second), Sample { read: 10.0, quarantined: 1.0, lag });
        }
        assert_eq!((past.fine.0.len(), past.coarse.0.len()), (721, 1441));
        assert_eq!(past.rates(f64::from(end)), (10.0, 1.0));
        let (recent, day) = (past.series(f64::from(end), 15), past.series(f64::from(end), LONGEST_SECONDS));
        assert_eq!(recent.at, [200_030, 200_035, 200_040]);
        assert_eq!(recent.lag, [Some(1.0), Some(9.0), Some(1.0)]);
        assert_eq!((day.step, day.rate, day.lag.last()), (60, vec![10.0; 1440], Some(&Some(9.0))));
    }

    #[test]
    fn a_flow_at_rest_takes_no_room_and_an_unknown_lag_is_a_gap() {
        let mut past = Past::default();
        (0..10).for_each(|second| past.add(f64::from(second), QUIET));
        assert!(past.fine.0.is_empty());
        past.add(10.0, Sample { lag: None, ..QUIET });
        assert_eq!(past.series(15.0, 900).lag, [Some(0.0), Some(0.0), None]);
    }
}
