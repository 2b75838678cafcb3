//! A parameter's value as a literal of SQL. Whatever a client sends ends up within quotes, or is a number.

use arrow::datatypes::DataType;
use weir_core::names::literal;
use weir_core::text;
use weir_postgres::wire::Fields;

use super::encode::{clock, dated, moment};
use super::{EPOCH_DAYS, EPOCH_MICROS, Plain, WireType, numeric};

const UNKNOWN: u32 = 705;
const OID: u32 = 26;
const UUID: u32 = 2950;
const JSONB: u32 = 3802;
/// `char`, `name`, `bpchar` and `varchar`.
const TEXTS: [u32; 4] = [18, 19, 1042, 1043];
/// Arrays of those, of `uuid` and of `jsonb`.
const TEXT_ARRAYS: [u32; 6] = [1002, 1003, 1014, 1015, 2951, 3807];

pub struct Parameter {
    /// `None` while neither the client nor the query has said.
    oid: Option<u32>,
}

fn wire_type(oid: u32) -> WireType {
    let other = || WireType {
        plain: if oid == OID { Plain::Int8 } else { Plain::Text },
        is_array: TEXT_ARRAYS.contains(&oid),
    };
    WireType::from_oid(oid).unwrap_or_else(other)
}

fn sql_type(plain: Plain) -> &'static str {
    match plain {
        Plain::Float8 => "DOUBLE",
        Plain::Numeric => "DECIMAL(1,0)",
        Plain::Time => "TIME",
        Plain::Timestamp => "TIMESTAMP",
        Plain::Json => "TEXT",
        other => super::TYPES[other as usize].4,
    }
}

impl Parameter {
    pub fn declared(oid: Option<u32>) -> Self {
        Self { oid: oid.filter(|&oid| oid != 0 && oid != UNKNOWN) }
    }

    pub fn is_open(&self) -> bool {
        self.oid.is_none()
    }

    pub fn infer(&mut self, data_type: Option<&DataType>, is_list: bool) {
        let wire = data_type
            .map(WireType::of)
            .or(is_list.then_some(WireType { plain: Plain::Text, is_array: true }));
        self.oid =
            self.oid.or(wire.map(|wire| WireType { is_array: wire.is_array || is_list, ..wire }.oid()));
    }

    pub fn oid(&self) -> u32 {
        self.oid.unwrap_or(Plain::Text.oid())
    }

    /// A value of its type, with which a statement can be described.
    pub fn stand_in(&self, in_query: bool) -> String {
        let WireType { plain, is_array } = wire_type(self.oid());
        if in_query {
            format!("CAST(NULL AS {}{})", sql_type(plain), if is_array { "[]" } else { "" })
        } else {
            "'0'".into()
        }
    }

    /// In a query it has its type. In Weir's own statements it is bare, which is all that an option takes.
    pub fn literal(&self, value: Option<&[u8]>, binary: bool, in_query: bool) -> Result<String, String> {
        let Some(bytes) = value else {
            return Ok(if in_query && !self.is_open() { self.stand_in(true) } else { "NULL".into() });
        };
        let wire = wire_type(self.oid());
        let unfit = || format!("is not a valid {}{}", wire.name(-1), if binary { " in binary" } else { "" });
        let utf8 = || std::str::from_utf8(bytes).ok();
        if !wire.is_array {
            let text = match (binary, self.oid()) {
                (true, oid) => from_binary(oid, bytes),
                (false, UUID) => utf8().and_then(|text| Some(uuid::Uuid::parse_str(text).ok()?.to_string())),
                (false, _) => utf8().map(str::to_owned),
            };
            return text.and_then(|text| plain_literal(wire.plain, &text, in_query)).ok_or_else(unfit);
        }
        let items = if binary { binary_items(bytes) } else { utf8().and_then(text_items) };
        let null = format!("CAST(NULL AS {})", sql_type(wire.plain));
        let item = |text: Option<String>| {
            text.map_or(Some(null.clone()), |text| plain_literal(wire.plain, &text, true))
        };
        let items = items
            .and_then(|items| items.into_iter().map(item).collect::<Option<Vec<_>>>())
            .ok_or_else(unfit)?;
        Ok(format!("make_array({})", items.join(", ")))
    }
}

