//! SQLite's operators.

use std::cmp::Ordering;

use super::functions::{ANY, Function, Outcome, lenient, strict};
use super::value::Value;
use crate::wildcards::Wildcards;

pub static ALL: &[Function] = &[
    strict("+", 2..=ANY, |all| Ok(fold(all, i64::checked_add, |a, b| a + b))),
    strict("-", 2..=ANY, |all| Ok(fold(all, i64::checked_sub, |a, b| a - b))),
    strict("*", 2..=ANY, |all| Ok(fold(all, i64::checked_mul, |a, b| a * b))),
    strict("/", 2..=2, |all| Ok(fold(all, i64::checked_div, |a, b| if b == 0.0 { f64::NAN } else { a / b }))),
    strict("%", 2..=2, remainder),
    strict("||", 2..=ANY, |all| {
        Ok(Value::of_bytes(all.iter().map(Value::as_bytes).collect::<Vec<_>>().concat()))
    }),
    strict("&", 2..=2, |all| Ok(Value::Integer(all[0].as_integer() & all[1].as_integer()))),
    strict("|", 2..=2, |all| Ok(Value::Integer(all[0].as_integer() | all[1].as_integer()))),
    strict("~", 1..=1, |all| Ok(Value::Integer(!all[0].as_integer()))),
    strict("<<", 2..=2, |all| Ok(shift(all[0].as_integer(), all[1].as_integer()))),
    strict(">>", 2..=2, |all| Ok(shift(all[0].as_integer(), all[1].as_integer().saturating_neg()))),
    strict("=", 2..=2, |all| test(all, Ordering::is_eq)),
    strict("<>", 2..=2, |all| test(all, Ordering::is_ne)),
    strict("<", 2..=2, |all| test(all, Ordering::is_lt)),
    strict("<=", 2..=2, |all| test(all, Ordering::is_le)),
    strict(">", 2..=2, |all| test(all, Ordering::is_gt)),
    strict(">=", 2..=2, |all| test(all, Ordering::is_ge)),
    lenient("IS", 2..=2, |all| test(all, Ordering::is_eq)),
    lenient("IS TRUE", 1..=1, |all| Ok(Value::flag(Some(all[0].truth() == Some(true))))),
    lenient("IS FALSE", 1..=1, |all| Ok(Value::flag(Some(all[0].truth() == Some(false))))),
    strict("NOT", 1..=1, |all| Ok(Value::flag(all[0].truth().map(|truth| !truth)))),
    lenient("AND", 2..=ANY, |all| Ok(unless_any(false, all.iter().map(Value::truth)))),
    lenient("OR", 2..=ANY, |all| Ok(unless_any(true, all.iter().map(Value::truth)))),
    lenient("IN", 1..=ANY, |all| {
        Ok(unless_any(true, all[1..].iter().map(|it| all[0].compare(it).map(Ordering::is_eq))))
    }),
    lenient("BETWEEN", 3..=3, |all| {
        let sides =
            [all[0].compare(&all[1]).map(Ordering::is_ge), all[0].compare(&all[2]).map(Ordering::is_le)];
        Ok(unless_any(false, sides.into_iter()))
    }),
    strict("LIKE", 2..=3, like),
    strict("GLOB", 2..=2, glob),
    lenient("WHEN", 1..=ANY, |all| Ok(place(all.iter().position(|it| it.truth() == Some(true))))),
    lenient("WHEN EQUAL", 2..=ANY, |all| {
        Ok(place(all[1..].iter().position(|it| all[0].compare(it) == Some(Ordering::Equal))))
    }),
    lenient("ITSELF", 1..=1, |all| Ok(all[0].clone())),
    strict("EXACT NUMBER", 1..=1, |all| Ok(Value::exact(all[0].as_text().into_owned().into()))),
    strict("AS INTEGER", 1..=1, |all| Ok(Value::Integer(all[0].as_integer()))),
    strict("AS REAL", 1..=1, |all| Ok(Value::Real(all[0].as_real()))),
    strict("AS TEXT", 1..=1, |all| Ok(Value::of_bytes(all[0].as_bytes().into_owned()))),
    strict("AS BLOB", 1..=1, |all| Ok(Value::Blob(all[0].as_bytes().into_owned().into()))),
    strict("AS NUMERIC", 1..=1, |all| Ok(numeric(&all[0]))),
    strict("LEANING NUMERIC", 1..=1, |all| {
        Ok(if all[0].is_numeric() { numeric(&all[0]) } else { all[0].clone() })
    }),
    strict("LEANING TEXT", 1..=1, |all| {
        Ok(if all[0].is_numeric() { Value::text(all[0].as_text().into_owned()) } else { all[0].clone() })
    }),
];

