//! Values as bytes on their way between a flow's process and its executors. Nothing stored has this format.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Changes, Error, Key, Op, Positions, Result, ResultExt};

/// Frames, to be read in the same order.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

pub struct Reader<'a>(pub &'a [u8]);

/// A value that is too large or too regular for JSON.
pub trait Pack: Sized {
    fn pack(&self, out: &mut Writer) -> Result<()>;

    fn unpack(from: &mut Reader) -> Result<Self>;
}

fn garbled() -> Error {
    Error::bug("a packet is garbled")
}

impl Writer {
    fn frame<T>(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.0.extend([0; 8]);
        let start = self.0.len();
        let outcome = fill(&mut self.0);
        let length = (self.0.len() - start) as u64;
        self.0[start - 8..start].copy_from_slice(&length.to_le_bytes());
        outcome
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.frame(|out| out.extend_from_slice(bytes));
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.frame(|out| serde_json::to_writer(out, value)).or_bug()
    }

    /// Items of one size.
    pub fn each<const N: usize>(&mut self, items: impl Iterator<Item = [u8; N]>) {
        self.frame(|out| {
            out.reserve(items.size_hint().0 * N);
            items.for_each(|item| out.extend_from_slice(&item));
        });
    }

    /// Each with a number.
    pub fn keys(&mut self, keys: impl Iterator<Item = (Key, u32)> + Clone) {
        self.each(keys.clone().map(|(key, _)| key.to_bytes()));
        self.each(keys.map(|(_, number)| number.to_le_bytes()));
    }
}

impl<'a> Reader<'a> {
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk().ok_or_else(garbled)?;
        let frame;
        (frame, self.0) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(garbled)?;
        Ok(frame)
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        serde_json::from_slice(self.bytes()?).or_bug()
    }

    pub fn each<const N: usize>(&mut self) -> Result<impl Iterator<Item = [u8; N]> + use<'a, N>> {
        Ok(self.bytes()?.as_chunks().0.iter().copied())
    }

    pub fn keys(&mut self) -> Result<impl Iterator<Item = (Key, u32)> + use<'a>> {
        Ok(self.each()?.map(Key::from_bytes).zip(self.each()?.map(u32::from_le_bytes)))
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        out.json(&self.len())?;
        self.iter().try_for_each(|item| item.pack(out))
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        (0..from.json::<usize>()?).map(|_| T::unpack(from)).collect()
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        out.json(&self.is_some())?;
        self.iter().try_for_each(|item| item.pack(out))
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        from.json::<bool>()?.then(|| T::unpack(from)).transpose()
    }
}

impl Pack for RecordBatch {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        out.frame(|out| {
            let mut writer = StreamWriter::try_new(out, self.schema_ref())?;
            Ok(writer.write(self).and_then(|()| writer.finish())?)
        })
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        Ok(StreamReader::try_new(from.bytes()?, None)?.next().ok_or_else(garbled)??)
    }
}

impl Pack for Positions {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        match self {
            Self::Lines { file, numbers } => {
                out.json(&("lines", file))?;
                out.each(numbers.iter().map(|number| number.to_le_bytes()));
            }
            Self::Log(changes) => {
                out.json(&("log", ""))?;
                out.each(changes.iter().map(|it| it.0.to_le_bytes()));
                out.each(changes.iter().map(|it| it.1.to_le_bytes()));
            }
            Self::Sequenced(changes) => {
                out.json(&("sequenced", ""))?;
                out.each(changes.iter().map(|it| it.0));
                out.each(changes.iter().map(|it| it.1.to_le_bytes()));
            }
            Self::Offsets { topic, places } => {
                out.json(&("offsets", topic))?;
                out.each(places.iter().map(|it| it.0.to_le_bytes()));
                out.each(places.iter().map(|it| it.1.to_le_bytes()));
            }
            Self::Text(texts) => {
                out.json(&("text", ""))?;
                RecordBatch::try_from_iter([("", Arc::new(texts.clone()) as ArrayRef)])?.pack(out)?;
            }
        }
        Ok(())
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        let (kind, name): (String, Arc<str>) = from.json()?;
        Ok(match &*kind {
            "lines" => Self::Lines { file: name, numbers: from.each()?.map(u64::from_le_bytes).collect() },
            "log" => {
                let commits = from.each()?.map(u64::from_le_bytes);
                Self::Log(commits.zip(from.each()?.map(u64::from_le_bytes)).collect())
            }
            "sequenced" => Self::Sequenced(from.each()?.zip(from.each()?.map(u64::from_le_bytes)).collect()),
            "offsets" => {
                let partitions = from.each()?.map(i32::from_le_bytes);
                Self::Offsets {
                    topic: name,
                    places: partitions.zip(from.each()?.map(i64::from_le_bytes)).collect(),
                }
            }
            _ => {
                Self::Text(RecordBatch::unpack(from)?.column(0).as_string_opt().ok_or_else(garbled)?.clone())
            }
        })
    }
}

