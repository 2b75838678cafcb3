//! SQLite's dates and times. They count milliseconds, and the local zone is UTC.

use std::fmt::Write;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};

use super::value::{Value, number_prefix, trim_spaces};

const DAY: i64 = 86_400_000;
/// From the start of the Julian days to 1970.
const EPOCH: i64 = 210_866_760_000_000;
/// The end of the year 9999.
const LAST: i64 = 464_269_060_799_999 - EPOCH;

fn two_digits(text: &str, most: i64) -> Option<(i64, &str)> {
    let (digits, rest) =
        text.split_at_checked(2).filter(|it| it.0.bytes().all(|byte| byte.is_ascii_digit()))?;
    digits.parse().ok().filter(|number| *number <= most).map(|number| (number, rest))
}

/// `HH:MM[:SS[.fff]]` and perhaps a zone, as milliseconds after midnight in UTC.
fn time_of_day(text: &str) -> Option<i64> {
    let (hour, rest) = two_digits(text, 24)?;
    let (minute, mut rest) = two_digits(rest.strip_prefix(':')?, 59)?;
    let mut millis = (hour * 60 + minute) * 60_000;
    if let Some(seconds) = rest.strip_prefix(':') {
        let (whole, after) = two_digits(seconds, 59)?;
        let digits =
            after.strip_prefix('.').map_or(0, |it| it.bytes().take_while(u8::is_ascii_digit).count());
        let fraction = after.get(..=digits).and_then(|it| it.parse::<f64>().ok()).filter(|_| digits > 0);
        // A fraction never rounds up into the next second.
        millis += whole * 1000 + fraction.map_or(0, |it| (it.min(0.999) * 1000.0 + 0.5) as i64);
        rest = if digits > 0 { &after[digits + 1..] } else { after };
    }
    let zone = trim_spaces(rest);
    let Some(offset) = zone.strip_prefix(['+', '-']) else {
        return ["", "Z", "z"].contains(&zone).then_some(millis);
    };
    let (hours, rest) = two_digits(offset, 14)?;
    let (minutes, _) = two_digits(rest.strip_prefix(':')?, 59).filter(|it| it.1.is_empty())?;
    Some(millis - (hours * 60 + minutes) * if zone.starts_with('-') { -60_000 } else { 60_000 })
}

/// A month or a day past the end runs on into the next.
fn midnight(year: i64, month: i64, day: i64) -> Option<i64> {
    let (year, month) = (year + (month - 1).div_euclid(12), (month - 1).rem_euclid(12) + 1);
    let first = NaiveDate::from_ymd_opt(year.try_into().ok()?, month as u32, 1)?;
    Some((i64::from(first.to_epoch_days()) + day - 1) * DAY)
}

fn written(text: &str) -> Option<i64> {
    let date = || {
        let (century, rest) = two_digits(text.strip_prefix('-').unwrap_or(text), 99)?;
        let (year, rest) = two_digits(rest, 99)?;
        let (month, rest) = two_digits(rest.strip_prefix('-')?, 12).filter(|it| it.0 > 0)?;
        let (day, rest) = two_digits(rest.strip_prefix('-')?, 31).filter(|it| it.0 > 0)?;
        let rest = rest.trim_start_matches(|c: char| c == 'T' || c.is_ascii_whitespace());
        let year = (century * 100 + year) * if text.starts_with('-') { -1 } else { 1 };
        Some(midnight(year, month, day)? + if rest.is_empty() { 0 } else { time_of_day(rest)? })
    };
    let now = || text.eq_ignore_ascii_case("now").then(|| chrono::Utc::now().timestamp_millis());
    date().or_else(|| Some(midnight(2000, 1, 1)? + time_of_day(text)?)).or_else(now)
}

fn civil(millis: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_millis(millis)
        .filter(|_| (-EPOCH..=LAST).contains(&millis))
        .map(|it| it.naive_utc())
}

