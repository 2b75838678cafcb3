//! SQL Server's data types.

use super::collation::{self, Collation};
use crate::error::{Outcome, fail};

/// In ascending precedence: of two operands, the lower is converted to the higher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Null,
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Numeric,
    Decimal,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    DateTimeOffset,
    Xml,
    Json,
    Vector,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

/// Each with its `user_type_id`.
pub const NAMES: [(&str, Base, i32); 35] = [
    ("binary", Base::Binary, 173),
    ("varbinary", Base::VarBinary, 165),
    ("char", Base::Char, 175),
    ("varchar", Base::VarChar, 167),
    ("nchar", Base::NChar, 239),
    ("nvarchar", Base::NVarChar, 231),
    ("uniqueidentifier", Base::Guid, 36),
    ("timestamp", Base::RowVersion, 189),
    ("image", Base::Image, 34),
    ("text", Base::Text, 35),
    ("ntext", Base::NText, 99),
    ("bit", Base::Bit, 104),
    ("tinyint", Base::TinyInt, 48),
    ("smallint", Base::SmallInt, 52),
    ("int", Base::Int, 56),
    ("bigint", Base::BigInt, 127),
    ("smallmoney", Base::SmallMoney, 122),
    ("money", Base::Money, 60),
    ("numeric", Base::Numeric, 108),
    ("decimal", Base::Decimal, 106),
    ("real", Base::Real, 59),
    ("float", Base::Float, 62),
    ("time", Base::Time, 41),
    ("date", Base::Date, 40),
    ("smalldatetime", Base::SmallDateTime, 58),
    ("datetime", Base::DateTime, 61),
    ("datetime2", Base::DateTime2, 42),
    ("datetimeoffset", Base::DateTimeOffset, 43),
    ("xml", Base::Xml, 241),
    ("json", Base::Json, 244),
    ("vector", Base::Vector, 255),
    ("sql_variant", Base::Variant, 98),
    ("hierarchyid", Base::HierarchyId, 128),
    ("geometry", Base::Geometry, 129),
    ("geography", Base::Geography, 130),
];

pub const MAX: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Type {
    pub base: Base,
    /// Characters or bytes, or a vector's dimensions.
    pub length: i32,
    pub precision: u8,
    pub scale: u8,
    pub collation: &'static Collation,
}

impl From<Base> for Type {
    fn from(base: Base) -> Self {
        let (length, precision, scale) = match base {
            Base::Bit => (0, 1, 0),
            Base::TinyInt => (0, 3, 0),
            Base::SmallInt => (0, 5, 0),
            Base::Int => (0, 10, 0),
            Base::BigInt => (0, 19, 0),
            Base::SmallMoney => (0, 10, 4),
            Base::Money => (0, 19, 4),
            Base::Decimal | Base::Numeric => (0, 18, 0),
            Base::DateTime => (0, 23, 3),
            Base::Time | Base::DateTime2 | Base::DateTimeOffset => (0, 0, 7),
            Base::RowVersion => (8, 0, 0),
            _ => (MAX, 0, 0),
        };
        Self { base, length, precision, scale, collation: collation::DEFAULT }
    }
}

impl Type {
    pub fn sized(base: Base, length: i32) -> Self {
        Self { length, ..base.into() }
    }

    pub fn decimal(precision: u8, scale: u8) -> Self {
        Self { precision: precision.min(38), scale: scale.min(38), ..Base::Numeric.into() }
    }

    /// A built-in type as it is written. `unstated` is the length of a string type that gives none.
    pub fn named(name: &str, arguments: &[i32], unstated: i32) -> Outcome<Self> {
        let lower = name.to_lowercase();
        let name = match lower.as_str() {
            "sysname" => return Ok(Self::sized(Base::NVarChar, 128)),
            "rowversion" => "timestamp",
            "integer" => "int",
            other => other,
        };
        let Some(&(_, base, _)) = NAMES.iter().find(|known| known.0 == name) else {
            return fail(2715, format!("Cannot find data type {name}."));
        };
        let plain = Self::from(base);
        let longest = if plain.is_wide() { 4000 } else { 8000 };
        Ok(match (base, arguments) {
            (Base::VarBinary | Base::VarChar | Base::NVarChar, [MAX]) => plain,
            (_, []) if plain.has_length() => Self::sized(base, unstated),
            (_, &[length]) if plain.has_length() && (1..=longest).contains(&length) => {
                Self::sized(base, length)
            }
            (Base::Vector, &[length @ 1..=1998]) => Self::sized(base, length),
            (Base::Decimal | Base::Numeric, &[precision @ 1..=38]) => {
                Self { precision: precision as u8, ..plain }
            }
            (Base::Decimal | Base::Numeric, &[precision @ 1..=38, scale])
                if (0..=precision).contains(&scale) =>
            {
                Self { precision: precision as u8, scale: scale as u8, ..plain }
            }
            (Base::Float, [1..=24]) => Base::Real.into(),
            (Base::Time | Base::DateTime2 | Base::DateTimeOffset, &[scale @ 0..=7]) => {
                Self { scale: scale as u8, ..plain }
            }
            (Base::Float, [25..=53]) | (_, []) => plain,
            _ => return fail(2716, format!("The size {arguments:?} is invalid for the type {name}.")),
        })
    }

