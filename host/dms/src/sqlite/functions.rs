//! SQLite's functions, and those that DMS adds.

use std::ops::RangeInclusive;

use ring::digest::{SHA256, digest};

use super::value::{Value, rounded};
use super::{dates, operators};

pub const ANY: usize = 1000;
pub const MOST_VALUE_BYTES: usize = 64 << 20;

pub type Outcome<'a> = Result<Value<'a>, String>;
type Body = for<'a> fn(&[Value<'a>]) -> Outcome<'a>;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub arguments: RangeInclusive<usize>,
    /// A NULL among its arguments is its result.
    is_strict: bool,
    body: Body,
}

pub const fn strict(name: &'static str, arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { name, arguments, is_strict: true, body }
}

pub const fn lenient(name: &'static str, arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { name, arguments, is_strict: false, body }
}

/// Those that an expression can call.
pub static NAMED: &[Function] = &[
    strict("lower", 1..=1, |all| Ok(Value::text(all[0].as_text().to_ascii_lowercase()))),
    strict("upper", 1..=1, |all| Ok(Value::text(all[0].as_text().to_ascii_uppercase()))),
    strict("ltrim", 1..=2, |all| trim(all, true, false)),
    strict("rtrim", 1..=2, |all| trim(all, false, true)),
    strict("trim", 1..=2, |all| trim(all, true, true)),
    lenient("replace", 3..=3, replace),
    strict("replacechars", 3..=3, replace_chars),
    strict("substr", 2..=3, substr),
    strict("substring", 2..=3, substr),
    strict("length", 1..=1, |all| Ok(Value::Integer(length(&all[0])))),
    strict("instr", 2..=2, instr),
    strict("unicode", 1..=1, |all| {
        Ok(all[0]
            .as_text()
            .chars()
            .next()
            .filter(|&c| c != '\0')
            .map_or(Value::Null, |c| Value::Integer(c as i64)))
    }),
    lenient("hex", 1..=1, |all| Ok(Value::text(hex::encode_upper(all[0].as_bytes())))),
    lenient("char", 0..=ANY, |all| {
        let character =
            |it: &Value| u32::try_from(it.as_integer()).ok().and_then(char::from_u32).unwrap_or('\u{fffd}');
        Ok(Value::text(all.iter().map(character).collect::<String>()))
    }),
    lenient("randomblob", 1..=1, |all| blob(all[0].as_integer().max(1), || fastrand::u8(..))),
    lenient("zeroblob", 1..=1, |all| blob(all[0].as_integer().max(0), || 0)),
    lenient("random", 0..=0, |_| Ok(Value::Integer(fastrand::i64(-i64::MAX..)))),
    strict("abs", 1..=1, |all| match &all[0] {
        Value::Integer(integer) => {
            integer.checked_abs().map(Value::Integer).ok_or_else(|| "integer overflow".into())
        }
        Value::Decimal(digits) => Ok(Value::Decimal(digits.trim_start_matches('-').to_owned().into())),
        other => Ok(Value::Real(other.as_real().abs())),
    }),
    strict("round", 1..=2, round),
    strict("max", 2..=ANY, |all| {
        Ok(all.iter().rev().max_by(|a, b| a.order(b)).cloned().unwrap_or(Value::Null))
    }),
    strict("min", 2..=ANY, |all| {
        Ok(all.iter().rev().min_by(|a, b| a.order(b)).cloned().unwrap_or(Value::Null))
    }),
    lenient("coalesce", 2..=ANY, coalesce),
    lenient("ifnull", 2..=2, coalesce),
    lenient("nullif", 2..=2, |all| {
        Ok(if all[0].order(&all[1]).is_eq() { Value::Null } else { all[0].clone() })
    }),
    lenient("iif", 3..=3, |all| Ok(all[if all[0].truth() == Some(true) { 1 } else { 2 }].clone())),
    lenient("typeof", 1..=1, |all| {
        Ok(Value::text(match all[0] {
            Value::Null => "null",
            Value::Integer(_) => "integer",
            Value::Real(_) | Value::Decimal(_) => "real",
            Value::Text(_) => "text",
            Value::Blob(_) => "blob",
        }))
    }),
    strict("date", 0..=ANY, |all| Ok(dates::format("%Y-%m-%d", all))),
    strict("time", 0..=ANY, |all| Ok(dates::format("%H:%M:%S", all))),
    strict("datetime", 0..=ANY, |all| Ok(dates::format("%Y-%m-%d %H:%M:%S", all))),
    strict("strftime", 1..=ANY, |all| Ok(dates::format(&all[0].as_text(), &all[1..]))),
    strict("julianday", 0..=ANY, |all| Ok(dates::julian_day(all))),
    strict("unixepoch", 0..=ANY, |all| Ok(dates::unix_epoch(all))),
    strict("hash_sha256", 1..=1, |all| {
        Ok(Value::text(hex::encode_upper(digest(&SHA256, &all[0].as_bytes()))))
    }),
];

/// For masking.
static RANDOM_DIGITS: Function = strict("RANDOM DIGITS", 1..=1, |all| {
    let digit = |c: char| if c.is_ascii_digit() { fastrand::digit(10) } else { c };
    Ok(Value::text(all[0].as_text().chars().map(digit).collect::<String>()))
});

