//! Writes a value in Avro's binary encoding as JSON.

use std::io::Write;

use chrono::DateTime;
use serde_json::Value;
use weir_core::text;

use super::schema::{Member, Type};

/// Items that take no bytes could else be without end.
const MAX_JSON_BYTES: usize = 256 << 20;

type Outcome<T = ()> = Result<T, &'static str>;

struct Transcoder<'a> {
    input: &'a [u8],
    out: &'a mut Vec<u8>,
    limit: usize,
}

pub fn message(kind: &Type, input: &[u8], out: &mut Vec<u8>) -> Outcome {
    let limit = out.len() + MAX_JSON_BYTES.min((32 << 10) + 256 * input.len());
    let mut transcoder = Transcoder { input, out, limit };
    transcoder.value(kind)?;
    if transcoder.input.is_empty() { Ok(()) } else { Err("bytes are left over") }
}

/// A comma, then the member with its default.
pub fn default_member(member: &Member) -> Option<Vec<u8>> {
    let (mut binary, mut out) = (Vec::new(), format!(",{}:", Value::from(&*member.name)).into_bytes());
    encode(&member.kind, member.default.as_ref()?, &mut binary)?;
    message(&member.kind, &binary, &mut out).ok().map(|()| out)
}

fn encode_long(number: i64, out: &mut Vec<u8>) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// A default, which a schema gives as JSON, in the binary encoding.
fn encode(kind: &Type, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    let counted = |bytes: &[u8], counts: bool, out: &mut Vec<u8>| {
        counts.then(|| encode_long(bytes.len() as i64, out));
        out.extend(bytes);
    };
    let bytes = || value.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<u8>>>();
    match kind {
        Type::Null => value.as_null()?,
        Type::Boolean => out.push(value.as_bool()?.into()),
        Type::Int | Type::Long | Type::Date | Type::Time(_) | Type::Timestamp { .. } => {
            encode_long(value.as_i64()?, out)
        }
        Type::Float => out.extend((value.as_f64()? as f32).to_le_bytes()),
        Type::Double => out.extend(value.as_f64()?.to_le_bytes()),
        Type::String => counted(value.as_str()?.as_bytes(), true, out),
        Type::Bytes(size) | Type::Decimal { size, .. } => counted(&bytes()?, size.is_none(), out),
        Type::FixedUuid => out.extend(bytes()?),
        Type::Enum(symbols) => encode_long(symbols.iter().position(|symbol| value == symbol)? as i64, out),
        Type::Array(items) => {
            for item in value.as_array()? {
                encode_long(1, out);
                encode(items, item, out)?;
            }
            out.push(0);
        }
        Type::Map(values) => {
            for (key, item) in value.as_object()? {
                encode_long(1, out);
                counted(key.as_bytes(), true, out);
                encode(values, item, out)?;
            }
            out.push(0);
        }
        Type::Record(members) => members
            .iter()
            .try_for_each(|it| encode(&it.kind, value.get(&it.name).or(it.default.as_ref())?, out))?,
        Type::Union(choices) => {
            let index = choices.iter().position(|choice| encode(choice, value, &mut Vec::new()).is_some())?;
            encode_long(index as i64, out);
            encode(&choices[index], value, out)?;
        }
    }
    Some(())
}

