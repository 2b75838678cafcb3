//! Exact parsers for numbers, dates and times written as text. None rounds or guesses.

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The days from 0001-01-01 to 9999-12-31, which is what every Delta reader can show.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[inline]
pub fn timestamp_in_range(micros: i64) -> bool {
    (DAYS.start() * MICROS_PER_DAY..(DAYS.end() + 1) * MICROS_PER_DAY).contains(&micros)
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// At most 18 digits, so that it cannot overflow.
#[inline]
fn unsigned(digits: &[u8]) -> Option<i64> {
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    digits.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

/// Also takes `7.0` and `7e2`, which are whole.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    match unsigned(digits) {
        Some(value) => Some(if negative { -value } else { value }),
        None => decimal(text, 0)?.try_into().ok(),
    }
}

/// A number as its digits and the count of them that follow the point, which may be negative.
#[inline]
pub fn number(text: &[u8]) -> Option<(i128, i32)> {
    short_number(text).or_else(|| any_number(text))
}

/// One without an exponent, whose digits fit 64 bits.
#[inline]
fn short_number(text: &[u8]) -> Option<(i128, i32)> {
    let (negative, text) = Some(split_sign(text)).filter(|(_, text)| (2..=18).contains(&text.len()))?;
    let (mut value, mut scale) = (0, None);
    for (at, byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            b'.' if scale.is_none() => scale = Some((text.len() - at - 1) as i32),
            _ => return None,
        }
    }
    Some((i128::from(if negative { -value } else { value }), scale.unwrap_or(0)))
}

fn any_number(text: &[u8]) -> Option<(i128, i32)> {
    let (negative, text) = split_sign(text);
    let (mantissa, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], std::str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let (whole, mut fraction) = match mantissa.iter().position(|&byte| byte == b'.') {
        Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
        None => (mantissa, &[][..]),
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    while let (true, [rest @ .., b'0']) = (whole.len() + fraction.len() > 38, fraction) {
        fraction = rest;
    }
    let mut digits = whole.iter().chain(fraction).map(|byte| byte.is_ascii_digit().then(|| byte - b'0'));
    let value = if whole.len() + fraction.len() <= 18 {
        i128::from(digits.try_fold(0i64, |sum, digit| Some(sum * 10 + i64::from(digit?)))?)
    } else {
        digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit?)))?
    };
    Some((if negative { -value } else { value }, i32::try_from(fraction.len()).ok()? - i32::from(exponent)))
}

/// `value` at another scale, unless that would drop a digit or overflow.
#[inline]
pub fn rescale(value: i128, from: i32, to: i32) -> Option<i128> {
    if from == to || value == 0 {
        return Some(value);
    }
    let factor = 10i128.checked_pow(from.abs_diff(to))?;
    if to > from { value.checked_mul(factor) } else { (value % factor == 0).then(|| value / factor) }
}

pub fn decimal(text: &[u8], scale: i8) -> Option<i128> {
    let (value, own_scale) = number(text)?;
    rescale(value, own_scale, i32::from(scale))
}

/// The text of a decimal whose digits are a big-endian integer of up to 32 bytes.
pub fn from_twos_complement(bytes: &[u8], scale: i32) -> Option<String> {
    if !(1..=32).contains(&bytes.len()) || scale.unsigned_abs() >= 1000 {
        return None;
    }
    let mut wide = [if bytes[0] >= 0x80 { 0xff } else { 0 }; 32];
    wide[32 - bytes.len()..].copy_from_slice(bytes);
    let digits = arrow::datatypes::i256::from_be_bytes(wide).to_string();
    let (sign, digits) = digits.strip_prefix('-').map_or(("", &digits[..]), |digits| ("-", digits));
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return Some(format!("{sign}{digits}{}", "0".repeat(places)));
    }
    let padded = format!("{digits:0>width$}", width = places + 1);
    Some(format!("{sign}{}.{}", &padded[..padded.len() - places], &padded[padded.len() - places..]))
}

pub fn boolean(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    if among(["true", "t", "1", "yes", "y"]) {
        Some(true)
    } else {
        among(["false", "f", "0", "no", "n"]).then_some(false)
    }
}

/// Days since 1970 of `YYYY-MM-DD` or `YYYY/MM/DD`.
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let [_, _, _, _, first @ (b'-' | b'/'), _, _, second, _, _] = text else { return None };
    let (year, month, day) = (unsigned(&text[..4])?, unsigned(&text[5..7])?, unsigned(&text[8..])?);
    days(year as u32, month as u32, day as u32).filter(|_| first == second)
}

