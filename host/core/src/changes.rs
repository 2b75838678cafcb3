//! A batch of changes to one source table, as it leaves a source's decoder.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::{Result, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    /// The row holds what the source knows of the old one, which may be only its key.
    Delete,
    Snapshot,
    /// Every row of the table is gone. Always alone in its batch, with a row of NULLs.
    Truncate,
    /// A new copy of the table follows, to take effect at once when it is complete. Alone, like a truncate.
    Reload,
    /// What came so far was part of a first copy, which starts again. Alone, like a truncate.
    StartOver,
}

impl Op {
    pub const ALL: [Self; 7] = [
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Snapshot,
        Self::Truncate,
        Self::Reload,
        Self::StartOver,
    ];

    /// Whether it concerns the whole table, and not a row.
    pub fn is_marker(self) -> bool {
        matches!(self, Self::Truncate | Self::Reload | Self::StartOver)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Snapshot => "snapshot",
            Self::Truncate => "truncate",
            Self::Reload => "reload",
            Self::StartOver => "start-over",
        }
    }
}

/// Where each change is in its source. Rendered as text only when someone asks.
#[derive(Debug, Clone)]
pub enum Positions {
    /// Line or row numbers in a file.
    Lines { file: Arc<str>, numbers: Vec<u64> },
    /// The log position of the commit and the change's number in its transaction. As text, they
    /// sort in the order of the changes.
    Log(Vec<(u64, u64)>),
    /// The same, with a log sequence number of ten bytes.
    Sequenced(Vec<([u8; 10], u64)>),
    /// Partitions and offsets in a topic.
    Offsets { topic: Arc<str>, places: Vec<(i32, i64)> },
    /// As they were rendered before.
    Text(StringArray),
}

/// Writes `number` in as many digits as `digits` has. A journal needs this for every row, and
/// `format!` would cost more than storing the row.
fn write_digits<const BASE: u64>(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[(number % BASE) as usize];
        number /= BASE;
    }
}

impl Positions {
    fn write(&self, row: usize, out: &mut impl Write) {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let _ = match self {
            Self::Lines { file, numbers } => write!(out, "{file}:{}", numbers[row]),
            Self::Log(changes) => {
                let ((commit, ordinal), mut text) = (changes[row], *b"00000000/00000000:0000000000");
                write_digits::<16>(&mut text[..8], commit >> 32);
                write_digits::<16>(&mut text[9..17], commit);
                write_digits::<10>(&mut text[18..], ordinal);
                out.write_str(std::str::from_utf8(&text).unwrap_or_default())
            }
            Self::Sequenced(changes) => {
                let ((commit, ordinal), mut text) = (changes[row], *b"00000000:00000000:0000:0000000000");
                write_digits::<16>(&mut text[..8], number(&commit[..4]));
                write_digits::<16>(&mut text[9..17], number(&commit[4..8]));
                write_digits::<16>(&mut text[18..22], number(&commit[8..]));
                write_digits::<10>(&mut text[23..], ordinal);
                out.write_str(std::str::from_utf8(&text).unwrap_or_default())
            }
            Self::Offsets { topic, places } => write!(out, "{topic}:{}:{}", places[row].0, places[row].1),
            Self::Text(texts) => out.write_str(texts.value(row)),
        };
    }

    pub fn text(&self, row: usize) -> String {
        let mut text = String::new();
        self.write(row, &mut text);
        text
    }
}

/// A row that the source could not decode. Its place in the batch holds NULL for what is unusable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Flaw {
    pub row: usize,
    pub reason: String,
    pub unusable: Unusable,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Unusable {
    /// The record as a whole, or a value in it with its text; these are the record's bytes.
    Record {
        raw: Vec<u8>,
        column: Option<usize>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },
    /// One value of a record that has no bytes to show; this is its text.
    Value { column: usize, text: String },
}

impl Flaw {
    /// The one column at fault, if the others are sound.
    pub fn column(&self) -> Option<usize> {
        match self.unusable {
            Unusable::Record { column, .. } => column,
            Unusable::Value { column, .. } => Some(column),
        }
    }

