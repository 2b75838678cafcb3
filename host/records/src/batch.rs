//! Changes under construction from numbered records.

use std::sync::Arc;

use weir_core::builder::RowsBuilder;
use weir_core::{Changes, Flaw, Op, Options, Positions, Result, Unchanged, Unusable};

use crate::Columns;
use crate::json::NOT_UTF8;
use crate::json::scan::Value;

/// How Debezium events without a schema write their values.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub base64_decimals: Option<bool>,
    pub nanos_in_timestamp_unit: Option<i64>,
}

impl Hints {
    /// The options' names start with `prefix`.
    pub fn parse(options: &Options, prefix: &str) -> Result<Self> {
        let units = [("ms", 1_000_000), ("us", 1000), ("ns", 1)];
        Ok(Self {
            base64_decimals: options
                .choice(&format!("{prefix}decimals"), &[("base64", true), ("string", false)])?,
            nanos_in_timestamp_unit: options.choice(&format!("{prefix}timestampUnit"), &units)?,
        })
    }
}

/// Where records come from, and what they are decoded for.
pub struct Origin {
    pub table: Arc<str>,
    pub hints: Hints,
    pub columns: Columns,
    /// Empty if the records are not the lines of a file.
    pub file: Arc<str>,
    /// Microseconds since 1970.
    pub modified: i64,
    /// The columns of the record key.
    pub key: Vec<usize>,
}

pub struct Batch<'a> {
    origin: &'a Origin,
    pub rows: RowsBuilder,
    ops: Vec<Op>,
    lines: Vec<u64>,
    times: Vec<i64>,
    flaws: Vec<Flaw>,
    pub unchanged: Vec<Unchanged>,
}

impl<'a> Batch<'a> {
    pub fn new(origin: &'a Origin, rows: usize) -> Self {
        let (ops, lines, times) =
            (Vec::with_capacity(rows), Vec::with_capacity(rows), Vec::with_capacity(rows));
        Self {
            origin,
            rows: RowsBuilder::new(&origin.columns.schema, rows),
            ops,
            lines,
            times,
            flaws: Vec::new(),
            unchanged: Vec::new(),
        }
    }

    #[inline]
    pub fn end_row(&mut self, op: Op, line: u64, time: i64) {
        self.rows.end_row();
        self.ops.push(op);
        self.lines.push(line);
        self.times.push(time);
    }

    /// Notes that `value` did not fit its column, in the row being built from `record`.
    pub fn unfit(&mut self, column: usize, value: &[u8], record: &[u8], hint: &str) {
        let inferred = if self.origin.columns.inferred {
            ", the type inferred from earlier rows; declare the columns to choose another"
        } else {
            ""
        };
        let (row, reason) = (self.rows.rows(), self.rows.complaint(column, value) + hint + inferred);
        let raw =
            if self.flaws.last().is_some_and(|flaw| flaw.row == row) { Vec::new() } else { record.to_vec() };
        let text = Some(String::from_utf8_lossy(value).into_owned());
        self.flaws.push(Flaw { row, reason, unusable: Unusable::Record { raw, column: Some(column), text } });
        self.rows.columns[column].push_null();
    }

    /// The same for a JSON value, whose text is a string's content.
    pub(crate) fn unfit_json(&mut self, column: usize, value: Value, record: &[u8], hint: &str) {
        self.unfit(column, value.raw(), record, hint);
        if let (Value::String(string), Some(Flaw { unusable: Unusable::Record { text, .. }, .. })) =
            (value, self.flaws.last_mut())
        {
            *text = string.decoded(&mut Vec::new()).map(|it| String::from_utf8_lossy(it).into_owned());
        }
    }

    /// Replaces the rows from `row` on with one that stands for a record that is not understood.
    pub fn malformed(&mut self, row: usize, record: &[u8], line: u64, reason: &str) {
        self.rows.truncate(row);
        self.ops.truncate(row);
        self.lines.truncate(row);
        self.times.truncate(row);
        self.flaws.truncate(self.flaws.partition_point(|flaw| flaw.row < row));
        self.unchanged.truncate(self.unchanged.partition_point(|gap| gap.row < row));
        let reason = match &*self.origin.file {
            "" => reason.to_owned(),
            file if reason == NOT_UTF8 => format!(
                "{file} line {line}: the line is not UTF-8; if the file has another encoding, name it, \
                 as in 'encoding' = 'windows-1252'"
            ),
            file => format!("{file} line {line}: {reason}"),
        };
        self.flaws.push(Flaw {
            row,
            reason,
            unusable: Unusable::Record { raw: record.to_vec(), column: None, text: None },
        });
        self.end_row(Op::Insert, line, self.origin.modified);
    }

    pub fn finish(self) -> Result<Changes> {
        let positions = Positions::Lines { file: self.origin.file.clone(), numbers: self.lines };
        let changes =
            Changes::new(self.origin.table.clone(), self.rows.finish()?, self.ops, positions, self.times);
        Ok(Changes { flaws: self.flaws, unchanged: self.unchanged, ..changes })
    }
}