fn plain_literal(plain: Plain, text: &str, typed: bool) -> Option<String> {
    let cast = |text: &str, to: &str| format!("CAST({} AS {to})", literal(text));
    let number = |text: String, to: &str| if typed { cast(&text, to) } else { text };
    Some(match plain {
        Plain::Text | Plain::Json => literal(text),
        Plain::Bool => text::boolean(text.trim().as_bytes())?.to_string(),
        Plain::Int2 | Plain::Int4 | Plain::Int8 => {
            number(text.trim().parse::<i64>().ok()?.to_string(), sql_type(plain))
        }
        Plain::Float4 | Plain::Float8 => {
            let value: f64 = text.trim().parse().ok()?;
            if typed || !value.is_finite() { cast(text.trim(), sql_type(plain)) } else { value.to_string() }
        }
        Plain::Numeric => {
            let (digits, scale) = text::number(text.trim().as_bytes())?;
            let (digits, scale) = (
                text::rescale(digits, scale, scale.max(0))?,
                usize::try_from(scale.max(0)).ok().filter(|&it| it <= 38)?,
            );
            let precision =
                Some(digits.unsigned_abs().to_string().len().max(scale)).filter(|&it| it <= 38)?;
            let padded = format!("{:01$}", digits.unsigned_abs(), scale + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            let text = format!(
                "{}{whole}{}{fraction}",
                if digits < 0 { "-" } else { "" },
                if scale > 0 { "." } else { "" }
            );
            number(text, &format!("DECIMAL({precision},{scale})"))
        }
        Plain::Bytea => {
            let bytes = text.strip_prefix("\\x").map_or_else(
                || Some(text.into()).filter(|_| !text.contains('\\')),
                |digits| hex::decode(digits).ok(),
            );
            format!("X'{}'", hex::encode::<Vec<u8>>(bytes?))
        }
        Plain::Interval => cast(&spelled_out(text), "INTERVAL"),
        Plain::Date | Plain::Time | Plain::Timestamp | Plain::TimestampTz if typed => {
            cast(text, sql_type(plain))
        }
        _ => literal(text),
    })
}

/// An interval without the `h:m:s` that Arrow does not read.
fn spelled_out(interval: &str) -> String {
    let word = |word: &str| {
        let (sign, parts) =
            (if word.starts_with('-') { "-" } else { "" }, word.trim_start_matches(['-', '+']).split(':'));
        let spelled =
            parts.zip(["hours", "minutes", "seconds"]).map(|(count, unit)| format!("{sign}{count} {unit}"));
        if word.contains(':') { spelled.collect::<Vec<_>>().join(" ") } else { word.to_owned() }
    };
    interval.split_whitespace().map(word).collect::<Vec<_>>().join(" ")
}

/// The text that a value in binary stands for.
fn from_binary(oid: u32, bytes: &[u8]) -> Option<String> {
    let utf8 = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    let (int4, int8) =
        (|| bytes.try_into().ok().map(i32::from_be_bytes), || bytes.try_into().ok().map(i64::from_be_bytes));
    let plain = match oid {
        OID => return Some(int4()?.cast_unsigned().to_string()),
        UUID => return Some(uuid::Uuid::from_slice(bytes).ok()?.to_string()),
        JSONB => return utf8(bytes.strip_prefix(&[1])?),
        _ if TEXTS.contains(&oid) => Plain::Text,
        _ => WireType::from_oid(oid)?.plain,
    };
    Some(match plain {
        Plain::Text | Plain::Json => utf8(bytes)?,
        Plain::Bool => (u8::from_be_bytes(bytes.try_into().ok()?) != 0).to_string(),
        Plain::Int2 => i16::from_be_bytes(bytes.try_into().ok()?).to_string(),
        Plain::Int4 => int4()?.to_string(),
        Plain::Int8 => int8()?.to_string(),
        Plain::Float4 => format!("{:e}", f32::from_bits(int4()?.cast_unsigned())),
        Plain::Float8 => format!("{:e}", f64::from_bits(int8()?.cast_unsigned())),
        Plain::Numeric => numeric::decode(bytes)?,
        Plain::Bytea => format!("\\x{}", hex::encode(bytes)),
        Plain::Date => dated(i64::from(int4()?) + i64::from(EPOCH_DAYS), ""),
        Plain::Time => clock(int8()?),
        Plain::Timestamp => moment(int8()?.checked_add(EPOCH_MICROS)?, ""),
        Plain::TimestampTz => moment(int8()?.checked_add(EPOCH_MICROS)?, "+00:00"),
        Plain::Interval => {
            let mut fields = Fields(bytes);
            let (micros, days, months) = (
                fields.u64().ok()?.cast_signed(),
                fields.u32().ok()?.cast_signed(),
                fields.u32().ok()?.cast_signed(),
            );
            format!("{months} months {days} days {micros} microseconds")
        }
    })
}

/// Of an array with one dimension.
fn binary_items(bytes: &[u8]) -> Option<Vec<Option<String>>> {
    let mut fields = Fields(bytes);
    let (dimensions, _has_nulls, oid) = (fields.u32().ok()?, fields.u32().ok()?, fields.u32().ok()?);
    let count = match dimensions {
        0 => 0,
        1 => fields.u32().and_then(|count| fields.u32().map(|_first| count)).ok()?,
        _ => return None,
    };
    (0..count)
        .map(|_| fields.counted().ok()?.map_or(Some(None), |item| from_binary(oid, item).map(Some)))
        .collect()
}

fn text_items(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut items, mut characters) = (Vec::new(), inner.chars().peekable());
    while !inner.is_empty() {
        while characters.next_if(|c| c.is_whitespace()).is_some() {}
        let (mut item, is_quoted) = (String::new(), characters.next_if_eq(&'"').is_some());
        while let Some(character) = characters.next_if(|&c| c != if is_quoted { '"' } else { ',' }) {
            item.push(match character {
                '\\' => characters.next()?,
                '{' if !is_quoted => return None,
                other => other,
            });
        }
        if is_quoted {
            characters.next()?;
            while characters.next_if(|c| c.is_whitespace()).is_some() {}
        }
        items.push(if is_quoted {
            Some(item)
        } else {
            Some(item.trim_end().to_owned()).filter(|it| !it.eq_ignore_ascii_case("null"))
        });
        match characters.next() {
            Some(',') => {}
            Some(_) => return None,
            None => break,
        }
    }
    Some(items)
}
