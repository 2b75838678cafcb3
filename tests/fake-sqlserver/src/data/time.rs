//! Dates and times, as ticks of 100 ns since the year 1.

use chrono::{Datelike, NaiveDate};

use super::types::{Base, Type};

pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 1440 * MINUTE;
pub const YEAR_1900: i64 = 693_595 * DAY;
const YEAR_1753: i64 = 639_905 * DAY;
const YEAR_1970: i64 = 719_162 * DAY;
const YEAR_10000: i64 = 3_652_059 * DAY;

pub fn now_utc() -> i64 {
    YEAR_1970 + chrono::Utc::now().timestamp_micros() * 10
}

/// The 300ths of a second in which a `datetime` counts its day.
pub fn to_300ths(ticks: i64) -> i64 {
    (ticks * 3 + 50_000) / 100_000
}

pub fn from_300ths(count: i64) -> i64 {
    (count * 100_000 + 1) / 3
}

/// `ticks` as `kind` holds them; `None` if it cannot.
pub fn fit(ticks: i64, kind: &Type) -> Option<i64> {
    let nearest = |unit: i64| (ticks + unit / 2) / unit * unit;
    let (fitted, range) = match kind.base {
        Base::Date => (ticks / DAY * DAY, 0..YEAR_10000),
        Base::SmallDateTime => (nearest(MINUTE), YEAR_1900..YEAR_1900 + 65_536 * DAY),
        Base::DateTime => (ticks / DAY * DAY + from_300ths(to_300ths(ticks % DAY)), YEAR_1753..YEAR_10000),
        Base::Time => (YEAR_1900 + nearest(10i64.pow(7 - u32::from(kind.scale))) % DAY, 0..YEAR_10000),
        _ => (nearest(10i64.pow(7 - u32::from(kind.scale))), 0..YEAR_10000),
    };
    Some(fitted).filter(|fitted| range.contains(fitted))
}

/// ISO 8601 or a part of it, as local ticks and an offset.
pub fn parse(text: &str) -> Option<(i64, i16)> {
    let text = text.trim();
    let dated =
        ["%Y-%m-%d", "%Y%m%d"].iter().find_map(|form| NaiveDate::parse_and_remainder(text, form).ok());
    let (day, rest) = dated.map_or((YEAR_1900, text), |(date, rest)| {
        ((i64::from(date.num_days_from_ce()) - 1) * DAY, rest.trim_start_matches([' ', 'T']))
    });
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    let (clock, fraction) = clock.trim().split_once('.').unwrap_or((clock.trim(), ""));
    let mut ticks = day + format!("{fraction:0<7}").get(..7)?.parse::<i64>().ok()?;
    for (part, (unit, limit)) in clock.split_terminator(':').zip([(3600, 24), (60, 60), (1, 60)]) {
        ticks += part.parse::<i64>().ok().filter(|&count| count < limit)? * unit * SECOND;
    }
    let offset = match zone.get(1..).and_then(|zone| zone.split_once(':')) {
        Some((hours, minutes)) => hours.parse::<i16>().ok()? * 60 + minutes.parse::<i16>().ok()?,
        None if ["", "Z"].contains(&zone) => 0,
        None => return None,
    };
    (offset <= 840).then_some((ticks, if zone.starts_with('-') { -offset } else { offset }))
}

pub fn format(ticks: i64, offset: i16, kind: &Type) -> String {
    let mut local = ticks + i64::from(offset) * MINUTE;
    if kind.base == Base::DateTime {
        local = (local + 5000) / 10_000 * 10_000;
    }
    let date = NaiveDate::from_num_days_from_ce_opt((local / DAY + 1) as i32).unwrap_or_default();
    let seconds = local % DAY / SECOND;
    let fraction = format!(".{:07}", local % SECOND);
    let fraction = if kind.scale == 0 { "" } else { &fraction[..=kind.scale.into()] };
    let clock = format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let sign = if offset < 0 { '-' } else { '+' };
    match kind.base {
        Base::Date => date.to_string(),
        Base::Time => clock,
        Base::DateTimeOffset => {
            format!("{date} {clock} {sign}{:02}:{:02}", offset.abs() / 60, offset.abs() % 60)
        }
        _ => format!("{date} {clock}"),
    }
}