/// From left to right. Integers that overflow go on as reals.
fn fold<'a>(all: &[Value], integers: fn(i64, i64) -> Option<i64>, reals: fn(f64, f64) -> f64) -> Value<'a> {
    let step = |a: Value<'a>, b: Value<'a>| match (&a, &b) {
        (Value::Null, _) => Value::Null,
        (Value::Integer(a), Value::Integer(b)) if let Some(exact) = integers(*a, *b) => Value::Integer(exact),
        _ => Value::real(reals(a.as_real(), b.as_real())),
    };
    all.iter().map(|it| -> Value<'a> { it.as_number() }).reduce(step).unwrap_or(Value::Null)
}

fn remainder<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let (a, b) = (all[0].as_integer(), all[1].as_integer());
    Ok(match (all[0].as_number(), all[1].as_number()) {
        _ if b == 0 => Value::Null,
        (Value::Integer(_), Value::Integer(_)) => Value::Integer(a.wrapping_rem(b)),
        _ => Value::Real(a.wrapping_rem(b) as f64),
    })
}

fn shift<'a>(value: i64, left: i64) -> Value<'a> {
    Value::Integer(match left {
        64.. => 0,
        0.. => value << left,
        _ => value >> left.unsigned_abs().min(63),
    })
}

fn test<'a>(all: &[Value<'a>], holds: fn(Ordering) -> bool) -> Outcome<'a> {
    Ok(Value::flag(Some(holds(all[0].order(&all[1])))))
}

/// `decisive` if any is, else NULL if any is, else the opposite.
fn unless_any<'a>(decisive: bool, mut truths: impl Iterator<Item = Option<bool>> + Clone) -> Value<'a> {
    let is_known = truths.clone().all(|it| it.is_some());
    Value::flag(if truths.any(|it| it == Some(decisive)) {
        Some(decisive)
    } else {
        is_known.then_some(!decisive)
    })
}

fn place<'a>(found: Option<usize>) -> Value<'a> {
    found.map_or(Value::Null, |at| Value::Integer(at as i64))
}

fn numeric<'a>(value: &Value<'a>) -> Value<'a> {
    match (value, value.as_number()) {
        (Value::Integer(_) | Value::Real(_) | Value::Decimal(_), _) => value.clone(),
        (_, Value::Real(real)) if real.fract() == 0.0 && real.abs() < (1u64 << 51) as f64 => {
            Value::Integer(real as i64)
        }
        (_, number) => number,
    }
}

fn like<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    let escape = all.get(2).map(|it| it.as_text().chars().collect::<Vec<_>>());
    let escape = match escape.as_deref() {
        None => None,
        Some(&[one]) => Some(one),
        Some(_) => return Err("ESCAPE takes a single character".into()),
    };
    let pattern = Wildcards::like(&all[1].as_text(), escape);
    Ok(Value::flag(Some(pattern.matches(&all[0].as_text().to_ascii_lowercase()))))
}

fn glob<'a>(all: &[Value<'a>]) -> Outcome<'a> {
    Ok(Value::flag(Some(Wildcards::glob(&all[1].as_text()).matches(&all[0].as_text()))))
}
