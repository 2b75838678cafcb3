//! Dates and timestamps, on the proleptic Gregorian calendar.

use std::fmt;
use std::ops::RangeInclusive;

use crate::Result;

/// The years 1 to 9999, which are what a column holds.
const STORABLE_DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The calendar repeats every 400 years. The arithmetic counts years from March, so leap days come last.
const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01.
const EPOCH_DAYS: i64 = 719_468;

/// Days since 1970-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    pub days: i32,
}

/// Microseconds since 1970-01-01 00:00: in UTC or on a clock without a zone, as its column's type says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    pub micros: i64,
}

/// A timestamp with a zone, as a [`plain`](crate::plain) function takes and returns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Utc(pub Timestamp);

impl Date {
    /// `None` if there is no such day.
    pub fn from_ymd(year: i32, month: u8, day: u8) -> Option<Self> {
        let march_year = i64::from(year) - i64::from(month <= 2);
        let day_of_year = (153 * ((i64::from(month) + 9) % 12) + 2) / 5 + i64::from(day) - 1;
        let day_of_era = days_before(march_year.rem_euclid(400)) + day_of_year;
        let days = march_year.div_euclid(400) * DAYS_PER_ERA + day_of_era - EPOCH_DAYS;
        let date = Self { days: days.try_into().ok()? };
        (date.ymd() == (year, month, day)).then_some(date)
    }

    /// The year, the month from 1 and the day from 1.
    pub fn ymd(self) -> (i32, u8, u8) {
        let days = i64::from(self.days) + EPOCH_DAYS;
        let day_of_era = days.rem_euclid(DAYS_PER_ERA);
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - days_before(year_of_era);
        let march_month = (5 * day_of_year + 2) / 153;
        let month = (march_month + 2) % 12 + 1;
        let year = days.div_euclid(DAYS_PER_ERA) * 400 + year_of_era + i64::from(month <= 2);
        (year as i32, month as u8, (day_of_year - (153 * march_month + 2) / 5 + 1) as u8)
    }

    /// Midnight at the start of this day, if a timestamp can hold it.
    pub fn start(self) -> Option<Timestamp> {
        Some(Timestamp { micros: i64::from(self.days).checked_mul(MICROS_PER_DAY)? })
    }

    pub(crate) fn check(self) -> Result<()> {
        match STORABLE_DAYS.contains(&self.days) {
            true => Ok(()),
            false => Err("the year is not between 1 and 9999".into()),
        }
    }
}

fn days_before(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100
}

impl Timestamp {
    pub fn date(self) -> Date {
        Date { days: self.micros.div_euclid(MICROS_PER_DAY) as i32 }
    }

    /// Microseconds since midnight.
    pub fn micros_of_day(self) -> i64 {
        self.micros.rem_euclid(MICROS_PER_DAY)
    }
}

/// As in `2024-02-29`.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, month, day) = self.ymd();
        write!(f, "{year:04}-{month:02}-{day:02}")
    }
}

/// As in `2024-02-29T13:05:00.000000`.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, micros) = (self.micros_of_day() / 1_000_000, self.micros_of_day() % 1_000_000);
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        write!(f, "{}T{hour:02}:{minute:02}:{second:02}.{micros:06}", self.date())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_days_convert_both_ways() {
        for (days, (year, month, day)) in
            [(0, (1970, 1, 1)), (11_016, (2000, 2, 29)), (-719_162, (1, 1, 1)), (2_932_896, (9999, 12, 31))]
        {
            assert_eq!(Date { days }.ymd(), (year, month, day));
            assert_eq!(Date::from_ymd(year, month, day), Some(Date { days }));
        }
    }

    #[test]
    fn days_that_do_not_exist_are_refused() {
        for (year, month, day) in [(1900, 2, 29), (2024, 13, 1), (2024, 0, 1), (2024, 4, 0), (i32::MAX, 1, 1)]
        {
            assert_eq!(Date::from_ymd(year, month, day), None);
        }
    }

    #[test]
    fn a_time_before_the_epoch_belongs_to_the_day_before() {
        let time = Timestamp { micros: -1 };
        assert_eq!(time.date().ymd(), (1969, 12, 31));
        assert_eq!(time.to_string(), "1969-12-31T23:59:59.999999");
        assert_eq!(time.micros_of_day(), MICROS_PER_DAY - 1);
        assert_eq!(time.date().start(), Some(Timestamp { micros: -MICROS_PER_DAY }));
    }
}
