//! SQLite's values, and its conversions between them.

use std::borrow::Cow;
use std::cmp::Ordering;

/// The digits that SQLite's `REAL` keeps.
const REAL_DIGITS: usize = 15;

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    /// Never NaN.
    Real(f64),
    /// A number with more digits than a real has. It is one in arithmetic, and else keeps its digits.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

pub fn trim_spaces(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r'])
}

/// The longest start of `text` that is a number, and the length of its sign and whole digits.
pub fn number_prefix(text: &str) -> (&str, usize) {
    let bytes = text.as_bytes();
    let digits = |from: usize| from + bytes.iter().skip(from).take_while(|it| it.is_ascii_digit()).count();
    let signed = |at: usize| at + usize::from(matches!(bytes.get(at), Some(b'+' | b'-')));
    let whole = digits(signed(0));
    let mantissa = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    if !bytes[..mantissa].iter().any(u8::is_ascii_digit) {
        return ("", 0);
    }
    let exponent = signed(mantissa + 1);
    let has_exponent = matches!(bytes.get(mantissa), Some(b'e' | b'E')) && digits(exponent) > exponent;
    (&text[..if has_exponent { digits(exponent) } else { mantissa }], whole)
}

fn real_text(real: f64) -> String {
    if real.is_infinite() {
        return if real > 0.0 { "Inf" } else { "-Inf" }.into();
    }
    let scientific = format!("{:.*e}", REAL_DIGITS - 1, if real == 0.0 { 0.0 } else { real });
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let short = |text: &str| {
        let text =
            if text.contains('.') { text.trim_end_matches('0').to_owned() } else { format!("{text}.") };
        if text.ends_with('.') { text + "0" } else { text }
    };
    if (-4..REAL_DIGITS as i32).contains(&exponent) {
        let rounded: f64 = scientific.parse().unwrap_or(real);
        short(&format!("{rounded:.*}", (REAL_DIGITS as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", short(mantissa))
    }
}

impl<'a> Value<'a> {
    pub fn real(real: f64) -> Self {
        if real.is_nan() { Self::Null } else { Self::Real(real) }
    }

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    /// Text, or a blob if it is not UTF-8.
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Blob(error.into_bytes().into()), Self::text)
    }

    pub fn flag(flag: Option<bool>) -> Self {
        flag.map_or(Self::Null, |flag| Self::Integer(flag.into()))
    }

    /// A decimal of the source, written without an exponent. Anything else stays text.
    pub fn exact(digits: Cow<'a, str>) -> Self {
        let significant = digits.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
        match (digits.parse(), digits.parse()) {
            _ if number_prefix(&digits).0.len() != digits.len() => Self::Text(digits),
            (Ok(integer), _) => Self::Integer(integer),
            (_, Ok(real)) if significant <= REAL_DIGITS && digits.len() < 300 => Self::Real(real),
            _ => Self::Decimal(digits),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Integer(integer) => integer.to_string().into(),
            Self::Real(real) => real_text(*real).into(),
            Self::Decimal(text) | Self::Text(text) => Cow::Borrowed(text),
            Self::Blob(bytes) => String::from_utf8_lossy(bytes),
        }
    }

    pub fn as_bytes(&self) -> Cow<'_, [u8]> {
        match (self, self.as_text()) {
            (Self::Blob(bytes), _) => Cow::Borrowed(bytes),
            (_, Cow::Borrowed(text)) => text.as_bytes().into(),
            (_, Cow::Owned(text)) => text.into_bytes().into(),
        }
    }

    pub fn as_real(&self) -> f64 {
        match self {
            Self::Integer(integer) => *integer as f64,
            Self::Real(real) => *real,
            _ => number_prefix(trim_spaces(&self.as_text())).0.parse().unwrap_or(0.0),
        }
    }

    pub fn as_integer(&self) -> i64 {
        match self {
            Self::Integer(integer) => *integer,
            Self::Real(real) => *real as i64,
            _ => {
                let text = self.as_text();
                let (number, whole) = number_prefix(trim_spaces(&text));
                number[..whole]
                    .parse()
                    .unwrap_or_else(|_| number[..whole].parse::<f64>().unwrap_or(0.0) as i64)
            }
        }
    }

    /// As arithmetic takes it: an integer or a real.
    pub fn as_number(&self) -> Value<'static> {
        match self {
            Self::Integer(integer) => Value::Integer(*integer),
            Self::Real(_) | Self::Decimal(_) => Value::Real(self.as_real()),
            _ => match number_prefix(trim_spaces(&self.as_text())).0 {
                "" => Value::Integer(0),
                number => number.parse().map_or_else(|_| Value::Real(self.as_real()), Value::Integer),
            },
        }
    }

    /// Whether it is a number, or text that is one from end to end.
    pub fn is_numeric(&self) -> bool {
        match self {
            Self::Text(text) => {
                matches!(number_prefix(trim_spaces(text)).0, it if !it.is_empty() && it == trim_spaces(text))
            }
            other => other.rank() == 1,
        }
    }

    pub fn truth(&self) -> Option<bool> {
        (!self.is_null()).then(|| self.as_real() != 0.0)
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Integer(_) | Self::Real(_) | Self::Decimal(_) => 1,
            Self::Text(_) => 2,
            Self::Blob(_) => 3,
        }
    }

    /// NULL, then numbers, then text, then blobs.
    pub fn order(&self, other: &Value) -> Ordering {
        let reals = || self.as_real().partial_cmp(&other.as_real()).unwrap_or(Ordering::Equal);
        match (self, other) {
            _ if self.rank() != other.rank() => self.rank().cmp(&other.rank()),
            (Self::Integer(a), Value::Integer(b)) => a.cmp(b),
            (Self::Integer(a), Value::Real(b)) => reals().then_with(|| i128::from(*a).cmp(&(*b as i128))),
            (Self::Real(_), Value::Integer(_)) => other.order(self).reverse(),
            _ if self.rank() == 1 => reals(),
            _ => self.as_bytes().cmp(&other.as_bytes()),
        }
    }

    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        (!self.is_null() && !other.is_null()).then(|| self.order(other))
    }
}

/// `number` with at most `places` after the point, halves away from zero; if it is written plainly or with an exponent.
pub fn rounded(number: &str, places: usize) -> Option<String> {
    let (negative, unsigned) = (number.starts_with('-'), number.trim_start_matches(['-', '+']));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let point = whole.len() as i64 + exponent.parse::<i64>().ok().filter(|it| it.abs() < 1000)?;
    // A leading zero takes any carry.
    let (zeros, point) = (1 + (-point).max(0) as usize, 1 + point.max(0) as usize);
    let mut digits: Vec<u8> =
        std::iter::repeat_n(b'0', zeros).chain(whole.bytes()).chain(fraction.bytes()).collect();
    let carries = digits.get(point + places).is_some_and(|&next| next >= b'5');
    digits.resize(point + places, b'0');
    if let Some(last) = digits.iter().rposition(|&digit| digit != b'9').filter(|_| carries) {
        digits[last] += 1;
        digits[last + 1..].fill(b'0');
    }
    let (whole, fraction) = std::str::from_utf8(&digits).ok()?.split_at(point);
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    Some(format!("{}{whole}{}{fraction}", if negative { "-" } else { "" }, if places > 0 { "." } else { "" }))
}