fn shift(time: i64, modifier: &str) -> Option<i64> {
    let (amount, _) = number_prefix(modifier);
    if modifier[amount.len()..].starts_with(':') {
        let span = time_of_day(modifier.strip_prefix(['+', '-']).unwrap_or(modifier))?.rem_euclid(DAY);
        return Some(if modifier.starts_with('-') { time - span } else { time + span });
    }
    let unit = modifier[amount.len()..].strip_prefix(|c: char| c.is_ascii_whitespace())?.trim_ascii_start();
    let amount = amount.parse::<f64>().ok().filter(|it| it.abs() < 4.7e14)?;
    let by_months = |each: i64| {
        let now = civil(time)?;
        let month = i64::from(now.month()) + amount as i64 * each;
        Some(midnight(now.year().into(), month, now.day().into())? + time.rem_euclid(DAY))
    };
    let (time, rest, millis) = match unit.strip_suffix('s').unwrap_or(unit) {
        "second" => (time, amount, 1000),
        "minute" => (time, amount, 60_000),
        "hour" => (time, amount, 3_600_000),
        "day" => (time, amount, DAY),
        "month" => (by_months(1)?, amount.fract(), 30 * DAY),
        "year" => (by_months(12)?, amount.fract(), 365 * DAY),
        _ => return None,
    };
    time.checked_add((rest * millis as f64 + 0.5_f64.copysign(amount)) as i64)
}

fn modify(time: i64, modifier: &str) -> Option<i64> {
    match modifier {
        "localtime" | "utc" => Some(time),
        "start of day" => civil(time).map(|_| time - time.rem_euclid(DAY)),
        "start of month" => civil(time).and_then(|it| midnight(it.year().into(), it.month().into(), 1)),
        "start of year" => civil(time).and_then(|it| midnight(it.year().into(), 1, 1)),
        _ if let Some(day) = modifier.strip_prefix("weekday ") => {
            let day = trim_spaces(day)
                .parse::<f64>()
                .ok()
                .filter(|it| it.fract() == 0.0 && (0.0..7.0).contains(it))?;
            Some(
                time + (day as i64 - i64::from(civil(time)?.weekday().num_days_from_sunday())).rem_euclid(7)
                    * DAY,
            )
        }
        _ if modifier.starts_with('.') => None,
        _ => shift(time, modifier),
    }
}

/// A time and its modifiers, in milliseconds since 1970.
fn moment(all: &[Value]) -> Option<i64> {
    let Some((first, modifiers)) = all.split_first() else { return written("now") };
    let mut modifiers = modifiers.iter().map(|it| it.as_text().to_ascii_lowercase()).peekable();
    let start = if first.is_numeric() || Value::text(first.as_text()).is_numeric() {
        let (number, unit) =
            (first.as_real(), modifiers.next_if(|it| ["unixepoch", "julianday", "auto"].contains(&&**it)));
        let is_day = (0.0..5_373_484.5).contains(&number);
        match unit.as_deref() {
            Some("unixepoch") => Some(number * 1000.0 + EPOCH as f64),
            Some("auto") if !is_day => Some(number * 1000.0 + EPOCH as f64),
            _ => is_day.then_some(number * DAY as f64),
        }
        .filter(|millis| (0.0..5e14).contains(millis))
        .map(|millis| (millis + 0.5) as i64 - EPOCH)
    } else {
        modifiers.next_if(|it| it == "auto");
        written(&first.as_text())
    };
    modifiers
        .try_fold(start?, |time, modifier| modify(time, &modifier).filter(|it| it.abs() < 1 << 60))
        .filter(|&time| civil(time).is_some())
}

pub fn julian_day<'a>(all: &[Value]) -> Value<'a> {
    moment(all).map_or(Value::Null, |time| Value::Real((time + EPOCH) as f64 / DAY as f64))
}

pub fn unix_epoch<'a>(all: &[Value]) -> Value<'a> {
    moment(all).map_or(Value::Null, |time| Value::Integer(time.div_euclid(1000)))
}

pub fn format<'a>(pattern: &str, all: &[Value]) -> Value<'a> {
    let write = || {
        let (time, mut text, mut characters) = (moment(all)?, String::new(), pattern.chars());
        let civil = civil(time)?;
        while let Some(c) = characters.next() {
            let _ = match if c == '%' { Some(characters.next()?) } else { None } {
                None => text.write_char(c),
                Some('Y') => {
                    write!(text, "{}{:04}", if civil.year() < 0 { "-" } else { "" }, civil.year().abs())
                }
                Some('f') => write!(text, "{}", civil.format("%S%.3f")),
                Some('s') => write!(text, "{}", time.div_euclid(1000)),
                Some('J') => {
                    let day = (time + EPOCH) as f64 / DAY as f64;
                    let digits = format!("{day:.*}", 16 - (day as i64).to_string().len());
                    text.write_str(digits.trim_end_matches('0').trim_end_matches('.'))
                }
                Some(code) if "deFGgHIjklmMpPRSTUuVwW%".contains(code) => {
                    write!(text, "{}", civil.format(&format!("%{code}")))
                }
                Some(_) => return None,
            };
        }
        Some(text)
    };
    write().map_or(Value::Null, Value::text)
}