#[inline(always)]
fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    /// The days before each month, in a year without a leap day.
    const BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    if year == 0 || day == 0 || !(1..=12).contains(&month) {
        return None;
    }
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let before = |month: u32| BEFORE[month as usize - 1] + u32::from(is_leap && month > 2);
    let (years, in_year) = (year - 1, before(month) + day - 1);
    let days = years * 365 + years / 4 - years / 100 + years / 400 + in_year;
    (in_year < before(month + 1)).then_some(days as i32 + *DAYS.start() as i32)
}

/// A time's day, hour, minute and second, and the text that follows them.
type Clock<'a> = (i32, [i64; 3], &'a [u8]);

/// Takes `YYYY-MM-DD HH:MM:SS` in a few wide steps.
#[inline(always)]
fn usual_clock(text: &[u8]) -> Option<Clock<'_>> {
    // The separator between day and hour is checked by itself.
    const LEAST: [u8; 16] = *b"0000-00-00\x0000:00";
    const SPAN: [u8; 16] = [9, 9, 9, 9, 0, 9, 9, 0, 9, 9, 255, 9, 9, 0, 9, 9];
    let (head, [b':', tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..]) = text.split_first_chunk::<16>()?
    else {
        return None;
    };
    let digits: [u8; 16] = std::array::from_fn(|at| head[at].wrapping_sub(LEAST[at]));
    if !(0..16).fold(matches!(head[10], b'T' | b' '), |fits, at| fits & (digits[at] <= SPAN[at])) {
        return None;
    }
    let pair = |at: usize| u32::from(digits[at]) * 10 + u32::from(digits[at + 1]);
    let day = days(pair(0) * 100 + pair(2), pair(5), pair(8))?;
    Some((day, [pair(11).into(), pair(14).into(), ((tens - b'0') * 10 + (ones - b'0')).into()], rest))
}

fn any_clock(text: &[u8]) -> Option<Clock<'_>> {
    let (day, rest) = text.split_at_checked(10)?;
    let (hour, minute, rest) = match rest {
        [] => (0, 0, rest),
        [b'T' | b't' | b' ', _, _, b':', _, _, tail @ ..] => {
            (unsigned(&rest[1..3])?, unsigned(&rest[4..6])?, tail)
        }
        _ => return None,
    };
    let (second, rest) = match rest {
        [b':', _, _, tail @ ..] => (unsigned(&rest[1..3])?, tail),
        _ => (0, rest),
    };
    Some((date(day)?, [hour, minute, second], rest))
}

/// Microseconds since 1970 of an ISO 8601 date or time, in UTC if it has an offset, and whether it has.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<(i64, bool)> {
    let (day, [hour, minute, second], rest) = usual_clock(text).or_else(|| any_clock(text))?;
    let (micros, rest) = match rest {
        [b'.', tail @ ..] => {
            let (mut micros, mut count) = (0, 0);
            while let Some(digit @ b'0'..=b'9') = tail.get(count) {
                match [100_000, 10_000, 1000, 100, 10, 1].get(count) {
                    Some(unit) => micros += i64::from(digit - b'0') * unit,
                    None if *digit == b'0' => {}
                    None => return None,
                }
                count += 1;
            }
            (micros, tail.get(count..).filter(|_| count > 0)?)
        }
        _ => (0, rest),
    };
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let offset = if rest.is_empty() { 0 } else { offset_seconds(rest)? };
    let instant =
        i64::from(day) * MICROS_PER_DAY + ((hour * 60 + minute) * 60 + second - offset) * 1_000_000 + micros;
    timestamp_in_range(instant).then_some((instant, !rest.is_empty()))
}

/// Like [`timestamp`], but also of the looser spellings that have one meaning.
#[inline]
pub fn any_timestamp(text: &[u8]) -> Option<i64> {
    timestamp(text).or_else(|| timestamp(&respelled(text)?)).map(|(micros, _)| micros)
}

/// Days since 1970 of a date, or of a time that is midnight in its own zone.
#[inline]
pub fn any_date(text: &[u8]) -> Option<i32> {
    date(text).or_else(|| {
        let text = respelled(text)?;
        let mut clock =
            text.get(11..).unwrap_or_default().iter().take_while(|it| matches!(it, b'0'..=b':' | b'.'));
        timestamp(&text).filter(|_| clock.all(|it| b"0:.".contains(it))).and(date(&text[..10]))
    })
}

