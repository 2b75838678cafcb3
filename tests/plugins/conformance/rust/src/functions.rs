//! The functions.

use weir_plugin::{Decimal, Fixed, Result};

fn shout(text: &str) -> String {
    format!("{text}!")
}

fn add_cents(Fixed(amount): Fixed<12, 2>, cents: i64) -> Result<Fixed<12, 2>> {
    Ok(Fixed(amount.checked_add(Decimal::new(cents.into(), 2)).ok_or("the sum overflows")?))
}

fn is_missing(n: Option<i64>) -> bool {
    n.is_none()
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

fn checked(n: i64) -> Result<i64> {
    if n == 13 { Err("asked to fail: é".into()) } else { Ok(n) }
}

weir_plugin::export_functions!([shout, add_cents, is_missing, words, checked]);