    /// What stood where that column's value should be.
    pub fn text(&self) -> Option<&str> {
        match &self.unusable {
            Unusable::Record { text, .. } => text.as_deref(),
            Unusable::Value { text, .. } => Some(text),
        }
    }
}

/// A value that the source left out because the update did not change it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Unchanged {
    pub row: usize,
    pub column: usize,
    /// The row of this batch that has the key from before the change: `row`, unless the key changed.
    pub key_row: usize,
    /// False while the destination may be ahead of this change, so that its value is no guide.
    pub destination_is_current: bool,
    /// The source shows a NULL that did not change in the same way.
    pub may_be_null: bool,
}

/// What a source says of a value that it was asked for.
#[derive(Debug, Clone)]
pub enum Fetched {
    Found,
    /// The source no longer has the row.
    Gone,
    Unfit {
        text: String,
        reason: String,
    },
}

/// Reads present values from a source by key.
pub trait Refetch: Send + Sync {
    /// The value of `column` for each of `rows`, which is NULL unless it was found.
    fn fetch(&self, batch: &RecordBatch, rows: &[usize], column: usize) -> Result<(ArrayRef, Vec<Fetched>)>;
}

/// Changes in source order. A change of key is a delete followed by an insert.
#[derive(Clone)]
pub struct Changes {
    pub table: Arc<str>,
    pub rows: RecordBatch,
    pub ops: Vec<Op>,
    pub positions: Positions,
    /// Microseconds since 1970 by the source's clock, one a row.
    pub times: Vec<i64>,
    /// In row order; a row may have several.
    pub flaws: Vec<Flaw>,
    /// In row order.
    pub unchanged: Vec<Unchanged>,
    pub refetch: Option<Arc<dyn Refetch>>,
    /// No key of the source table here has come before, as in one consistent snapshot.
    pub new_keys: bool,
}

impl Changes {
    pub fn new(
        table: Arc<str>,
        rows: RecordBatch,
        ops: Vec<Op>,
        positions: Positions,
        times: Vec<i64>,
    ) -> Self {
        let (flaws, unchanged) = (Vec::new(), Vec::new());
        Self { table, rows, ops, positions, times, flaws, unchanged, refetch: None, new_keys: false }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// The one change of a batch that concerns the whole table.
    pub fn marker(&self) -> Option<Op> {
        self.ops.first().copied().filter(|op| op.is_marker())
    }

    /// A metadata column for the given changes.
    pub fn metadata(&self, which: Metadata, changes: &UInt32Array) -> Result<ArrayRef> {
        let rows = changes.values().iter().map(|&row| row as usize);
        Ok(match which {
            Metadata::Op => Arc::new(StringArray::from_iter_values(rows.map(|row| self.ops[row].name()))),
            Metadata::Position => {
                let mut texts = StringBuilder::with_capacity(changes.len(), changes.len() * 33);
                for row in rows {
                    self.positions.write(row, &mut texts);
                    texts.append_value("");
                }
                Arc::new(texts.finish())
            }
            Metadata::CommitTime => {
                let times = TimestampMicrosecondArray::from_iter_values(rows.map(|row| self.times[row]));
                Arc::new(times.with_data_type(types::timestamp_tz()))
            }
            Metadata::SourceTable => take(
                &StringArray::from(vec![&*self.table]),
                &UInt32Array::from_value(0, changes.len()),
                None,
            )?,
        })
    }
}

/// The columns that describe a change and not its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metadata {
    Op,
    Position,
    CommitTime,
    SourceTable,
}

impl Metadata {
    pub const ALL: [Self; 4] = [Self::Op, Self::Position, Self::CommitTime, Self::SourceTable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Op => "_op",
            Self::Position => "_position",
            Self::CommitTime => "_commit_time",
            Self::SourceTable => "_source_table",
        }
    }

    pub fn field(self) -> Field {
        let data_type = if self == Self::CommitTime { types::timestamp_tz() } else { DataType::Utf8 };
        Field::new(self.name(), data_type, true)
    }
}
