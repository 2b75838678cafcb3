//! Chooses for each column a type that holds every value seen in it exactly.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};
use weir_core::{text, types};

use crate::fold;

/// With more places, a number is taken for a printed double.
const MOST_DECIMAL_PLACES: i32 = 9;
/// Any `BIGINT` fits before the point, so a whole column widens to a decimal, and rarely again.
const LEAST_WHOLE_DIGITS: i32 = 19;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Numbers {
    whole_digits: i32,
    places: i32,
    fit_bigint: bool,
    fit_double: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Nothing but NULL.
    Unknown,
    Number(Numbers),
    List(Box<Kind>),
    Exactly(#[serde(with = "weir_core::packet::data_type")] DataType),
    /// Values of several kinds, with the numbers among them.
    Mixed(Option<Numbers>),
}

pub const TEXT: Kind = Kind::Mixed(None);

/// Not `007` or `+1`, which are codes; and for a double, nothing that it would round.
pub fn stays_itself(number: &[u8], as_double: bool) -> bool {
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    let plain = !matches!(digits, [b'0', b'0'..=b'9', ..])
        && digits.first().is_some_and(u8::is_ascii_digit)
        && !digits.ends_with(b".");
    plain && (!as_double || fits_double(number))
}

/// In CSV, `12E5` is more often a code than a number, so an exponent needs a point or a sign.
pub fn is_code(field: &[u8]) -> bool {
    field.iter().any(u8::is_ascii_alphabetic) && field.iter().all(u8::is_ascii_alphanumeric)
}

fn fits_double(number: &[u8]) -> bool {
    let normal = |text: &[u8]| {
        let (mut digits, mut scale) = text::number(text)?;
        while digits % 10 == 0 && digits != 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        Some((digits, if digits == 0 { 0 } else { scale }))
    };
    let double = || std::str::from_utf8(number).ok()?.parse::<f64>().ok();
    (number.len() <= 15 && !number.iter().any(u8::is_ascii_alphabetic))
        || double().is_some_and(|double| {
            normal(number).is_some() && normal(format!("{double:e}").as_bytes()) == normal(number)
        })
}

impl Kind {
    pub fn of_number(number: &[u8]) -> Self {
        let Some((digits, places)) = text::number(number).filter(|_| stays_itself(number, false)) else {
            return TEXT;
        };
        let length = digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as i32 + 1);
        let exponent = number.iter().any(u8::is_ascii_alphabetic);
        let fit_bigint = places == 0 && !exponent && i64::try_from(digits).is_ok();
        let places_as_written = if exponent { places.max(MOST_DECIMAL_PLACES + 1) } else { places };
        Self::Number(Numbers {
            whole_digits: length - places,
            places: places_as_written,
            fit_bigint,
            fit_double: fits_double(number),
        })
    }

    /// Of a JSON string.
    pub fn of_string(value: &[u8]) -> Self {
        match text::timestamp(value).filter(|_| value.get(4) == Some(&b'-')) {
            Some(_) if value.len() == 10 => Self::Exactly(DataType::Date32),
            Some((_, zoned)) => Self::Exactly(if zoned { types::timestamp_tz() } else { types::timestamp() }),
            None => TEXT,
        }
    }

    /// Of a CSV field.
    pub fn of_field(value: &[u8]) -> Self {
        match Self::of_number(value) {
            _ if value.eq_ignore_ascii_case(b"true") || value.eq_ignore_ascii_case(b"false") => {
                Self::Exactly(DataType::Boolean)
            }
            number @ Self::Number(_) if !is_code(value) => number,
            _ => Self::of_string(value),
        }
    }

    fn numbers(&self) -> Option<Numbers> {
        match self {
            Self::Number(numbers) => Some(*numbers),
            Self::Mixed(numbers) => *numbers,
            _ => None,
        }
    }

    pub fn merge(&mut self, other: Self) {
        let numbers = match (self.numbers(), other.numbers()) {
            (Some(a), Some(b)) => Some(Numbers {
                whole_digits: a.whole_digits.max(b.whole_digits),
                places: a.places.max(b.places),
                fit_bigint: a.fit_bigint && b.fit_bigint,
                fit_double: a.fit_double && b.fit_double,
            }),
            (a, b) => a.or(b),
        };
        *self = match (std::mem::replace(self, Self::Unknown), other, numbers) {
            (Self::Unknown, known, _) | (known, Self::Unknown, _) => known,
            (Self::Number(_), Self::Number(_), Some(numbers)) => Self::Number(numbers),
            (Self::List(mut items), Self::List(others), _) => {
                items.merge(*others);
                Self::List(items)
            }
            (Self::Exactly(a), Self::Exactly(b), _) if a == b => Self::Exactly(a),
            (Self::Exactly(a), Self::Exactly(b), _) => types::wider(&a, &b).map_or(TEXT, Self::Exactly),
            _ => Self::Mixed(numbers),
        };
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Unknown | Self::Mixed(_) => DataType::Utf8,
            Self::Exactly(data_type) => data_type.clone(),
            Self::List(items) => types::list(items.data_type()),
            Self::Number(numbers) if numbers.fit_bigint => DataType::Int64,
            Self::Number(numbers) if numbers.places > MOST_DECIMAL_PLACES && numbers.fit_double => {
                DataType::Float64
            }
            Self::Number(numbers) => {
                types::decimal(numbers.whole_digits.max(LEAST_WHOLE_DIGITS), numbers.places)
                    .unwrap_or(DataType::Utf8)
            }
        }
    }

    /// The type for a column that is a number already: one stray word does not stop it from widening.
    pub fn numbers_type(&self) -> DataType {
        let exact = |numbers| Self::Number(Numbers { fit_double: false, ..numbers }).data_type();
        self.numbers().map_or_else(|| self.data_type(), exact)
    }
}

