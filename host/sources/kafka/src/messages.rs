//! Messages gathered for one job, and the columns that describe them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};
use weir_core::{Result, ResultExt, text, types};

pub const HIDDEN: [&str; 6] = [
    "_kafka_key",
    "_kafka_key_bytes",
    "_kafka_headers",
    "_kafka_partition",
    "_kafka_offset",
    "_kafka_timestamp",
];

pub fn hidden_fields() -> impl Iterator<Item = Field> {
    use DataType::{Binary, Int32, Int64, Utf8};
    let all = HIDDEN.into_iter().zip([Utf8, Binary, Utf8, Int32, Int64, types::timestamp_tz()]);
    all.map(|(name, data_type)| Field::new(name, data_type, true))
}

pub struct Message {
    pub partition: i32,
    pub offset: i64,
    /// In microseconds.
    pub time: Option<i64>,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    /// As JSON.
    headers: Range<usize>,
}

#[derive(Default)]
pub struct Messages {
    bytes: Vec<u8>,
    pub all: Vec<Message>,
}

impl Messages {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn push(&mut self, message: &BorrowedMessage) -> Result<()> {
        let (key, value) = (message.key().map(|it| self.keep(it)), message.payload().map(|it| self.keep(it)));
        let as_text = |bytes: &[u8]| {
            std::str::from_utf8(bytes).map_or_else(|_| format!("\\x{}", hex::encode(bytes)), str::to_owned)
        };
        // The library panics at a header whose name is not UTF-8.
        let read = std::panic::AssertUnwindSafe(|| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            headers.map(|header| (header.key, header.value.map(as_text))).collect::<BTreeMap<_, _>>()
        });
        let (headers, start) = (std::panic::catch_unwind(read).unwrap_or_default(), self.bytes.len());
        serde_json::to_writer(&mut self.bytes, &headers).or_bug()?;
        let time = message.timestamp().to_millis().and_then(|millis| millis.checked_mul(1000));
        self.all.push(Message {
            partition: message.partition(),
            offset: message.offset(),
            time: time.filter(|&time| text::timestamp_in_range(time)),
            key,
            value,
            headers: start..self.bytes.len(),
        });
        Ok(())
    }

    /// Takes back the last one, before which it had this size.
    pub fn pop(&mut self, size: usize) {
        self.all.pop();
        self.bytes.truncate(size);
    }

    pub fn key(&self, message: &Message) -> Option<&[u8]> {
        message.key.clone().map(|range| &self.bytes[range])
    }

    pub fn value(&self, message: &Message) -> Option<&[u8]> {
        message.value.clone().map(|range| &self.bytes[range])
    }

    /// The columns of [`HIDDEN`], with a row for each of `picked`.
    pub fn describe(&self, picked: &[&Message]) -> [ArrayRef; 6] {
        let each = || picked.iter().copied();
        let text = |bytes| std::str::from_utf8(bytes).ok();
        let times: TimestampMicrosecondArray = each().map(|it| it.time).collect();
        [
            Arc::new(each().map(|it| text(self.key(it)?)).collect::<StringArray>()),
            Arc::new(each().map(|it| self.key(it)).collect::<BinaryArray>()),
            Arc::new(each().map(|it| text(&self.bytes[it.headers.clone()])).collect::<StringArray>()),
            Arc::new(Int32Array::from_iter_values(each().map(|it| it.partition))),
            Arc::new(Int64Array::from_iter_values(each().map(|it| it.offset))),
            Arc::new(times.with_data_type(types::timestamp_tz())),
        ]
    }
}
