//! A rule that checks the Luhn digit of card numbers. Its reasons never repeat the number.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, DataType, Integer, Options, Reads, Rejection, Result, Rule, Setup, Text, Type};

struct Luhn {
    name: String,
    numbers: Numbers,
}

enum Numbers {
    Text(Reads<Text>),
    Integer(Reads<Integer>),
}

/// What is wrong with a number, worded to follow its column's name.
type Flaw = &'static str;

impl Rule for Luhn {
    const OPTIONS: &[&str] = &["column: The card numbers, as text or integers. Required."];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let field = setup.field(options.required("column")?)?.clone();
        let name = field.name;
        let numbers = match field.data_type {
            DataType::Text => Numbers::Text(setup.read(&name)?),
            other if Integer::accepts(&other) => Numbers::Integer(setup.read(&name)?),
            other => {
                return Err(format!("column '{name}': expected text or an integer, found {other}").into());
            }
        };
        Ok(Self { name, numbers })
    }

    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        Ok(batch.check_rows(|row| {
            let result = match self.numbers {
                Numbers::Text(column) => row.get(column).map_or(Ok(()), check_text),
                Numbers::Integer(column) => row.get(column).map_or(Ok(()), check_integer),
            };
            result.map_err(|flaw| format!("column '{}' {flaw}", self.name).into())
        }))
    }
}

weir_plugin::export_rule!(Luhn);

fn check_text(text: &str) -> Result<(), Flaw> {
    if !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b' ' | b'-')) {
        return Err("holds something other than digits, spaces and dashes");
    }
    check_digits(text.bytes().rev().filter(u8::is_ascii_digit).map(|byte| byte - b'0'))
}

fn check_integer(number: i64) -> Result<(), Flaw> {
    if number < 0 {
        return Err("is negative");
    }
    let prefixes = std::iter::successors(Some(number), |&rest| (rest >= 10).then_some(rest / 10));
    check_digits(prefixes.map(|prefix| (prefix % 10) as u8))
}

/// The digits come last first.
fn check_digits(digits: impl Iterator<Item = u8>) -> Result<(), Flaw> {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let (mut count, mut sum) = (0_usize, 0_u64);
    for digit in digits {
        sum += u64::from(if count % 2 == 1 { DOUBLED[usize::from(digit)] } else { digit });
        count += 1;
    }
    match (count, sum % 10) {
        (0 | 1, _) => Err("has fewer than two digits"),
        (_, 0) => Ok(()),
        _ => Err("fails the Luhn check"),
    }
}

#[cfg(test)]
mod tests {
    use weir_plugin::Value;
    use weir_plugin::testing::Table;

    use super::*;

    fn check<'a>(
        data_type: DataType,
        cards: impl IntoIterator<Item: Into<Value<'a>>>,
    ) -> Result<Vec<Rejection>> {
        Table::new().column("card", data_type, cards).check::<Luhn>(&[("column", "card")])
    }

    #[test]
    fn valid_numbers_and_null_pass() {
        let cards = [Some("4111111111111111"), Some("5555 5555 5555 4444"), Some("3782-822463-10005"), None];
        assert_eq!(check(DataType::Text, cards).unwrap(), []);
        assert_eq!(check(DataType::Int64, [Some(79_927_398_713_i64), None]).unwrap(), []);
        assert_eq!(check(DataType::Int16, [18_i16, 109]).unwrap(), []);
    }

    #[test]
    fn reasons_say_what_is_wrong_without_the_number() {
        let cards = ["4111111111111112", "4111111111111111", "4111.1111.1111.1111", " - ", "0"];
        assert_eq!(
            check(DataType::Text, cards).unwrap(),
            [
                Rejection::new(0, "column 'card' fails the Luhn check"),
                Rejection::new(2, "column 'card' holds something other than digits, spaces and dashes"),
                Rejection::new(3, "column 'card' has fewer than two digits"),
                Rejection::new(4, "column 'card' has fewer than two digits"),
            ]
        );
        assert_eq!(
            check(DataType::Int64, [79_927_398_710_i64, -18]).unwrap(),
            [
                Rejection::new(0, "column 'card' fails the Luhn check"),
                Rejection::new(1, "column 'card' is negative"),
            ]
        );
    }

    #[test]
    fn another_type_is_refused_at_init() {
        let error = check(DataType::Float64, [18.0]).unwrap_err();
        assert_eq!(error.to_string(), "column 'card': expected text or an integer, found float64");
    }
}