impl<'a> Transcoder<'a> {
    fn take(&mut self, count: usize) -> Outcome<&'a [u8]> {
        self.input.split_off(..count).ok_or("it ends too early")
    }

    fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| "it ends too early")
    }

    fn long(&mut self) -> Outcome<i64> {
        let mut bits = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err("a number is too long")
    }

    fn index(&mut self) -> Outcome<usize> {
        self.long()?.try_into().map_err(|_| "a length or choice is negative")
    }

    fn bytes(&mut self, size: Option<usize>) -> Outcome<&'a [u8]> {
        let size = size.map_or_else(|| self.index(), Ok)?;
        self.take(size)
    }

    fn put(&mut self, text: impl std::fmt::Display) {
        let _ = write!(self.out, "{text}");
    }

    fn quote(&mut self, text: &str) {
        let _ = serde_json::to_writer(&mut *self.out, text);
    }

    fn string(&mut self) -> Outcome {
        let text = simdutf8::basic::from_utf8(self.bytes(None)?).map_err(|_| "a string is not UTF-8")?;
        self.quote(text);
        Ok(())
    }

    fn float(&mut self, value: impl std::fmt::Debug, is_finite: bool) {
        if is_finite { self.put(format_args!("{value:?}")) } else { self.put(format_args!("\"{value:?}\"")) }
    }

    /// One that no calendar has is left for its column to refuse.
    fn time(&mut self, unit: i64, format: &str) -> Outcome {
        let (count, billion) = (self.long()?, 1_000_000_000);
        let nanos = i128::from(count) * i128::from(unit);
        let seconds = i64::try_from(nanos.div_euclid(billion)).ok();
        match seconds.and_then(|seconds| DateTime::from_timestamp(seconds, nanos.rem_euclid(billion) as u32))
        {
            Some(time) => self.put(format_args!("\"{}\"", time.format(format))),
            None => self.put(count),
        }
        Ok(())
    }

    fn blocks(&mut self, [open, close]: &[u8; 2], mut item: impl FnMut(&mut Self) -> Outcome) -> Outcome {
        self.out.push(*open);
        let start = self.out.len();
        loop {
            let count = self.long()?;
            if count == 0 {
                self.out.push(*close);
                return Ok(());
            }
            if count < 0 {
                // The block's size in bytes.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                if self.out.len() > self.limit {
                    return Err("it has too many items");
                }
                if self.out.len() > start {
                    self.out.push(b',');
                }
                item(self)?;
            }
        }
    }

    fn value(&mut self, kind: &Type) -> Outcome {
        match kind {
            Type::Null => self.out.extend(b"null"),
            Type::Boolean => match self.array()? {
                [byte @ (0 | 1)] => self.put(byte == 1),
                _ => return Err("a boolean is neither true nor false"),
            },
            Type::Int | Type::Long => self.long().map(|number| self.put(number))?,
            Type::Float => self.array().map(f32::from_le_bytes).map(|it| self.float(it, it.is_finite()))?,
            Type::Double => self.array().map(f64::from_le_bytes).map(|it| self.float(it, it.is_finite()))?,
            Type::String => self.string()?,
            Type::Bytes(size) => {
                self.bytes(*size).map(|it| self.put(format_args!(r#""\\x{}""#, hex::encode(it))))?
            }
            Type::Decimal { size, scale, .. } => {
                let digits = text::from_twos_complement(self.bytes(*size)?, *scale);
                self.put(digits.ok_or("a decimal has no digits, or more than 76")?);
            }
            Type::FixedUuid => {
                let id = hex::encode(self.array::<16>()?);
                self.quote(&[&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"));
            }
            Type::Date => self.time(86_400_000_000_000, "%Y-%m-%d")?,
            Type::Time(unit) => self.time(*unit, "%H:%M:%S%.f")?,
            Type::Timestamp { unit, zoned: true } => self.time(*unit, "%Y-%m-%dT%H:%M:%S%.fZ")?,
            Type::Timestamp { unit, .. } => self.time(*unit, "%Y-%m-%dT%H:%M:%S%.f")?,
            Type::Enum(symbols) => {
                let symbol = symbols.get(self.index()?).ok_or("an enum has no such symbol")?;
                self.quote(symbol);
            }
            Type::Array(items) => self.blocks(b"[]", |own| own.value(items))?,
            Type::Map(values) => self.blocks(b"{}", |own| {
                own.string()?;
                own.out.push(b':');
                own.value(values)
            })?,
            Type::Record(members) => {
                self.out.push(b'{');
                for (index, member) in members.iter().enumerate() {
                    self.out.extend((index > 0).then_some(b','));
                    self.quote(&member.name);
                    self.out.push(b':');
                    self.value(&member.kind)?;
                }
                self.out.push(b'}');
            }
            Type::Union(choices) => {
                let choice = choices.get(self.index()?).ok_or("a union has no such choice")?;
                self.value(choice)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::schema::Parser;
    use super::*;

    #[test]
    fn any_bytes_give_json_or_an_error() {
        let schema = r#"{"type": "record", "name": "r", "fields": [
            {"name": "a", "type": {"type": "array", "items": "null"}},
            {"name": "b", "type": ["null", "string", {"type": "map", "values": "float"}]},
            {"name": "c", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
            {"name": "d", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}"#;
        let (kind, mut random) = (Parser::default().parse(schema).unwrap(), fastrand::Rng::with_seed(5));
        let mut read = 0;
        for _ in 0..20_000 {
            let byte =
                |random: &mut fastrand::Rng| if random.u8(..8) == 0 { random.u8(..) } else { random.u8(..5) };
            let (input, mut out): (Vec<u8>, _) =
                ((0..random.usize(..9)).map(|_| byte(&mut random)).collect(), Vec::new());
            if message(&kind, &input, &mut out).is_ok() {
                serde_json::from_slice::<Value>(&out).unwrap();
                read += 1;
            }
        }
        assert!(read > 10, "{read}");
    }
}