    fn entry(&self) -> (&'static str, Base, i32) {
        *NAMES.iter().find(|known| known.1 == self.base).unwrap_or(&NAMES[14])
    }

    pub fn name(&self) -> &'static str {
        self.entry().0
    }

    pub fn user_id(&self) -> i32 {
        self.entry().2
    }

    pub fn system_id(&self) -> i32 {
        match self.base {
            Base::Vector => 165,
            Base::HierarchyId | Base::Geometry | Base::Geography => 240,
            _ => self.user_id(),
        }
    }

    pub fn has_length(&self) -> bool {
        (Base::Binary..=Base::NVarChar).contains(&self.base)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.base, Base::Char | Base::VarChar | Base::Text) || self.is_wide()
    }

    pub fn is_wide(&self) -> bool {
        use Base::{Json, NChar, NText, NVarChar, Vector, Xml};
        matches!(self.base, NChar | NVarChar | NText | Xml | Json | Vector)
    }

    pub fn is_integer(&self) -> bool {
        (Base::Bit..=Base::BigInt).contains(&self.base)
    }

    pub fn is_exact(&self) -> bool {
        (Base::Bit..=Base::Decimal).contains(&self.base)
    }

    pub fn is_temporal(&self) -> bool {
        (Base::Time..=Base::DateTimeOffset).contains(&self.base)
    }

    /// text, ntext or image.
    pub fn is_legacy_large(&self) -> bool {
        (Base::Image..=Base::NText).contains(&self.base)
    }

    pub fn is_max(&self) -> bool {
        (self.has_length() && self.length == MAX) || (Base::Xml..=Base::Vector).contains(&self.base)
    }

    /// As `sys.columns` has it.
    pub fn max_length(&self) -> i32 {
        let time = [3, 3, 3, 4, 4, 5, 5, 5][usize::from(self.scale.min(7))];
        match self.base {
            Base::Bit | Base::TinyInt => 1,
            Base::SmallInt => 2,
            Base::Null | Base::Int | Base::SmallMoney | Base::Real | Base::SmallDateTime => 4,
            Base::BigInt | Base::Money | Base::Float | Base::DateTime => 8,
            Base::Decimal | Base::Numeric => {
                5 + 4 * [9, 19, 28].iter().filter(|&&it| self.precision > it).count() as i32
            }
            Base::Date => 3,
            Base::Time => time,
            Base::DateTime2 => time + 3,
            Base::DateTimeOffset => time + 5,
            Base::Guid | Base::Image | Base::Text | Base::NText => 16,
            Base::Variant => 8016,
            Base::HierarchyId => 892,
            Base::Vector => 8 + 4 * self.length,
            Base::NChar | Base::NVarChar if self.length != MAX => 2 * self.length,
            _ => self.length,
        }
    }

    /// The type in which values of both meet.
    pub fn common(self, other: Self) -> Self {
        let (high, low) = if self.base >= other.base { (self, other) } else { (other, self) };
        match high.base {
            _ if low.base == Base::Null || high == low => high,
            Base::Decimal | Base::Numeric if low.is_exact() => {
                let scale = high.scale.max(low.scale);
                Self::decimal((high.precision - high.scale).max(low.precision - low.scale) + scale, scale)
            }
            _ if high.has_length() => Self {
                length: if high.length.min(low.length) == MAX { MAX } else { high.length.max(low.length) },
                base: match high.base {
                    Base::Binary => Base::VarBinary,
                    Base::Char => Base::VarChar,
                    Base::NChar => Base::NVarChar,
                    varying => varying,
                },
                collation: if high.collation == collation::DEFAULT { low.collation } else { high.collation },
                ..high
            },
            _ if low.is_temporal() => Self { scale: high.scale.max(low.scale), ..high },
            _ => high,
        }
    }
}