impl Function {
    pub fn find(name: &str) -> Option<&'static Self> {
        NAMED.iter().chain(operators::ALL).chain([&RANDOM_DIGITS]).find(|function| function.name == name)
    }

    /// Whether the same arguments always give the same value.
    pub fn is_steady(&self, arguments: &[Value]) -> bool {
        let reads_clock = || {
            let times = &arguments[usize::from(self.name == "strftime").min(arguments.len())..];
            times.first().is_none_or(|time| time.as_text().eq_ignore_ascii_case("now"))
        };
        match self.name {
            "random" | "randomblob" | "RANDOM DIGITS" => false,
            "date" | "time" | "datetime" | "strftime" | "julianday" | "unixepoch" => !reads_clock(),
            _ => true,
        }
    }

    pub fn apply<'a>(&self, arguments: &[Value<'a>]) -> Outcome<'a> {
        if self.is_strict && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        match (self.body)(arguments)? {
            Value::Text(text) if text.len() > MOST_VALUE_BYTES => Err(too_big()),
            Value::Blob(bytes) if bytes.len() > MOST_VALUE_BYTES => Err(too_big()),
            value => Ok(value),
        }
    }
}

fn too_big() -> String {
    format!("a value would be larger than {} MiB", MOST_VALUE_BYTES >> 20)
}

fn blob<'a>(bytes: i64, byte: fn() -> u8) -> Outcome<'a> {
    if bytes as usize > MOST_VALUE_BYTES {
        return Err(too_big());
    }
    Ok(Value::Blob(std::iter::repeat_with(byte).take(bytes as usize).collect()))
}

fn coalesce<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    Ok(all.iter().find(|it| !it.is_null()).cloned().unwrap_or(Value::Null))
}

fn trim<'a>(all: &[Value<'a>], start: bool, end: bool) -> Outcome<'a> {
    let (text, unwanted) = (all[0].as_text(), all.get(1).map_or(" ".into(), Value::as_text));
    let text = text.trim_start_matches(|c| start && unwanted.contains(c));
    Ok(Value::text(text.trim_end_matches(|c| end && unwanted.contains(c)).to_owned()))
}

fn replace<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let [text, old, new] = [0, 1, 2].map(|at| all[at].as_text());
    match all {
        [Value::Null, ..] | [_, Value::Null, _] => Ok(Value::Null),
        [Value::Blob(_), ..] if old.is_empty() => Ok(Value::text(text.into_owned())),
        _ if old.is_empty() => Ok(all[0].clone()),
        [.., Value::Null] => Ok(Value::Null),
        _ if text.matches(&*old).count().saturating_mul(new.len()) > MOST_VALUE_BYTES => Err(too_big()),
        _ => Ok(Value::text(text.replace(&*old, &new))),
    }
}

/// A character of the second argument becomes that at its place in the third, or goes if there is none.
fn replace_chars<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let [text, old, new] = [0, 1, 2].map(|at| all[at].as_text());
    let swap = |c: char| old.chars().position(|it| it == c).map_or(Some(c), |at| new.chars().nth(at));
    Ok(Value::text(text.chars().filter_map(swap).collect::<String>()))
}

fn length(value: &Value) -> i64 {
    match value {
        Value::Blob(bytes) => bytes.len() as i64,
        _ => value.as_text().chars().take_while(|&c| c != '\0').count() as i64,
    }
}

fn substr<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let (size, place) = (i128::from(length(&all[0])), i128::from(all[1].as_integer()));
    let count = all.get(2).map_or(1_000_000_000, |it| i128::from(it.as_integer()));
    let first = if place < 0 { size + place } else { place - 1 };
    let [start, end] =
        [first.min(first + count), first.max(first + count)].map(|at| at.clamp(0, size) as usize);
    Ok(match &all[0] {
        Value::Blob(bytes) if bytes.is_empty() => Value::Null,
        Value::Blob(bytes) => Value::Blob(bytes[start..end].to_vec().into()),
        other => Value::text(other.as_text().chars().take(end).skip(start).collect::<String>()),
    })
}

fn instr<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let found = match all {
        [Value::Blob(whole), Value::Blob(part)] => {
            (0..=whole.len()).find(|&at| whole[at..].starts_with(part))
        }
        _ => {
            let whole = all[0].as_text();
            whole.find(&*all[1].as_text()).map(|at| whole[..at].chars().count())
        }
    };
    Ok(Value::Integer(found.map_or(0, |at| at as i64 + 1)))
}

fn round<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let (real, places) = (all[0].as_real(), all.get(1).map_or(0, Value::as_integer).clamp(0, 30) as usize);
    Ok(match &all[0] {
        Value::Decimal(digits) => rounded(digits, places).map_or(Value::Null, |it| Value::Decimal(it.into())),
        _ if real.abs() > (1u64 << 52) as f64 => Value::Real(real),
        _ if places == 0 => Value::Real((real + 0.5_f64.copysign(real)).trunc() + 0.0),
        _ => {
            Value::Real(rounded(&format!("{real:e}"), places).and_then(|it| it.parse().ok()).unwrap_or(real))
        }
    })
}
