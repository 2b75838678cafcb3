//! DMS's data types as the types of columns.

use std::fmt;

use arrow::datatypes::DataType;
use weir_core::builder::{ColumnBuilder, Pushed, Unfit};
use weir_core::{Result, text, types};

use super::value::{Value, rounded, trim_spaces};
use crate::node::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bytes,
    Date,
    Time,
    Datetime,
    /// With its bytes.
    Signed(u8),
    Unsigned(u8),
    Numeric,
    Real(u8),
    Text,
    Boolean,
}

const KINDS: [(&str, Kind); 21] = [
    ("bytes", Kind::Bytes),
    ("blob", Kind::Bytes),
    ("date", Kind::Date),
    ("time", Kind::Time),
    ("datetime", Kind::Datetime),
    ("int1", Kind::Signed(1)),
    ("int2", Kind::Signed(2)),
    ("int4", Kind::Signed(4)),
    ("int8", Kind::Signed(8)),
    ("uint1", Kind::Unsigned(1)),
    ("uint2", Kind::Unsigned(2)),
    ("uint4", Kind::Unsigned(4)),
    ("uint8", Kind::Unsigned(8)),
    ("numeric", Kind::Numeric),
    ("real4", Kind::Real(4)),
    ("real8", Kind::Real(8)),
    ("string", Kind::Text),
    ("wstring", Kind::Text),
    ("clob", Kind::Text),
    ("nclob", Kind::Text),
    ("boolean", Kind::Boolean),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target {
    kind: Kind,
    precision: u8,
    scale: u8,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = KINDS.iter().find(|it| it.1 == self.kind).map_or("", |it| it.0);
        if self.kind == Kind::Numeric {
            write!(f, "{name} {} {}", self.precision, self.scale)
        } else {
            f.write_str(name)
        }
    }
}

impl Target {
    pub(crate) const TEXT: Self = Self::plain(Kind::Text);
    pub(crate) const BIGINT: Self = Self::plain(Kind::Signed(8));

    const fn plain(kind: Kind) -> Self {
        Self { kind, precision: 0, scale: 0 }
    }

    /// The name of a type, as a locator has it.
    pub(crate) fn name_of(node: &Node) -> Result<&'static str> {
        node.choose("data type", &KINDS.map(|(name, _)| (name, name)))
    }

    /// From a rule's `data-type`.
    pub(crate) fn of(node: &Node) -> Result<Self> {
        let kind = node.require("type")?.choose("data type", &KINDS)?;
        if kind != Kind::Numeric {
            return Ok(Self::plain(kind));
        }
        let precision = node.number_of("precision")?;
        let (precision, scale) = (
            precision.unwrap_or(38),
            node.number_of("scale")?.unwrap_or(if precision.is_some() { 0 } else { 10 }),
        );
        if !(1..=38).contains(&precision) || !(0..=precision).contains(&scale) {
            return Err(node.error("a numeric has a precision from 1 to 38, and a scale of at most that"));
        }
        Ok(Self { kind, precision: precision as u8, scale: scale as u8 })
    }

    /// As it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["numeric", precision, scale] => {
                let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
                ((1..=38).contains(&precision) && scale <= precision).then_some(Self {
                    kind: Kind::Numeric,
                    precision,
                    scale,
                })
            }
            _ => KINDS.iter().find(|it| it.0 == text && it.1 != Kind::Numeric).map(|it| Self::plain(it.1)),
        }
    }

    pub fn data_type(self) -> DataType {
        match self.kind {
            Kind::Bytes => DataType::Binary,
            Kind::Date => DataType::Date32,
            Kind::Time | Kind::Text => DataType::Utf8,
            Kind::Datetime => types::timestamp(),
            Kind::Signed(1) => DataType::Int8,
            Kind::Signed(2) | Kind::Unsigned(1) => DataType::Int16,
            Kind::Signed(4) | Kind::Unsigned(2) => DataType::Int32,
            Kind::Signed(_) | Kind::Unsigned(4) => DataType::Int64,
            Kind::Unsigned(_) => DataType::Decimal128(20, 0),
            Kind::Numeric => DataType::Decimal128(self.precision, self.scale as i8),
            Kind::Real(4) => DataType::Float32,
            Kind::Real(_) => DataType::Float64,
            Kind::Boolean => DataType::Boolean,
        }
    }

    /// Whether a column of that type is one of this already.
    pub(crate) fn is(self, own: &DataType) -> bool {
        match self.kind {
            Kind::Datetime => matches!(own, DataType::Timestamp(..)),
            Kind::Time | Kind::Unsigned(_) => false,
            _ => *own == self.data_type(),
        }
    }

    /// A fraction is cut off for an integer, as by SQLite's `CAST`, and rounded for a numeric.
    pub(super) fn push(self, value: &Value, column: &mut ColumnBuilder) -> Pushed {
        let written =
            if let Value::Real(real) = value { format!("{real:e}").into() } else { value.as_text() };
        let (trimmed, places) = (trim_spaces(&written), usize::from(self.scale));
        let micros = || text::timestamp(trimmed.as_bytes()).map(|it| it.0).ok_or(Unfit);
        match (self.kind, value) {
            (_, Value::Null) => column.push_null(),
            (Kind::Signed(_), Value::Integer(integer)) => column.push_integer(*integer)?,
            (Kind::Bytes, _) => column.push_bytes(&value.as_bytes())?,
            (Kind::Text, Value::Blob(bytes)) => {
                column.push_bytes(std::str::from_utf8(bytes).map_err(|_| Unfit)?.as_bytes())?
            }
            (Kind::Text, _) => column.push_bytes(value.as_text().as_bytes())?,
            (Kind::Date, _) => column.push_integer(micros()?.div_euclid(86_400_000_000))?,
            (Kind::Datetime, _) => column.push_integer(micros()?)?,
            (Kind::Time, _) => {
                let time = if micros().is_ok() { trimmed.get(11..).unwrap_or("00:00:00") } else { trimmed };
                text::timestamp(format!("2000-01-01 {time}").as_bytes()).ok_or(Unfit)?;
                column.push_bytes(time.as_bytes())?;
            }
            (Kind::Boolean, _) if value.is_numeric() => {
                column.push_integer((value.as_real() != 0.0).into())?
            }
            (Kind::Boolean | Kind::Real(_), _) => column.push_text(trimmed.as_bytes())?,
            _ if !value.is_numeric() => return Err(Unfit),
            (Kind::Numeric, _) => column.push_text(rounded(trimmed, places).ok_or(Unfit)?.as_bytes())?,
            (Kind::Signed(_) | Kind::Unsigned(_), _) => {
                let digits = rounded(trimmed, trimmed.len() + 1).ok_or(Unfit)?;
                let whole: i128 = digits.split('.').next().and_then(|it| it.parse().ok()).ok_or(Unfit)?;
                match self.kind {
                    Kind::Unsigned(bytes) if !(0..1 << (8 * bytes)).contains(&whole) => return Err(Unfit),
                    Kind::Unsigned(8) => column.push_decimal(whole, 0)?,
                    _ => column.push_integer(whole.try_into().map_err(|_| Unfit)?)?,
                }
            }
        }
        Ok(())
    }
}