/// `2024/1/2 9:30`, `20240102T093000Z` or `2024-01-02 09:30:00,5` in the extended form of ISO 8601.
#[cold]
fn respelled(text: &[u8]) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(text).ok().filter(|text| text.is_ascii())?;
    let (day, clock) =
        text.split_once(['T', 't', ' ']).map_or((text, None), |(day, clock)| (day, Some(clock)));
    let day = match day.split(['-', '/']).collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() == 4 && month.len() <= 2 && day.len() <= 2 => {
            format!("{year}-{month:0>2}-{day:0>2}")
        }
        // Other numbers of eight digits are likelier to be no dates.
        [_] if day.len() == 8 && ("19".."22").contains(&day) => {
            format!("{}-{}-{}", &day[..4], &day[4..6], &day[6..])
        }
        _ => return None,
    };
    let Some(clock) = clock.map(|clock| clock.replacen(',', ".", 1)) else { return Some(day.into()) };
    let clock = match clock.bytes().take_while(u8::is_ascii_digit).count() {
        1 => format!("0{clock}"),
        6 => format!("{}:{}:{}", &clock[..2], &clock[2..4], &clock[4..]),
        _ => clock,
    };
    Some(format!("{day}T{clock}").into())
}

fn offset_seconds(text: &[u8]) -> Option<i64> {
    let (sign, rest) = match text.trim_ascii_start() {
        b"Z" | b"z" | b"UTC" => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let minutes = match rest {
        [_, _] => 0,
        [_, _, b':', _, _] | [_, _, _, _] => unsigned(&rest[rest.len() - 2..])?,
        _ => return None,
    };
    let hours = unsigned(&rest[..2])?;
    (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) * 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_exact_or_refused() {
        assert_eq!(integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(integer(b"9223372036854775808"), None);
        assert_eq!(
            (integer(b"7.0"), integer(b"7.5"), integer(b"-"), integer(b"")),
            (Some(7), None, None, None)
        );
        assert_eq!((decimal(b"12.500", 2), decimal(b"12.505", 2)), (Some(1250), None));
        assert_eq!(
            (decimal(b"-1.5e3", 2), decimal(b".5", 1), decimal(b"1,5", 1)),
            (Some(-150_000), Some(5), None)
        );
        assert_eq!(decimal(b"1e30000", 0), None);
    }

    #[test]
    fn the_short_way_to_a_number_agrees_with_the_long() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text: Vec<u8> =
                (0..random.usize(..22)).map(|_| b"0123456789099.-+e"[random.usize(..17)]).collect();
            assert_eq!(number(&text), any_number(&text), "{}", String::from_utf8_lossy(&text));
        }
    }

    #[test]
    fn the_short_way_to_a_time_agrees_with_the_long() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut text = *b"2024-02-19T13:45:56.7";
            (0..2).for_each(|_| text[random.usize(..21)] = b"0123459/:-T t.\0\xff"[random.usize(..16)]);
            let clock = usual_clock(&text).or_else(|| any_clock(&text));
            assert_eq!(clock, any_clock(&text), "{}", String::from_utf8_lossy(&text));
        }
        assert!(usual_clock(b"2024-02-29 13:45:56").is_some());
    }

    #[test]
    fn dates_agree_with_chrono() {
        for year in (1..10).chain(1580..2420).chain(9990..10_000) {
            for (month, day) in
                (0..14).flat_map(|month| [0, 1, 15, 28, 29, 30, 31, 32].map(|day| (month, day)))
            {
                let expected = chrono::NaiveDate::from_ymd_opt(year, month, day).map(|it| it.to_epoch_days());
                let text = format!("{year:04}-{month:02}-{day:02}");
                assert_eq!(date(text.as_bytes()), expected, "{text}");
            }
        }
    }

    #[test]
    fn times_are_exact_or_refused() {
        assert_eq!(timestamp(b"1970-01-02T01:00:00.25+01:00"), Some((86_400_250_000, true)));
        assert_eq!(timestamp(b"1969-12-31 23:59:59.999999000"), Some((-1, false)));
        for bad in [
            "1970-01-01T00:00:00.0000001",
            "2023-02-29",
            "01/02/2024",
            "2024-01-01 24:00:00",
            "2024-01-01 12:00:00.",
            "infinity",
        ] {
            assert_eq!(timestamp(bad.as_bytes()), None, "{bad}");
        }
    }
}