/// Without [`Changes::refetch`], which holds a connection.
impl Pack for Changes {
    fn pack(&self, out: &mut Writer) -> Result<()> {
        out.json(&(&self.table, &self.flaws, &self.unchanged, self.new_keys))?;
        out.each(self.ops.iter().map(|&op| [op as u8]));
        out.each(self.times.iter().map(|time| time.to_le_bytes()));
        self.positions.pack(out)?;
        self.rows.pack(out)
    }

    fn unpack(from: &mut Reader) -> Result<Self> {
        let (table, flaws, unchanged, new_keys) = from.json()?;
        let ops: Option<_> = from.each()?.map(|[op]| Op::ALL.get(usize::from(op)).copied()).collect();
        let (ops, times) = (ops.ok_or_else(garbled)?, from.each()?.map(i64::from_le_bytes).collect());
        let (positions, rows) = (Positions::unpack(from)?, RecordBatch::unpack(from)?);
        Ok(Self { table, rows, ops, positions, times, flaws, unchanged, refetch: None, new_keys })
    }
}

/// For `#[serde(with)]`. The schema comes back exactly.
pub mod schema {
    use arrow::array::RecordBatch;
    use arrow::datatypes::SchemaRef;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::{Pack, Reader, Writer};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let mut out = Writer::default();
        RecordBatch::new_empty(schema.clone()).pack(&mut out).map_err(ser::Error::custom)?;
        serializer.serialize_str(&hex::encode(out.0))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let bytes = hex::decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(RecordBatch::unpack(&mut Reader(&bytes)).map_err(de::Error::custom)?.schema())
    }
}

/// The same for a type.
pub mod data_type {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Schema};
    use serde::{Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        super::schema::serialize(
            &Arc::new(Schema::new(vec![Field::new("", data_type.clone(), true)])),
            serializer,
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        let first = super::schema::deserialize(deserializer)?.fields().first().cloned();
        first.map(|field| field.data_type().clone()).ok_or_else(|| de::Error::custom("no type"))
    }
}

/// A constant of the program, such as an error's code. Serde would try to borrow a plain `&str` from its input.
pub type Word = &'static str;

/// For `#[serde(deserialize_with)]`. Each word is kept once.
pub fn word<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    static KNOWN: Mutex<BTreeSet<Word>> = Mutex::new(BTreeSet::new());
    let text = <String as serde::Deserialize>::deserialize(deserializer)?;
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let word = known.get(&*text).copied().unwrap_or_else(|| text.leak());
    known.insert(word);
    Ok(word)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringArray};

    use super::*;

    #[test]
    fn changes_come_back_with_every_operation_and_kind_of_position() {
        let count = Op::ALL.len();
        let numbers = || 1..=count as u64;
        let all = [
            Positions::Lines { file: "a.csv".into(), numbers: numbers().collect() },
            Positions::Log(numbers().map(|it| (it << 33, it)).collect()),
            Positions::Sequenced(numbers().map(|it| ([it as u8; 10], it)).collect()),
            Positions::Offsets { topic: "t".into(), places: numbers().map(|it| (3, it as i64)).collect() },
            Positions::Text(StringArray::from_iter_values(numbers().map(|it| it.to_string()))),
        ];
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..count as i64 + 2));
        let rows = RecordBatch::try_from_iter([("id", ids)]).unwrap().slice(2, count);
        for positions in all {
            let sent = Changes::new("t".into(), rows.clone(), Op::ALL.into(), positions, vec![-5; count]);
            let mut out = Writer::default();
            sent.pack(&mut out).unwrap();
            let got = Changes::unpack(&mut Reader(&out.0)).unwrap();
            assert_eq!((&got.rows, &got.ops, &got.times), (&sent.rows, &sent.ops, &sent.times));
            assert!((0..count).all(|row| got.positions.text(row) == sent.positions.text(row)));
            assert!((0..out.0.len()).all(|end| Changes::unpack(&mut Reader(&out.0[..end])).is_err()));
        }
    }
}
