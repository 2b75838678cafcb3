//! The source's columns, how names in files are matched to them, and rows built for them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::{Value, json};
use weir_core::builder::{ColumnBuilder, RowsBuilder, Unfit};
use weir_core::{Changes, Error, Flaw, Op, Positions, Result, Unchanged, Unusable, types};

use crate::config::Config;
use crate::infer;

#[derive(Clone)]
pub struct Columns {
    pub schema: SchemaRef,
    pub inferred: bool,
    by_name: HashMap<String, usize>,
}

/// A name from a file as a column's name: Delta forbids some characters.
pub fn clean(name: &str) -> String {
    let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}');
    let name = name.replace(|c: char| c.is_whitespace() || c.is_control() || ",;{}()=".contains(c), "_");
    if name.is_empty() { "_".into() } else { name }
}

/// Names that are equal in this form are the same column.
pub fn fold(name: &str) -> String {
    clean(name).to_lowercase()
}

impl Columns {
    pub fn new(config: &Config, position: Option<&Value>) -> Result<Self> {
        let field = |pair: &Value| {
            Some(Field::new(pair[0].as_str()?, types::storable(&pair[1].as_str()?.parse().ok()?), true))
        };
        let stored = position.and_then(|position| position["columns"].as_array()).into_iter().flatten();
        let stored = stored
            .map(field)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::bug("unreadable columns in a position"))?;
        Ok(Self::of(
            config.declared.clone().unwrap_or_else(|| Arc::new(Schema::new(stored))),
            config.declared.is_none(),
        ))
    }

    fn of(schema: SchemaRef, inferred: bool) -> Self {
        Self {
            by_name: schema.fields().iter().map(|field| fold(field.name())).zip(0..).collect(),
            schema,
            inferred,
        }
    }

    /// Inferred columns are kept in the position, so that they mean the same after a restart.
    pub fn position(&self) -> Value {
        let fields = self.schema.fields().iter().filter(|_| self.inferred);
        json!({"columns": fields.map(|field| json!([field.name(), field.data_type().to_string()])).collect::<Vec<_>>()})
    }

    pub fn is_empty(&self) -> bool {
        self.schema.fields().is_empty()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(&fold(name)).copied()
    }

    /// Adds the columns that are new and widens numbers. Other types stay, and what does not fit
    /// them is quarantined.
    pub fn extend(&mut self, seen: infer::Survey) {
        let mut fields: Vec<Field> =
            self.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        for (name, kind) in seen.columns {
            match self.find(&name) {
                None => fields.push(Field::new(clean(&name), kind.data_type(), true)),
                Some(known) => {
                    let wider = types::wider(fields[known].data_type(), &kind.numbers_type());
                    wider.into_iter().for_each(|wider| fields[known].set_data_type(wider));
                }
            }
        }
        *self = Self::of(Arc::new(Schema::new(fields)), self.inferred);
    }
}

/// Parses `text` for `column`. Into an `inferred` number goes only what stays the same value.
#[inline]
pub fn push_text(column: &mut ColumnBuilder, text: &[u8], inferred: bool) -> Result<(), Unfit> {
    let data_type = column.data_type();
    if inferred && data_type.is_numeric() && !infer::stays_itself(text, *data_type == DataType::Float64) {
        return Err(Unfit);
    }
    column.push_text(text)
}

/// Where a chunk comes from, and what it is decoded for.
pub struct Origin {
    pub config: Arc<Config>,
    pub columns: Columns,
    pub file: Arc<str>,
    /// Microseconds since 1970.
    pub modified: i64,
    /// The columns of the record key.
    pub key: Vec<usize>,
}

/// Changes under construction.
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
        self.flaws.push(Flaw { row, reason, unusable: Unusable::Record { raw, column: Some(column) } });
        self.rows.columns[column].push_null();
    }

    /// Replaces the rows from `row` on with one that stands for a record that is not understood.
    pub fn malformed(&mut self, row: usize, record: &[u8], line: u64, reason: &str) {
        self.rows.truncate(row);
        self.ops.truncate(row);
        self.lines.truncate(row);
        self.times.truncate(row);
        self.flaws.truncate(self.flaws.partition_point(|flaw| flaw.row < row));
        self.unchanged.truncate(self.unchanged.partition_point(|gap| gap.row < row));
        let reason = format!("{} line {line}: {reason}", self.origin.file);
        self.flaws.push(Flaw {
            row,
            reason,
            unusable: Unusable::Record { raw: record.to_vec(), column: None },
        });
        self.end_row(Op::Insert, line, self.origin.modified);
    }

    pub fn finish(self) -> Result<Changes> {
        let positions = Positions::Lines { file: self.origin.file.clone(), numbers: self.lines };
        let changes = Changes::new(
            self.origin.config.name.clone(),
            self.rows.finish()?,
            self.ops,
            positions,
            self.times,
        );
        Ok(Changes { flaws: self.flaws, unchanged: self.unchanged, ..changes })
    }
}