/// The columns seen so far, in the order of their appearance.
#[derive(Clone, Default)]
pub struct Survey {
    pub columns: Vec<(String, Kind)>,
    /// If there are no columns: the first line that should have given some, and why it did not.
    pub unusable: Option<(u64, &'static str)>,
    /// The column that came last. Rows mostly repeat their order, so the next one is tried first.
    last: usize,
    by_name: HashMap<String, usize>,
}

impl Survey {
    /// With the [`columns`](Self::columns) of another.
    pub fn of(columns: Vec<(String, Kind)>) -> Self {
        Self {
            by_name: columns.iter().map(|(name, _)| fold(name)).zip(0..).collect(),
            columns,
            ..Self::default()
        }
    }

    /// Beyond the limit, one more column is kept, for the table to refuse.
    pub fn column(&mut self, name: &[u8]) -> usize {
        let name = &name[..name.len().min(2 * types::MAX_NAME_BYTES)];
        let next = if self.last + 1 < self.columns.len() { self.last + 1 } else { 0 };
        if self.columns.get(next).is_some_and(|(expected, _)| expected.as_bytes() == name) {
            self.last = next;
            return next;
        }
        if self.columns.len() > types::MAX_COLUMNS {
            return types::MAX_COLUMNS;
        }
        let text = String::from_utf8_lossy(name);
        let index = *self.by_name.entry(fold(&text)).or_insert(self.columns.len());
        if index == self.columns.len() {
            self.columns.push((text.into_owned(), Kind::Unknown));
        }
        self.last = index;
        index
    }

    pub fn see(&mut self, column: usize, kind: Kind) {
        if self.columns[column].1 != kind {
            self.columns[column].1.merge(kind);
        }
    }

    /// Notes the columns of rows that come with their types.
    pub fn see_schema(&mut self, schema: &Schema) {
        for field in schema.fields() {
            let (column, own) = (self.column(field.name().as_bytes()), field.data_type());
            self.see(column, if own.is_null() { Kind::Unknown } else { Kind::Exactly(types::storable(own)) });
        }
    }

    /// Adds what was seen in later rows.
    pub fn absorb(&mut self, later: Self) {
        self.unusable = self.unusable.or(later.unusable);
        for (name, kind) in later.columns {
            let column = self.column(name.as_bytes());
            self.see(column, kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_holds_every_value_exactly() {
        let cases: [(&[&str], &str); 9] = [
            (&["1", "-20"], "BIGINT"),
            (&["1", "007"], "TEXT"),
            (&["+4912345"], "TEXT"),
            (&["12E5"], "TEXT"),
            (&["1", "19.90"], "DECIMAL(21,2)"),
            (&["12345678901234567890123"], "DECIMAL(23,0)"),
            (&["0.30000000000000004", "1.5e-7"], "DOUBLE"),
            (&["0.30000000000000004", "9007199254740993"], "DECIMAL(36,17)"),
            (&["2024-01-02", "2024-01-02 10:00:00"], "TEXT"),
        ];
        for (values, expected) in cases {
            let mut kind = Kind::Unknown;
            values.iter().for_each(|value| kind.merge(Kind::of_field(value.as_bytes())));
            assert_eq!(types::name(&kind.data_type()), expected, "{values:?}");
        }
    }
}
